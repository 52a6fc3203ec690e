//! A Kubernetes client and controller toolkit in the shape of client-go, for any cluster.
//!
//! ```no_run
//! use coracle_client::{Clientset, Config, ListOptions};
//!
//! # async fn example() -> coracle_client::Result<()> {
//! let clientset = Clientset::new(Config::infer()?)?;
//! for pod in clientset.core_v1().pods("default").list(&ListOptions::default().labels("app=web")).await? {
//!     println!("{}", pod.metadata.name.unwrap_or_default());
//! }
//! # Ok(()) }
//! ```
//!
//! | to | start at |
//! | --- | --- |
//! | connect | [`Config`], [`Clientset`], [`ClusterPool`] |
//! | read and write objects | [`ResourceClient`], [`Error`] |
//! | reach a custom resource | [`Clientset::typed`], [`Clientset::dynamic`], [`RestClient`], [`Discovery`] |
//! | keep a cache | [`InformerFactory`], [`Informer`] |
//! | write a controller | [`Controller`], [`WorkQueue`], [`EventRecorder`], [`LeaderElection`] |
//!
//! Objects are the types of [`k8s_openapi`]. Your program picks its version feature, `v1_34` or later.

#![warn(missing_docs, missing_debug_implementations)]

mod clientset;
mod clusters;
mod collection;
mod config;
mod controller;
mod discovery;
mod error;
pub mod groups;
mod informer;
mod key;
mod leader;
mod limiter;
mod options;
mod ownership;
mod queue;
mod recorder;
mod resource;
mod rest;
mod subresource;
mod transport;
mod wire;

pub use coracle_ambient::{Clock, Random};
pub use kube::api::{AttachParams, AttachedProcess, LogParams};
pub use kube::core::{DynamicObject, Status};
pub use kube::{Resource, ResourceExt};

pub use self::clientset::{ALL_NAMESPACES, Clientset};
pub use self::clusters::ClusterPool;
pub use self::config::Config;
pub use self::controller::{Action, Controller};
pub use self::discovery::{ApiResource, Catalog, Discovery};
pub use self::error::{Error, Result, retry_on_conflict};
pub use self::informer::{Event, Index, Informer, InformerFactory, Lister, Subscription};
pub use self::key::{GroupVersionResource, Key};
pub use self::leader::LeaderElection;
pub use self::limiter::{RateLimiter, TokenBucket};
pub use self::options::{ApplyOptions, DeleteOptions, ListOptions, Patch, Propagation};
pub use self::ownership::{controller_of, set_controller, set_owner};
pub use self::queue::{Work, WorkQueue};
pub use self::recorder::{EventRecorder, reference};
pub use self::resource::{List, Metadata, Object, ResourceClient, WatchEvent};
pub use self::rest::{Request, RestClient};
pub use self::subresource::SubresourceClient;
pub use self::transport::Transport;

//! A whole Kubernetes cluster inside a test: the real API server, controllers and scheduler on a store in memory, with
//! simulated nodes. It needs no root, socket, thread or disk, so it also runs on tokio's paused clock.
//!
//! ```
//! use coracle_testing::TestCluster;
//! use k8s_openapi::api::batch::v1::Job;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = TestCluster::start().await;
//! let job = "
//! apiVersion: batch/v1
//! kind: Job
//! metadata: {name: once}
//! spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: anything}]}}}";
//! cluster.apply(job).await?;
//! cluster.wait::<Job>("default", "once").for_condition("Complete").await;
//! # Ok(()) }
//! ```
//!
//! | to | start at |
//! | --- | --- |
//! | choose nodes, a seed or a clock | [`Builder`] |
//! | make a pod crash or a node vanish | [`SimulatedNodes`] |
//! | fail or delay requests, and cut watches | [`Faults`] |
//! | let another program in | [`TestCluster::listen`] |

#![warn(missing_docs, missing_debug_implementations)]

mod builder;
mod cluster;
mod components;
mod endpoint;
mod faults;
mod manifests;
mod nodes;
mod wait;

pub use self::builder::Builder;
pub use self::cluster::TestCluster;
pub use self::endpoint::Endpoint;
pub use self::faults::{Call, Fault, Faults};
pub use self::manifests::ApplyError;
pub use self::nodes::{Fate, NodeShape, SimulatedNodes, Timings};
pub use self::wait::Wait;

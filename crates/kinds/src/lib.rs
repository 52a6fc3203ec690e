//! What is particular to each built-in kind: a [`Resource`] row and a small [`Strategy`]. No I/O.
//!
//! Each kind is one constant in the module of its API group, under `groups`. Its rules work on normalized JSON.
//!
//! This crate is internal to Coracle: its API may change in any release.

pub mod admission;
mod check;
mod compute;
mod condition;
pub mod custom;
mod expression;
mod groups;
mod kind;
mod meta;
mod pod;
mod report;
mod resource;
mod strategy;
mod syntax;
mod table;
mod value;
mod write;

pub use condition::set_condition;
pub use groups::{core::service::has_node_ports, extensions::DEFINITION_CLEANUP};
pub use meta::Metadata;
pub use pod::containers_of as containers;
pub use report::{FieldError, Problem, Report};
pub use resource::{Resource, Subresource, Verb, View};
pub use strategy::{Column, ScalePaths, Strategy, Write};
pub use table::age;
pub use value::{Edit, Read};

/// Every built-in resource, in the order of discovery. A group's preferred version comes first.
pub fn builtin() -> Vec<Resource> {
    groups::ALL.iter().flat_map(|(api_version, kinds)| kinds.iter().map(|kind| kind.resource(api_version))).collect()
}

/// The resources of `metrics.k8s.io`, which have no schema in the table and are never stored.
pub fn metrics() -> Vec<Resource> {
    groups::metrics::V1BETA1.iter().map(|kind| kind.resource("metrics.k8s.io/v1beta1")).collect()
}

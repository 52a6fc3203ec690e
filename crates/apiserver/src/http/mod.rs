//! HTTP as the Kubernetes API speaks it: paths, options, media types and bodies.

pub mod body;
pub mod media;
pub mod query;
pub mod relay;
pub mod reply;
pub mod route;

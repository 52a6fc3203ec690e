//! The API server, the controllers and the scheduler together on a paused clock, with simulated nodes.

#![cfg(test)]

mod batch;
mod control_plane;
mod custom;
mod example;
mod helpers;
#[path = "../../outside/tests/informer.rs"]
mod informer;
#[path = "../../outside/tests/kube_controller.rs"]
mod kube_controller;
mod lifecycles;
mod nodes;
mod placement;
mod simulation;
mod story;
mod workloads;

use serde::de::DeserializeOwned;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(coracle_api::yaml::parse(text.as_bytes()).unwrap().value).unwrap()
}

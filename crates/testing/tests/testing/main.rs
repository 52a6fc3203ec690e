//! The API server, the controllers and the scheduler together on a paused clock, with model nodes.

#![cfg(test)]

mod batch;
mod control_plane;
mod custom;
mod lifecycles;
mod placement;
mod simulation;
mod story;
mod workloads;

use serde::de::DeserializeOwned;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(coracle_api::yaml::parse(text.as_bytes()).unwrap().value).unwrap()
}

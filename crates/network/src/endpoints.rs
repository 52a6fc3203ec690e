//! Reads EndpointSlices, for the proxy, the name server and Ingress alike.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;
use std::sync::Arc;

use coracle_api::well_known::SERVICE_NAME;
use coracle_client::{Event, Index, Informer, Key};
use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

use crate::rules::Protocol;

pub type Targets = BTreeSet<SocketAddrV4>;

pub fn service_of(slice: &EndpointSlice) -> Option<Key> {
    let name = slice.metadata.labels.as_ref()?.get(SERVICE_NAME)?;
    Some(Key::new(slice.metadata.namespace.as_ref()?, name))
}

/// Finds slices by their Service's key, as it prints.
pub fn by_service(slices: &Informer<EndpointSlice>) -> Index<EndpointSlice> {
    slices.index("network/service", |slice| service_of(slice).iter().map(Key::to_string).collect())
}

pub fn services_touched(event: &Event<EndpointSlice>) -> impl Iterator<Item = Key> {
    event.versions().filter_map(|slice| service_of(slice))
}

pub fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|it| it.ready != Some(false))
}

pub fn is_terminating(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_some_and(|it| it.terminating == Some(true))
}

/// An endpoint of one port.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub target: SocketAddrV4,
    pub endpoint: &'a Endpoint,
}

pub fn of_port<'a>(port: &ServicePort, slices: &'a [Arc<EndpointSlice>]) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for slice in slices.iter().filter(|slice| slice.address_type == "IPv4") {
        let same = slice.ports.iter().flatten().find(|offered| {
            offered.name.as_deref().unwrap_or_default() == port.name.as_deref().unwrap_or_default()
                && Protocol::parse(&offered.protocol) == Protocol::parse(&port.protocol)
        });
        let Some(number) = same.and_then(|offered| offered.port?.try_into().ok()) else { continue };
        candidates.extend(slice.endpoints.iter().filter_map(|endpoint| {
            Some(Candidate { target: SocketAddrV4::new(endpoint.addresses.first()?.parse().ok()?, number), endpoint })
        }));
    }
    candidates
}

/// Of the candidates that are `wanted`, the ready ones; if there are none, those that are terminating and still serve.
pub fn usable(candidates: &[Candidate], wanted: impl Fn(&Endpoint) -> bool) -> Targets {
    let those = |holds: fn(&Endpoint) -> bool| -> Targets {
        candidates.iter().filter(|it| holds(it.endpoint) && wanted(it.endpoint)).map(|it| it.target).collect()
    };
    let is_draining =
        |it: &Endpoint| is_terminating(it) && it.conditions.as_ref().is_some_and(|it| it.serving != Some(false));
    Some(those(is_ready)).filter(|ready| !ready.is_empty()).unwrap_or_else(|| those(is_draining))
}

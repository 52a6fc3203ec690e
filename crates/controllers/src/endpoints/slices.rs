//! Packs a Service's endpoints into slices. Every node hears of each write, so an endpoint stays where it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::pod;
use coracle_client::Key;
use k8s_openapi::api::core::v1::{Pod, Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::{
    Endpoint, EndpointConditions, EndpointHints, EndpointPort, EndpointSlice, ForNode, ForZone,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Backend, families, inherited_labels, selecting};
use crate::engine::{Note, Operation, Plan};
use crate::object::{Meta, unless_empty};
use crate::ownership::controller_reference;
use crate::versions::{field, list};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");
const SLICE_SIZE: usize = 100;

pub type ZoneOf<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The Service of a slice that this controller manages.
pub fn service_of(slice: &EndpointSlice) -> Option<Key> {
    let name = slice.label(SERVICE_NAME).filter(|_| slice.label(MANAGED_BY.0) == Some(MANAGED_BY.1))?;
    Some(Key::new(slice.home(), name))
}

/// Endpoints that have the same ports, and so may share a slice, by the names of their pods.
struct Group<'a> {
    ports: Vec<EndpointPort>,
    unplaced: BTreeMap<&'a str, Endpoint>,
}

/// What a slice will hold.
struct Draft<'a> {
    existing: Option<&'a EndpointSlice>,
    ports: Vec<EndpointPort>,
    endpoints: Vec<Endpoint>,
}

impl Draft<'_> {
    fn is_changed(&self) -> bool {
        self.existing.is_none_or(|slice| ports(slice) != self.ports || endpoints(slice) != self.endpoints)
    }
}

fn ports(slice: &EndpointSlice) -> &[EndpointPort] {
    slice.ports.as_deref().unwrap_or_default()
}

fn endpoints(slice: &EndpointSlice) -> &[Endpoint] {
    list(&slice.endpoints)
}

pub fn plan(service: &Service, pods: &[Arc<Pod>], slices: &[Arc<EndpointSlice>], zone_of: ZoneOf) -> Plan {
    let Some(spec) = selecting(service).filter(|_| !service.is_deleting()) else { return Plan::default() };
    let families = families(spec);
    let (own, foreign): (Vec<_>, Vec<_>) = (slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_deleting()))
        .partition(|it| {
            it.controller().is_some_and(|owner| owner.uid == service.id()) && families.contains(&&*it.address_type)
        });

    let mut labels = inherited_labels(service, spec);
    labels.extend([MANAGED_BY, (SERVICE_NAME, service.name())].map(|(key, value)| (key.to_owned(), value.to_owned())));
    let fresh = ObjectMeta {
        generate_name: Some(format!("{}-", service.name())),
        namespace: service.metadata.namespace.clone(),
        owner_references: Some(vec![controller_reference(service)]),
        labels: Some(labels),
        ..ObjectMeta::default()
    };

    let (mut writes, mut surplus) = (Vec::new(), foreign);
    for family in families {
        let existing = own.iter().copied().filter(|slice| slice.address_type == family);
        for draft in pack(groups(service, spec, pods, family, zone_of), existing, &mut surplus) {
            let metadata = draft.existing.map_or(&fresh, |slice| &slice.metadata);
            if draft.is_changed() || metadata.labels != fresh.labels {
                let slice = EndpointSlice {
                    metadata: ObjectMeta { labels: fresh.labels.clone(), ..metadata.clone() },
                    address_type: family.to_owned(),
                    ports: unless_empty(draft.ports),
                    endpoints: field(draft.endpoints),
                };
                writes.push(if draft.existing.is_some() {
                    Operation::replace(&slice)
                } else {
                    Operation::create(&slice)
                });
            }
        }
    }
    let message = format!("Error updating Endpoint Slices for Service {}: ", Key::of(service));
    let refusal = Note::new(service, "FailedToUpdateEndpointSlices", message);
    Plan::of(writes.into_iter().map(|write| write.on_refusal(refusal.clone())))
        .then(surplus.into_iter().map(Operation::delete))
}

fn groups<'a>(
    service: &Service,
    spec: &ServiceSpec,
    pods: &'a [Arc<Pod>],
    family: &str,
    zone_of: ZoneOf,
) -> Vec<Group<'a>> {
    let declared = spec.ports.as_deref().unwrap_or_default();
    let port = |&(position, number): &(usize, i32)| EndpointPort {
        name: Some(declared[position].name.clone().unwrap_or_default()),
        port: Some(number),
        protocol: declared[position].protocol.clone(),
        app_protocol: declared[position].app_protocol.clone(),
    };
    let mut groups = BTreeMap::new();
    for backend in pods.iter().filter_map(|pod| Backend::new(pod, service, spec, family)) {
        let empty = || Group { ports: backend.ports.iter().map(port).collect(), unplaced: BTreeMap::new() };
        let group = groups.entry(backend.ports.clone()).or_insert_with(empty);
        group.unplaced.insert(backend.pod.name(), endpoint(backend, spec, zone_of));
    }
    groups.into_values().collect()
}

fn endpoint(backend: Backend, spec: &ServiceSpec, zone_of: ZoneOf) -> Endpoint {
    let (serving, terminating) = (pod::is_ready(backend.pod), backend.pod.is_deleting());
    let ready = spec.publish_not_ready_addresses == Some(true) || serving && !terminating;
    let zone = backend.node.as_deref().and_then(zone_of);
    let preference = spec.traffic_distribution.as_deref().filter(|_| ready);
    let hints = EndpointHints {
        for_zones: zone.clone().filter(|_| preference.is_some()).map(|name| vec![ForZone { name }]),
        for_nodes: backend
            .node
            .clone()
            .filter(|_| preference == Some("PreferSameNode"))
            .map(|name| vec![ForNode { name }]),
    };
    Endpoint {
        conditions: Some(EndpointConditions {
            ready: Some(ready),
            serving: Some(serving),
            terminating: Some(terminating),
        }),
        target_ref: Some(backend.reference()),
        addresses: vec![backend.address],
        hostname: backend.hostname,
        node_name: backend.node,
        hints: unless_empty(hints),
        zone,
        ..Endpoint::default()
    }
}

/// Finds a slice for every endpoint. Slices that are no longer needed go to `surplus`.
fn pack<'a>(
    mut groups: Vec<Group>,
    existing: impl Iterator<Item = &'a EndpointSlice>,
    surplus: &mut Vec<&'a EndpointSlice>,
) -> Vec<Draft<'a>> {
    let (mut drafts, mut emptied) = (Vec::new(), Vec::new());
    for slice in existing {
        let mut group = groups.iter_mut().find(|group| group.ports == ports(slice));
        let mut renewed = |old: &Endpoint| group.as_mut()?.unplaced.remove(old.target_ref.as_ref()?.name.as_deref()?);
        match endpoints(slice).iter().filter_map(&mut renewed).collect::<Vec<_>>() {
            none if none.is_empty() => emptied.push(slice),
            endpoints => drafts.push(Draft { existing: Some(slice), ports: ports(slice).to_vec(), endpoints }),
        }
    }
    // Slices that are written anyway are filled first.
    drafts.sort_by_cached_key(|draft| !draft.is_changed());
    for Group { ports, unplaced } in groups {
        let mut unplaced = unplaced.into_values();
        for draft in drafts.iter_mut().filter(|draft| draft.ports == ports) {
            let room = SLICE_SIZE.saturating_sub(draft.endpoints.len());
            // One new slice is cheaper than topping up many.
            if unplaced.len() <= room || draft.is_changed() {
                draft.endpoints.extend(unplaced.by_ref().take(room));
            }
        }
        while unplaced.len() > 0 {
            let endpoints = unplaced.by_ref().take(SLICE_SIZE).collect();
            drafts.push(Draft { existing: emptied.pop(), ports: ports.clone(), endpoints });
        }
    }
    // An empty slice tells "no endpoints" from "not published yet".
    if drafts.is_empty() {
        drafts.push(Draft { existing: emptied.pop(), ports: Vec::new(), endpoints: Vec::new() });
    }
    surplus.extend(emptied);
    drafts
}

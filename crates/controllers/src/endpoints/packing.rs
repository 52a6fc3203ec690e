//! Packs endpoints into slices. Every node hears of each write, so an endpoint stays where it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::well_known::SERVICE_NAME;
use coracle_client::{Key, Resource};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::engine::{Note, Operation, Plan};
use crate::object::{Meta, unless_empty};
use crate::ownership::controller_reference;
use crate::versions::{field, list};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const SLICE_SIZE: usize = 100;

/// The Service of a slice that `manager` manages.
pub fn service_of(slice: &EndpointSlice, manager: &str) -> Option<Key> {
    let name = slice.label(SERVICE_NAME).filter(|_| slice.label(MANAGED_BY) == Some(manager))?;
    Some(Key::new(slice.home(), name))
}

/// Endpoints that have the same ports, and so may share a slice.
pub struct Group {
    pub ports: Vec<EndpointPort>,
    unplaced: BTreeMap<(Option<String>, Vec<String>), Endpoint>,
}

fn identity(endpoint: &Endpoint) -> (Option<String>, Vec<String>) {
    (endpoint.target_ref.as_ref().and_then(|pod| pod.name.clone()), endpoint.addresses.clone())
}

impl Group {
    pub fn new(ports: Vec<EndpointPort>) -> Self {
        Self { ports, unplaced: BTreeMap::new() }
    }

    /// Of two for one target and address, the first counts.
    pub fn add(&mut self, endpoint: Endpoint) {
        self.unplaced.entry(identity(&endpoint)).or_insert(endpoint);
    }
}

/// What the slices of one Service should say.
pub struct Wanted<'a> {
    pub manager: &'static str,
    pub labels: BTreeMap<String, String>,
    /// `None` leaves the slices' own.
    pub annotations: Option<BTreeMap<String, String>>,
    pub families: BTreeMap<&'a str, Vec<Group>>,
    /// Whether a family without endpoints gets an empty slice, which tells "none" from "not published yet".
    pub placeholder: bool,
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

/// `owner` has the Service's name. New slices are written before old ones go, so no endpoint is ever missing.
pub fn plan(owner: &impl Resource<DynamicType = ()>, wanted: Wanted, slices: &[Arc<EndpointSlice>]) -> Plan {
    let Wanted { manager, mut labels, annotations, families, placeholder } = wanted;
    let (own, foreign): (Vec<_>, Vec<_>) = (slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_deleting()))
        .partition(|it| {
            it.controller().is_some_and(|it| it.uid == owner.id()) && families.contains_key(&*it.address_type)
        });

    labels.extend([(MANAGED_BY, manager), (SERVICE_NAME, owner.name())].map(|(key, value)| (key.into(), value.into())));
    let fresh = ObjectMeta {
        generate_name: Some(format!("{}-", owner.name())),
        namespace: owner.meta().namespace.clone(),
        owner_references: Some(vec![controller_reference(owner)]),
        ..ObjectMeta::default()
    };

    let (mut writes, mut surplus) = (Vec::new(), foreign);
    for (family, groups) in families {
        let existing = own.iter().copied().filter(|slice| slice.address_type == family);
        for draft in pack(groups, existing, &mut surplus, placeholder) {
            let before = draft.existing.map_or(&fresh, |slice| &slice.metadata);
            let annotations = annotations.clone().map_or(before.annotations.clone(), unless_empty);
            let metadata = ObjectMeta { labels: Some(labels.clone()), annotations, ..before.clone() };
            if draft.is_changed() || metadata != *before {
                let slice = EndpointSlice {
                    metadata,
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
    let message = format!("Error updating Endpoint Slices for Service {}: ", Key::of(owner));
    let refusal = Note::new(owner, "FailedToUpdateEndpointSlices", message);
    Plan::of(writes.into_iter().map(|write| write.on_refusal(refusal.clone())))
        .then(surplus.into_iter().map(Operation::delete))
}

/// Finds a slice for every endpoint. Slices that are no longer needed go to `surplus`.
fn pack<'a>(
    mut groups: Vec<Group>,
    existing: impl Iterator<Item = &'a EndpointSlice>,
    surplus: &mut Vec<&'a EndpointSlice>,
    placeholder: bool,
) -> Vec<Draft<'a>> {
    let (mut drafts, mut emptied) = (Vec::new(), Vec::new());
    for slice in existing {
        let mut group = groups.iter_mut().find(|group| group.ports == ports(slice));
        let mut renewed = |old: &Endpoint| group.as_mut()?.unplaced.remove(&identity(old));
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
    if drafts.is_empty() && placeholder {
        drafts.push(Draft { existing: emptied.pop(), ports: Vec::new(), endpoints: Vec::new() });
    }
    surplus.extend(emptied);
    drafts
}

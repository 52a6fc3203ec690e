//! Publishes the pods that a Service selects: as EndpointSlices, and as the older Endpoints.

mod legacy;
mod mirror;
mod packing;
mod slices;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::pod;
use coracle_api::selector::Selector;
use coracle_api::well_known::ZONE;
use coracle_client::{Event, Index, Informer, Key, ResourceExt, WorkQueue};
use k8s_openapi::api::core::v1::{Endpoints, Node, ObjectReference, Pod, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use parking_lot::Mutex;

use crate::engine::{Controller, Engine, Plan, itself};
use crate::object::Meta;

const HEADLESS: &str = "service.kubernetes.io/headless";

pub fn start(engine: &mut Engine) {
    let (services, pods) = (engine.informers.informer::<Service>(), engine.informers.informer::<Pod>());
    let selection = Selection::new(&services, &pods);
    let controller = |name| {
        let (mut controller, selection) = (Controller::new(name), selection.clone());
        controller.watch(&services, itself);
        controller.watch(&pods, move |event, queue| selection.enqueue_services(event, queue));
        controller
    };
    start_slices(
        engine,
        controller("endpointslice-controller").reporting_as("endpoint-slice-controller"),
        &services,
        selection.clone(),
    );

    let published = engine.informers.informer::<Endpoints>();
    start_mirror(engine, services.clone(), published.clone());
    start_legacy(engine, controller("endpoint-controller"), &services, published, selection.clone());
}

fn start_legacy(
    engine: &mut Engine,
    mut controller: Controller,
    services: &Informer<Service>,
    published: Informer<Endpoints>,
    selection: Selection,
) {
    // The uids of the Endpoints whose Service was seen to go.
    let outlived = Arc::<Mutex<BTreeMap<Key, String>>>::default();
    let (noted, endpoints) = (outlived.clone(), published.lister().clone());
    controller.watch(services, move |event, queue| {
        let key = Key::of(&**event.object());
        if let Some(left) = endpoints.get(&key).filter(|_| event.after().is_none()) {
            noted.lock().insert(key.clone(), left.id().to_owned());
            queue.add(key);
        }
    });
    controller.watch(&published, itself);
    let services = services.lister().clone();
    engine.run(controller, move |key, _| {
        let mut outlived = outlived.lock();
        let (service, existing) = (services.get(key), published.lister().get(key));
        let is_left = |uid: &String| service.is_none() && existing.as_ref().is_some_and(|it| it.id() == uid);
        let has_outlived = outlived.get(key).is_some_and(is_left);
        if !has_outlived {
            outlived.remove(key);
        }
        drop(outlived);
        let pods = service.as_ref().map(|service| selection.pods_of(service)).unwrap_or_default();
        legacy::plan(service.as_deref(), &pods, existing.as_deref(), has_outlived).resting_after(pods.len())
    });
}

fn start_slices(engine: &mut Engine, mut controller: Controller, services: &Informer<Service>, selection: Selection) {
    let (published, nodes) =
        (watch_slices(engine, &mut controller, slices::MANAGER), engine.informers.informer::<Node>());
    let all = services.lister().clone();
    controller.watch(&nodes, move |event, queue| {
        if event.before().and_then(|node| node.label(ZONE)) != event.after().and_then(|node| node.label(ZONE)) {
            all.list("").iter().for_each(|service| queue.add(Key::of(&**service)));
        }
    });
    let services = services.lister().clone();
    engine.run(controller, move |key, _| {
        // The slices of a deleted Service are garbage like any other.
        let Some(service) = services.get(key) else { return Plan::default() };
        let zone_of = |node: &str| nodes.lister().get(&Key::new("", node))?.label(ZONE).map(str::to_owned);
        let pods = selection.pods_of(&service);
        slices::plan(&service, &pods, &published.get(&key.to_string()), &zone_of).resting_after(pods.len())
    });
}

fn start_mirror(engine: &mut Engine, services: Informer<Service>, endpoints: Informer<Endpoints>) {
    let mut controller =
        Controller::new("endpointslicemirroring-controller").reporting_as("endpoint-slice-mirroring-controller");
    let published = watch_slices(engine, &mut controller, mirror::MANAGER);
    controller.watch(&services, itself);
    controller.watch(&endpoints, itself);
    engine.run(controller, move |key, _| {
        let (service, endpoints) = (services.lister().get(key), endpoints.lister().get(key));
        mirror::plan(service.as_deref(), endpoints.as_deref(), &published.get(&key.to_string()))
    });
}

/// Has `controller` follow the slices of `manager`, and finds those by their Service's key.
fn watch_slices(engine: &Engine, controller: &mut Controller, manager: &'static str) -> Index<EndpointSlice> {
    let slices = engine.informers.informer::<EndpointSlice>();
    controller.watch(&slices, move |event, queue| {
        event.versions().filter_map(|slice| packing::service_of(slice, manager)).for_each(|key| queue.add(key));
    });
    slices.index(manager, move |slice| packing::service_of(slice, manager).iter().map(Key::to_string).collect())
}

/// Matches Services and pods without trying every pair: each Service is filed under one label that it requires.
#[derive(Clone)]
struct Selection {
    services: Index<Service>,
    pods: Index<Pod>,
}

impl Selection {
    fn new(services: &Informer<Service>, pods: &Informer<Pod>) -> Self {
        Self {
            services: services.index("required-label", |service| required_label(service).into_iter().collect()),
            pods: pods.index("label-once-addressed", labels_once_addressed),
        }
    }

    fn pods_of(&self, service: &Service) -> Vec<Arc<Pod>> {
        let (Some(label), Some(spec)) = (required_label(service), selecting(service)) else { return Vec::new() };
        let selector = spec.selector.as_ref().map_or_else(Selector::nothing, Selector::from_map);
        let mut pods = self.pods.get(&label);
        pods.retain(|pod| pod.matches(&selector));
        pods
    }

    fn enqueue_services(&self, event: &Event<Pod>, queue: &WorkQueue<Key>) {
        for pod in event.versions() {
            let services = labels_once_addressed(pod).into_iter().flat_map(|label| self.services.get(&label));
            for service in services {
                let mut required = service.spec.iter().flat_map(|spec| spec.selector.iter().flatten());
                if required.all(|(key, value)| pod.label(key) == Some(value)) {
                    queue.add(Key::of(&*service));
                }
            }
        }
    }
}

fn required_label(service: &Service) -> Option<String> {
    let (key, value) = selecting(service)?.selector.as_ref()?.first_key_value()?;
    Some(format!("{}/{key}={value}", service.home()))
}

fn labels_once_addressed(pod: &Pod) -> Vec<String> {
    let labels = pod.labels().iter().filter(|_| addresses(pod).next().is_some());
    labels.map(|(key, value)| format!("{}/{key}={value}", pod.home())).collect()
}

/// The spec of a Service whose endpoints are found by its selector, and not written by hand.
fn selecting(service: &Service) -> Option<&ServiceSpec> {
    let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"))?;
    spec.selector.as_ref().is_some_and(|labels| !labels.is_empty()).then_some(spec)
}

fn families(spec: &ServiceSpec) -> Vec<&str> {
    spec.ip_families.as_ref().map_or(vec!["IPv4"], |families| families.iter().map(String::as_str).collect())
}

/// A pod that has ended keeps its addresses in its status, but they may be another's by now.
fn addresses(pod: &Pod) -> impl Iterator<Item = &String> {
    let status = pod.status.iter().filter(|_| !pod::is_terminal(pod));
    status.flat_map(|status| status.pod_ip.iter().chain(status.pod_ips.iter().flatten().map(|it| &it.ip)))
}

/// The Service's labels, with a mark if it is headless.
fn inherited_labels(service: &Service, spec: &ServiceSpec) -> BTreeMap<String, String> {
    let mut labels = service.labels().clone();
    match spec.cluster_ip.as_deref() {
        Some("None") => labels.insert(HEADLESS.to_owned(), String::new()),
        _ => labels.remove(HEADLESS),
    };
    labels
}

/// One pod as a Service sees it.
struct Backend<'a> {
    pod: &'a Pod,
    address: String,
    hostname: Option<String>,
    node: Option<String>,
    /// The Service's ports that this pod has, by their position, with the number that each has here.
    ports: Vec<(usize, i32)>,
}

impl<'a> Backend<'a> {
    fn new(pod: &'a Pod, service: &Service, spec: &ServiceSpec, family: &str) -> Option<Self> {
        let own = pod.spec.as_ref()?;
        let number = |(position, port): (usize, &ServicePort)| {
            let target = port.target_port.clone().unwrap_or(IntOrString::Int(port.port));
            Some((position, pod::find_port(own, &target, port.protocol.as_deref().unwrap_or("TCP"))?))
        };
        Some(Self {
            pod,
            address: addresses(pod).find(|address| address.contains(':') == (family == "IPv6"))?.clone(),
            hostname: own.hostname.clone().filter(|_| own.subdomain == service.metadata.name),
            node: own.node_name.clone(),
            ports: spec.ports.iter().flatten().enumerate().filter_map(number).collect(),
        })
    }

    fn reference(&self) -> ObjectReference {
        ObjectReference {
            kind: Some("Pod".to_owned()),
            namespace: self.pod.metadata.namespace.clone(),
            name: self.pod.metadata.name.clone(),
            uid: self.pod.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}

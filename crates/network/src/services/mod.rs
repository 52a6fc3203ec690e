//! The Service proxy: follows Services and EndpointSlices, and turns them into rules.
//!
//! The kernel carries all traffic, so Services keep working while Coracle is stopped.

mod flows;
mod health;
mod plan;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use coracle_api::well_known::ZONE;
use coracle_client::{Event, Index, InformerFactory, Key, Lister, ResourceExt, Subscription};
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::Mutex;

use self::flows::Flows;
use self::health::Health;
use self::plan::Here;
pub use self::plan::OTHER_PROXY;
use crate::rules::{Signal, Source, Table};
use crate::{Error, endpoints};

pub struct Proxy {
    table: &'static str,
    here: Here,
    services: Lister<Service>,
    slices: Index<EndpointSlice>,
    nodes: Lister<Node>,
    changed: Arc<Mutex<BTreeSet<Key>>>,
    flows: Flows,
    health: BTreeMap<Key, Health>,
    _subscriptions: [Subscription; 3],
}

impl Proxy {
    /// Returns when it knows every Service. `table` is the name of the one that its rules go into.
    pub async fn start(
        table: &'static str,
        node: &str,
        node_ports: Ipv4Addr,
        informers: &InformerFactory,
        signal: &Arc<Signal>,
    ) -> Result<Self, Error> {
        let (services, slices) = (informers.informer::<Service>(), informers.informer::<EndpointSlice>());
        let (nodes, changed) = (informers.informer::<Node>(), Arc::<Mutex<BTreeSet<Key>>>::default());
        let touch = || {
            let (changed, signal) = (changed.clone(), signal.clone());
            move |services: Vec<Key>| {
                changed.lock().extend(services);
                signal.raise();
            }
        };
        let (by_service, by_slice, by_node) = (touch(), touch(), touch());
        let (all, own) = (services.lister().clone(), node.to_owned());
        let on_node = move |event: Event<Node>| {
            let [before, after] = [event.before(), event.after()].map(|node| node?.labels().get(ZONE));
            if before != after && event.object().metadata.name.as_ref() == Some(&own) {
                by_node(all.list("").iter().map(|service| Key::of(&**service)).collect());
            }
        };
        let _subscriptions = [
            services.subscribe(move |event| by_service(vec![Key::of(&**event.object())])),
            slices.subscribe(move |event| by_slice(endpoints::services_touched(&event).collect())),
            nodes.subscribe(on_node),
        ];
        services.wait_for_sync().await?;
        slices.wait_for_sync().await?;
        Ok(Self {
            table,
            here: Here { name: node.into(), zone: None, node_ports },
            services: services.lister().clone(),
            slices: endpoints::by_service(&slices),
            nodes: nodes.lister().clone(),
            changed,
            flows: Flows::default(),
            health: BTreeMap::new(),
            _subscriptions,
        })
    }

    fn report_health(&mut self, service: Key, health: Option<(u16, usize)>) {
        let old = self.health.remove(&service);
        let Some((port, endpoints)) = health else { return };
        let open = || Health::open(service.clone(), self.here.node_ports, port);
        let health = old.filter(|old| old.port == port).unwrap_or_else(open);
        health.endpoints.store(endpoints, Ordering::Relaxed);
        self.health.insert(service, health);
    }
}

impl Source for Proxy {
    fn fixed(&self) -> String {
        format!("table ip {} {{\n{}}}\n", self.table, include_str!("table.nft"))
    }

    fn catch_up(&mut self, table: &mut Table) {
        let changed = std::mem::take(&mut *self.changed.lock());
        let node = self.nodes.get(&Key::new("", &self.here.name));
        self.here.zone = node.and_then(|node| node.labels().get(ZONE).cloned());
        for key in changed {
            let owner = key.to_string();
            let plan = self.services.get(&key).and_then(|it| plan::plan(&it, &self.slices.get(&owner), &self.here));
            let plan = plan.unwrap_or_default();
            table.set(&owner, rules::contents(&plan));
            self.flows.update(&key, &plan);
            self.report_health(key, plan.health);
        }
    }

    fn applied(&mut self, rewritten: bool) {
        self.flows.sweep(rewritten);
    }
}

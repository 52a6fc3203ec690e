//! The Ingress controller and its proxy. It listens only while an Ingress of its class exists.

mod backend;
mod options;
mod proxy;
mod routes;
mod supply;
#[cfg(test)]
mod tests;
mod tls;
#[cfg(test)]
mod traffic_tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use coracle_api::well_known::{DEFAULT_INGRESS_CLASS, INGRESS_CLASS};
use coracle_client::{
    ALL_NAMESPACES, Clientset, DeleteOptions, InformerFactory, Key, Lister, ResourceExt, Subscription,
};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use parking_lot::RwLock;
use rustls::sign::CertifiedKey;
use serde_json::json;
use tokio::task::JoinSet;

use self::backend::Backend;
use self::routes::Routes;
use self::supply::Supplies;
use crate::publish::{Problem, Publisher};
use crate::{Config, Error, listen, own};

const CONTROLLER: &str = "coracle.dev/ingress";
const CLASS: &str = "coracle";
const HTTP: u16 = 80;
const HTTPS: u16 = 443;
pub const PORTS: [u16; 2] = [HTTP, HTTPS];

/// Each request reads the routes anew, so they change under open connections.
type Shared = Arc<RwLock<Routes<Arc<Backend>, Arc<CertifiedKey>>>>;

struct Controller {
    ingresses: Lister<Ingress>,
    classes: Lister<IngressClass>,
    supplies: Supplies,
    publisher: Publisher,
    routes: Shared,
    bind_address: Ipv4Addr,
    /// By port.
    listeners: BTreeMap<u16, JoinSet<()>>,
    /// The Ingresses that may have this node's address in their status.
    served: BTreeSet<Key>,
    _subscriptions: [Subscription; 2],
}

/// Returns when the Ingresses that exist are served.
pub async fn start(config: &Config, informers: &InformerFactory, client: Clientset) -> Result<JoinSet<()>, Error> {
    let (ingresses, classes) = (informers.informer::<Ingress>(), informers.informer::<IngressClass>());
    let publisher = Publisher::new(config, informers, client.clone(), "coracle-ingress").await?;
    let supplies = Supplies::start(informers, client.clone(), publisher.wake.clone()).await?;
    let (by_ingress, by_class) = (publisher.wake.clone(), publisher.wake.clone());
    let _subscriptions =
        [ingresses.subscribe(move |_| by_ingress.notify_one()), classes.subscribe(move |_| by_class.notify_one())];
    tokio::try_join!(biased; ingresses.wait_for_sync(), classes.wait_for_sync())?;

    // Another default class was chosen on purpose, and as the newer, ours would take its place.
    let is_default = !classes.lister().list("").iter().any(|class| is_default(class) && !is_ours(class));
    let mut controller = Controller {
        ingresses: ingresses.lister().clone(),
        classes: classes.lister().clone(),
        supplies,
        publisher,
        routes: Shared::default(),
        bind_address: config.bind_address,
        listeners: BTreeMap::new(),
        served: BTreeSet::new(),
        _subscriptions,
    };
    let metadata = json!({"name": CLASS, "annotations": {DEFAULT_INGRESS_CLASS: is_default.to_string()}});
    let class = json!({"metadata": metadata, "spec": {"controller": CONTROLLER}});
    let mut tasks = JoinSet::new();
    tasks.spawn(own::keep(classes, client.networking_v1().ingress_classes(), class).await);
    controller.pass().await;
    tasks.spawn(async move {
        loop {
            controller.publisher.next_pass().await;
            controller.pass().await;
        }
    });
    Ok(tasks)
}

/// Removes our class, which would go on being the default with nothing to serve it.
pub async fn retire(client: Clientset) -> Result<(), Error> {
    let classes = client.networking_v1().ingress_classes();
    if classes.try_get(CLASS).await?.is_some_and(|class| is_ours(&class)) {
        classes.delete(CLASS, &DeleteOptions::default()).await?;
    }
    Ok(())
}

fn is_ours(class: &IngressClass) -> bool {
    class.spec.as_ref().is_some_and(|spec| spec.controller.as_deref() == Some(CONTROLLER))
}

fn is_default(class: &IngressClass) -> bool {
    class.annotations().get(DEFAULT_INGRESS_CLASS).is_some_and(|value| value == "true")
}

/// An Ingress that names no class is the newest default class's.
fn serves(ingress: &Ingress, classes: &[Arc<IngressClass>]) -> bool {
    let field = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref());
    let class = match ingress.annotations().get(INGRESS_CLASS).or(field) {
        Some(name) => classes.iter().find(|class| class.metadata.name.as_ref() == Some(name)),
        None => classes.iter().filter(|it| is_default(it)).max_by_key(|it| it.metadata.creation_timestamp.clone()),
    };
    class.is_some_and(|class| is_ours(class))
}

fn published(ingress: &Ingress) -> Vec<Option<&String>> {
    let balancers = ingress.status.iter().flat_map(|status| &status.load_balancer);
    balancers.flat_map(|it| it.ingress.iter().flatten()).map(|point| point.ip.as_ref()).collect()
}

impl Controller {
    async fn pass(&mut self) {
        let classes = self.classes.list("");
        let (mut ours, others): (Vec<_>, Vec<_>) =
            self.ingresses.list("").into_iter().partition(|it| serves(it, &classes));
        ours.sort_by_key(|ingress| ingress.metadata.creation_timestamp.clone());
        self.supplies.follow_secrets(&ours).await;
        let (routes, problems) = Routes::build(&ours, &mut self.supplies);
        let old = std::mem::replace(&mut *self.routes.write(), routes);
        drop(old);
        self.supplies.forget_unnamed();
        let closed = self.listen(!ours.is_empty()).await;
        self.publisher.try_again |= !closed.is_empty();

        let client = self.publisher.client.networking_v1().ingresses(ALL_NAMESPACES);
        for (ingress, problems) in ours.iter().zip(problems) {
            self.publisher.publish(&client, ingress, published(ingress), !self.listeners.is_empty()).await;
            problems.into_iter().chain(closed.clone()).for_each(|problem| self.publisher.warn(&**ingress, problem));
        }
        // One that has changed its class loses our address, unless its new controller has been quicker.
        let own = self.publisher.address().to_string();
        for ingress in others.iter().filter(|it| self.served.contains(&Key::of(&***it))) {
            if published(ingress).contains(&Some(&own)) {
                self.publisher.publish(&client, ingress, published(ingress), false).await;
            }
        }
        self.served = ours.iter().map(|ingress| Key::of(&**ingress)).collect();
    }

    /// Opens or closes the ports, and says which cannot be opened.
    async fn listen(&mut self, is_wanted: bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        while !is_wanted && let Some((_, mut listener)) = self.listeners.pop_first() {
            listener.shutdown().await;
        }
        for port in [HTTP, HTTPS] {
            if !is_wanted || self.listeners.contains_key(&port) {
                continue;
            }
            let why = match listen::bind(SocketAddrV4::new(self.bind_address, port)) {
                Ok(listener) => {
                    self.listeners.entry(port).or_default().spawn(proxy::serve(
                        listener,
                        self.routes.clone(),
                        port == HTTPS,
                    ));
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    "a LoadBalancer Service or a program on the host has it".into()
                }
                Err(error) => error.to_string(),
            };
            problems.push(("PortConflict", format!("Cannot listen on port {port}: {why}")));
        }
        problems
    }
}

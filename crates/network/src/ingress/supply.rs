//! Follows the Services and Secrets that Ingresses name, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use coracle_client::{Clientset, Index, Informer, InformerFactory, Key, Lister, Subscription};
use k8s_openapi::api::core::v1::{Secret, Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressServiceBackend};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::Notify;

use super::backend::{Backend, BackendProtocol};
use super::routes::Supply;
use super::tls;
use crate::publish::Problem;
use crate::rules::Protocol;
use crate::{Error, endpoints};

/// A Secret that takes longer to read counts as missing until it has come.
const SECRET_PATIENCE: Duration = Duration::from_secs(2);

type Certificate = Result<Arc<CertifiedKey>, &'static str>;

struct Followed {
    secrets: Informer<Secret>,
    /// `None` while there is no such Secret.
    certificate: Arc<Mutex<Option<Certificate>>>,
    _subscription: Subscription,
}

pub struct Supplies {
    client: Clientset,
    wake: Arc<Notify>,
    services: Lister<Service>,
    slices: Index<EndpointSlice>,
    /// The Services that are named, whether or not they exist. A backend lives for as long as a route leads to it.
    backends: Arc<Mutex<BTreeMap<Key, Vec<Weak<Backend>>>>>,
    named: BTreeSet<Key>,
    secrets: BTreeMap<Key, Followed>,
    _subscriptions: [Subscription; 2],
}

impl Supplies {
    /// `wake` is notified when the routes must be built again. A change of endpoints is applied at once, without that.
    pub async fn start(informers: &InformerFactory, client: Clientset, wake: Arc<Notify>) -> Result<Self, Error> {
        let (services, all_slices) = (informers.informer::<Service>(), informers.informer::<EndpointSlice>());
        let (slices, backends) =
            (endpoints::by_service(&all_slices), Arc::<Mutex<BTreeMap<Key, Vec<Weak<Backend>>>>>::default());
        let (named, waker) = (backends.clone(), wake.clone());
        let by_service = services.subscribe(move |event| {
            if named.lock().contains_key(&Key::of(&**event.object())) {
                waker.notify_one();
            }
        });
        let (named, index) = (backends.clone(), slices.clone());
        let by_slice = all_slices.subscribe(move |event| {
            for service in endpoints::services_touched(&event) {
                let named = named.lock();
                let backends = named.get(&service).into_iter().flatten().filter_map(Weak::upgrade);
                backends.for_each(|backend| backend.follow(&index.get(&service.to_string())));
            }
        });
        tokio::try_join!(biased; services.wait_for_sync(), all_slices.wait_for_sync())?;
        let (services, named, secrets) = (services.lister().clone(), BTreeSet::new(), BTreeMap::new());
        Ok(Self { client, wake, services, slices, backends, named, secrets, _subscriptions: [by_service, by_slice] })
    }

    /// To be called before the routes are built.
    pub async fn follow_secrets(&mut self, ingresses: &[Arc<Ingress>]) {
        let mut wanted = BTreeSet::new();
        for ingress in ingresses {
            let names = ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten()).flat_map(|tls| &tls.secret_name);
            // The name goes into a selector, and the API has not checked it.
            let names = names.filter(|name| coracle_api::name::dns_subdomain(name).is_ok());
            wanted.extend(names.map(|name| Key::new(ingress.metadata.namespace.as_deref().unwrap_or_default(), name)));
        }
        self.secrets.retain(|key, _| wanted.remove(key));
        for key in &wanted {
            let factory = InformerFactory::new(&self.client).namespace(key.namespace());
            let secrets = factory.fields(&format!("metadata.name={}", key.name())).informer::<Secret>();
            let certificate = Arc::<Mutex<Option<Certificate>>>::default();
            let (slot, wake) = (certificate.clone(), self.wake.clone());
            let _subscription = secrets.subscribe(move |event| {
                *slot.lock() = event.after().map(|secret| tls::certificate(secret));
                wake.notify_one();
            });
            self.secrets.insert(key.clone(), Followed { secrets, certificate, _subscription });
        }
        let synced = wanted.iter().map(|key| self.secrets[key].secrets.wait_for_sync());
        tokio::time::timeout(SECRET_PATIENCE, futures::future::join_all(synced)).await.ok();
    }

    /// To be called once the new routes are in use.
    pub fn forget_unnamed(&mut self) {
        let named = std::mem::take(&mut self.named);
        self.backends.lock().retain(|service, backends| {
            backends.retain(|backend| backend.strong_count() > 0);
            named.contains(service)
        });
    }
}

impl Supply for Supplies {
    type Backend = Arc<Backend>;
    type Certificate = Arc<CertifiedKey>;

    fn backend(
        &mut self,
        namespace: &str,
        named: &IngressServiceBackend,
        protocol: Option<BackendProtocol>,
    ) -> Result<Arc<Backend>, String> {
        let (key, mut all) = (Key::new(namespace, &named.name), self.backends.lock());
        self.named.insert(key.clone());
        let known = all.entry(key.clone()).or_default();
        let service = self.services.get(&key);
        let spec =
            service.as_ref().and_then(|it| it.spec.as_ref()).ok_or_else(|| format!("There is no Service {key}"))?;
        if spec.type_.as_deref() == Some("ExternalName") {
            return Err(format!(
                "The Service {key} is an ExternalName, which could lead anywhere that this node reaches"
            ));
        }
        let (name, number) = named.port.as_ref().map(|port| (port.name.as_ref(), port.number)).unwrap_or_default();
        let is_meant =
            |port: &&ServicePort| name.map_or(Some(port.port) == number, |name| port.name.as_ref() == Some(name));
        let mut ports =
            spec.ports.iter().flatten().filter(|port| Protocol::parse(&port.protocol) == Some(Protocol::Tcp));
        let missing = || {
            format!("The Service {key} has no TCP port {}", name.cloned().unwrap_or(number.unwrap_or(0).to_string()))
        };
        let port = ports.find(is_meant).ok_or_else(missing)?;

        let protocol = protocol.unwrap_or_else(|| BackendProtocol::of(port));
        if let Some(same) =
            known.iter().filter_map(Weak::upgrade).find(|it| it.port.name == port.name && it.protocol == protocol)
        {
            return Ok(same);
        }
        let backend = Arc::new(Backend::new(port.clone(), protocol));
        backend.follow(&self.slices.get(&key.to_string()));
        known.push(Arc::downgrade(&backend));
        Ok(backend)
    }

    fn certificate(&mut self, secret: Key) -> Result<Arc<CertifiedKey>, Problem> {
        let name = secret.name();
        match self.secrets.get(&secret).and_then(|followed| followed.certificate.lock().clone()) {
            None => Err((
                "MissingCertificate",
                format!("There is no Secret {name:?} yet, so its hosts are served over plain HTTP"),
            )),
            Some(read) => {
                read.map_err(|why| ("InvalidCertificate", format!("The Secret {name:?} cannot be used: {why}")))
            }
        }
    }

    fn flaw(certificate: &Arc<CertifiedKey>, host: &str) -> Option<String> {
        tls::flaw(certificate, host)
    }
}

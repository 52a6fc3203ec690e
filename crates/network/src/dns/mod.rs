//! The cluster's name server. Each node has one at the same address, for its own pods and host.

mod forward;
mod resolver;
mod server;
mod settings;
#[cfg(test)]
mod tests;
mod zone;

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use coracle_client::{
    Clientset, DeleteOptions, Event, EventRecorder, Index, Informer, InformerFactory, Key, Lister, ResourceExt,
    reference,
};
use hickory_proto::rr::Name;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use rustix::net::{AddressFamily, SocketType, sockopt};
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use self::forward::Forwarder;
use self::resolver::Resolver;
use self::settings::Settings;
use self::zone::{Cluster, Zone};
use crate::kernel::routes;
use crate::rules::Source;
use crate::services::OTHER_PROXY;
use crate::{Config, Error, endpoints, listen, own};

/// What port 53 of the server's address is translated to.
pub const PORT: u16 = 10253;
/// Where upstream has its name server, and what it is labelled. Charts and policies count on both.
pub const NAMESPACE: &str = "kube-system";
pub const LABEL: (&str, &str) = ("k8s-app", "kube-dns");
const SERVICE: &str = "kube-dns";
const NAME: &str = "coracle-dns";
/// A burst of questions waits here while the thread is busy with something else.
const RECEIVE_BUFFER: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Dns {
    pub address: Ipv4Addr,
    /// Such as `cluster.local`.
    pub domain: String,
}

impl Source for Dns {
    fn fixed(&self) -> String {
        format!("define dns = {}\ndefine dns_port = {PORT}\n{}", self.address, include_str!("table.nft"))
    }
}

/// Any ASCII name, as a whole one whether or not it ends in a dot.
fn parse_name(text: &str) -> Option<Name> {
    let labels = text.strip_suffix('.').unwrap_or(text).split_terminator('.');
    Name::from_labels(labels.map(str::as_bytes)).ok().filter(|_| text.is_ascii())
}

struct Caches {
    services: Informer<Service>,
    slices: Informer<EndpointSlice>,
    by_service: Index<EndpointSlice>,
    namespaces: Lister<Namespace>,
}

impl Cluster for Caches {
    fn service(&self, namespace: &str, name: &str) -> Option<Arc<Service>> {
        self.services.lister().get(&Key::new(namespace, name))
    }

    fn slices(&self, namespace: &str, service: &str) -> Vec<Arc<EndpointSlice>> {
        self.by_service.get(&format!("{namespace}/{service}"))
    }

    fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.get(&Key::new("", name)).is_some()
    }

    /// The indexes are built by the first question that needs them.
    fn holders(&self, address: IpAddr) -> (Vec<Arc<Service>>, Vec<Arc<EndpointSlice>>) {
        let of_service = |service: &Service| zone::cluster_ips(service).iter().map(IpAddr::to_string).collect();
        let of_slice =
            |it: &EndpointSlice| it.endpoints.iter().filter_map(|it| it.addresses.first().cloned()).collect();
        let address = address.to_string();
        (
            self.services.index("dns/address", of_service).get(&address),
            self.slices.index("dns/address", of_slice).get(&address),
        )
    }
}

/// Returns when it answers. The rules that lead port 53 to it come from [`Dns`] as a [`Source`].
pub async fn start(
    dns: &Dns,
    config: &Config,
    informers: &InformerFactory,
    client: Clientset,
) -> Result<JoinSet<()>, Error> {
    let (slices, namespaces) = (informers.informer(), informers.informer::<Namespace>());
    let (services, by_service) = (informers.informer(), endpoints::by_service(&slices));
    let maps = InformerFactory::new(&client).namespace(NAMESPACE).fields(&format!("metadata.name={NAME}"));
    let maps = maps.informer::<ConfigMap>();
    tokio::try_join!(biased; services.wait_for_sync(), slices.wait_for_sync(), namespaces.wait_for_sync(), maps.wait_for_sync())?;

    let cluster = Caches { services: services.clone(), slices, by_service, namespaces: namespaces.lister().clone() };
    let resolver = Arc::new(Resolver {
        zone: Zone { cluster, origin: parse_name(&dns.domain).ok_or_else(|| Error::Domain(dns.domain.clone()))? },
        ranges: [config.pod_cidr, config.service_cidr],
        settings: Default::default(),
        forwarder: Forwarder::new(dns.address, config.random.clone()),
        turn: 0.into(),
    });
    let (configured, reporter) = (resolver.clone(), client.clone());
    let subscription = maps.subscribe(move |event: Event<ConfigMap>| {
        let (settings, problems) =
            event.after().and_then(|map| map.data.as_ref()).map(Settings::parse).unwrap_or_default();
        *configured.settings.write() = Arc::new(settings);
        configured.forwarder.forget();
        if !problems.is_empty() {
            let message = problems[..problems.len().min(5)].join("; ");
            EventRecorder::new(&reporter, NAME, None).warning(
                &reference(&**event.object()),
                "InvalidDNSConfig",
                message,
            );
        }
    });

    let address = SocketAddrV4::new(dns.address, PORT);
    let listen = async {
        routes::add_address(routes::LOOPBACK, dns.address)?;
        let socket = UdpSocket::bind(address).await?;
        sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER)?;
        Ok((socket, listen::bind(address)?))
    };
    let (socket, listener) = listen.await.map_err(|cause| Error::Dns { address, cause })?;
    let keeping = own::keep(services, client.core_v1().services(NAMESPACE), service(dns.address)).await;
    let mut tasks = JoinSet::new();
    tasks.spawn(server::serve_udp(resolver.clone(), socket));
    tasks.spawn(server::serve_tcp(resolver, listener));
    tasks.spawn(async move {
        let _subscription = subscription;
        keeping.await;
    });
    Ok(tasks)
}

/// Whether a name server at `address` could listen. It holds the port for an instant, and the host need not have the address.
pub fn try_port(address: Ipv4Addr) -> Result<(), Error> {
    let address = SocketAddrV4::new(address, PORT);
    let bind = |kind| {
        let socket = rustix::net::socket(AddressFamily::INET, kind, None)?;
        sockopt::set_ip_freebind(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
        rustix::net::bind(&socket, &address)
    };
    bind(SocketType::DGRAM).and(bind(SocketType::STREAM)).map_err(|cause| Error::Dns { address, cause: cause.into() })
}

/// The Service keeps the address from being given to another, and gives the server a name. Proxies leave it alone.
fn service(address: Ipv4Addr) -> Value {
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
    json!({
        "metadata": {"name": SERVICE, "namespace": NAMESPACE, "labels": {LABEL.0: LABEL.1, OTHER_PROXY: NAME}},
        "spec": {"clusterIP": address, "ports": ports},
    })
}

/// Removes our Service unless it is at the address that is `wanted`, to make way for another name server or address.
pub async fn retire(client: &Clientset, wanted: Option<Ipv4Addr>) -> Result<(), Error> {
    let services = client.core_v1().services(NAMESPACE);
    let is_ours = |it: &Service| it.labels().get(OTHER_PROXY).is_some_and(|it| it == NAME);
    let is_wanted = |it: &Service| wanted.is_some_and(|address| zone::cluster_ips(it).contains(&address.into()));
    if services.try_get(SERVICE).await?.is_some_and(|it| is_ours(&it) && !is_wanted(&it)) {
        services.delete(SERVICE, &DeleteOptions::default()).await?;
    }
    Ok(())
}

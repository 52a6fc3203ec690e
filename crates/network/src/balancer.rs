//! Gives LoadBalancer Services this node's address. The proxy then serves that address like any balancer's.
//!
//! A Service gets it only if all its ports can be bound there, and they stay bound. So it takes no port from another
//! Service, from Ingress or from a program of the host's, and none of those takes one from it. Nor does it get a port
//! that rules lead elsewhere: a node port, that of an external IP, or a pod's host port.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use coracle_api::pod;
use coracle_client::{ALL_NAMESPACES, Clientset, Index, InformerFactory, Key, Subscription};
use k8s_openapi::api::core::v1::{Pod, Service};
use rustix::net::sockopt::set_socket_reuseaddr;
use tokio::net::TcpSocket;

use crate::publish::{Problem, Publisher};
use crate::rules::Protocol;
use crate::{Config, Error};

const ANY: &str = "0.0.0.0";

type Port = (Protocol, SocketAddrV4);

pub struct Balancer {
    node: String,
    informers: InformerFactory,
    services: Index<Service>,
    publisher: Publisher,
    /// No packet reaches these sockets.
    held: BTreeMap<Port, (Key, Option<OwnedFd>)>,
    _subscription: Subscription,
}

fn is_ours(service: &Service) -> bool {
    service
        .spec
        .as_ref()
        .is_some_and(|it| it.type_.as_deref() == Some("LoadBalancer") && it.load_balancer_class.is_none())
}

fn ports(service: &Service, address: Ipv4Addr) -> Vec<Port> {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    ports
        .filter_map(|it| Some((Protocol::parse(&it.protocol)?, SocketAddrV4::new(address, it.port.try_into().ok()?))))
        .collect()
}

fn published(service: &Service) -> Vec<Option<&String>> {
    let balancers = service.status.iter().flat_map(|status| &status.load_balancer);
    balancers.flat_map(|it| it.ingress.iter().flatten()).map(|point| point.ip.as_ref()).collect()
}

/// How a port is filed in an index. The unspecified address stands for all.
fn filed(protocol: &Option<String>, address: &str, port: i32) -> Option<String> {
    Some(format!("{:?} {address}:{port}", Protocol::parse(protocol)?))
}

/// A Service's node ports, and the ports of its external IPs.
fn translated_ports(service: &Service) -> Vec<String> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let mut all = Vec::new();
    for port in spec.ports.iter().flatten() {
        all.extend(port.node_port.and_then(|number| filed(&port.protocol, ANY, number)));
        all.extend(spec.external_ips.iter().flatten().filter_map(|address| filed(&port.protocol, address, port.port)));
    }
    all
}

fn host_ports(pod: &Pod) -> Vec<String> {
    let specs = pod.spec.iter().filter(|_| !pod::is_terminal(pod));
    let containers = specs.flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports.filter_map(|it| filed(&it.protocol, it.host_ip.as_deref().unwrap_or(ANY), it.host_port?)).collect()
}

fn hold((protocol, address): Port) -> io::Result<Option<OwnedFd>> {
    Ok(match protocol {
        Protocol::Tcp => {
            // It does not listen, so a client that comes before the rules is refused and not left hanging. The flag lets
            // it bind beside closing connections, and would then let another program listen.
            let socket = TcpSocket::new_v4()?;
            set_socket_reuseaddr(&socket, true)?;
            socket.bind(address.into())?;
            set_socket_reuseaddr(&socket, false)?;
            Some(socket.as_fd().try_clone_to_owned()?)
        }
        Protocol::Udp => Some(UdpSocket::bind(address)?.into()),
        // Opening such a socket would load the kernel's module, and break programs that speak SCTP themselves.
        Protocol::Sctp => None,
    })
}

impl Balancer {
    /// Returns when the Services that had this node's address before a restart have their ports again.
    pub async fn start(config: &Config, informers: &InformerFactory, client: Clientset) -> Result<Self, Error> {
        let publisher = Publisher::new(config, informers, client, "coracle-load-balancer").await?;
        let (all, wake) = (informers.informer::<Service>(), publisher.wake.clone());
        let _subscription = all.subscribe(move |event| {
            if event.versions().any(|service| is_ours(service)) {
                wake.notify_one();
            }
        });
        all.wait_for_sync().await?;
        let services = all.index("balancer", |service| Vec::from_iter(is_ours(service).then(String::new)));
        informers.informer::<Pod>().wait_for_sync().await?;
        let (node, informers) = (config.node.clone(), informers.clone());
        let mut balancer = Self { node, informers, services, publisher, held: BTreeMap::new(), _subscription };
        let address = balancer.publisher.address();
        for service in balancer.by_age().iter().filter(|it| published(it).contains(&Some(&address.to_string()))) {
            balancer.claim(service, address).ok();
        }
        Ok(balancer)
    }

    pub async fn run(mut self) {
        let client = self.publisher.client.core_v1().services(ALL_NAMESPACES);
        loop {
            let (services, address) = (self.by_age(), self.publisher.address());
            let wanted = BTreeMap::from_iter(services.iter().map(|it| (Key::of(&**it), ports(it, address))));
            self.held.retain(|port, (holder, _)| wanted.get(holder).is_some_and(|ports| ports.contains(port)));
            for service in &services {
                let outcome = self.claim(service, address);
                self.publisher.publish(&client, service, published(service), outcome.is_ok()).await;
                if let Err(problem) = outcome {
                    self.publisher.warn(&**service, problem);
                    self.publisher.try_again = true;
                }
                let asked = service.spec.as_ref().and_then(|spec| spec.load_balancer_ip.as_ref());
                if let Some(asked) = asked.filter(|asked| **asked != address.to_string()) {
                    let message = format!("Load balancers have the nodes' addresses; for {asked}, use externalIPs");
                    self.publisher.warn(&**service, ("UnsupportedLoadBalancerIP", message));
                }
            }
            self.publisher.next_pass().await;
        }
    }

    fn by_age(&self) -> Vec<Arc<Service>> {
        let mut services = self.services.get("");
        services.sort_by_key(|service| service.metadata.creation_timestamp.clone());
        services
    }

    /// Takes all of a Service's ports, or leaves it with none.
    fn claim(&mut self, service: &Service, address: Ipv4Addr) -> Result<(), Problem> {
        let key = Key::of(service);
        if address.is_loopback() {
            return Err((
                "NoNodeAddress",
                "This node has only a loopback address; connect it, or give --node-ip".into(),
            ));
        }
        let outcome = ports(service, address).into_iter().try_for_each(|port| {
            let (number, protocol) = (port.1.port(), port.0.header().to_uppercase());
            let problem = |why| ("PortConflict", format!("Cannot serve port {number}/{protocol} on {address}: {why}"));
            self.take(&key, port).map_err(problem)
        });
        outcome.inspect_err(|_| self.held.retain(|_, (holder, _)| *holder != key))
    }

    /// The error says who has the port.
    fn take(&mut self, service: &Key, port: Port) -> Result<(), String> {
        match self.held.get(&port) {
            Some((holder, _)) if holder == service => return Ok(()),
            Some((holder, _)) => return Err(format!("the Service {holder} has it")),
            None => self.rival(service, port).map_or(Ok(()), Err)?,
        }
        let socket = match hold(port) {
            Ok(socket) => socket,
            // Others reach this node by an address that a router translates, so no program here has its ports.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => None,
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                return Err("Ingress or a program on the host has it".into());
            }
            Err(error) => return Err(error.to_string()),
        };
        self.held.insert(port, (service.clone(), socket));
        Ok(())
    }

    /// Who has a port through rules, without a socket. The indexes are built when the first Service asks.
    fn rival(&self, service: &Key, (protocol, address): Port) -> Option<String> {
        let services = self.informers.informer().index("balancer/ports", translated_ports);
        let pods = self.informers.informer().index("balancer/ports", host_ports);
        let is_here = |pod: &Arc<Pod>| pod.spec.as_ref().is_some_and(|it| it.node_name.as_ref() == Some(&self.node));
        [format!("{protocol:?} {address}"), format!("{protocol:?} {ANY}:{}", address.port())].iter().find_map(|port| {
            let other = services.get(port).iter().map(|it| Key::of(&**it)).find(|other| other != service);
            let pod = || Some(format!("the pod {} has it", Key::of(&*pods.get(port).into_iter().find(is_here)?)));
            other.map(|other| format!("the Service {other} has it")).or_else(pod)
        })
    }
}

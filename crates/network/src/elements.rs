//! What one Service puts into the table's maps and sets. Pure.
//!
//! Keys and values are addresses and numbers, so no text of a user's can reach a rule.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

/// The most endpoints of one port that get traffic. A power of two.
pub const MAX_ENDPOINTS: usize = 1 << 13;

/// A Service with this label is another proxy's to serve.
const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";

/// An IP protocol, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

/// Where clients send their traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frontend {
    pub address: Ipv4Addr,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// Whatever is sent here and not translated is refused.
    ClusterIp(Ipv4Addr),
    /// An endpoint's address, which may be sent back to itself.
    Hairpin(Ipv4Addr),
    /// A frontend that has endpoints.
    Service(Frontend),
    /// One of a frontend's endpoints. They are numbered from 0 without a gap.
    Endpoint(Frontend, u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The key is a member of a set.
    Member,
    /// Pick a number below this power of two.
    Pick(usize),
    Target(SocketAddrV4),
}

pub type Elements = BTreeMap<Key, Value>;

pub fn of_service(service: &Service, slices: &[&EndpointSlice]) -> Elements {
    let mut elements = Elements::new();
    let Some(spec) = &service.spec else { return elements };
    let foreign = service.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(OTHER_PROXY_LABEL));
    let mut addresses = spec.cluster_ip.iter().chain(spec.cluster_ips.iter().flatten());
    let Some(address) = addresses.find_map(|address| address.parse().ok()).filter(|_| !foreign) else {
        return elements;
    };

    elements.insert(Key::ClusterIp(address), Value::Member);
    for port in spec.ports.iter().flatten() {
        let (Some(protocol), Ok(number)) = (protocol(port.protocol.as_deref()), port.port.try_into()) else { continue };
        let frontend = Frontend { address, protocol, port: number };
        let targets = targets(port, slices);
        if !targets.is_empty() {
            elements.insert(Key::Service(frontend), Value::Pick(targets.len().min(MAX_ENDPOINTS).next_power_of_two()));
        }
        for (number, target) in (0..).zip(targets).take(MAX_ENDPOINTS) {
            elements.insert(Key::Endpoint(frontend, number), Value::Target(target));
            elements.insert(Key::Hairpin(*target.ip()), Value::Member);
        }
    }
    elements
}

fn protocol(name: Option<&str>) -> Option<Protocol> {
    match name {
        None | Some("TCP") => Some(Protocol::Tcp),
        Some("UDP") => Some(Protocol::Udp),
        Some("SCTP") => Some(Protocol::Sctp),
        Some(_) => None,
    }
}

/// The ready endpoints of a port, or if there are none, those that are terminating and still serve.
fn targets(port: &ServicePort, slices: &[&EndpointSlice]) -> BTreeSet<SocketAddrV4> {
    let (mut ready, mut draining) = (BTreeSet::new(), BTreeSet::new());
    for slice in slices.iter().filter(|slice| slice.address_type == "IPv4") {
        let same = slice.ports.iter().flatten().find(|offered| {
            offered.name.as_deref().unwrap_or_default() == port.name.as_deref().unwrap_or_default()
                && protocol(offered.protocol.as_deref()) == protocol(port.protocol.as_deref())
        });
        let Some(number) = same.and_then(|offered| offered.port?.try_into().ok()) else { continue };
        for Endpoint { addresses, conditions, .. } in &slice.endpoints {
            let Some(address) = addresses.first().and_then(|address| address.parse().ok()) else { continue };
            let conditions = conditions.clone().unwrap_or_default();
            if conditions.ready != Some(false) {
                ready.insert(SocketAddrV4::new(address, number));
            } else if conditions.serving != Some(false) && conditions.terminating == Some(true) {
                draining.insert(SocketAddrV4::new(address, number));
            }
        }
    }
    if ready.is_empty() { draining } else { ready }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, from_value, json};

    use super::*;

    fn elements(service: Json, slices: Json) -> Elements {
        let slices: Vec<EndpointSlice> = from_value(slices).unwrap();
        of_service(&from_value(service).unwrap(), &slices.iter().collect::<Vec<_>>())
    }

    fn web() -> Json {
        json!({"spec": {"clusterIP": "10.96.0.5", "ports": [{"port": 80}]}})
    }

    fn slice(endpoints: &[(&str, Json)]) -> Json {
        let endpoints = endpoints.iter().map(|(ip, conditions)| json!({"addresses": [ip], "conditions": conditions}));
        json!({"addressType": "IPv4", "ports": [{"name": "", "port": 8080}], "endpoints": Json::from_iter(endpoints)})
    }

    fn routes(elements: &Elements) -> Vec<String> {
        let route = |(key, value): (&Key, &Value)| match (key, value) {
            (Key::Endpoint(from, number), Value::Target(to)) => {
                Some(format!("{:?} {} #{number} {to}", from.protocol, from.port))
            }
            _ => None,
        };
        elements.iter().filter_map(route).collect()
    }

    #[test]
    fn ready_endpoints_of_all_slices_are_numbered_once_each() {
        let first =
            slice(&[("10.0.0.2", json!({})), ("10.0.0.9", json!({"ready": false})), ("1.2.3.4; flush", json!({}))]);
        let second = slice(&[("10.0.0.2", json!({})), ("10.0.0.1", json!({"ready": true})), ("10.0.0.3", json!({}))]);
        let elements = elements(web(), json!([first, second]));
        assert_eq!(
            routes(&elements),
            ["Tcp 80 #0 10.0.0.1:8080", "Tcp 80 #1 10.0.0.2:8080", "Tcp 80 #2 10.0.0.3:8080"]
        );
        assert!(elements.values().any(|value| *value == Value::Pick(4)));
    }

    #[test]
    fn a_terminating_endpoint_serves_only_while_none_is_ready() {
        let draining = ("10.0.0.1", json!({"ready": false, "serving": true, "terminating": true}));
        let stopped = ("10.0.0.2", json!({"ready": false, "serving": false, "terminating": true}));
        assert_eq!(routes(&elements(web(), json!([slice(&[draining.clone(), stopped])]))), ["Tcp 80 #0 10.0.0.1:8080"]);
        let with_ready = slice(&[draining, ("10.0.0.3", json!({}))]);
        assert_eq!(routes(&elements(web(), json!([with_ready]))), ["Tcp 80 #0 10.0.0.3:8080"]);
    }

    #[test]
    fn ports_are_matched_by_name_and_protocol() {
        let ports =
            json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}, {"name": "c", "port": 1}]);
        let offered = json!([{"name": "b", "port": 2, "protocol": "UDP"}, {"name": "a", "port": 3}]);
        let elements = elements(
            json!({"spec": {"clusterIP": "10.96.0.5", "ports": ports}}),
            json!([{"addressType": "IPv4", "ports": offered, "endpoints": [{"addresses": ["10.0.0.1"]}]}]),
        );
        assert_eq!(routes(&elements), ["Tcp 53 #0 10.0.0.1:3", "Udp 53 #0 10.0.0.1:2"]);
    }

    #[test]
    fn without_endpoints_only_the_refusal_is_left() {
        assert_eq!(elements(web(), json!([])), [(Key::ClusterIp([10, 96, 0, 5].into()), Value::Member)].into());
    }

    #[test]
    fn headless_services_and_those_of_another_proxy_are_left_alone() {
        let slices = json!([slice(&[("10.0.0.1", json!({}))])]);
        assert_eq!(
            elements(json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}}), slices.clone()),
            [].into()
        );
        let mut foreign = web();
        foreign["metadata"] = json!({"labels": {OTHER_PROXY_LABEL: "other"}});
        assert_eq!(elements(foreign, slices), [].into());
    }
}

//! Where a proxied request goes. Those who write a status or an endpoint must not be able to aim the server at itself.

use std::net::IpAddr;

use coracle_kinds::Read;
use serde_json::Value;

use crate::error::Error;
use crate::outbound::ready_endpoints;
use crate::subresources::node;
use crate::verbs::Call;

pub enum Destination {
    /// A node's own port, which the server calls under its own certificate.
    Node(String),
    Plain(IpAddr, u16),
    Tls(IpAddr, u16),
}

/// The call's name is `[SCHEME:]NAME[:PORT]`.
pub async fn resolve(call: &Call<'_>) -> Result<Destination, Error> {
    let (scheme, name, port) = match Vec::from_iter(call.name.split(':'))[..] {
        [name] => ("", name, ""),
        [name, port] => ("", name, port),
        [scheme @ ("" | "http" | "https"), name, port] => (scheme, name, port),
        _ => {
            return Err(Error::bad_request(format!(
                "invalid proxy target {:?}: expected [SCHEME:]NAME[:PORT]",
                call.name
            )));
        }
    };
    let call = Call { name, ..*call };
    let object = call.existing().await?.value;
    let number = |default: i64| match port {
        "" => Ok(default),
        _ => port.parse().map_err(|_| Error::bad_request(format!("the port {port:?} is not a number"))),
    };
    let (address, port) = match &*call.resource().kind {
        "Pod" => {
            let declared = object.list("spec.containers").iter().find_map(|it| it.list("ports").first());
            let default = declared.map_or(if scheme == "https" { 443 } else { 80 }, |port| port.int("containerPort"));
            (object.text("status.podIP").to_owned(), number(default)?)
        }
        "Node" => match object.int("status.daemonEndpoints.kubeletEndpoint.Port") {
            own if number(own)? == own => return Ok(Destination::Node(name.into())),
            _ => (node::address(&object).unwrap_or_default().to_owned(), number(0)?),
        },
        _ => endpoint(&call, &object, port)?,
    };
    let address = address.parse().ok().filter(is_elsewhere).ok_or_else(|| Error::bad_request("address not allowed"))?;
    let port = u16::try_from(port).map_err(|_| Error::bad_request(format!("there is no port {port}")))?;
    Ok(if scheme == "https" { Destination::Tls(address, port) } else { Destination::Plain(address, port) })
}

fn is_elsewhere(address: &IpAddr) -> bool {
    let is_local = match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_link_local() || address.is_broadcast() || address.is_loopback() || address.is_unspecified()
        }
        IpAddr::V6(address) => address.is_unicast_link_local() || address.is_loopback() || address.is_unspecified(),
    };
    !is_local && !address.is_multicast()
}

/// One of the Service's ready pods. `port` is the name or the number of one of its ports.
fn endpoint(call: &Call, service: &Value, port: &str) -> Result<(String, i64), Error> {
    let numbered = service.list("spec.ports").iter().find(|own| port.parse() == Ok(own.int("port")));
    let port = numbered.map_or(port, |own| own.text("name"));
    let mut candidates = ready_endpoints(&call.server.cache, call.namespace, call.name, port);
    let start = call.server.config.random.below(candidates.len() as u64) as usize;
    candidates.rotate_left(start);
    for (endpoint, pod) in candidates {
        let address = endpoint.ip().to_string();
        if call.read("pods", call.namespace, &pod)?.is_some_and(|pod| pod.text("status.podIP") == address) {
            return Ok((address, endpoint.port().into()));
        }
    }
    Err(Error::unavailable(format!("no endpoints available for service {:?}", call.name)))
}

//! Calls to the servers that users bring: webhooks and aggregated APIs.
//!
//! A Service is reached at one of its ready endpoints, and not at its cluster IP, so no proxy has to run beside the server.

mod review;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use coracle_ambient::{Clock, Random};
use coracle_api::well_known::SERVICE_NAME;
use coracle_api::{causes, excerpt, json, scalar};
use coracle_kinds::Read;
use coracle_tls::{Authority, Leaf, Pool, Subject, Trust};
use futures::StreamExt;
use futures::future::{self, BoxFuture};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{Request, Response, Uri, Version};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::review::Review;
use crate::cache::Cache;
use crate::http::reply::Body;

/// The name in the certificate that aggregated APIs are shown.
pub const FRONT_PROXY: &str = "front-proxy-client";
pub const SLICES: &str = "endpointslices.discovery.k8s.io";

/// Answers in place of a Service, without a socket.
pub type StandIn = Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

pub struct Outbound {
    pub cache: Arc<Cache>,
    pub clock: Clock,
    pub random: Random,
    /// What vouches for [`FRONT_PROXY`], and for nobody else.
    pub front_proxy: Option<Arc<Authority>>,
    /// By the Service's namespace and name.
    pub stand_ins: Mutex<BTreeMap<(String, String), StandIn>>,
}

/// One server: where it is, who vouches for it, and the open connections to it.
pub struct Peer {
    /// A webhook's `clientConfig` or an APIService's `spec`, which have the same fields.
    config: Value,
    is_aggregated: bool,
    pool: OnceLock<Result<Pool<Body>, String>>,
}

/// Why a Service cannot be called, with the reason that an APIService's condition gives for it.
pub struct Unreachable {
    pub reason: &'static str,
    pub message: String,
}

pub enum Route {
    StandIn(StandIn),
    /// A host and a port.
    Socket(String),
}

impl Peer {
    pub fn of_webhook(config: &Value) -> Self {
        Self { config: config.clone(), is_aggregated: false, pool: OnceLock::new() }
    }

    pub fn of_api(spec: &Value) -> Self {
        Self { is_aggregated: true, ..Self::of_webhook(spec) }
    }

    /// As its owner knows it, whichever endpoint is called.
    pub fn url(&self) -> String {
        let Some(service) = self.config.get("service") else { return self.config.text("url").into() };
        let [name, namespace, path] = ["name", "namespace", "path"].map(|field| service.text(field));
        format!("https://{name}.{namespace}.svc:{}{path}", service.int("port"))
    }

    fn pool(&self, outbound: &Outbound, host: &str) -> Result<&Pool<Body>, String> {
        let open = || {
            let bundle = scalar::from_base64(self.config.text("caBundle")).unwrap_or_default();
            let trust = match &bundle[..] {
                [] if self.config.flag("insecureSkipTLSVerify") => Trust::Anyone,
                [] => Trust::System,
                pem => Trust::Bundle(pem),
            };
            let subject = || Subject::Client { user: FRONT_PROXY.into(), group: None };
            let authority = outbound.front_proxy.as_ref().filter(|_| self.is_aggregated);
            let own = authority.map(|authority| Leaf::new(authority, outbound.clock, subject));
            coracle_tls::pool(host.trim_matches(['[', ']']), trust, own, outbound.clock)
                .map_err(|error| format!("its caBundle or name cannot be used: {error}"))
        };
        self.pool.get_or_init(open).as_ref().map_err(String::clone)
    }
}

impl Outbound {
    /// The request's URI starts with [`Peer::url`].
    pub async fn send(&self, peer: &Peer, mut request: Request<Body>) -> Result<Response<Body>, String> {
        let named = request.uri().authority().cloned().ok_or("its URL has no host")?;
        request.headers_mut().insert(HOST, named.as_str().parse().map_err(causes)?);
        match peer.config.get("service").map(|service| self.route(service)).transpose().map_err(|it| it.message)? {
            Some(Route::StandIn(answer)) => return Ok(answer(request).await),
            Some(Route::Socket(address)) => {
                let mut parts = request.uri().clone().into_parts();
                parts.authority = Some(address.parse().map_err(causes)?);
                *request.uri_mut() = Uri::from_parts(parts).map_err(causes)?;
            }
            None => {}
        }
        let response = peer.pool(self, named.host())?.request(request).await.map_err(causes)?;
        Ok(framed(response.map(|body| body.map_err(io::Error::other).boxed_unsync())))
    }

    /// `reference` has a Service's namespace, name and port.
    pub fn route(&self, reference: &Value) -> Result<Route, Unreachable> {
        let (namespace, name, port) = (reference.text("namespace"), reference.text("name"), reference.int("port"));
        if let Some(stand_in) = self.stand_ins.lock().get(&(namespace.into(), name.into())) {
            return Ok(Route::StandIn(stand_in.clone()));
        }
        let fault =
            |reason, what: &str| Unreachable { reason, message: format!("service {name:?} in {namespace:?} {what}") };
        let service = self.cache.get("services", namespace, name).and_then(|service| service.document.parse().ok());
        let service = service.ok_or_else(|| fault("ServiceNotFound", "was not found"))?;
        if service.text("spec.type") == "ExternalName" {
            return Ok(Route::Socket(format!("{}:{port}", service.text("spec.externalName"))));
        }
        let is_wanted = |own: &&Value| own["port"] == port && own["protocol"] == "TCP";
        let port = (service.list("spec.ports").iter().find(is_wanted))
            .ok_or_else(|| fault("ServicePortError", &format!("has no port {port}")))?;
        let ready = ready_endpoints(&self.cache, namespace, name, port.text("name"));
        let chosen = ready.get(self.random.below(ready.len() as u64) as usize);
        let (address, _) = chosen.ok_or_else(|| fault("MissingEndpoints", "has no endpoints available"))?;
        Ok(Route::Socket(address.to_string()))
    }
}

/// An HTTP/1 body of no stated length ends when its server hangs up, which many do without TLS's goodbye.
fn framed(response: Response<Body>) -> Response<Body> {
    let states_its_end = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name));
    if states_its_end || response.version() >= Version::HTTP_2 {
        return response;
    }
    response.map(|body| {
        StreamBody::new(BodyStream::new(body).take_while(|frame| future::ready(frame.is_ok()))).boxed_unsync()
    })
}

/// Where a Service's port of this name is served, each with the name of the pod that is said to be there.
pub fn ready_endpoints(cache: &Cache, namespace: &str, service: &str, port: &str) -> Vec<(SocketAddr, String)> {
    let (slices, mut found) = (cache.all(SLICES, namespace), Vec::new());
    let slices = slices.iter().filter(|slice| slice.label(SERVICE_NAME) == Some(service));
    for slice in slices.filter_map(|slice| slice.document.parse().ok()) {
        let number = slice.list("ports").iter().find(|own| own.text("name") == port).map(|own| own.int("port"));
        let Some(number) = number.and_then(|number| u16::try_from(number).ok()) else { continue };
        for endpoint in slice.list("endpoints").iter().filter(|it| *it.at("conditions.ready") != false) {
            let address = endpoint.texts("addresses").next().and_then(|text| text.parse::<IpAddr>().ok());
            found.extend(address.map(|address| ((address, number).into(), endpoint.text("targetRef.name").into())));
        }
    }
    found
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// The document in a successful answer.
pub async fn read_json(response: Response<Body>, max_bytes: usize) -> Result<Value, String> {
    let ((head, mut body), mut bytes) = (response.into_parts(), Vec::new());
    while let Some(frame) = body.frame().await.transpose().map_err(causes)? {
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if bytes.len() > max_bytes {
            return Err(format!("its answer has more than {max_bytes} bytes"));
        }
    }
    if !head.status.is_success() {
        return Err(format!("it answered {}: {:?}", head.status, excerpt(String::from_utf8_lossy(&bytes).trim())));
    }
    json::parse_reply(&bytes).map_err(|error| format!("its answer is {error}"))
}

#[cfg(test)]
mod tests {
    use hyper::body::Frame;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn hanging_up_ends_only_a_body_that_has_no_other_end() {
        let read = async |head: http::response::Builder| {
            let pieces = [Ok(Frame::data(Bytes::from("{}"))), Err(io::ErrorKind::UnexpectedEof.into())];
            let body = StreamBody::new(futures::stream::iter(pieces)).boxed_unsync();
            read_json(framed(head.body(body).unwrap()), 10).await
        };
        let cut_short = Err("unexpected end of file".into());
        assert_eq!(read(Response::builder()).await, Ok(json!({})));
        assert_eq!(read(Response::builder().header(CONTENT_LENGTH, 3)).await, cut_short);
        assert_eq!(read(Response::builder().header(TRANSFER_ENCODING, "chunked")).await, cut_short);
        assert_eq!(read(Response::builder().version(Version::HTTP_2)).await, cut_short);
    }
}

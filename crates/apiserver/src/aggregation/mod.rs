//! Aggregation: the API groups that other servers serve, and the passing on of requests to them.

pub mod availability;
pub mod registration;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use coracle_kinds::Read;
use coracle_tls::Identity;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::Server;
use crate::cache::Object;
use crate::error::Error;
use crate::http::relay;
use crate::http::reply::{Body, PATIENCE, Reply};
use crate::outbound::{FRONT_PROXY, Peer};

pub const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";

/// An APIService as the server reads it.
pub struct Api {
    pub object: Value,
    /// `None` if this server serves it. What is built in cannot be taken over, apart from `metrics.k8s.io`.
    peer: Option<Peer>,
}

/// What an aggregated API last said of itself.
#[derive(Clone, Default, Hash)]
pub struct Description {
    /// The `resources` of its APIResourceList.
    pub resources: Value,
    /// Its server's OpenAPI v2 document, and that one's ETag.
    pub swagger: Option<(Bytes, Option<HeaderValue>)>,
    pub has_openapi_v3: bool,
}

/// Of those that answer, by the APIService's name.
pub type Descriptions = Mutex<BTreeMap<String, Arc<Description>>>;

impl Api {
    fn of(server: &Server, stored: &Object) -> Option<Arc<Self>> {
        let read = || {
            let object = stored.document.parse().ok()?;
            let peer =
                (object.has("spec.service") && !is_built_in(server, &object)).then(|| Peer::of_api(&object["spec"]));
            Some(Arc::new(Self { object, peer }))
        };
        stored.derived(read).cloned()
    }

    pub fn all(server: &Server) -> Vec<Arc<Self>> {
        server.cache.all(API_SERVICES, "").iter().filter_map(|stored| Self::of(server, stored)).collect()
    }

    pub fn named(server: &Server, name: &str) -> Option<Arc<Self>> {
        Self::of(server, &*server.cache.get(API_SERVICES, "", name)?)
    }

    /// The one that hands this group and version to another server.
    pub fn remote(server: &Server, group: &str, version: &str) -> Option<Arc<Self>> {
        Self::named(server, &format!("{version}.{group}")).filter(|api| api.is_remote() && api.group() == group)
    }

    pub fn name(&self) -> &str {
        self.object.text("metadata.name")
    }

    pub fn group(&self) -> &str {
        self.object.text("spec.group")
    }

    pub fn version(&self) -> &str {
        self.object.text("spec.version")
    }

    /// Where its resources are, without a leading slash.
    pub fn root(&self) -> String {
        format!("apis/{}/{}", self.group(), self.version())
    }

    pub fn is_remote(&self) -> bool {
        self.peer.is_some()
    }

    /// `None` unless it is available.
    pub fn description(&self, server: &Server) -> Option<Arc<Description>> {
        server.descriptions.lock().get(self.name()).filter(|_| self.object.condition("Available") == "True").cloned()
    }

    /// Passes on a request that has been authorized. It takes no seat, so a server that hangs holds up only its own callers.
    pub async fn proxy(&self, server: &Server, caller: &Identity, head: &Parts, body: Body) -> Result<Reply, Error> {
        let unavailable =
            |why: &str| Error::unavailable(format!("the APIService {} is not available: {why}", self.name()));
        let condition = self.object.list("status.conditions").iter().find(|it| it["type"] == "Available");
        let peer = self.peer.as_ref().filter(|_| condition.is_some_and(|it| it["status"] == "True"));
        let peer =
            peer.ok_or_else(|| unavailable(condition.map_or("it has not been checked yet", |it| it.text("message"))))?;

        let url = peer.url() + head.uri.path_and_query().map_or("/", |it| it.as_str());
        let mut request = Request::builder().method(&head.method).uri(url).body(body)?;
        let mut headers = relay::headers(head);
        introduce(caller, &mut headers)?;
        if let Some(Ok(address)) = head.extensions.get::<SocketAddr>().map(|peer| peer.ip().to_string().parse()) {
            headers.append("x-forwarded-for", address);
        }
        *request.headers_mut() = headers;
        let response = tokio::time::timeout(PATIENCE, server.outbound.send(peer, request)).await.map_err(|_| {
            Error::timeout(format!("the APIService {} did not answer within {PATIENCE:?}", self.name()))
        })?;
        relay::reply(head, response.map_err(|why| unavailable(&why))?)
    }
}

/// Whether an APIService is for a group and version that no other server can take over.
pub fn is_built_in(server: &Server, api: &Value) -> bool {
    let named = (api.text("spec.group"), api.text("spec.version"));
    server.catalog.with_schemas().any(|served| (&*served.resource.group, &*served.resource.version) == named)
}

/// Says who calls, in the headers that [`authentication`] announces.
fn introduce(caller: &Identity, headers: &mut HeaderMap) -> Result<(), Error> {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let mut say = |name: &str, text: &str| {
        // The receiver would trim it, and so take the caller for someone else.
        let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim() == text);
        let (name, value) = HeaderName::try_from(name).ok().zip(value).ok_or_else(|| {
            Error::bad_request(format!("{text:.100?} in the caller's identity cannot be passed on in a header"))
        })?;
        headers.try_append(name, value).map(drop).map_err(Error::bad_request)
    };
    say("x-remote-user", &caller.user)?;
    if !caller.uid.is_empty() {
        say("x-remote-uid", &caller.uid)?;
    }
    caller.groups.iter().try_for_each(|group| say("x-remote-group", group))?;
    for (key, values) in &caller.extra {
        let name = format!("x-remote-extra-{}", utf8_percent_encode(key, ESCAPED));
        values.iter().try_for_each(|value| say(&name, value))?;
    }
    Ok(())
}

/// The ConfigMap from which an aggregated API learns whom to believe. A server without an authority has none.
pub fn authentication(server: &Server) -> Option<Value> {
    let list = |only: &str| json!([only]).to_string();
    Some(json!({
        "metadata": {"name": "extension-apiserver-authentication", "namespace": "kube-system"},
        "data": {
            "client-ca-file": server.config.cluster.as_ref()?.authority.root(),
            "requestheader-client-ca-file": server.outbound.front_proxy.as_ref()?.root(),
            "requestheader-allowed-names": list(FRONT_PROXY),
            "requestheader-username-headers": list("X-Remote-User"),
            "requestheader-uid-headers": list("X-Remote-Uid"),
            "requestheader-group-headers": list("X-Remote-Group"),
            "requestheader-extra-headers-prefix": list("X-Remote-Extra-"),
        },
    }))
}

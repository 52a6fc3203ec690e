//! OpenAPI v2 and v3, made when they are first asked for: from the schema table, the definitions, and what aggregated APIs say.

mod aggregated;
mod custom;
mod descriptions;
mod paths;
mod protobuf;
mod schemas;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::schemas::Schemas;
use crate::Server;
use crate::aggregation::{Api, Description};
use crate::catalog::Served;
use crate::error::Error;
use crate::health::GIT_VERSION;
use crate::http::media::{self, JSON, Media};
use crate::http::reply::{self, Payload, Reply};

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// What clients ask for, though it is not a valid media type to answer with.
const PROTOBUF_ALIAS: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

#[derive(Default)]
pub struct OpenApi {
    /// The documents that have been asked for, by path and media type.
    made: Mutex<BTreeMap<(String, &'static str), Arc<Made>>>,
    /// With hundreds of definitions, making v2 takes a second and much memory. So only one is made at a time.
    making_v2: Arc<tokio::sync::Mutex<()>>,
}

struct Made {
    /// A hash of all that it is made from.
    sources: u64,
    /// With its ETag.
    document: OnceCell<(Bytes, HeaderValue)>,
}

impl OpenApi {
    pub async fn serve(&self, server: &Server, path: &[&str], headers: &HeaderMap) -> Result<Reply, Error> {
        let remote = Vec::from_iter(Api::all(server).into_iter().filter(|api| api.is_remote()));
        let described = Vec::from_iter(remote.iter().filter_map(|api| Some((api.root(), api.description(server)?))));
        let mut local = BTreeMap::<_, Vec<_>>::new();
        for served in server.catalog.everything(&server.cache) {
            if served.is_in_table || served.family.is_some() {
                local.entry(root(&served)).or_default().push(served);
            }
        }
        remote.iter().for_each(|api| drop(local.remove(&api.root())));
        self.made.lock().retain(|(path, _), _| path.strip_prefix("v3/").is_none_or(|root| local.contains_key(root)));

        let (dialect, resources, described) = match path {
            ["v2"] => (Dialect::V2, local.into_values().flatten().collect(), described),
            ["v3"] => {
                let remote = described.into_iter().filter(|(_, it)| it.has_openapi_v3).map(|(root, _)| root);
                return Ok(reply::bytes(JSON, index(local.into_keys().chain(remote)).to_string()));
            }
            ["v3", root @ ..] => (Dialect::V3, local.remove(&root.join("/")).ok_or_else(Error::no_route)?, Vec::new()),
            _ => return Err(Error::no_route()),
        };
        let content_type = media::negotiate(headers, |offer| match offer.name {
            PROTOBUF | PROTOBUF_ALIAS if dialect == Dialect::V2 => Some(PROTOBUF),
            _ => (offer.media()? == Media::Json).then_some(JSON),
        })?;

        let revisions = Vec::from_iter(resources.iter().filter_map(|served| Some(served.family.as_ref()?.revision)));
        let made = self.slot((path.join("/"), content_type), hash((revisions, &described)));
        let make = move || {
            let document = document(dialect, &resources, &described);
            let bytes =
                if content_type == PROTOBUF { protobuf::encode(&document) } else { document.to_string().into() };
            let tag = HeaderValue::try_from(format!("\"{:016x}\"", hash(&bytes)));
            (bytes.into_boxed_slice().into(), tag.unwrap_or(HeaderValue::from_static("\"\"")))
        };
        let in_turn = async {
            let turn = if dialect == Dialect::V2 { Some(self.making_v2.clone().lock_owned().await) } else { None };
            tokio::task::spawn_blocking(move || (make(), turn).0).await
        };
        let (bytes, tag) = made.document.get_or_try_init(|| in_turn).await.map_err(Error::internal)?;
        let mut reply = match headers.get(IF_NONE_MATCH) == Some(tag) {
            true => reply::new(StatusCode::NOT_MODIFIED, content_type, Payload::Whole(Bytes::new())),
            false => reply::bytes(content_type, bytes.clone()),
        };
        reply.headers_mut().insert(ETAG, tag.clone());
        Ok(reply)
    }

    fn slot(&self, key: (String, &'static str), sources: u64) -> Arc<Made> {
        let mut all = self.made.lock();
        let current = all.remove(&key).filter(|made| made.sources == sources);
        all.entry(key)
            .or_insert(current.unwrap_or_else(|| Arc::new(Made { sources, document: OnceCell::new() })))
            .clone()
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `api/v1` or `apis/apps/v1`.
fn root(served: &Served) -> String {
    format!("{}/{}", if served.resource.group.is_empty() { "api" } else { "apis" }, served.api_version)
}

fn index(roots: impl Iterator<Item = String>) -> Value {
    let entry = |root: String| (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")}));
    json!({"paths": roots.map(entry).collect::<Value>()})
}

fn document(dialect: Dialect, resources: &[Arc<Served>], described: &[(String, Arc<Description>)]) -> Value {
    let mut schemas = Schemas::new(dialect, resources);
    let paths: Value = resources.iter().flat_map(|served| paths::describe(served, &mut schemas)).collect();
    let mut document = json!({"info": {"title": "Kubernetes", "version": GIT_VERSION}});
    document["paths"] = paths;
    match dialect {
        Dialect::V2 => (document["swagger"], document["definitions"]) = ("2.0".into(), schemas.finish()),
        Dialect::V3 => (document["openapi"], document["components"]["schemas"]) = ("3.0.0".into(), schemas.finish()),
    }
    for (root, description) in described {
        description.swagger.iter().for_each(|(theirs, _)| aggregated::merge(&mut document, root, theirs));
    }
    document
}

//! The verbs on one collection, free of any object type, so that they are compiled once.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::wire::{self, RawEvent, RawList};
use crate::{ApplyOptions, DeleteOptions, Error, GroupVersionResource, ListOptions, Request, RestClient, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
const PAGE_SIZE: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Namespaced,
    Cluster,
    /// A dynamic client knows only what its caller says.
    Unknown,
}

/// A resource in one namespace or all, with the settings that its calls share.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    pub rest: RestClient,
    pub resource: GroupVersionResource,
    pub scope: Scope,
    pub namespace: String,
    pub subresource: Option<String>,
    pub metadata_only: bool,
    /// The caller wants protobuf, and the schema table has this kind.
    pub protobuf: bool,
    pub timeout: Option<Duration>,
    pub unthrottled: bool,
    pub dry_run: bool,
    pub strict: bool,
    pub field_manager: Option<String>,
}

impl Collection {
    pub fn new(rest: RestClient, resource: GroupVersionResource, scope: Scope, namespace: &str) -> Self {
        Self {
            rest,
            resource,
            scope,
            namespace: namespace.to_owned(),
            subresource: None,
            metadata_only: false,
            protobuf: false,
            timeout: None,
            unthrottled: false,
            dry_run: false,
            strict: false,
            field_manager: None,
        }
    }

    /// The path of the collection, or of one object in it. A collection of all namespaces uses the object's `own`.
    pub fn path(&self, own: Option<&str>, name: Option<&str>) -> Result<String> {
        let GroupVersionResource { group, version, resource } = &self.resource;
        let namespace = if self.namespace.is_empty() { own.unwrap_or_default() } else { &self.namespace };
        let mut segments = if group.is_empty() { vec!["api", version] } else { vec!["apis", group, version] };
        if self.scope != Scope::Cluster && !namespace.is_empty() {
            segments.extend(["namespaces", namespace]);
        } else if self.scope == Scope::Namespaced && (name.is_some() || own.is_some()) {
            // The server would answer 404, which reads as "the object is gone".
            return Err(Error::Request(format!("{} are namespaced, and no namespace was given", self.resource)));
        }
        segments.push(resource);
        segments.extend(name);
        segments.extend(self.subresource.as_deref());
        segments.into_iter().try_fold(String::with_capacity(128), |mut path, segment| match segment {
            "" => Err(Error::Request(format!("an empty name in a request for {}", self.resource))),
            _ if matches!(segment, "." | "..") || segment.contains(['/', '%']) => {
                Err(Error::Request(format!("{segment:?} cannot be a name: it is '.' or '..', or holds '/' or '%'")))
            }
            _ => {
                path.extend(["/"].into_iter().chain(utf8_percent_encode(segment, ESCAPED)));
                Ok(path)
            }
        })
    }

    pub fn request(&self, method: Method, own_namespace: Option<&str>, name: Option<&str>) -> Request {
        let writes = matches!(method, Method::POST | Method::PUT | Method::PATCH);
        let renews_a_lease = matches!(method, Method::PUT | Method::PATCH)
            && (&*self.resource.group, &*self.resource.resource) == ("coordination.k8s.io", "leases");
        let mut request = match self.path(own_namespace, name) {
            Ok(path) => self.rest.request(method, path),
            Err(mistake) => self.rest.request(method, "").failing(mistake),
        };
        if writes {
            request = request
                .optional("dryRun", self.dry_run.then_some("All"))
                .optional("fieldValidation", self.strict.then_some("Strict"))
                .optional("fieldManager", self.field_manager.as_ref());
        }
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        if self.unthrottled || renews_a_lease {
            request = request.unthrottled();
        }
        self.accepting("PartialObjectMetadata", request)
    }

    fn accepting(&self, metadata_form: &str, request: Request) -> Request {
        request.header("accept", &wire::accept(self.protobuf, self.metadata_only.then_some(metadata_form)))
    }

    pub fn named(&self, method: Method, name: &str) -> Request {
        self.request(method, None, Some(name))
    }

    pub async fn list(&self, options: &ListOptions) -> Result<RawList> {
        let request = self.accepting("PartialObjectMetadataList", self.request(Method::GET, None, None));
        RawList::parse(&options.for_list(request).json_bytes().await?)
    }

    /// Hands each page of one consistent list to `visit`.
    pub async fn pages(
        &self,
        options: &ListOptions,
        visit: &mut (dyn FnMut(RawList) -> Result<()> + Send),
    ) -> Result<()> {
        let mut options = options.clone();
        options.limit.get_or_insert(PAGE_SIZE);
        loop {
            let page = self.list(&options).await?;
            options.continue_token = page.metadata.continue_.clone().filter(|token| !token.is_empty());
            visit(page)?;
            if options.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn watch(
        &self,
        options: &ListOptions,
        extra: &[(&str, &str)],
    ) -> Result<BoxStream<'static, Result<RawEvent>>> {
        let request = options.for_watch(self.request(Method::GET, None, None));
        let request = extra.iter().fold(request, |request, (name, value)| request.param(name, value));
        Ok(wire::events(request.open().await?))
    }

    pub fn apply(&self, name: &str, options: &ApplyOptions, json: serde_json::Result<Vec<u8>>) -> Request {
        let applier = Self { field_manager: Some(options.field_manager.clone()), ..self.clone() };
        let request = applier.named(Method::PATCH, name).optional("force", options.force.then_some(true));
        match json {
            Ok(json) => request.body("application/apply-patch+yaml", json),
            Err(error) => request.failing(Error::request(error)),
        }
    }

    /// The object, unless the server answers with a Status.
    pub async fn delete(&self, name: &str, options: &DeleteOptions) -> Result<Option<Bytes>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Type {
            api_version: Option<String>,
            kind: Option<String>,
        }
        let reply = self.named(Method::DELETE, name).json_body(&options.to_json(self.dry_run)).json_bytes().await?;
        let Type { api_version, kind } = wire::decode(&reply)?;
        Ok(((api_version.as_deref(), kind.as_deref()) != (Some("v1"), Some("Status"))).then_some(reply))
    }

    pub async fn delete_all(&self, options: &DeleteOptions, which: &ListOptions) -> Result<()> {
        let request = self.accepting("PartialObjectMetadataList", self.request(Method::DELETE, None, None));
        which.for_list(request).json_body(&options.to_json(self.dry_run)).bytes().await.map(drop)
    }
}

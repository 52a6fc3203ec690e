//! A request's whole path, from its caller to its reply.

use std::sync::Arc;
use std::time::Duration;

use coracle_kinds::Subresource;
use coracle_tls::Identity;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use jiff::SignedDuration;
use tokio::sync::OwnedSemaphorePermit;

use crate::access::{Component, Intent, reviews, tokens};
use crate::admission::dynamic::connect;
use crate::aggregation::Api;
use crate::error::Error;
use crate::http::body;
use crate::http::media;
use crate::http::query::Query;
use crate::http::reply::{self, Body, PATIENCE, Reply, Warnings};
use crate::http::route::Target;
use crate::render::Renderer;
use crate::subresources::{self, binding, eviction, node, proxy, scale, token};
use crate::verbs::delete::{self, DeleteOptions};
use crate::verbs::patch::{self, Patch, Subject};
use crate::verbs::{Call, Options, read, watch, write};
use crate::{Server, access, audit, discovery, health, machines, usage};

/// What outlives the handling of a request, whether that succeeds or fails.
#[derive(Default)]
struct Exchange {
    warnings: Warnings,
    seat: Option<OwnedSemaphorePermit>,
    timer: Option<crate::metrics::Timer>,
    audit: Option<Arc<audit::Entry>>,
    is_long_running: bool,
}

impl Server {
    pub async fn handle(&self, request: Request<Body>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let begin = |log| Arc::new(audit::Entry::begin(log, self.config.clock, self.config.random.uid(), &head));
        let mut exchange = Exchange { audit: self.audit.as_ref().map(begin), ..Exchange::default() };
        // A stream keeps its request's extensions, and so is complete only when it ends.
        exchange.audit.iter().for_each(|entry| drop(head.extensions.insert(entry.clone())));
        let (reply, error) = match self.answer(&head, body, &mut exchange).await {
            Ok(reply) => (reply, None),
            Err(error) => (reply::failure(&error, media::plain(&head.headers).unwrap_or_default()), Some(error)),
        };
        if let Some(error) = error.as_ref().filter(|error| error.code.is_server_error()) {
            tracing::debug!(path = ?head.uri.path(), error = ?error.to_string(), "a request failed");
        }
        if let Some(timer) = exchange.timer {
            self.metrics.record(timer, reply.status());
        }
        let mut response = reply::finish(reply, &head.headers, exchange.warnings, exchange.seat);
        let Some(entry) = exchange.audit else { return response };
        entry.answered(response.status(), error.as_ref());
        response.headers_mut().extend(entry.id().map(|id| (http::HeaderName::from_static("audit-id"), id)));
        if !exchange.is_long_running || error.is_some() {
            return response;
        }
        entry.write("ResponseStarted");
        // The entry is written once more when the body ends.
        response.map(|body| body.map_frame(move |frame| (frame, &entry).0).boxed_unsync())
    }

    /// Authenticates, impersonates and authorizes. Returns whom the request counts as coming from.
    async fn let_in(
        &self,
        head: &Parts,
        target: Option<&Target>,
        query: &Query,
        audit: Option<&audit::Entry>,
    ) -> Result<Arc<Identity>, Error> {
        let mut caller = access::authenticate(self, head).await?;
        audit.inspect(|entry| entry.set("user", access::user_info(&caller)));
        // A probe must be answered also when the store does not answer.
        if target.is_some()
            || !health::PROBES.iter().any(|probe| head.uri.path().trim_start_matches('/').starts_with(probe))
        {
            self.cache.catch_up().await?;
        }
        if let Some(other) = access::impersonate(&self.cache, &caller, &head.headers)? {
            audit.inspect(|entry| entry.set("impersonatedUser", access::user_info(&other)));
            caller = Arc::new(other);
        }
        let (selector, method) = (query.text("fieldSelector").parse().unwrap_or_default(), head.method.as_str());
        let verb = if target.is_some() { String::new() } else { method.to_lowercase() };
        let of_path = Intent { verb: &verb, path: Some(head.uri.path()), ..Intent::default() };
        let grant = access::authorize(&self.cache, &caller, &target.map_or(of_path, |it| Intent::of(it, &selector)));
        if let Some(entry) = audit {
            entry.annotate("authorization.k8s.io/decision", if grant.is_ok() { "allow" } else { "forbid" });
            entry.annotate(
                "authorization.k8s.io/reason",
                &grant.as_ref().map(access::Grant::reason).unwrap_or_default(),
            );
        }
        grant.map(|_| caller)
    }

    async fn answer(&self, head: &Parts, body: Body, exchange: &mut Exchange) -> Result<Reply, Error> {
        let query = Query::new(head.uri.query().unwrap_or_default());
        let target = Target::parse(&head.method, head.uri.path(), &query)?;
        exchange.audit.iter().zip(&target).for_each(|(entry, target)| entry.about(target));
        let caller = self.let_in(head, target.as_ref(), &query, exchange.audit.as_deref()).await?;
        exchange.is_long_running = target.as_ref().is_some_and(Target::is_long_running);
        if let Some(api) = self.aggregated(target.as_ref(), head) {
            return Box::pin(api.proxy(self, &caller, head, body)).await;
        }
        let Some(target) = target else { return self.serve_path(&caller, head, &query, body).await };

        let is_component = head.extensions.get::<Component>().is_some();
        let served = self.catalog.resolve(&self.cache, &target.group, &target.version, &target.plural);
        let served = &served.ok_or_else(Error::no_route)?;
        let subresource = subresource(&served.resource, &target)?;
        exchange.timer = Some(self.metrics.start(&target));
        exchange.seat = self.seat(is_component, &target)?;
        // The controllers have to keep deprecated kinds up to date, and a warning would only fill the log.
        if let Some(text) = served.resource.strategy.deprecation().filter(|_| !is_component) {
            exchange.warnings.add(text);
        }
        let call = Call {
            server: self,
            served,
            caller: &caller,
            namespace: &target.namespace,
            name: &target.name,
            part: subresource.map(Subresource::name),
            options: Options::default(),
            warnings: &exchange.warnings,
            audit: exchange.audit.as_deref(),
        };
        if let Some(connection @ (Subresource::Proxy | Subresource::Stream(_))) = subresource {
            connect::admit(&call, connection, &query, &target.rest).await?;
        }
        // The query and the time that it may take are the backend's business.
        if subresource == Some(Subresource::Proxy) {
            return Box::pin(proxy::serve(&call, head, &target.rest, body)).await;
        }
        let call = Call { options: Options::new(target.verb, &head.headers, &query)?, ..call };
        // Go writes no time at all as a bare 0.
        let asked = if query.text("timeout") == "0" { None } else { query.parse::<SignedDuration>("timeout")? };
        let asked = asked.and_then(|asked| Duration::try_from(asked).ok());
        let patience = asked
            .filter(|asked| !asked.is_zero() && !target.is_long_running())
            .map_or(PATIENCE, |asked| asked.min(PATIENCE));
        // A long-running request is bounded too, until it has begun to answer.
        let handled =
            tokio::time::timeout(patience, dispatch(&call, target.verb, subresource, head, &query, body)).await;
        handled.map_err(|_| Error::timeout(format!("the request did not complete within {patience:?}")))?
    }

    /// The other server that this request is for, if any.
    fn aggregated(&self, target: Option<&Target>, head: &Parts) -> Option<Arc<Api>> {
        let Some(Target { group, version, plural, .. }) = target else {
            return match Vec::from_iter(head.uri.path().trim_matches('/').split('/'))[..] {
                ["apis", group, version] | ["openapi", "v3", "apis", group, version] => {
                    Api::remote(self, group, version)
                }
                _ => None,
            };
        };
        let is_built_in = self.catalog.get(group, version, plural).is_some_and(|served| served.is_in_table);
        if is_built_in { None } else { Api::remote(self, group, version) }
    }

    /// A place among the requests in flight, for those that need one.
    fn seat(&self, is_component: bool, target: &Target) -> Result<Option<OwnedSemaphorePermit>, Error> {
        // Overload must not cost anyone its leadership or its node, nor stop the cluster from working it off.
        let is_lease = target.group == "coordination.k8s.io" && !matches!(target.verb, "list" | "deletecollection");
        // Requests that wait for a broken webhook may have taken every seat.
        let is_cure = target.group == "admissionregistration.k8s.io";
        if target.is_long_running() || is_lease || is_cure || is_component {
            return Ok(None);
        }
        self.seats.clone().try_acquire_owned().map(Some).map_err(|_| {
            let message = "Too many requests, please try again later.";
            Error::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).retry_after(1)
        })
    }

    /// The routes that are not about objects.
    async fn serve_path(&self, caller: &Identity, head: &Parts, query: &Query, body: Body) -> Result<Reply, Error> {
        if let Some(route) = head.uri.path().strip_prefix("/coracle/") {
            return Box::pin(machines::serve(self, caller, head, route, body)).await;
        }
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Error::no_method());
        }
        match head.uri.path().trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [probe, ref check @ ..] if health::PROBES.contains(&probe) => {
                health::probe(self, probe, check, query).await
            }
            [".well-known", "openid-configuration"] => Ok(tokens::issuer(self)),
            ["openid", "v1", "jwks"] => Ok(tokens::keys(self)),
            ["version"] => health::version(),
            ["metrics"] => self.metrics.expose(self).await,
            ["openapi", ref rest @ ..] => self.openapi.serve(self, rest, &head.headers).await,
            ref path => discovery::serve(self, path, &head.headers),
        }
    }
}

/// Checks that the resource has this path and takes this verb there.
fn subresource(resource: &coracle_kinds::Resource, target: &Target) -> Result<Option<Subresource>, Error> {
    let across_namespaces = resource.namespaced && target.namespace.is_empty();
    if !resource.namespaced && !target.namespace.is_empty() || across_namespaces && !target.name.is_empty() {
        return Err(Error::no_route());
    }
    let (found, is_allowed) = if target.subresource.is_empty() {
        let fits_path = match target.verb {
            "create" => target.name.is_empty() && !across_namespaces,
            "deletecollection" => !across_namespaces,
            "update" | "patch" => !target.name.is_empty(),
            _ => true,
        };
        (None, fits_path && resource.verbs.iter().any(|verb| verb.name() == target.verb))
    } else {
        let found =
            *resource.subresources.iter().find(|own| own.name() == target.subresource).ok_or_else(Error::no_route)?;
        if found != Subresource::Proxy && !target.rest.is_empty() {
            return Err(Error::no_route());
        }
        // A proxy also takes the methods that have no verb.
        let is_nameless = found == Subresource::Proxy && target.verb.is_empty();
        (Some(found), is_nameless || subresources::describe(resource, found).verbs.contains(&target.verb))
    };
    if is_allowed { Ok(found) } else { Err(Error::no_method()) }
}

async fn dispatch(
    call: &Call<'_>,
    verb: &str,
    subresource: Option<Subresource>,
    head: &Parts,
    query: &Query,
    body: Body,
) -> Result<Reply, Error> {
    let headers = &head.headers;
    let bytes = body::read(body).await?;
    let decoded = || body::decode(headers, &bytes);
    let patch = |subject| Patch::decode(call, subject, headers, query, &bytes);
    match subresource {
        Some(Subresource::Log) => return Box::pin(node::log(call, query, head)).await,
        Some(Subresource::Stream(action)) => {
            return Box::pin(node::stream(call, action, query, Request::from_parts(head.clone(), ()))).await;
        }
        Some(Subresource::Eviction) => {
            let media = media::plain(headers)?;
            return Box::pin(eviction::evict(call, decoded()?)).await.and_then(|()| reply::created(media));
        }
        Some(Subresource::Token) => {
            return reply::value(StatusCode::CREATED, media::plain(headers)?, &token::issue(call, decoded()?).await?);
        }
        None if reviews::is_review(call) => {
            return reply::value(
                StatusCode::CREATED,
                media::plain(headers)?,
                &reviews::answer(call, decoded()?).await?,
            );
        }
        Some(Subresource::Scale) => {
            let media = scale::negotiate(headers)?;
            let scale = match verb {
                "get" => scale::get(call).await?,
                "update" => scale::update(call, decoded()?).await?,
                _ => scale::patch(call, patch(scale::subject()?)?).await?,
            };
            return scale::render(call, media, scale);
        }
        _ if subresource == Some(Subresource::Binding) || call.kind() == ("", "Binding") => {
            return binding::bind(call, decoded()?, media::plain(headers)?).await;
        }
        _ => {}
    }

    let render = Renderer::new(call.served, verb, headers, query, call.server.config.clock)?;
    let deletion = || DeleteOptions::decode(headers, query, &bytes);
    let (code, document) = match verb {
        _ if call.kind().0 == usage::GROUP => return Box::pin(usage::read(call, query, &render)).await,
        "get" => return read::get(call, query, &render).await,
        "list" => return read::list(call, query, &render).await,
        "watch" => return watch::watch(call, query, render).await,
        "delete" => return delete::delete(call, &deletion()?, &render).await,
        "deletecollection" => return delete::delete_collection(call, &deletion()?, query, &render).await,
        "create" => write::create(call, decoded()?).await?,
        "update" => write::update(call, decoded()?).await?,
        _ => patch::patch(call, patch(Subject::of(call))?).await?,
    };
    render.object(code, &document)
}

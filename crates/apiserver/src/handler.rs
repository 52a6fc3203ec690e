//! A request's whole path, from its caller to its reply.

use std::time::Duration;

use coracle_kinds::Subresource;
use coracle_tls::Identity;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use jiff::SignedDuration;
use tokio::sync::OwnedSemaphorePermit;

use crate::error::Error;
use crate::http::body;
use crate::http::media;
use crate::http::query::Query;
use crate::http::reply::{self, Body, PATIENCE, Reply, Warnings};
use crate::http::route::Target;
use crate::render::Renderer;
use crate::subresources::{self, binding, node, scale};
use crate::verbs::delete::{self, DeleteOptions};
use crate::verbs::patch::{self, Patch, Subject};
use crate::verbs::{Call, Options, read, watch, write};
use crate::{Server, access, discovery, health};

/// What outlives the handling of a request, whether that succeeds or fails.
#[derive(Default)]
struct Exchange {
    warnings: Warnings,
    seat: Option<OwnedSemaphorePermit>,
    timer: Option<crate::metrics::Timer>,
}

impl Server {
    pub async fn handle(&self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut exchange = Exchange::default();
        let reply = self.answer(&head, body, &mut exchange).await.unwrap_or_else(|error| {
            if error.code.is_server_error() {
                tracing::debug!(path = ?head.uri.path(), error = ?error.to_string(), "a request failed");
            }
            reply::failure(&error, media::plain(&head.headers).unwrap_or_default())
        });
        if let Some(timer) = exchange.timer {
            self.metrics.record(timer, reply.status());
        }
        reply::finish(reply, &head.headers, exchange.warnings, exchange.seat)
    }

    async fn answer(&self, head: &Parts, body: Body, exchange: &mut Exchange) -> Result<Reply, Error> {
        let caller = access::authenticate(head)?;
        let query = Query::new(head.uri.query().unwrap_or_default());
        let target = Target::parse(&head.method, head.uri.path(), &query)?;
        access::authorize(&caller, head, target.as_ref())?;
        let Some(target) = target else { return self.describe(head, &query).await };

        let served = self.catalog.find(&target.group, &target.version, &target.plural)?;
        let subresource = subresource(&served.resource, &target)?;
        exchange.timer = Some(self.metrics.start(&target));
        exchange.seat = self.seat(&caller, &target)?;
        // The controllers have to keep deprecated kinds up to date, and a warning would only fill the log.
        if let Some(text) = served.resource.strategy.deprecation().filter(|_| !caller.is_in(access::COMPONENTS)) {
            exchange.warnings.add(text);
        }
        let call = Call {
            server: self,
            served,
            caller: &caller,
            namespace: &target.namespace,
            name: &target.name,
            part: subresource.map(Subresource::name),
            options: Options::new(target.verb, &head.headers, &query)?,
            warnings: &exchange.warnings,
        };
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

    /// A place among the requests in flight, for those that need one.
    fn seat(&self, caller: &Identity, target: &Target) -> Result<Option<OwnedSemaphorePermit>, Error> {
        // Overload must not cost anyone its leadership or its node, nor stop the cluster from working it off.
        let is_lease = target.group == "coordination.k8s.io" && !matches!(target.verb, "list" | "deletecollection");
        if target.is_long_running() || is_lease || caller.is_in(access::COMPONENTS) {
            return Ok(None);
        }
        self.seats.clone().try_acquire_owned().map(Some).map_err(|_| {
            let message = "Too many requests, please try again later.";
            Error::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).retry_after(1)
        })
    }

    /// The routes by which the server describes itself.
    async fn describe(&self, head: &Parts, query: &Query) -> Result<Reply, Error> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Error::no_method());
        }
        match head.uri.path().trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [probe @ ("healthz" | "livez" | "readyz"), ref check @ ..] => {
                health::probe(self, probe, check, query).await
            }
            ["version"] => health::version(),
            ["metrics"] => self.metrics.expose(self).await,
            ["openapi", ref rest @ ..] => self.openapi.serve(&self.catalog, rest, &head.headers).await,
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
            _ => true,
        };
        (None, fits_path && resource.verbs.iter().any(|verb| verb.name() == target.verb))
    } else {
        let found =
            *resource.subresources.iter().find(|own| own.name() == target.subresource).ok_or_else(Error::no_route)?;
        (Some(found), subresources::describe(resource, found).verbs.contains(&target.verb))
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
        Some(Subresource::Log) => return Box::pin(node::log(call, query)).await,
        Some(Subresource::Stream(action)) => {
            return Box::pin(node::stream(call, action, query, Request::from_parts(head.clone(), ()))).await;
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
        _ if subresource == Some(Subresource::Binding) || call.resource().kind == "Binding" => {
            return binding::bind(call, decoded()?, media::plain(headers)?).await;
        }
        _ => {}
    }

    let render = Renderer::new(call.served, verb, headers, query, call.server.config.clock)?;
    let deletion = || DeleteOptions::decode(headers, query, &bytes);
    let (code, document) = match verb {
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

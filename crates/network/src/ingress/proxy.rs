//! A request's way from a client's connection to a pod, and the answer's way back.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::backend::{Backend, BoxError, Failure};
use super::routes::Action;
use super::{Shared, tls};
use crate::listen;

/// How long a client may take over a handshake, or stay silent before a request's headers are complete.
const PATIENCE: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// A certificate is renewed over plain HTTP, also while there is an old one.
const ACME: &str = "/.well-known/acme-challenge/";

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// The other end of one connection.
struct Client {
    routes: Shared,
    address: HeaderValue,
    is_secure: bool,
}

pub async fn serve(listener: TcpListener, routes: Shared, is_secure: bool) {
    let acceptor = is_secure.then(|| tls::acceptor(routes.clone()));
    listen::accept(&listener, |stream, peer| {
        let serving = connection(stream, peer, acceptor.clone(), routes.clone());
        async move { serving.await.unwrap_or_else(|error| tracing::debug!(%error, %peer, "a connection to Ingress failed")) }
    })
    .await;
}

async fn connection(
    stream: TcpStream,
    peer: SocketAddr,
    acceptor: Option<TlsAcceptor>,
    routes: Shared,
) -> Result<(), BoxError> {
    let client = Arc::new(Client { routes, address: peer.ip().to_string().try_into()?, is_secure: acceptor.is_some() });
    let (speaks_http2, stream): (_, tls::Stream) = if let Some(acceptor) = acceptor {
        let stream = timeout(PATIENCE, Box::pin(acceptor.accept(stream))).await??;
        (stream.get_ref().1.alpn_protocol() == Some(b"h2"), Box::new(stream))
    } else {
        let mut start = [0; 4];
        timeout(PATIENCE, stream.peek(&mut start)).await??;
        (&start == b"PRI ", Box::new(stream))
    };
    let service = service_fn(move |request| {
        let client = client.clone();
        async move { Ok::<_, Infallible>(client.answer(request).await.unwrap_or_else(refusal)) }
    });
    if speaks_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PATIENCE).max_header_list_size(MAX_HEADER_BYTES);
        Box::pin(builder.serve_connection(TokioIo::new(stream), service)).await?;
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).title_case_headers(true);
        builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await?;
    }
    Ok(())
}

type Refusal = (StatusCode, &'static str);

fn refusal((status, why): Refusal) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("{status}: {why}\n"))));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

impl Client {
    async fn answer(&self, mut request: Request<Incoming>) -> Result<Reply, Refusal> {
        let (authority, host) = host_of(&request).ok_or((StatusCode::BAD_REQUEST, "a request needs one valid host"))?;
        let target = request
            .uri()
            .path_and_query()
            .filter(|it| it.path().starts_with('/') && request.method() != Method::CONNECT);
        let target = target.ok_or((StatusCode::BAD_REQUEST, "a request needs a path"))?.clone();
        let backend = {
            let routes = self.routes.read();
            let route = routes
                .find(&host, target.path())
                .ok_or((StatusCode::NOT_FOUND, "no Ingress has this host and path"))?;
            let redirects =
                || route.redirect.unwrap_or_else(|| routes.is_secure(&host)) && !target.path().starts_with(ACME);
            match &route.action {
                Action::Forbid => {
                    return Err((StatusCode::FORBIDDEN, "its Ingress asks for a protection that is not available"));
                }
                _ if !self.is_secure && redirects() => return Ok(redirect(&host, target.as_str())),
                Action::Unavailable => {
                    return Err((StatusCode::SERVICE_UNAVAILABLE, "its Ingress has no valid backend"));
                }
                Action::Forward(backend) => backend.clone(),
            }
        };
        (*request.uri_mut(), *request.version_mut()) = (Uri::from(target), Version::HTTP_11);
        self.forward(request, authority, &backend).await
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        host: HeaderValue,
        backend: &Backend,
    ) -> Result<Reply, Refusal> {
        let near = request.extensions_mut().remove::<OnUpgrade>();
        let headers = request.headers_mut();
        // An upgrade to HTTP/2 would be a tunnel past all routes.
        let is_h2c = |to: &HeaderValue| to.as_bytes().windows(3).any(|word| word.eq_ignore_ascii_case(b"h2c"));
        let upgrade = strip_hop(headers).filter(|to| near.is_some() && !is_h2c(to));
        let near = near.filter(|_| upgrade.is_some());
        offer(headers, upgrade);
        self.introduce(headers, host);
        let http2 = near.is_none() && (backend.protocol.http2 || is_grpc(headers));

        let mut response = backend.send(request, http2).await.map_err(|failure| match failure {
            Failure::NoPod => (StatusCode::SERVICE_UNAVAILABLE, "its Service has no ready pod"),
            Failure::Broken(error) => {
                tracing::debug!(%error, "a backend of Ingress failed");
                (StatusCode::BAD_GATEWAY, "its pod did not answer")
            }
        })?;
        let upgrade = strip_hop(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let near = near.ok_or((StatusCode::BAD_GATEWAY, "its pod switched protocols unasked"))?;
            offer(response.headers_mut(), upgrade);
            tokio::spawn(tunnel(near, hyper::upgrade::on(&mut response)));
        }
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    /// Tells the backend who asks. What a client says of that itself is not believed.
    fn introduce(&self, headers: &mut HeaderMap, host: HeaderValue) {
        let (scheme, port) = if self.is_secure { ("https", "443") } else { ("http", "80") };
        headers.remove(header::FORWARDED);
        headers.insert(HOST, host.clone());
        headers.insert(FORWARDED_HOST, host);
        headers.insert(FORWARDED_FOR, self.address.clone());
        headers.insert(REAL_IP, self.address.clone());
        headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme));
        headers.insert(FORWARDED_PORT, HeaderValue::from_static(port));
        // HTTP/2 sends each cookie apart, which HTTP/1.1 does not allow.
        if headers.get_all(COOKIE).iter().nth(1).is_some() {
            let joined = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
            HeaderValue::try_from(joined).into_iter().for_each(|joined| _ = headers.insert(COOKIE, joined));
        }
    }
}

/// The host as the client gave it, and as routes spell it.
fn host_of(request: &Request<Incoming>) -> Option<(HeaderValue, String)> {
    let mut headers = request.headers().get_all(HOST).iter();
    let given = match (request.uri().authority(), headers.next(), headers.next()) {
        (Some(authority), ..) => authority.as_str().try_into().ok()?,
        (None, Some(header), None) => header.clone(),
        (None, None, _) if request.version() == Version::HTTP_10 => HeaderValue::from_static("localhost"),
        _ => return None,
    };
    let authority = Authority::try_from(given.as_bytes()).ok().filter(|it| !it.as_str().contains('@'))?;
    Some((given, authority.host().trim_end_matches('.').to_ascii_lowercase()))
}

fn redirect(host: &str, target: &str) -> Reply {
    let mut reply = refusal((StatusCode::PERMANENT_REDIRECT, "this host is served over HTTPS"));
    reply
        .headers_mut()
        .extend(HeaderValue::try_from(format!("https://{host}{target}")).map(|to| (header::LOCATION, to)));
    reply
}

/// gRPC needs HTTP/2, whatever else its port speaks. gRPC-Web does not.
fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// Removes the headers that concern one connection alone, and returns the protocol that they wanted it changed to.
fn strip_hop(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let upgrade = headers.remove(UPGRADE);
    let takes_trailers = headers.remove(TE).is_some_and(|it| it.to_str().is_ok_and(|it| it.contains("trailers")));
    // Two ways to tell a body's end could be read differently on the other side.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    if let header::Entry::Occupied(listed) = headers.entry(CONNECTION) {
        let lists = Vec::from_iter(listed.remove_entry_mult().1.filter(|list| list != "keep-alive"));
        let names = lists.iter().flat_map(|list| list.to_str()).flat_map(|list| list.split(','));
        names.for_each(|name| _ = headers.remove(name.trim()));
    }
    headers.remove(KEEP_ALIVE);
    headers.remove(PROXY_CONNECTION);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    upgrade
}

fn offer(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

async fn tunnel(near: OnUpgrade, far: OnUpgrade) -> Result<(u64, u64), BoxError> {
    let (near, far) = tokio::try_join!(biased; near, far)?;
    Ok(tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await?)
}

//! The pods behind one port of a Service, and the connections that are kept open to them.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::uri::{Scheme, Uri};
use http::{Request, Response};
use http_body_util::{Either, Empty};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::{Mutex, RwLock};
use tokio::time::timeout;

use super::tls;
use crate::{endpoints, listen};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How many connections one request may try.
const ATTEMPTS: usize = 4;
/// For each pod.
const KEPT_CONNECTIONS: usize = 256;

pub type BoxError = Box<dyn Error + Send + Sync>;
type Body = Either<Incoming, Empty<Bytes>>;

/// How a backend is spoken to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BackendProtocol {
    pub tls: bool,
    pub http2: bool,
}

impl BackendProtocol {
    /// From an `appProtocol` or an annotation, in lower case.
    pub fn named(name: &str) -> Option<Self> {
        let (tls, http2) = match name.trim_start_matches("kubernetes.io/") {
            "http" | "ws" => (false, false),
            "https" | "wss" => (true, false),
            "h2c" | "http2" | "grpc" => (false, true),
            "h2" | "grpcs" => (true, true),
            _ => return None,
        };
        Some(Self { tls, http2 })
    }

    pub fn of(port: &ServicePort) -> Self {
        let name = port.app_protocol.as_deref().or(port.name.as_deref().filter(|name| *name == "https"));
        name.and_then(|name| Self::named(&name.to_lowercase())).unwrap_or_default()
    }
}

pub struct Backend {
    pub port: ServicePort,
    pub protocol: BackendProtocol,
    servers: RwLock<Vec<Arc<Server>>>,
    turn: AtomicUsize,
}

/// When it is dropped, its connections close as their requests end.
struct Server {
    address: SocketAddrV4,
    tls: bool,
    /// In order of their last answer, whose body may still be coming.
    kept: Mutex<VecDeque<http1::SendRequest<Body>>>,
    shared: tokio::sync::Mutex<Option<http2::SendRequest<Body>>>,
}

pub enum Failure {
    NoPod,
    Broken(BoxError),
}

/// Why an attempt failed, and the request if it is safe to send again.
type Miss = (BoxError, Option<Box<Request<Body>>>);

impl Backend {
    pub fn new(port: ServicePort, protocol: BackendProtocol) -> Self {
        Self { port, protocol, servers: RwLock::default(), turn: 0.into() }
    }

    /// Pods that stay keep their connections.
    pub fn follow(&self, slices: &[Arc<EndpointSlice>]) {
        let targets = endpoints::usable(&endpoints::of_port(&self.port, slices), |_| true);
        let mut servers = self.servers.write();
        let mut known = BTreeMap::from_iter(servers.drain(..).map(|server| (server.address, server)));
        let new =
            |address| Arc::new(Server { address, tls: self.protocol.tls, kept: Mutex::default(), shared: None.into() });
        servers.extend(targets.into_iter().map(|address| known.remove(&address).unwrap_or_else(|| new(address))));
    }

    /// Sends a request in the form of HTTP/1.1 to the next pod, and on to another if that one cannot have seen it.
    pub async fn send(&self, request: Request<Incoming>, http2: bool) -> Result<Response<Incoming>, Failure> {
        let mut request =
            request.map(|body| if body.is_end_stream() { Either::Right(Empty::new()) } else { Either::Left(body) });
        let first = self.turn.fetch_add(1, Ordering::Relaxed);
        let mut attempt = 0;
        loop {
            let server = {
                let servers = self.servers.read();
                servers[first.wrapping_add(attempt).checked_rem(servers.len()).ok_or(Failure::NoPod)?].clone()
            };
            attempt += 1;
            let outcome = if http2 {
                Box::pin(server.send_http2(request)).await
            } else {
                server.send_http1(request, attempt == 1).await
            };
            match outcome {
                Ok(response) => return Ok(response),
                Err((_, Some(again))) if attempt < ATTEMPTS => request = *again,
                Err((error, _)) => return Err(Failure::Broken(error)),
            }
        }
    }
}

fn missed(mut error: TrySendError<Request<Body>>, copy: Option<Request<Body>>) -> Miss {
    let again = error.take_message().or(copy).map(Box::new);
    (error.into_error().into(), again)
}

/// A server may close a kept connection just as a request is sent. One that is safe to repeat is then repeated.
fn spare(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_idempotent() && matches!(request.body(), Either::Right(_))).then(|| {
        let mut copy = Request::new(Either::Right(Empty::new()));
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        copy.headers_mut().clone_from(request.headers());
        copy
    })
}

impl Server {
    async fn send_http1(&self, request: Request<Body>, may_reuse: bool) -> Result<Response<Incoming>, Miss> {
        let (mut sender, copy) = match may_reuse.then(|| self.take_idle()).flatten() {
            Some(sender) => (sender, spare(&request)),
            // Boxed, so that the requests which find a connection do not carry the state of a handshake.
            None => match Box::pin(self.connect_http1(&request)).await {
                Ok(sender) => (sender, None),
                Err(error) => return Err((error, Some(request.into()))),
            },
        };
        let response = sender.try_send_request(request).await.map_err(|error| missed(error, copy))?;
        let mut kept = self.kept.lock();
        if kept.len() == KEPT_CONNECTIONS {
            kept.pop_front();
        }
        kept.push_back(sender);
        Ok(response)
    }

    fn take_idle(&self) -> Option<http1::SendRequest<Body>> {
        let mut kept = self.kept.lock();
        let position = kept.iter().rposition(http1::SendRequest::is_ready);
        position.and_then(|position| kept.remove(position)).or_else(|| {
            kept.retain(|sender| !sender.is_closed());
            None
        })
    }

    async fn send_http2(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Miss> {
        let mut shared = self.shared.lock().await;
        let mut sender = match shared.as_ref().filter(|sender| !sender.is_closed()) {
            Some(sender) => sender.clone(),
            None => match self.connect_http2(&request).await {
                Ok(sender) => shared.insert(sender).clone(),
                Err(error) => return Err((error, Some(request.into()))),
            },
        };
        drop(shared);
        if let Some(host) = request.headers_mut().remove(HOST) {
            let scheme = if self.tls { Scheme::HTTPS } else { Scheme::HTTP };
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let uri = Uri::builder().scheme(scheme).authority(host.as_bytes()).path_and_query(path).build();
            *request.uri_mut() = uri.map_err(|error| (error.into(), None))?;
        }
        let copy = spare(&request);
        sender.try_send_request(request).await.map_err(|error| missed(error, copy))
    }

    fn connect_http1(
        &self,
        request: &Request<Body>,
    ) -> impl Future<Output = Result<http1::SendRequest<Body>, BoxError>> + use<> {
        let stream = self.connect(request, false);
        async {
            let (sender, connection) = http1::Builder::new().title_case_headers(true).handshake(stream.await?).await?;
            tokio::spawn(connection.with_upgrades());
            Ok(sender)
        }
    }

    fn connect_http2(
        &self,
        request: &Request<Body>,
    ) -> impl Future<Output = Result<http2::SendRequest<Body>, BoxError>> + use<> {
        let stream = self.connect(request, true);
        async {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream.await?).await?;
            tokio::spawn(connection);
            Ok(sender)
        }
    }

    fn connect(
        &self,
        request: &Request<Body>,
        http2: bool,
    ) -> impl Future<Output = Result<TokioIo<tls::Stream>, BoxError>> + use<> {
        let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let (address, name) = (self.address, self.tls.then(|| tls::server_name(host, *self.address.ip())));
        let connect = async move {
            let stream = listen::socket()?.connect(address.into()).await?;
            Ok(TokioIo::new(match name {
                Some(name) => Box::new(tls::connector(http2).connect(name, stream).await?) as tls::Stream,
                None => Box::new(stream),
            }))
        };
        async { timeout(CONNECT_TIMEOUT, connect).await? }
    }
}

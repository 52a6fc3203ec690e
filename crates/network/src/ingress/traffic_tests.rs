//! The proxy between real clients and servers, on loopback.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use futures::channel::mpsc;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::networking::v1::IngressServiceBackend;
use serde_json::from_value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::backend::BackendProtocol;
use super::routes::Supply;
use super::*;

struct One(Arc<Backend>);

impl Supply for One {
    type Backend = Arc<Backend>;
    type Certificate = Arc<CertifiedKey>;

    fn backend(
        &mut self,
        _: &str,
        _: &IngressServiceBackend,
        _: Option<BackendProtocol>,
    ) -> Result<Arc<Backend>, String> {
        Ok(self.0.clone())
    }

    fn certificate(&mut self, _: Key) -> Result<Arc<CertifiedKey>, Problem> {
        unreachable!()
    }
}

async fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A connection to a proxy that sends everything to these servers.
async fn proxy_to(servers: &[SocketAddr], protocol: BackendProtocol) -> TcpStream {
    let slice = |server: &SocketAddr| {
        let (ports, endpoints) = (json!([{"port": server.port()}]), json!([{"addresses": [server.ip()]}]));
        from_value(json!({"addressType": "IPv4", "ports": ports, "endpoints": endpoints})).unwrap()
    };
    let backend = Backend::new(Default::default(), protocol);
    backend.follow(&Vec::from_iter(servers.iter().map(slice)));
    let ingress = from_value(json!({"spec": {"defaultBackend": {"service": {"name": "any"}}}})).unwrap();
    let ((routes, _), (listener, address)) = (Routes::build(&[ingress], &mut One(backend.into())), listener().await);
    tokio::spawn(proxy::serve(listener, Arc::new(routes.into()), false));
    TcpStream::connect(address).await.unwrap()
}

/// A server that answers with the request's own body, and tells the rest of it in the header `seen`.
async fn mirror(with_tls: bool) -> SocketAddr {
    let (listener, address) = listener().await;
    let answer = async |request: Request<Incoming>| {
        let seen = format!("{:?} {} {:?}", request.version(), request.uri(), request.headers()).replace('"', "");
        Response::builder().header("seen", seen).body(request.into_body())
    };
    let serve = move |stream: TcpStream, _| async move {
        let stream: tls::Stream = if with_tls {
            Box::new(tls::acceptor(Shared::default()).accept(stream).await.unwrap())
        } else {
            Box::new(stream)
        };
        let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
        builder.serve_connection(TokioIo::new(stream), service_fn(answer)).await.ok();
    };
    tokio::spawn(async move { listen::accept(&listener, serve).await });
    address
}

/// Up to the end of the headers, in lower case.
async fn head(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(b"\r\n\r\n") {
        bytes.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(bytes).unwrap().to_lowercase()
}

async fn ask(stream: &mut TcpStream, request: &str) -> String {
    stream.write_all(format!("{request}\r\n\r\n").as_bytes()).await.unwrap();
    head(stream).await
}

/// Sends a body over HTTP/2, each part only when the last has come back, and then a trailer.
async fn converse(stream: TcpStream, content_type: &str) -> (String, Option<HeaderMap>) {
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let (parts, body) = mpsc::unbounded::<Result<Frame<Bytes>, Infallible>>();
    let request = Request::post("http://a.test/call?x=1").header("content-type", content_type).header("te", "trailers");
    let request = request.header("cookie", "a=1").header("cookie", "b=2").body(StreamBody::new(body));
    let (reply, mut body) = sender.send_request(request.unwrap()).await.unwrap().into_parts();
    for part in ["one", "two"] {
        parts.unbounded_send(Ok(Frame::data(part.into()))).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), part);
    }
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    parts.unbounded_send(Ok(Frame::trailers(trailers))).unwrap();
    (reply.headers["seen"].to_str().unwrap().to_owned(), body.collect().await.unwrap().trailers().cloned())
}

#[tokio::test]
async fn grpc_streams_both_ways_with_its_trailers_with_or_without_tls() {
    for (tls, start) in [(false, "HTTP/2.0 http://a.test/call?x=1"), (true, "HTTP/2.0 https://a.test/call?x=1")] {
        let stream = proxy_to(&[mirror(tls).await], BackendProtocol { tls, http2: false }).await;
        let (seen, trailers) = converse(stream, "application/grpc+proto").await;
        assert!(seen.starts_with(start) && seen.contains("te: trailers"), "{seen}");
        assert_eq!(trailers.unwrap()["grpc-status"], "0");
    }
}

#[tokio::test]
async fn a_request_over_http2_reaches_a_backend_as_http1_wants_it() {
    let (seen, _) =
        converse(proxy_to(&[mirror(true).await], BackendProtocol { tls: true, http2: false }).await, "text/plain")
            .await;
    assert!(seen.starts_with("HTTP/1.1 /call?x=1") && seen.contains("host: a.test"), "{seen}");
    assert!(seen.contains("cookie: a=1; b=2") && seen.matches("cookie").count() == 1, "{seen}");
}

#[tokio::test]
async fn a_client_cannot_forge_who_it_is_or_tunnel_past_the_routes() {
    let mut stream = proxy_to(&[mirror(false).await], BackendProtocol::default()).await;
    let forged =
        "X-Forwarded-For: 192.0.2.1\r\nForwarded: for=192.0.2.1\r\nConnection: upgrade, x-real-ip, hop\r\nHop: 1";
    let seen = ask(&mut stream, &format!("GET / HTTP/1.1\r\nHost: a.test:80\r\n{forged}\r\nUpgrade: h2c")).await;
    for wanted in ["x-forwarded-for: 127.0.0.1", "x-real-ip: 127.0.0.1", "x-forwarded-host: a.test:80", "proto: http"] {
        assert!(seen.contains(wanted), "{seen}");
    }
    assert!(!["192.0.2.1", "hop", "h2c"].iter().any(|unwanted| seen.contains(unwanted)), "{seen}");
    assert!(ask(&mut stream, "GET / HTTP/1.1\r\nHost: a\r\nHost: b").await.starts_with("http/1.1 400"));
}

#[tokio::test]
async fn a_request_goes_on_to_another_pod_if_one_refuses_and_gets_503_without_any() {
    // Bound, so that the port stays ours, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (refusing, request) = (closed.local_addr().unwrap(), "POST / HTTP/1.1\r\nHost: a");
    let mut stream = proxy_to(&[refusing, mirror(false).await], BackendProtocol::default()).await;
    for _ in 0..4 {
        assert!(ask(&mut stream, request).await.starts_with("http/1.1 200"));
    }
    assert!(
        ask(&mut proxy_to(&[refusing], BackendProtocol::default()).await, request).await.starts_with("http/1.1 502")
    );
    assert!(ask(&mut proxy_to(&[], BackendProtocol::default()).await, request).await.starts_with("http/1.1 503"));
}

#[tokio::test]
async fn of_requests_that_a_kept_connection_loses_only_the_safe_are_repeated() {
    let (listener, address) = listener().await;
    let answer_once = |mut stream: TcpStream, _| async move {
        head(&mut stream).await;
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        head(&mut stream).await;
    };
    tokio::spawn(async move { listen::accept(&listener, answer_once).await });
    let mut stream = proxy_to(&[address], BackendProtocol::default()).await;
    for (method, status) in [("GET", "204"), ("GET", "204"), ("POST", "502")] {
        assert_eq!(&ask(&mut stream, &format!("{method} / HTTP/1.1\r\nHost: a")).await[9..12], status);
    }
}

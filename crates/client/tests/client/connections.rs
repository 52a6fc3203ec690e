//! The connection pool, against a TLS server on loopback.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use coracle_client::{Clientset, ClusterPool, Config};
use futures::StreamExt;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Speaks HTTP/2 with at most 100 streams to a connection. The reply to `/stream` never ends.
struct Server {
    address: SocketAddr,
    authority: String,
    connections: Arc<AtomicUsize>,
    /// Each open reply holds a receiver.
    replies: watch::Sender<()>,
    /// Makes the connections so far fall silent, and stay open.
    freeze: watch::Sender<()>,
    _tasks: JoinSet<()>,
}

impl Server {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which this test does not need")]
    async fn start() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (connections, replies, freeze) = (Arc::default(), watch::Sender::default(), watch::Sender::default());
        let (address, authority) = (listener.local_addr().unwrap(), identity.cert.pem());
        let mut server = Self { address, authority, connections, replies, freeze, _tasks: JoinSet::new() };

        let (connections, replies, freeze) =
            (server.connections.clone(), server.replies.clone(), server.freeze.clone());
        server._tasks.spawn(async move {
            loop {
                let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
                connections.fetch_add(1, SeqCst);
                tokio::spawn(serve(stream, replies.clone(), freeze.subscribe()));
            }
        });
        server
    }

    fn config(&self) -> Config {
        let config = Config::new(&format!("https://{}", self.address)).unwrap();
        config.certificate_authority(self.authority.as_bytes()).unwrap().no_rate_limit()
    }
}

async fn serve(
    stream: tokio_rustls::server::TlsStream<TcpStream>,
    replies: watch::Sender<()>,
    mut freeze: watch::Receiver<()>,
) {
    let service = hyper::service::service_fn(|request: Request<_>| {
        let (open, length) = (replies.subscribe(), if request.uri().path() == "/stream" { 1 } else { 0 });
        let frames = futures::stream::pending::<()>().take(length).map(move |()| {
            let _ = &open;
            Ok::<_, Infallible>(Frame::data(Bytes::new()))
        });
        std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(frames))))
    });
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let mut connection =
        std::pin::pin!(http.max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = freeze.changed() => std::future::pending().await,
        _ = &mut connection => {}
    }
}

async fn call(clientset: &Clientset) {
    clientset.rest().get("/").timeout(Duration::from_secs(300)).bytes().await.unwrap();
}

#[tokio::test]
async fn many_watches_leave_room_for_other_calls_and_are_freed_when_dropped() {
    let server = Server::start().await;
    let clientset = Clientset::new(server.config()).unwrap();
    let mut watches = Vec::new();
    for _ in 0..250 {
        watches.push(clientset.rest().get("/stream").timeout(Duration::from_secs(60)).stream().await.unwrap());
    }
    call(&clientset).await;
    assert_eq!(server.connections.load(SeqCst), 3);
    drop(watches);
    tokio::time::timeout(Duration::from_secs(60), server.replies.closed()).await.unwrap();
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_noticed_and_replaced() {
    let server = Server::start().await;
    let clientset = Clientset::new(server.config()).unwrap();
    let mut watch = clientset.rest().get("/stream").stream().await.unwrap();
    server.freeze.send_replace(());
    tokio::time::pause();
    let ending = tokio::time::timeout(Duration::from_secs(60), watch.next()).await.unwrap();
    assert!(ending.unwrap().unwrap_err().is_transient());
    tokio::time::resume();
    call(&clientset).await;
    assert_eq!(server.connections.load(SeqCst), 2);
}

#[tokio::test]
async fn an_idle_connection_is_used_again_unless_none_may_be_kept_or_its_time_is_over() {
    let connections = async |adjust: fn(Config) -> Config| {
        let server = Server::start().await;
        let clientset = Clientset::new(adjust(server.config())).unwrap();
        call(&clientset).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        call(&clientset).await;
        server.connections.load(SeqCst)
    };
    assert_eq!(connections(|config| config).await, 1);
    assert_eq!(connections(|config| config.max_idle_connections(0)).await, 2);
    assert_eq!(connections(|config| config.idle_timeout(Duration::from_millis(10))).await, 2);
}

#[tokio::test]
async fn a_server_that_another_authority_signed_is_refused() {
    let (server, other) = (Server::start().await, Server::start().await);
    let clientset = Clientset::new(server.config().certificate_authority(other.authority.as_bytes()).unwrap()).unwrap();
    let error = clientset.rest().request(http::Method::POST, "/").bytes().await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
}

#[tokio::test]
async fn a_proxy_is_asked_for_a_tunnel_with_its_own_credentials() {
    let (server, proxy) = (Server::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let config = server.config().proxy(&format!("http://me:p%40ss@{}", proxy.local_addr().unwrap())).unwrap();
    let address = server.address;
    let tunnel = async {
        let (mut client, mut head) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            client.read_line(&mut head).await.unwrap();
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut upstream = TcpStream::connect(address).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut upstream).await });
        head
    };
    let clientset = Clientset::new(config).unwrap();
    let (head, ()) = tokio::join!(tunnel, call(&clientset));
    assert!(head.starts_with(&format!("CONNECT {address} ")) && head.contains("Basic bWU6cEBzcw=="), "{head}");
}

#[tokio::test]
async fn clusters_share_connections_only_with_the_same_server_and_credentials() {
    let (server, pool) = (Server::start().await, ClusterPool::new());
    pool.insert("broken", server.config().token_file("/no/such/file"));
    for (name, token) in [("alice", "a"), ("alice-again", "a"), ("bob", "b")] {
        pool.insert(name, server.config().token(token));
    }
    for (name, connections) in [("alice", 1), ("alice-again", 1), ("bob", 2), ("alice", 2)] {
        call(&pool.get(name).unwrap()).await;
        assert_eq!(server.connections.load(SeqCst), connections, "{name}");
    }
    assert!(pool.get("broken").unwrap_err().to_string().contains("/no/such/file"));
    pool.remove("bob");
    assert!(pool.get("bob").is_err());
}

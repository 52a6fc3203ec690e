//! The accept loop: TCP, then TLS, then HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{ServerConfig, Untrusted};

type BoxError = Box<dyn Error + Send + Sync>;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may stay silent before a request's headers are complete.
const HEADER_TIMEOUT: Duration = Duration::from_secs(90);
/// How often a silent HTTP/2 peer is asked whether it is still there.
const PING_INTERVAL: Duration = Duration::from_secs(180);
/// How long a peer may take none of what is sent to it.
#[cfg(target_os = "linux")]
const STALL_TIMEOUT_MS: u32 = 300_000;
/// A request's URL and headers together, over HTTP/2.
const MAX_HEADER_BYTES: u32 = 128 << 10;
const STREAMS_PER_CONNECTION: u32 = 1000;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Answers requests with `handler` until the future is dropped, which also closes its connections.
///
/// A request's extensions hold the peer's `SocketAddr`, and what its certificate is worth if it showed one: an
/// `Arc<Identity>`, or [`Untrusted`].
pub async fn serve<H, F, B>(listener: TcpListener, config: Arc<ServerConfig>, handler: H)
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection failed");
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(connections.spawn(connection(socket, config.clone(), handler.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_BACKOFF).await;
                }
            },
        }
    }
}

async fn connection<H, F, B>(socket: TcpStream, config: Arc<ServerConfig>, handler: H) -> Result<(), BoxError>
where
    H: Fn(Request<Incoming>) -> F,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT_MS)?;
    let peer = socket.peer_addr()?;
    let stream = timeout(HANDSHAKE_TIMEOUT, config.acceptor.accept(socket)).await??;
    // The handshake's last message gets no answer. A client with Nagle's algorithm would hold back its first request for
    // the 40 ms that the kernel waits before it acknowledges that message.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_quickack(stream.get_ref().0, true)?;
    let (_, session) = stream.get_ref();
    let speaks_h2 = session.alpn_protocol() == Some(b"h2");
    let shown = session.peer_certificates().map(|chain| config.identify(chain));
    let shown = shown.map(|verdict| verdict.map(|(caller, valid)| (Arc::new(caller), valid)));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        match &shown {
            // A connection may outlast its certificate.
            Some(Some((caller, valid))) if valid.contains(&config.clock.now().as_second()) => {
                request.extensions_mut().insert(caller.clone());
            }
            Some(_) => _ = request.extensions_mut().insert(Untrusted),
            None => {}
        }
        let response = handler(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    if speaks_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).max_header_list_size(MAX_HEADER_BYTES);
        builder.max_concurrent_streams(STREAMS_PER_CONNECTION).serve_connection(TokioIo::new(stream), service).await?;
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use coracle_ambient::Clock;
    use hyper::client::conn;
    use tokio::time;

    use super::*;
    use crate::{Authority, Connector, Identity, Leaf, Subject};

    const DAY: Duration = Duration::from_secs(86_400);

    fn ann() -> Subject {
        Subject::Client { user: "ann".into(), group: Some("ops".into()) }
    }

    /// A server whose `caller` header says who called.
    async fn start(authority: &Arc<Authority>, clock: Clock) -> u16 {
        let own = Leaf::new(authority, clock, || Subject::Server { name: "s".into(), hosts: vec!["127.0.0.1".into()] });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(serve(listener, ServerConfig::new(own, authority.root(), clock).unwrap(), async |request| {
            let caller = match request.extensions().get::<Arc<Identity>>() {
                Some(caller) => format!("{} in {}", caller.user, caller.groups[0]),
                None => format!("{:?}", request.extensions().get::<Untrusted>()),
            };
            Response::builder().header("caller", caller).body(String::new()).unwrap()
        }));
        port
    }

    async fn open(connector: &Connector, port: u16) -> conn::http1::SendRequest<String> {
        let stream = connector.connect("127.0.0.1", port).await.unwrap();
        let (sender, connection) = conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        sender
    }

    async fn who(connection: &mut conn::http1::SendRequest<String>) -> String {
        connection.ready().await.unwrap();
        let reply = connection.send_request(Request::default()).await.unwrap();
        reply.headers()["caller"].to_str().unwrap().into()
    }

    async fn pass(time: Duration) {
        time::pause();
        time::advance(time).await;
        time::resume();
    }

    #[tokio::test]
    async fn only_a_current_certificate_of_the_authority_names_a_caller() {
        let clock = Clock::starting_at(Clock::system().now());
        let authority = Arc::new(Authority::generate().unwrap());
        let port = start(&authority, clock).await;
        let connect = async |issuer: &Authority, at| {
            let credential = issuer.issue(&ann(), at).unwrap();
            open(&Connector::with_credential(&credential, authority.root(), clock).unwrap(), port).await
        };
        let reloaded = Authority::load(authority.credential().clone()).unwrap();
        assert_eq!(who(&mut connect(&reloaded, clock.now()).await).await, "ann in ops");
        assert_eq!(who(&mut connect(&Authority::generate().unwrap(), clock.now()).await).await, "Some(Untrusted)");
        assert_eq!(who(&mut connect(&authority, clock.now() - DAY * 366).await).await, "Some(Untrusted)");
        assert_eq!(who(&mut open(&Connector::unverified(clock).unwrap(), port).await).await, "None");

        let mut lasting = connect(&authority, clock.now() - DAY * 365 + Duration::from_secs(60)).await;
        assert_eq!(who(&mut lasting).await, "ann in ops");
        pass(Duration::from_secs(62)).await;
        assert_eq!(who(&mut lasting).await, "Some(Untrusted)");
    }

    #[tokio::test]
    async fn a_long_url_is_taken_over_http2() {
        let (authority, clock) = (Arc::new(Authority::generate().unwrap()), Clock::system());
        let port = start(&authority, clock).await;
        let mut config = crate::config::client(clock)
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(crate::possession::Possession::new(&[])))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect("s".try_into().unwrap(), socket);
        let stream = TokioIo::new(stream.await.unwrap());
        let (mut sender, connection) = conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let request = Request::get(format!("https://s/?{}", "x".repeat(60_000))).body(String::new()).unwrap();
        assert_eq!(sender.send_request(request).await.unwrap().status(), 200);
    }
}

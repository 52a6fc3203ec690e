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
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::Identity;

type BoxError = Box<dyn Error + Send + Sync>;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may stay silent before a request's headers are complete.
const HEADER_TIMEOUT: Duration = Duration::from_secs(90);
/// How often a silent HTTP/2 peer is asked whether it is still there.
const PING_INTERVAL: Duration = Duration::from_secs(180);
/// How long a peer may take none of what is sent to it.
#[cfg(target_os = "linux")]
const STALL_TIMEOUT_MS: u32 = 300_000;
const STREAMS_PER_CONNECTION: u32 = 1000;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Answers requests with `handler` until the future is dropped, which also closes its connections.
pub async fn serve<H, F, B>(listener: TcpListener, config: Arc<ServerConfig>, handler: H)
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let acceptor = TlsAcceptor::from(config);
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
                Ok((socket, _)) => drop(connections.spawn(connection(socket, acceptor.clone(), handler.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_BACKOFF).await;
                }
            },
        }
    }
}

async fn connection<H, F, B>(socket: TcpStream, acceptor: TlsAcceptor, handler: H) -> Result<(), BoxError>
where
    H: Fn(Request<Incoming>) -> F,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT_MS)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await??;
    let (_, session) = stream.get_ref();
    let speaks_h2 = session.alpn_protocol() == Some(b"h2");
    let caller = session.peer_certificates().and_then(|chain| Identity::from_certificate(chain.first()?)).map(Arc::new);
    let service = service_fn(move |mut request: Request<Incoming>| {
        if let Some(caller) = &caller {
            request.extensions_mut().insert(caller.clone());
        }
        let response = handler(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    if speaks_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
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
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::{Authority, Connector, Credential, server_config};

    /// Starts a server that answers with its caller's identity, and calls it as `client`.
    async fn who(authority: &Authority, client: &Credential, clock: Clock) -> std::io::Result<String> {
        let root = &authority.credential().certificate;
        let own = authority.issue_server("server", vec!["127.0.0.1".into()], clock.now()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        tokio::spawn(serve(listener, server_config(&own, root, clock).unwrap(), async |request| {
            Response::new(format!("{:?}", request.extensions().get::<Arc<Identity>>()))
        }));
        let mut stream = Connector::new(client, root, clock).unwrap().connect("127.0.0.1", port).await?;
        stream.write_all(b"GET / HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        Ok(reply)
    }

    #[tokio::test]
    async fn a_client_certificate_names_its_user_and_group() {
        let clock = Clock::system();
        let authority = Authority::generate(clock.now()).unwrap();
        let reloaded = Authority::load(authority.credential().clone()).unwrap();
        let client = reloaded.issue_client("ann", "ops", clock.now()).unwrap();
        let reply = who(&authority, &client, clock).await.unwrap();
        assert!(reply.ends_with(&format!("{:?}", Some(Identity::new("ann", &["ops"])))), "{reply}");
    }

    #[tokio::test]
    async fn foreign_and_expired_certificates_are_refused() {
        let clock = Clock::system();
        let authority = Authority::generate(clock.now()).unwrap();
        let foreign = Authority::generate(clock.now()).unwrap().issue_client("eve", "ops", clock.now()).unwrap();
        assert!(who(&authority, &foreign, clock).await.is_err());

        let client = authority.issue_client("ann", "ops", clock.now()).unwrap();
        let in_two_years = Clock::starting_at(clock.now() + Duration::from_secs(2 * 365 * 86_400));
        assert!(who(&authority, &client, in_two_years).await.is_err());
    }
}

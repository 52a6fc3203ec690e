//! Adds the server's URL and the caller's credentials to requests, and renews credentials that rotate.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use kube::client::ConfigExt;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

use super::{Body, Transport, pool};
use crate::{Config, Error, Result};

const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);

/// The whole transport for `config`.
pub(crate) fn authenticated(config: &Config) -> Result<Transport> {
    let user = &config.cluster.auth_info;
    // A plugin may take seconds or ask the user something, so it first runs with the first request.
    let session = if user.exec.is_some() { None } else { Some(Session::open(config, None)?) };
    match session {
        Some(session) if user.token_file.is_none() => Ok(session.authenticated),
        session => {
            let rotating = Arc::new(Rotating { config: config.clone(), session: session.map(Arc::new).into() });
            Ok(Transport::new(tower::service_fn(move |request| rotating.clone().send(request))))
        }
    }
}

/// A transport with one set of credentials.
struct Session {
    connections: Transport,
    authenticated: Transport,
    opened: Instant,
}

impl Session {
    /// Reads files and runs plugins, so it blocks.
    fn open(config: &Config, connections: Option<Transport>) -> Result<Self> {
        let mut cluster = config.cluster.clone();
        if let Some(path) = cluster.auth_info.token_file.take() {
            let token = std::fs::read_to_string(&path)
                .map_err(|error| Error::Config(format!("cannot read the token in {path}: {error}")))?;
            cluster.auth_info.token = Some(token.trim_start_matches('\u{feff}').trim().into());
        }
        let authorization = cluster.auth_layer().map_err(Error::config)?;
        if authorization.is_some() {
            // The plugin gave a token, so TLS need not run it again to look for a certificate.
            cluster.auth_info.exec = None;
        }
        let connections = match connections {
            Some(connections) => connections,
            None => {
                let base = config.transport.clone().map_or_else(|| pool::open(&cluster, config), Ok)?;
                config.wrappers.iter().fold(base, |inner, wrap| wrap(inner))
            }
        };
        let service = ServiceBuilder::new()
            .layer(cluster.base_uri_layer())
            .option_layer(authorization)
            .layer(cluster.extra_headers_layer().map_err(Error::config)?)
            .service(connections.clone());
        Ok(Self { connections, authenticated: Transport::new(service), opened: Instant::now() })
    }
}

/// Credentials from a file or a plugin, which may change while the client lives.
struct Rotating {
    config: Config,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

impl Rotating {
    async fn send(self: Arc<Self>, request: Request<Full<Bytes>>) -> Result<Response<Body>, BoxError> {
        let from_file = self.config.cluster.auth_info.token_file.is_some();
        let session = self.session(|session| from_file && session.opened.elapsed() >= TOKEN_FILE_LIFETIME).await?;
        let response = session.authenticated.send(request.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // The server did nothing with a request that it could not authenticate, so a write may go again too.
        self.session(|current| Arc::ptr_eq(current, &session)).await?.authenticated.send(request).await
    }

    /// The current session, opened anew if it is `stale`.
    async fn session(&self, stale: impl Fn(&Arc<Session>) -> bool) -> Result<Arc<Session>, BoxError> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !stale(session)) {
            return Ok(session.clone());
        }
        let config = self.config.clone();
        // A plugin may hand out another certificate, which needs other connections.
        let reusable = current.as_ref().filter(|_| config.cluster.auth_info.exec.is_none());
        let connections = reusable.map(|session| session.connections.clone());
        let session = tokio::task::spawn_blocking(move || Session::open(&config, connections)).await??;
        Ok(current.insert(Arc::new(session)).clone())
    }
}

//! Where the server is, who the caller is, and how the client behaves.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use coracle_ambient::{Clock, Random};
use http::{Request, Response, Uri};
use http_body_util::Full;
use kube::config::Kubeconfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tower::{BoxError, Service};

use crate::limiter::Limits;
use crate::{Error, RateLimiter, Result, TokenBucket, Transport};

pub(crate) type Wrapper = Arc<dyn Fn(Transport) -> Transport + Send + Sync>;

/// Everything that a [`Clientset`](crate::Clientset) is built from.
///
/// Start from one of the constructors, then chain settings. Whatever has no setting here, such as
/// impersonation, is set on a [`kube::Config`], which converts into this type.
///
/// ```no_run
/// # fn example() -> coracle_client::Result<()> {
/// use coracle_client::{Clientset, Config};
///
/// let clientset = Clientset::new(Config::infer()?.rate_limit(50.0, 100))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(crate) cluster: kube::Config,
    pub(crate) transport: Option<Transport>,
    pub(crate) wrappers: Vec<Wrapper>,
    pub(crate) max_idle_connections: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) user_agent: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) protobuf: bool,
    pub(crate) clock: Clock,
    pub(crate) random: Random,
    rate: Option<Rate>,
    limiter: Option<Arc<dyn RateLimiter>>,
    default_unlimited: bool,
}

#[derive(Clone, Copy)]
enum Rate {
    Unlimited,
    Limited { per_second: f64, burst: u32 },
}

impl Config {
    /// The user's kubeconfig if there is one, and otherwise the pod's service account.
    ///
    /// A kubeconfig that cannot be used is an error: it never falls through to another cluster.
    pub fn infer() -> Result<Self> {
        if kubeconfig_paths().iter().any(|path| path.exists()) || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none()
        {
            Self::from_kubeconfig(None)
        } else {
            Self::in_cluster()
        }
    }

    /// Reads the files that `$KUBECONFIG` lists, or `~/.kube/config`. `None` picks the current context.
    pub fn from_kubeconfig(context: Option<&str>) -> Result<Self> {
        Self::from_kubeconfig_files(&kubeconfig_paths(), context)
    }

    /// Merges these kubeconfig files as kubectl does: the first to set a value wins, and missing files are skipped.
    pub fn from_kubeconfig_files(paths: &[impl AsRef<Path>], context: Option<&str>) -> Result<Self> {
        Self::from_context(merge_kubeconfigs(paths)?, context)
    }

    pub(crate) fn from_context(mut kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Self> {
        if let Some(context) = context {
            kubeconfig.current_context = Some(context.to_owned());
        }
        kube::Config::try_from(kubeconfig).map(Self::from).map_err(Error::config)
    }

    /// The service account of the pod that this program runs in. Its token is read again as it rotates.
    pub fn in_cluster() -> Result<Self> {
        kube::Config::incluster().map(Self::from).map_err(Error::config)
    }

    /// A server by its URL, with no credentials yet.
    pub fn new(server: &str) -> Result<Self> {
        Ok(kube::Config::new(parse_url(server, &["https", "http"])?).into())
    }

    /// A server in this process: requests go straight to `service`, with no socket and no rate limit.
    pub fn in_memory<S, B>(service: S) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut config = Self::from(kube::Config::new(Uri::default())).transport(Transport::new(service));
        config.default_unlimited = true;
        config
    }

    /// Trusts these certificate authorities, and not the system's.
    pub fn certificate_authority(mut self, pem: &[u8]) -> Result<Self> {
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect();
        match certificates.map_err(Error::config)? {
            none if none.is_empty() => return Err(Error::Config("the authority's PEM holds no certificate".into())),
            some => self.cluster.root_cert = Some(some),
        }
        self.cluster.root_cert_file = None;
        Ok(self)
    }

    /// The certificate authorities that are trusted in place of the system's, if any.
    pub fn authorities_pem(&self) -> Option<String> {
        let all = self.cluster.root_cert.as_ref().filter(|all| !all.is_empty())?;
        let plain = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Some(all.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", &der[..]), plain)).collect())
    }

    /// Authenticates with a client certificate and its key, both in PEM.
    pub fn client_certificate(mut self, certificate: &[u8], key: &[u8]) -> Self {
        self.cluster.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        self.cluster.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        self
    }

    /// Authenticates with a bearer token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.cluster.auth_info.token = Some(token.into().into());
        self.cluster.auth_info.token_file = None;
        self
    }

    /// Authenticates with the bearer token in a file, which is read again each minute and after a 401.
    pub fn token_file(mut self, path: impl AsRef<Path>) -> Self {
        self.cluster.auth_info.token_file = Some(path.as_ref().to_string_lossy().into_owned());
        self
    }

    /// Replaces the default User-Agent, `program/version (os/arch) coracle-client`.
    pub fn user_agent(mut self, user_agent: impl Into<String>) -> Self {
        self.user_agent = Some(user_agent.into());
        self
    }

    /// Connects through an `http`, `https` or `socks5` proxy, in place of the kubeconfig's or the environment's.
    pub fn proxy(mut self, url: &str) -> Result<Self> {
        self.cluster.proxy_url = Some(parse_url(url, &["http", "https", "socks5", "socks5h"])?);
        Ok(self)
    }

    /// How many idle HTTP/1.1 connections the pool keeps; 25 by default. Zero turns reuse off for HTTP/2 too.
    pub fn max_idle_connections(mut self, count: usize) -> Self {
        self.max_idle_connections = count;
        self
    }

    /// How long the pool keeps a connection that nothing uses; 90 seconds by default.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Sends requests through `transport` in place of the connection pool.
    ///
    /// They reach it with the server's full URL and with the credentials that travel in headers. TLS,
    /// and so a client certificate, is the transport's business: see [`Config::tls`].
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Puts a layer around the transport. It sees every attempt, with its full URL and its credentials.
    pub fn wrap_transport(mut self, wrap: impl Fn(Transport) -> Transport + Send + Sync + 'static) -> Self {
        self.wrappers.push(Arc::new(wrap));
        self
    }

    /// The authorities and the client certificate, for a transport of one's own.
    pub fn tls(&self) -> Result<rustls::ClientConfig> {
        kube::client::ConfigExt::rustls_client_config(&self.cluster).map_err(Error::config)
    }

    /// Bounds each call, with its retries and its wait for the rate limit. There is no bound by default.
    ///
    /// A watch or a log must begin within this time, and is never cut by it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Asks for protobuf replies where the server has them. Fields newer than Kubernetes 1.34 are then lost.
    pub fn protobuf(mut self) -> Self {
        self.protobuf = true;
        self
    }

    /// One token bucket for all groups, in place of one for each at 5 requests a second with a burst of 10.
    pub fn rate_limit(mut self, per_second: f64, burst: u32) -> Self {
        self.rate = Some(Rate::Limited { per_second, burst });
        self
    }

    /// Sends every request at once, and leaves fairness to the server.
    pub fn no_rate_limit(mut self) -> Self {
        self.rate = Some(Rate::Unlimited);
        self
    }

    /// One limiter of one's own for all groups. Giving a rate as well is an error.
    pub fn rate_limiter(mut self, limiter: Arc<dyn RateLimiter>) -> Self {
        self.limiter = Some(limiter);
        self
    }

    /// The clock that stamps events and leases; the system's by default. Waits always follow tokio's.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// The source of jitter; the system's by default.
    pub fn random(mut self, random: Random) -> Self {
        self.random = random;
        self
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        Ok(match (self.rate, &self.limiter) {
            (Some(_), Some(_)) => return Err(Error::Config("give either a rate or a rate_limiter, not both".into())),
            (None, Some(limiter)) => Limits::Shared { limiter: limiter.clone(), setting: "Config::rate_limiter" },
            (Some(Rate::Limited { per_second, burst }), None) => {
                let limiter = Arc::new(TokenBucket::new(per_second, burst)?);
                Limits::Shared { limiter, setting: "Config::rate_limit" }
            }
            (None, None) if !self.default_unlimited => Limits::PerGroup(Default::default()),
            (_, None) => Limits::None,
        })
    }
}

impl From<kube::Config> for Config {
    fn from(cluster: kube::Config) -> Self {
        Self {
            cluster,
            transport: None,
            wrappers: Vec::new(),
            max_idle_connections: 25,
            idle_timeout: Duration::from_secs(90),
            user_agent: None,
            timeout: None,
            protobuf: false,
            clock: Clock::system(),
            random: Random::system(),
            rate: None,
            limiter: None,
            default_unlimited: false,
        }
    }
}

/// Sends requests through the `kube` client, with its server, credentials, layers and retries.
impl From<kube::Client> for Config {
    fn from(client: kube::Client) -> Self {
        let mut cluster = kube::Config::new(Uri::default());
        cluster.default_namespace = client.default_namespace().to_owned();
        Self::from(cluster).transport(client.into())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("server", &self.cluster.cluster_url).finish_non_exhaustive()
    }
}

fn parse_url(text: &str, schemes: &[&str]) -> Result<Uri> {
    let known = |url: &Uri| url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme));
    let wrong = || Error::Config(format!("{text:?} is not a URL that starts with {}://", schemes.join(":// or ")));
    text.parse().ok().filter(known).ok_or_else(wrong)
}

pub(crate) fn kubeconfig_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

pub(crate) fn merge_kubeconfigs(paths: &[impl AsRef<Path>]) -> Result<Kubeconfig> {
    let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
    let mut merged = None::<Kubeconfig>;
    for path in paths.iter().filter(|path| path.exists()) {
        let next = Kubeconfig::read_from(path).and_then(|next| merged.unwrap_or_default().merge(next));
        merged = Some(next.map_err(|error| Error::Config(format!("{}: {error}", path.display())))?);
    }
    merged.ok_or_else(|| Error::Config(format!("there is no kubeconfig at {paths:?}")))
}

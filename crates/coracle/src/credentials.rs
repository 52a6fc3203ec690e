//! The cluster's keys, which are kept, and the certificates that are issued as they are needed.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use coracle_ambient::Clock;
use coracle_store::Keyring;
use coracle_tls::{Authority, Connector, Credential, Leaf, ServerConfig, Subject, TokenKey};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::data_dir::Layout;
use crate::files;

/// The keys that Secrets are encrypted with.
pub fn keyring(file: PathBuf) -> Result<Keyring> {
    let text = files::read_optional(&file)?.unwrap_or_default();
    keyring_of(file.clone(), &text).with_context(|| format!("{file:?} is damaged; restore it from a backup"))
}

/// `file` is where they are saved when they change.
pub fn keyring_of(file: PathBuf, text: &str) -> Result<Keyring> {
    let save = move |text: &str| files::write_private(&file, text).map_err(|error| format!("{error:#}"));
    Ok(Keyring::new("secrets/", text, Box::new(save))?)
}

/// If it is missing, a new one is made. That ends every token, and is how they are all revoked.
pub fn token_key(data: &Layout) -> Result<TokenKey> {
    let file = data.token_key();
    let pem = match files::read_optional(&file)? {
        Some(pem) => pem,
        None => {
            let pem = TokenKey::generate()?;
            files::write_private(&file, &pem)?;
            pem
        }
    };
    TokenKey::load(&pem).with_context(|| format!("{file:?} is damaged; restore it from a backup"))
}

/// Returns when the time is no longer within `fresh`, whichever way it has left.
pub async fn until_stale(fresh: Range<Timestamp>, clock: Clock) {
    loop {
        let jumped = clock.jumped();
        if !fresh.contains(&clock.now()) {
            return;
        }
        tokio::select! { biased; () = jumped => {}, () = clock.sleep_until(fresh.end) => {} }
    }
}

pub struct Credentials {
    pub authority: Arc<Authority>,
    clock: Clock,
    /// Serving certificates follow it.
    address: watch::Receiver<Ipv4Addr>,
}

impl Credentials {
    pub fn load_or_create(
        data: &Layout,
        is_new_cluster: bool,
        clock: Clock,
        address: watch::Receiver<Ipv4Addr>,
    ) -> Result<Self> {
        let [certificate_file, key_file] = data.authority();
        let authority = match (files::read_optional(&certificate_file)?, files::read_optional(&key_file)?) {
            (Some(certificate), Some(key)) => Authority::load(Credential { certificate, key })
                .with_context(|| format!("{certificate_file:?} or its key is damaged; restore both from a backup"))?,
            (Some(_), None) => bail!("{key_file:?} is missing; restore it from a backup"),
            (None, _) if !is_new_cluster => bail!("{certificate_file:?} is missing; restore it from a backup"),
            // The certificate is written last, so a first start that was cut short ends up here again.
            (None, _) => {
                let authority = Authority::generate()?;
                files::write_private(&key_file, &authority.credential().key)?;
                files::write_private(&certificate_file, &authority.credential().certificate)?;
                authority
            }
        };
        Ok(Self { authority: Arc::new(authority), clock, address })
    }

    /// The authority's certificate, in PEM.
    pub fn root(&self) -> &str {
        self.authority.root()
    }

    /// `others` are its names and addresses besides those that every cluster's has.
    pub fn api_server(&self, others: Vec<String>) -> Result<Arc<ServerConfig>> {
        let in_cluster =
            ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|rest| format!("kubernetes{rest}"));
        let hosts = ["localhost", "127.0.0.1"].map(String::from).into_iter().chain(in_cluster).chain(others);
        // A certificate can only hold a name in ASCII.
        self.serving("kube-apiserver".into(), hosts.filter(|host| host.is_ascii()).collect())
    }

    pub fn node(&self, name: &str) -> Result<Arc<ServerConfig>> {
        self.serving(format!("system:node:{name}"), vec![name.into(), coracle_tls::node_alias(name)])
    }

    /// What the API server calls nodes with.
    pub fn node_client(&self, verifies: bool) -> Result<Connector> {
        let subject = || Subject::Client { user: coracle_apiserver::NODE_CLIENT.into(), group: None };
        let own = Leaf::new(&self.authority, self.clock, subject);
        if verifies {
            return Ok(Connector::new(own, self.root(), self.clock)?);
        }
        tracing::warn!(
            "--kubelet-insecure-tls: whoever can take a node's address can read and forge its logs and streams"
        );
        Ok(Connector::unverified_as(own, self.clock)?)
    }

    fn serving(&self, name: String, hosts: Vec<String>) -> Result<Arc<ServerConfig>> {
        let address = self.address.clone();
        let subject = move || {
            let current = Some(address.borrow().to_string()).filter(|current| !hosts.contains(current));
            Subject::Server { name: name.clone(), hosts: hosts.iter().cloned().chain(current).collect() }
        };
        Ok(ServerConfig::new(Leaf::new(&self.authority, self.clock, subject), self.root(), self.clock)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use coracle_tls::Identity;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio::time;

    use super::*;
    use crate::data_dir::DataDir;
    use crate::kubeconfig::Kubeconfig;

    fn data_dir() -> (tempfile::TempDir, DataDir) {
        let folder = tempfile::tempdir().unwrap();
        let mut data = DataDir::inspect(Layout(folder.path().into())).unwrap();
        data.create().unwrap();
        (folder, data)
    }

    /// A server that answers with its caller's name.
    async fn serve(config: Arc<ServerConfig>, address: &str) -> u16 {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(coracle_tls::serve(listener, config, async |request| {
            http::Response::new(
                request.extensions().get::<Arc<Identity>>().map(|who| who.user.clone()).unwrap_or_default(),
            )
        }));
        port
    }

    async fn who(connector: &Connector, host: &str, port: u16) -> std::io::Result<String> {
        let mut stream = connector.connect(host, port).await?;
        stream.write_all(b"GET / HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        Ok(reply.rsplit('\n').next().unwrap().into())
    }

    #[test]
    fn a_cluster_that_lost_its_certificate_keeps_its_key() {
        let ((_folder, data), (_, address)) = (data_dir(), watch::channel(Ipv4Addr::LOCALHOST));
        Credentials::load_or_create(&data, true, Clock::system(), address.clone()).unwrap();
        let [certificate, key] = data.authority();
        let before = fs::read(&key).unwrap();
        fs::remove_file(certificate).unwrap();
        assert!(Credentials::load_or_create(&data, false, Clock::system(), address).is_err());
        assert_eq!(fs::read(&key).unwrap(), before);
    }

    #[tokio::test]
    async fn every_handshake_succeeds_while_the_clock_jumps_a_day_at_a_time_for_two_years() {
        let ((_folder, data), (_, address)) = (data_dir(), watch::channel(Ipv4Addr::LOCALHOST));
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
        let credentials = Credentials::load_or_create(&data, true, clock, address).unwrap();
        let file = data.default_kubeconfig();
        let kubeconfig = Kubeconfig::inspect(&file).unwrap();
        tokio::spawn(kubeconfig.keep_fresh("https://x".into(), credentials.authority.clone(), clock).unwrap());
        let api_server = serve(credentials.api_server(Vec::new()).unwrap(), "127.0.0.1").await;
        let node = serve(credentials.node("one").unwrap(), "127.0.0.1").await;
        let node_client = credentials.node_client(true).unwrap();

        for day in 1..=731 {
            time::pause();
            time::advance(Duration::from_secs(86_400)).await;
            time::resume();
            let content = coracle_api::yaml::parse(&fs::read(&file).unwrap()).unwrap().value;
            let pem = |data: &serde_json::Value| {
                String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap()
            };
            let user = &content["users"][0]["user"];
            let own =
                Credential { certificate: pem(&user["client-certificate-data"]), key: pem(&user["client-key-data"]) };
            let root = pem(&content["clusters"][0]["cluster"]["certificate-authority-data"]);
            let administrator = Connector::with_credential(&own, &root, clock).unwrap();
            assert_eq!(who(&administrator, "127.0.0.1", api_server).await.unwrap(), "coracle-admin", "day {day}");
            assert_eq!(
                who(&node_client, "127.0.0.1", node).await.unwrap(),
                coracle_apiserver::NODE_CLIENT,
                "day {day}"
            );
        }
    }

    #[tokio::test]
    async fn a_node_that_signs_its_own_certificate_is_called_only_when_verification_is_off() {
        let ((_folder, data), (_, address), clock) = (data_dir(), watch::channel(Ipv4Addr::LOCALHOST), Clock::system());
        let credentials = Credentials::load_or_create(&data, true, clock, address).unwrap();
        let subject = || Subject::Server { name: "one".into(), hosts: vec!["127.0.0.1".into()] };
        let own = Leaf::new(&Arc::new(Authority::generate().unwrap()), clock, subject);
        let port = serve(ServerConfig::new(own, credentials.root(), clock).unwrap(), "127.0.0.1").await;
        let call = async |verifies| who(&credentials.node_client(verifies).unwrap(), "127.0.0.1", port).await;
        assert!(call(true).await.is_err());
        assert_eq!(call(false).await.unwrap(), coracle_apiserver::NODE_CLIENT);
    }

    #[tokio::test]
    async fn the_serving_certificate_follows_the_hosts_address() {
        let ((_folder, data), (moves, address)) = (data_dir(), watch::channel(Ipv4Addr::new(127, 0, 0, 2)));
        let credentials = Credentials::load_or_create(&data, true, Clock::system(), address).unwrap();
        let port = serve(credentials.api_server(Vec::new()).unwrap(), "127.0.0.3").await;
        let client = credentials.node_client(true).unwrap();
        assert!(who(&client, "127.0.0.3", port).await.is_err());
        moves.send_replace(Ipv4Addr::new(127, 0, 0, 3));
        who(&client, "127.0.0.3", port).await.unwrap();
    }
}

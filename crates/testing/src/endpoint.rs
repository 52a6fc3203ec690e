//! A test cluster's port, for other programs.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use coracle_api::scalar::to_base64;
use coracle_tls::{Identity, Leaf, ServerConfig, Subject};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::components::Components;

const NAME: &str = "coracle-testing";

/// Where other programs reach a [`TestCluster`](crate::TestCluster). The port and the file end with the cluster.
#[derive(Debug)]
pub struct Endpoint {
    address: SocketAddr,
    kubeconfig: NamedTempFile,
    _serving: JoinSet<()>,
}

impl Endpoint {
    pub(crate) async fn open(Components { server, authority, clock, .. }: &Components) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let subject = || Subject::Server { name: NAME.into(), hosts: vec!["127.0.0.1".into(), "localhost".into()] };
        let tls = ServerConfig::new(Leaf::new(authority, *clock, subject), authority.root(), *clock);
        let administrator = Subject::Client { user: "coracle-admin".into(), group: Some(Identity::MASTERS.into()) };
        let own = authority.issue(&administrator, clock.now()).map_err(io::Error::other)?;
        let [root, certificate, key] =
            [authority.root(), &own.certificate, &own.key].map(|pem| to_base64(pem.as_bytes()));
        let content = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": NAME,
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "clusters": [{"name": NAME, "cluster": {"server": format!("https://{address}"), "certificate-authority-data": root}}],
            "users": [{"name": NAME, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        });
        let mut kubeconfig = NamedTempFile::with_prefix("kubeconfig-")?;
        kubeconfig.write_all(content.to_string().as_bytes())?;
        let serving = server.serve(listener, tls.map_err(io::Error::other)?);
        Ok(Self { address, kubeconfig, _serving: JoinSet::from_iter([serving]) })
    }

    /// Where the API server listens, with TLS.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// An administrator's kubeconfig, which only this user can read.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }
}

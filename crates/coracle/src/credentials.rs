//! The cluster's authority, which is kept, and the certificates that it signs anew at every start.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use coracle_ambient::Clock;
use coracle_tls::{Authority, Connector, Credential, Identity, ServerConfig, server_config};

use crate::data_dir::DataDir;
use crate::files;

pub struct Credentials {
    authority: Authority,
    clock: Clock,
}

impl Credentials {
    pub fn load_or_create(data: &DataDir, is_new_cluster: bool, clock: Clock) -> Result<Self> {
        let [certificate_file, key_file] = data.authority();
        let authority = match (files::read_optional(&certificate_file)?, files::read_optional(&key_file)?) {
            (Some(certificate), Some(key)) => Authority::load(Credential { certificate, key })
                .with_context(|| format!("{certificate_file:?} or its key is damaged; restore both from a backup"))?,
            (Some(_), None) => bail!("{key_file:?} is missing; restore it from a backup"),
            (None, _) if !is_new_cluster => bail!("{certificate_file:?} is missing; restore it from a backup"),
            // The certificate is written last, so a first start that was cut short ends up here again.
            (None, _) => {
                let authority = Authority::generate(clock.now())?;
                files::write_private(&key_file, &authority.credential().key)?;
                files::write_private(&certificate_file, &authority.credential().certificate)?;
                authority
            }
        };
        Ok(Self { authority, clock })
    }

    /// The authority's certificate, in PEM.
    pub fn root(&self) -> &str {
        &self.authority.credential().certificate
    }

    pub fn administrator(&self) -> Result<Credential> {
        Ok(self.authority.issue_client("coracle-admin", Identity::MASTERS, self.clock.now())?)
    }

    pub fn api_server(&self, host_name: &str, addresses: [Ipv4Addr; 2]) -> Result<Arc<ServerConfig>> {
        let in_cluster =
            ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|rest| format!("kubernetes{rest}"));
        let mut hosts = vec!["localhost".into(), "127.0.0.1".into()];
        // A certificate can only hold a name in ASCII.
        hosts.extend(host_name.is_ascii().then(|| host_name.into()));
        hosts.extend(in_cluster.into_iter().chain(addresses.map(|address| address.to_string())));
        self.serving("kube-apiserver", hosts)
    }

    pub fn node(&self, name: &str, address: Ipv4Addr) -> Result<Arc<ServerConfig>> {
        self.serving(&format!("system:node:{name}"), vec![name.into(), address.to_string()])
    }

    /// What the API server calls nodes with.
    pub fn node_client(&self) -> Result<Connector> {
        let own = self.authority.issue_client("kube-apiserver-kubelet-client", Identity::MASTERS, self.clock.now())?;
        Ok(Connector::new(&own, self.root(), self.clock)?)
    }

    fn serving(&self, name: &str, hosts: Vec<String>) -> Result<Arc<ServerConfig>> {
        Ok(server_config(&self.authority.issue_server(name, hosts, self.clock.now())?, self.root(), self.clock)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_cluster_that_lost_its_certificate_keeps_its_key() {
        let folder = tempfile::tempdir().unwrap();
        let mut data = DataDir::inspect(folder.path().into()).unwrap();
        data.create().unwrap();
        Credentials::load_or_create(&data, true, Clock::system()).unwrap();
        let [certificate, key] = data.authority();
        let before = fs::read(&key).unwrap();
        fs::remove_file(certificate).unwrap();
        assert!(Credentials::load_or_create(&data, false, Clock::system()).is_err());
        assert_eq!(fs::read(&key).unwrap(), before);
    }
}

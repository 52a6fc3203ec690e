//! What a data directory keeps from its first start, because its pods and Services were made with it.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::cli::{self, Up};
use crate::database::EtcdFlags;
use crate::files;
use crate::terms::Terms;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// `None` until a node has run here.
    pub node_name: Option<String>,
    /// After a restore, the node of the machine that saved the snapshot. This one takes its place unless it is told not to.
    pub former_node_name: Option<String>,
    /// `None` if the state is in SQLite.
    pub etcd: Option<EtcdFlags>,
}

impl Settings {
    /// Each is what is recorded, else what its flag says, else the default. Only etcd's members may change.
    pub fn resolve(recorded: Option<Self>, flags: &Up, host_name: String) -> Result<Self> {
        let (pods, services) = recorded.as_ref().map(|own| (own.pod_cidr, own.service_cidr)).unzip();
        let pod_cidr = kept("--pod-cidr", pods, flags.pod_cidr)?.unwrap_or(cli::POD_CIDR.parse()?);
        let service_cidr = kept("--service-cidr", services, flags.service_cidr)?.unwrap_or(cli::SERVICE_CIDR.parse()?);
        if pod_cidr.contains(&service_cidr) || service_cidr.contains(&pod_cidr) {
            bail!("--pod-cidr {pod_cidr} and --service-cidr {service_cidr} overlap; give ranges that do not");
        }
        let (name, former, etcd) =
            recorded.map(|own| (own.node_name, own.former_node_name, own.etcd)).unwrap_or_default();
        let (given, etcd) = (flags.machine.node_name.clone(), flags.etcd.or(etcd)?);
        let (node_name, former_node_name) = match flags.no_node {
            true => (kept("--node-name", name, given)?, former),
            false => (Some(node_name(name, given, former.unwrap_or(host_name))?), None),
        };
        Ok(Self { pod_cidr, service_cidr, node_name, former_node_name, etcd })
    }

    /// For a machine that is no server.
    pub fn of_node(&Terms { pod_cidr, service_cidr, .. }: &Terms, name: &str) -> Self {
        Self { pod_cidr, service_cidr, node_name: Some(name.into()), former_node_name: None, etcd: None }
    }

    pub fn read(file: &Path) -> Result<Option<Self>> {
        let recorded = files::read_optional(file)?.map(|text| Self::parse(&text)).transpose();
        recorded.with_context(|| format!("{file:?} is damaged; restore it from a backup"))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut fields: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let range = |name: &str| fields[name].as_str().unwrap_or_default().parse().context(name.to_owned());
        let (pod_cidr, service_cidr) = (range("podCidr")?, range("serviceCidr")?);
        let [node_name, former_node_name] =
            ["nodeName", "formerNodeName"].map(|name| fields[name].as_str().map(String::from));
        Ok(Self {
            pod_cidr,
            service_cidr,
            node_name,
            former_node_name,
            etcd: serde_json::from_value(fields["etcd"].take())?,
        })
    }

    /// Without what belongs to the machine that they come from.
    pub fn of_cluster(self) -> Self {
        Self { node_name: None, former_node_name: None, etcd: None, ..self }
    }

    pub fn record(&self, file: &Path) -> Result<()> {
        let mut fields = json!({
            "podCidr": self.pod_cidr.to_string(),
            "serviceCidr": self.service_cidr.to_string(),
            "nodeName": self.node_name,
            "formerNodeName": self.former_node_name,
            "etcd": self.etcd,
        });
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        files::update_private(file, &format!("{fields:#}\n"))
    }
}

pub fn node_name(recorded: Option<String>, given: Option<String>, default: String) -> Result<String> {
    let refuse = |why| anyhow!("{default:?} cannot be a node's name: {why}; give --node-name");
    kept("--node-name", recorded, given)?.map_or_else(|| cli::node_name(&default).map_err(refuse), Ok)
}

fn kept<T: PartialEq + Display>(flag: &str, recorded: Option<T>, given: Option<T>) -> Result<Option<T>> {
    match (recorded, given) {
        (Some(recorded), Some(given)) if recorded != given => bail!(
            "this cluster has {flag} {recorded}, which cannot change to {given}; \
             leave the flag out, or make a new cluster with another --data-dir"
        ),
        (recorded, given) => Ok(recorded.or(given)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_starts_settings_outlast_a_forgotten_flag_and_a_renamed_host() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("settings.json");
        let resolve = |flags: &str, host: &str| Settings::resolve(Settings::read(&file)?, &Up::of(flags), host.into());
        let first = resolve("--pod-cidr 10.50.0.0/16 --etcd http://one:2379", "laptop").unwrap();
        first.record(&file).unwrap();
        assert_eq!(resolve("", "renamed").unwrap(), first);
        for changed in ["--pod-cidr 10.51.0.0/16", "--service-cidr 10.52.0.0/16", "--node-name other"] {
            assert!(resolve(changed, "laptop").unwrap_err().to_string().contains("cannot change"), "{changed}");
        }
    }
}

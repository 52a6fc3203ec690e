//! What a cluster keeps from its first start, because its pods and Services were made with it.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::cli::{self, Up};
use crate::files;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// `None` until a node has run here.
    pub node_name: Option<String>,
}

impl Settings {
    /// Each is what `file` records, else what its flag says, else the default. Changes nothing.
    pub fn resolve(file: &Path, flags: &Up, host_name: String) -> Result<Self> {
        let recorded = files::read_optional(file)?.map(|text| Self::parse(&text)).transpose();
        let recorded = recorded.with_context(|| format!("{file:?} is damaged; restore it from a backup"))?;
        let (pods, services) = recorded.as_ref().map(|own| (own.pod_cidr, own.service_cidr)).unzip();
        let pod_cidr = kept("--pod-cidr", pods, flags.pod_cidr)?.unwrap_or(cli::POD_CIDR.parse()?);
        let service_cidr = kept("--service-cidr", services, flags.service_cidr)?.unwrap_or(cli::SERVICE_CIDR.parse()?);
        if pod_cidr.contains(&service_cidr) || service_cidr.contains(&pod_cidr) {
            bail!("--pod-cidr {pod_cidr} and --service-cidr {service_cidr} overlap; give ranges that do not");
        }
        let mut node_name = kept("--node-name", recorded.and_then(|own| own.node_name), flags.node_name.clone())?;
        if node_name.is_none() && !flags.no_node {
            let refuse = |why| anyhow!("{host_name:?} cannot be a node's name: {why}; give --node-name");
            node_name = Some(cli::node_name(&host_name).map_err(refuse)?);
        }
        Ok(Self { pod_cidr, service_cidr, node_name })
    }

    fn parse(text: &str) -> Result<Self> {
        let fields: Value = serde_json::from_str(text)?;
        let range = |name: &str| fields[name].as_str().unwrap_or_default().parse().context(name.to_owned());
        let node_name = fields["nodeName"].as_str().map(String::from);
        Ok(Self { pod_cidr: range("podCidr")?, service_cidr: range("serviceCidr")?, node_name })
    }

    pub fn record(&self, file: &Path) -> Result<()> {
        let [pods, services] = [self.pod_cidr, self.service_cidr].map(|range| range.to_string());
        let text = format!("{:#}\n", json!({"podCidr": pods, "serviceCidr": services, "nodeName": self.node_name}));
        if files::read_optional(file)?.as_ref() == Some(&text) { Ok(()) } else { files::write_private(file, &text) }
    }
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
    use clap::Parser;

    use super::*;
    use crate::cli::{Cli, Command};

    #[test]
    fn the_first_starts_settings_outlast_a_forgotten_flag_and_a_renamed_host() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("settings.json");
        let resolve = |flags: &str, host: &str| {
            let Command::Up(flags) = Cli::parse_from(format!("coracle up {flags}").split_whitespace()).command else {
                panic!()
            };
            Settings::resolve(&file, &flags, host.into())
        };
        let first = resolve("--pod-cidr 10.50.0.0/16", "laptop").unwrap();
        first.record(&file).unwrap();
        assert_eq!(resolve("", "renamed").unwrap(), first);
        for changed in ["--pod-cidr 10.51.0.0/16", "--service-cidr 10.52.0.0/16", "--node-name other"] {
            assert!(resolve(changed, "laptop").unwrap_err().to_string().contains("cannot change"), "{changed}");
        }
    }
}

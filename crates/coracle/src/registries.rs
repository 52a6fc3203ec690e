//! The flags for mirrors and for registries' private authorities.

use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use coracle_node::Registries;
use http::Uri;

#[derive(Args, Clone)]
#[group(id = "registries")]
pub struct Flags {
    /// Ask these for a registry's images first, in turn, as in docker.io=https://mirror.example
    #[arg(long, value_name = "REGISTRY=URL,...", value_delimiter = ',', value_parser = mirror)]
    #[arg(conflicts_with = "cri_endpoint")]
    registry_mirror: Vec<(String, Uri)>,
    /// Also trust this authority, in PEM, for the registry or mirror at this host and port
    #[arg(long, value_name = "HOST=FILE,...", value_delimiter = ',', value_parser = authority)]
    #[arg(conflicts_with = "cri_endpoint")]
    pub registry_ca: Vec<(String, PathBuf)>,
}

impl Flags {
    pub fn read(&self) -> Result<Registries> {
        let mut registries = Registries { mirrors: self.registry_mirror.clone(), ..Registries::default() };
        for (host, file) in &self.registry_ca {
            let text = std::fs::read_to_string(file).with_context(|| format!("cannot read --registry-ca {file:?}"))?;
            let pem = text.trim_start_matches('\u{feff}');
            ensure!(coracle_tls::fingerprint(pem).is_ok(), "--registry-ca {file:?} is no certificate in PEM");
            *registries.authorities.entry(host.clone()).or_default() += &format!("{pem}\n");
        }
        Ok(registries)
    }
}

/// As in an image's name, where a first part without a dot or a port is a repository.
fn host(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let (name, port) = text.split_once(':').unwrap_or((&text, "443"));
    let is_host = coracle_api::name::dns_subdomain(name).is_ok() && (text.contains(['.', ':']) || name == "localhost");
    (is_host && port.parse::<u16>().is_ok()).then(|| if text == "index.docker.io" { "docker.io".into() } else { text })
}

fn mirror(text: &str) -> Result<(String, Uri), &'static str> {
    let parse = || {
        let (registry, url) = text.split_once('=')?;
        let url: Uri = url.trim().parse().ok()?;
        let (scheme, place) = (url.scheme_str()?, url.authority()?.as_str().to_lowercase());
        let is_plain = matches!(scheme, "http" | "https") && url.query().is_none() && !place.contains('@');
        Some((host(registry).filter(|_| is_plain)?, format!("{scheme}://{place}{}", url.path()).parse().ok()?))
    };
    parse().ok_or("expected a registry's host and a URL without a password, as in docker.io=https://mirror.example")
}

fn authority(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, file)| Some((host(name)?, path::absolute(file).ok()?)));
    parsed.ok_or("expected a host and a file, as in registry.example:5000=/etc/coracle/registry.crt")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Up;

    #[test]
    fn a_host_is_one_that_an_image_can_name_and_a_mirror_a_plain_url() {
        let (registry, url) = mirror(" index.docker.io=https://Mirror.test:5000/Cache").unwrap();
        assert_eq!((&*registry, &*url.to_string()), ("docker.io", "https://mirror.test:5000/Cache"));
        for registry in ["", "docker", "../up", "a.test/b", "https://a.test", "a.test:x"] {
            assert!(mirror(&format!("{registry}=https://b.test")).is_err(), "{registry}");
            assert!(authority(&format!("{registry}=/file")).is_err(), "{registry}");
        }
        for url in ["", "b.test", "ftp://b.test", "https://me:secret@b.test", "https://b.test?x", "https://b.test/\n["]
        {
            assert!(mirror(&format!("a.test={url}")).is_err(), "{url}");
        }
    }

    #[test]
    fn an_authority_is_read_as_editors_save_it_and_only_if_it_is_one() {
        let (file, authority) = (tempfile::NamedTempFile::new().unwrap(), coracle_tls::Authority::generate().unwrap());
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            Up::of(&format!("--registry-ca a.test={}", file.path().display())).machine.registries.read()
        };
        let saved = read(&format!("\u{feff}{}", authority.root().replace('\n', "\r\n"))).unwrap();
        assert!(saved.authorities["a.test"].starts_with("-----BEGIN CERTIFICATE"));
        assert!(read(&authority.credential().key).is_err() && read("").is_err());
    }
}

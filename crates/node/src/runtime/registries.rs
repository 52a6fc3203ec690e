//! Mirrors and private authorities, as the directory of `hosts.toml` files that containerd 1.6, 1.7 and 2 all read.
//!
//! containerd reads it at each pull, so a change needs no restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use http::Uri;
use serde_json::json;

use crate::Error;
use crate::disk::{make_directory, unless_missing};
use crate::error::at;

/// containerd would split a path with a colon, which a data directory's may have.
const DIRECTORY: &str = "/run/coracle/registries";

/// Hosts are as in an image's name, with a port or without.
#[derive(Clone, Debug, Default)]
pub struct Registries {
    /// Each with its registry's host, in the order in which they are tried. The registry itself is last.
    pub mirrors: Vec<(String, Uri)>,
    /// In PEM, by the host of the registry or mirror that they vouch for, beside the system's.
    pub authorities: BTreeMap<String, String>,
}

impl Registries {
    /// For containerd's `config_path`. An empty one leaves it its defaults.
    pub(super) fn directory(&self) -> &'static str {
        if self.mirrors.is_empty() && self.authorities.is_empty() { "" } else { DIRECTORY }
    }

    pub(super) fn write(&self) -> Result<(), Error> {
        unless_missing(fs::remove_dir_all(DIRECTORY)).map_err(at(DIRECTORY))?;
        self.files().into_iter().try_for_each(|(host, name, text)| {
            let folder = Path::new(DIRECTORY).join(host);
            let made = make_directory(&folder, 0o700);
            made.and_then(|()| fs::write(folder.join(name), text)).map_err(at(&folder))
        })
    }

    /// A host without mirrors gets no `hosts.toml`: containerd 1 refuses one that lists none, and takes a `.crt` alone.
    fn files(&self) -> Vec<(&str, &str, String)> {
        let authorities = self.authorities.iter().map(|(host, pem)| (&**host, "ca.crt", pem.clone()));
        let mirrored = BTreeSet::from_iter(self.mirrors.iter().map(|(registry, _)| &**registry));
        authorities.chain(mirrored.into_iter().map(|registry| (registry, "hosts.toml", self.hosts(registry)))).collect()
    }

    /// JSON's strings are also TOML's.
    fn hosts(&self, registry: &str) -> String {
        let trust = |host: &str| match self.authorities.contains_key(host) {
            true => format!("ca = {}\n", json!(format!("{DIRECTORY}/{host}/ca.crt"))),
            false => String::new(),
        };
        let (mut text, mut seen) = (trust(registry), BTreeSet::new());
        // At a table that stands twice, containerd would pass over the whole file.
        for (_, url) in self.mirrors.iter().filter(|(own, url)| own == registry && seen.insert(url.to_string())) {
            text += &format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", json!(url.to_string()));
            text += &trust(url.authority().map_or("", |host| host.as_str()));
            // Otherwise `/v2` is appended.
            if url.path().split('/').any(|part| part == "v2") {
                text += "override_path = true\n";
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_keep_their_order_and_each_host_has_only_its_own_authority() {
        let mirrors = ["https://z.test:5000", "http://a.test/v2/cache", "https://z.test:5000/"];
        let registries = Registries {
            mirrors: mirrors.map(|url| ("own.test".into(), url.parse().unwrap())).into(),
            authorities: ["own.test", "z.test:5000"].map(|host| (host.into(), format!("of {host}"))).into(),
        };
        let hosts = r#"ca = "/run/coracle/registries/own.test/ca.crt"
[host."https://z.test:5000/"]
capabilities = ["pull", "resolve"]
ca = "/run/coracle/registries/z.test:5000/ca.crt"
[host."http://a.test/v2/cache"]
capabilities = ["pull", "resolve"]
override_path = true
"#;
        let expected = [
            ("own.test", "ca.crt", "of own.test".into()),
            ("z.test:5000", "ca.crt", "of z.test:5000".into()),
            ("own.test", "hosts.toml", hosts.to_owned()),
        ];
        assert_eq!(registries.files(), expected);
    }
}

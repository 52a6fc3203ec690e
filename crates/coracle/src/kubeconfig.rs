//! The administrator's kubeconfig.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_ambient::Clock;
use coracle_api::{excerpt, yaml};
use coracle_tls::{Authority, Credential, Identity, Subject, freshness};
use serde_json::{Value, json};

use crate::{credentials, files};

pub const CLUSTER: &str = "coracle";
pub const USER: &str = "coracle-admin";
/// Any one of these marks a file without a `kind` as a kubeconfig.
const FIELDS: [&str; 6] = ["apiVersion", "clusters", "contexts", "current-context", "preferences", "users"];
const RETRY: Duration = Duration::from_secs(3600);

/// A file that may be written: it is new, empty, or names no cluster but ours.
pub struct Kubeconfig {
    pub path: PathBuf,
    /// What is in it now. People's own contexts and users survive a restart.
    content: Value,
}

impl Kubeconfig {
    pub fn inspect(path: &Path) -> Result<Self> {
        let inspect = || {
            // A link is written through, not replaced.
            let path = path.canonicalize().or_else(|_| path::absolute(path))?;
            files::check_writable(path.parent().context("it is not a file")?)?;
            let content = read(&path)?;
            ensure!(content["kind"] == "Config", "it holds something else");
            match entries(&content, "clusters").iter().find(|cluster| cluster["name"] != CLUSTER) {
                Some(other) => bail!("it belongs to the cluster {}", other["name"]),
                None => Ok(Self { path, content }),
            }
        };
        inspect()
            .map_err(|cause| anyhow!("cannot write a kubeconfig to {path:?}: {cause:#}; give another --kubeconfig"))
    }

    /// Writes the file now. The future writes it again whenever its certificate is due, and never ends.
    pub fn keep_fresh(
        mut self,
        server: String,
        authority: Arc<Authority>,
        clock: Clock,
    ) -> Result<impl Future<Output = ()>> {
        let issue = move |file: &mut Self| {
            let (subject, now) =
                (Subject::Client { user: USER.into(), group: Some(Identity::MASTERS.into()) }, clock.now());
            file.write(&server, authority.root(), &authority.issue(&subject, now)?)?;
            anyhow::Ok(freshness(now))
        };
        // On a full disk, that of the last start will do for now.
        let has_earlier = !entries(&self.content, "clusters").is_empty();
        let mut fresh =
            issue(&mut self).or_else(|error| if has_earlier { Ok(Default::default()) } else { Err(error) })?;
        Ok(async move {
            loop {
                credentials::until_stale(fresh.clone(), clock).await;
                match Self::inspect(&self.path).and_then(|mut file| issue(&mut file)) {
                    Ok(renewed) => fresh = renewed,
                    Err(error) => {
                        tracing::warn!("the administrator's certificate was not renewed: {error:#}");
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        })
    }

    fn write(&mut self, server: &str, root: &str, own: &Credential) -> Result<()> {
        let data = |pem: &str| BASE64_STANDARD.encode(pem);
        let content = &mut self.content;
        content["clusters"] =
            json!([{"name": CLUSTER, "cluster": {"server": server, "certificate-authority-data": data(root)}}]);

        let user = json!({"client-certificate-data": data(&own.certificate), "client-key-data": data(&own.key)});
        let others = entries(content, "users").iter().filter(|user| user["name"] != USER).cloned();
        content["users"] = [json!({"name": USER, "user": user})].into_iter().chain(others).collect();

        if entries(content, "contexts").is_empty() {
            content["contexts"] = json!([{"name": CLUSTER, "context": {"cluster": CLUSTER, "user": USER}}]);
            content["current-context"] = CLUSTER.into();
        }
        files::write_private(&self.path, &yaml::to_string(content)?)
    }
}

/// A missing file reads as an empty kubeconfig. As for kubectl, one need not say its kind.
pub fn read(path: &Path) -> Result<Value> {
    ensure!(path.is_file() || !path.exists(), "it is not a regular file");
    let text = if path.try_exists()? { std::fs::read_to_string(path)? } else { String::new() };
    let is_config = |fields: &serde_json::Map<_, _>| match fields.get("kind") {
        Some(kind) => kind == "Config",
        None => fields.is_empty() || FIELDS.iter().any(|field| fields.contains_key(*field)),
    };
    match &mut yaml::parse_all(text.as_bytes()).context("it holds something else")?[..] {
        [] => Ok(json!({"apiVersion": "v1", "kind": "Config"})),
        // Only the last would be written back. Two kubeconfigs that were joined with `cat` are like that.
        [only] if let Some(key) = only.duplicates.first() => bail!("it has {:?} twice; remove one", excerpt(key)),
        [only] if only.value.as_object().is_some_and(is_config) => Ok(only.value.take()),
        _ => bail!("it holds something else"),
    }
}

pub fn entries<'a>(content: &'a Value, list: &str) -> &'a [Value] {
    content[list].as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn our_own_file_is_renewed_with_its_contexts_and_any_other_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let own = Credential { certificate: "c".into(), key: "k".into() };
        let ours = "\u{feff}# mine\r\nkind: Config\r\ncontexts: [{name: coracle, context: {namespace: team}}]\r\n";
        fs::write(&path, ours).unwrap();
        Kubeconfig::inspect(&path).unwrap().write("https://127.0.0.1:1", "root", &own).unwrap();
        let content = Kubeconfig::inspect(&path).unwrap().content;
        assert_eq!(content["contexts"][0]["context"]["namespace"], "team");
        assert_eq!(content["clusters"][0]["cluster"]["server"], "https://127.0.0.1:1");

        for (other, cause) in
            [("{kind: Config, clusters: [{name: prod}]}", "cluster \"prod\""), ("notes", "something else")]
        {
            fs::write(&path, other).unwrap();
            assert!(Kubeconfig::inspect(&path).err().unwrap().to_string().contains(cause));
        }
    }
}

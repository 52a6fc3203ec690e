//! Load from wrk and curl, so that the figures do not depend on how this program was compiled.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{ADDRESS, Cluster};
use crate::host::output;
use crate::requests::post;

const AUTHORITY: &str = "/run/ca.crt";
const SCRIPT: &str = "/run/wrk.lua";

/// Its requests carry a ServiceAccount's token, which RBAC must allow.
pub struct Load {
    authorization: String,
}

impl Load {
    pub async fn authorize(cluster: &Cluster) -> Result<Self> {
        let binding = json!({
            "metadata": {"name": "load"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "default"}],
        });
        post(&cluster.client, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
        let path = "/api/v1/namespaces/default/serviceaccounts/default/token";
        let issued = post(&cluster.client, path, &json!({})).await?;
        fs::write(AUTHORITY, cluster.config.authorities_pem().context("no authority")?)?;
        // For the binding to take effect, and for what is left of the start to end.
        tokio::time::sleep(Duration::from_secs(3)).await;
        Ok(Self { authorization: format!("Bearer {}", issued["status"]["token"].as_str().context("no token")?) })
    }

    /// Successful requests a second, over 32 TLS connections. With a body they are POSTs.
    pub fn rate(&self, path: &str, body: Option<&Value>) -> Result<f64> {
        let post = |body| format!("wrk.method = 'POST'\nwrk.body = [==[{body}]==]");
        fs::write(SCRIPT, body.map(post).unwrap_or_default())?;
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads=1", "--connections=32", "--duration=5s", "--script", SCRIPT]);
        wrk.args(["--header", "Content-Type: application/json", "--header"]);
        let report = output(wrk.arg(format!("Authorization: {}", self.authorization)).arg(url(path)))?;
        successes(&report).filter(|&rate| rate > 0.0).with_context(|| format!("no request succeeded: {report}"))
    }

    /// The seconds that a GET takes on a new connection, and the bytes of its reply.
    pub fn fetch(&self, path: &str) -> Result<(f64, usize)> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--http1.1", "--cacert", AUTHORITY, "--output", "/dev/null"]);
        curl.args(["--write-out", "%{time_total} %{size_download}", "--header"]);
        let report = output(curl.arg(format!("Authorization: {}", self.authorization)).arg(url(path)))?;
        let (seconds, bytes) = report.split_once(' ').context("curl gave no figures")?;
        Ok((seconds.parse()?, bytes.parse()?))
    }
}

fn url(path: &str) -> String {
    format!("https://{ADDRESS}{path}")
}

/// The rate in wrk's report, without the requests that were refused.
fn successes(report: &str) -> Option<f64> {
    let after = |label| report.lines().find_map(|line| line.trim().strip_prefix(label)?.trim().parse::<f64>().ok());
    let total: f64 = report.lines().find_map(|line| line.trim().split_once(" requests in ")?.0.parse().ok())?;
    Some(after("Requests/sec:")? * (1.0 - after("Non-2xx or 3xx responses:").unwrap_or(0.0) / total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_requests_do_not_count() {
        let report = |more| format!("  1000 requests in 5.00s, 1.20MB read\n{more}Requests/sec:    200.00\n");
        assert_eq!(successes(&report("")), Some(200.0));
        assert_eq!(successes(&report("  Non-2xx or 3xx responses: 250\n")), Some(150.0));
        assert_eq!(successes("unable to connect"), None);
    }
}

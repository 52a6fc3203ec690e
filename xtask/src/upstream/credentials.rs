//! Upstream's keys and certificates. All of its programs act as the administrator.

use anyhow::{Result, ensure};
use coracle_client::Config;
use serde_json::json;

use super::{FOLDER, NODE_IP, command};
use crate::cluster::ADDRESS;

const NEW: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";

/// Writes them, and the file `kubeconfig`.
pub fn write() -> Result<Config> {
    openssl(&format!("{NEW} -keyout ca.key -out ca.crt -subj /CN=ca"))?;
    issue("server", "/CN=apiserver", &format!("IP:127.0.0.1,IP:{NODE_IP},IP:10.96.0.1"))?;
    issue("admin", "/O=system:masters/CN=admin", "DNS:admin")?;
    openssl("genrsa -out token.key 2048")?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bench",
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "admin"}}],
        "clusters": [{"name": "bench", "cluster": {"server": format!("https://{ADDRESS}"), "certificate-authority": "ca.crt"}}],
        "users": [{"name": "admin", "user": {"client-certificate": "admin.crt", "client-key": "admin.key"}}],
    });
    super::write("kubeconfig", &kubeconfig.to_string())?;
    Ok(Config::from_kubeconfig_files(&[format!("{FOLDER}/kubeconfig")], None)?.no_rate_limit())
}

fn issue(file: &str, subject: &str, names: &str) -> Result<()> {
    openssl(&format!(
        "{NEW} -CA ca.crt -CAkey ca.key -keyout {file}.key -out {file}.crt -subj {subject} -addext subjectAltName={names}
         -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth"
    ))
}

fn openssl(arguments: &str) -> Result<()> {
    let output = command(&format!("openssl {arguments}")).output()?;
    ensure!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

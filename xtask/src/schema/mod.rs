//! Generates the schema table from two sources in one upstream release: the Go types inside `kube-apiserver`, and the
//! OpenAPI documents that it serves.

mod go;
mod table;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

const OUTPUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/api/src/schema/generated.rs");

#[derive(clap::Args)]
pub struct Options {
    /// Upstream's kube-apiserver, built for x86-64 Linux as a position-independent executable
    apiserver: PathBuf,
    /// A cluster of the same release, whose OpenAPI is read with kubectl
    #[arg(long)]
    kubeconfig: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let binary = fs::read(&options.apiserver).with_context(|| format!("reading {}", options.apiserver.display()))?;
    let program = go::Program::read(binary)?;
    let source = table::generate(&program, &definitions(&options.kubeconfig)?)?;
    fs::write(OUTPUT, source).with_context(|| format!("writing {OUTPUT}"))
}

/// The definitions of all of a cluster's OpenAPI v3 documents.
fn definitions(kubeconfig: &Path) -> Result<Map<String, Value>> {
    let get = |path: &str| -> Result<Value> {
        let mut kubectl = Command::new("kubectl");
        kubectl.arg("--kubeconfig").arg(kubeconfig).args(["get", "--raw", path]);
        let output = kubectl.output().context("running kubectl")?;
        ensure!(output.status.success(), "getting {path}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let mut definitions = Map::new();
    for path in get("/openapi/v3")?["paths"].as_object().context("/openapi/v3 lists no paths")?.keys() {
        if let Value::Object(more) = get(&format!("/openapi/v3/{path}"))?["components"]["schemas"].take() {
            definitions.extend(more);
        }
    }
    Ok(definitions)
}

//! The image of every pod's sandbox, made from a program that is built into Coracle. It needs no registry.

use std::io;

use coracle_tls::sha256;
use serde_json::json;

use super::archive::append;
use crate::{Error, RuntimeConfig, host};

/// Raise the tag whenever the program changes: an image that is already there is kept.
pub const NAME: &str = "localhost/coracle/pause:1";

pub fn import(config: &RuntimeConfig) -> Result<(), Error> {
    let archive = archive().map_err(|error| Error::BadArchive(error.to_string()))?;
    super::import(config, &archive[..]).map(drop)
}

fn archive() -> io::Result<Vec<u8>> {
    let mut layer = tar::Builder::new(Vec::new());
    append(&mut layer, "pause", 0o755, include_bytes!(concat!(env!("OUT_DIR"), "/pause")))?;
    let layer = layer.into_inner()?;
    let config = json!({
        "os": "linux",
        "architecture": host::ARCHITECTURE,
        "config": {"Entrypoint": ["/pause"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [NAME]}]);
    let mut archive = tar::Builder::new(Vec::new());
    append(&mut archive, "layer.tar", 0o644, &layer)?;
    append(&mut archive, "config.json", 0o644, config.to_string().as_bytes())?;
    append(&mut archive, "manifest.json", 0o644, manifest.to_string().as_bytes())?;
    archive.into_inner()
}

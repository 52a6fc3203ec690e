//! The provisioner of local volumes.

use anyhow::{Result, anyhow};

use super::{Optional, Part, Wiring};

/// Returns when a claim that names no class will be served.
pub async fn start(wiring: &Wiring, node: &str) -> Result<Option<Part>> {
    if !wiring.terms.runs(Optional::Storage) {
        return Ok(None);
    }
    let client = wiring.api.client(coracle_node::PROVISIONER_USER, "coracle-storage")?;
    let tasks =
        coracle_node::provision(node, &wiring.machine.location.layout()?.0, client, &wiring.api.informers).await;
    Ok(Some(("local provisioner", tasks.map_err(|error| anyhow!("cannot start the local provisioner: {error}"))?)))
}

//! Digests, as fingerprints, images and the names of CSI volumes spell them.

use ring::digest::{SHA256, digest};

/// In lower-case hex.
pub fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

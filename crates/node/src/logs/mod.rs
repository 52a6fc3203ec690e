//! Containers' logs, which the runtime writes: reading, following and rotating them.

mod changes;
mod read;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub use self::changes::Changes;
pub use self::read::{Follow, Options, last_words, read};
use crate::cri::Cri;
use crate::disk::entries;
use crate::{BoxError, Limits};

/// The earlier files of a log, the oldest first. Their names end with the time of their rotation.
pub fn rotated(log: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(log.parent().into_iter().flat_map(entries));
    files.retain(|file| file != log && file.with_extension("") == log);
    files.sort();
    files
}

/// Has the runtime begin a new file for a running container if the log is too large, and tells whether it was.
pub async fn rotate(cri: &Cri, id: &str, log: &Path, limits: &Limits, now: Timestamp) -> Result<bool, BoxError> {
    let size = match fs::metadata(log) {
        // Someone has removed it, or a rotation was cut short.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(cri.reopen_log(id).await.map(|()| false)?),
        found => found?.len(),
    };
    let aside = log.with_added_extension(now.strftime("%Y%m%d-%H%M%S").to_string());
    if size <= limits.log_size.unsigned_abs() || aside.exists() {
        return Ok(false);
    }
    fs::rename(log, &aside)?;
    if let Err(error) = cri.reopen_log(id).await {
        // The container has just ended, and its log must be found.
        fs::rename(&aside, log)?;
        return Err(error.into());
    }
    rotated(log).iter().rev().skip(usize::from(limits.log_files).saturating_sub(1)).try_for_each(fs::remove_file)?;
    Ok(true)
}

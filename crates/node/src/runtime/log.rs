//! containerd's own log. Its shims add 1.6 KB to it for each pod, whatever level it is set to.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

const LIMIT: u64 = 512 << 10;

pub fn previous(log: &Path) -> PathBuf {
    log.with_extension("previous")
}

/// Puts the last one aside, if there is one. The new one is appended to, so that it can be emptied under its writer.
pub fn begin(log: &Path) -> io::Result<File> {
    fs::rename(log, previous(log)).ok();
    File::options().append(true).create(true).open(log)
}

/// Empties it once it is past the limit, and keeps its end aside if the disk has room. containerd cannot be told to
/// open it again.
pub fn trim(log: &Path) -> io::Result<()> {
    let Some(excess) = log.metadata()?.len().checked_sub(LIMIT) else { return Ok(()) };
    let mut file = File::options().read(true).write(true).open(log)?;
    file.seek(SeekFrom::Start(excess))?;
    let kept = File::create(previous(log)).and_then(|mut aside| io::copy(&mut file, &mut aside));
    file.set_len(0).and(kept.map(drop))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_long_log_starts_over_under_its_writer_and_its_end_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let mut writer = begin(&log).unwrap();
        for line in ["a", "b", &"x".repeat(LIMIT as usize), "c"] {
            writeln!(writer, "{line}").unwrap();
            trim(&log).unwrap();
        }
        let kept = fs::read_to_string(previous(&log)).unwrap();
        assert!(kept.len() as u64 == LIMIT && kept.ends_with("x\n"));
        assert_eq!(fs::read_to_string(&log).unwrap(), "c\n");
    }
}

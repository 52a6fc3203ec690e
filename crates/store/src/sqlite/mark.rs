//! The newest revision, kept beside the database. SQLite takes a damaged or missing write-ahead log for a short one, and
//! says nothing.
//!
//! It is written after a commit and never flushed, so it may lag behind the database but cannot be ahead of it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::{Error, Revision};

pub struct Mark {
    path: PathBuf,
    file: Option<File>,
}

impl Mark {
    pub fn beside(database: &Path) -> Self {
        Self { path: database.with_added_extension("revision"), file: None }
    }

    pub fn check(&self, found: Revision) -> Result<(), Error> {
        match fs::read_to_string(&self.path).ok().and_then(|text| text.trim().parse::<Revision>().ok()) {
            Some(reached) if reached > found => Err(Error::Damaged(format!(
                "it ends at revision {found}, and had reached {reached} (to do without those changes, remove {:?})",
                self.path
            ))),
            _ => Ok(()),
        }
    }

    /// A failure leaves it behind, which is allowed.
    pub fn advance(&mut self, revision: Revision) {
        let open = || File::options().write(true).create(true).truncate(false).open(&self.path).ok();
        self.file = self.file.take().or_else(open);
        self.file.as_ref().inspect(|file| drop(file.write_all_at(format!("{revision:020}\n").as_bytes(), 0)));
    }
}

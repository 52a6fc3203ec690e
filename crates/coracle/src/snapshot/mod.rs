//! `coracle snapshot`: the whole cluster in one file.

pub mod automatic;
mod restore;

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use coracle_store::Snapshot;

use crate::admin::Admin;
use crate::cli::Location;
use crate::data_dir::{DataDir, Layout};
use crate::database::EtcdFlags;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::{credentials, database, files};

#[derive(Subcommand)]
pub enum Command {
    /// Save all objects and the cluster's keys, whether or not it is running. The contents of volumes are not saved
    Save {
        /// Where to write it. A file that is there is replaced
        file: PathBuf,
        #[command(flatten)]
        admin: Admin,
    },
    /// Make this machine a server of the cluster in a snapshot. Coracle must not be running on it
    Restore {
        /// One from `coracle snapshot save`, or from DATA_DIR/snapshots
        file: PathBuf,
        #[command(flatten)]
        location: Location,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Save { file, admin } => save(&path::absolute(file)?, &admin).await.context("no snapshot was saved"),
        Command::Restore { file, location, etcd } => restore::restore(&file, location.layout()?, &etcd).await,
    }
}

async fn save(file: &Path, admin: &Admin) -> Result<()> {
    ensure!(file.is_file() || !file.exists(), "{file:?} is not a regular file");
    let layout = admin.location.layout()?;
    let stopped = (admin.kubeconfig.is_none() && layout.has_cluster()).then(|| DataDir::inspect(layout).ok());
    let progress = Progress::of("Taking the snapshot");
    let bytes = match stopped.flatten() {
        Some(data) => of_stopped(&data).await?.to_bytes()?.into(),
        None => admin.client()?.rest().request(http::Method::POST, "/coracle/snapshot").bytes().await?,
    };
    drop(progress);
    let progress = Progress::of("Checking and writing it");
    let objects = Snapshot::read(&*bytes).context("the server's answer cannot be used")?.content.records.len();
    files::write_private(file, &bytes)?;
    drop(progress);
    Ok(writeln!(
        io::stdout(),
        "Saved {objects} objects and the cluster's keys in {file:?}. Whoever has that file has the cluster.\n\
         The contents of volumes are not in it, nor are images."
    )?)
}

async fn of_stopped(data: &Layout) -> Result<Snapshot> {
    let etcd = Settings::read(&data.settings())?.and_then(|settings| settings.etcd);
    let content = database::read(data, etcd.as_ref(), credentials::keyring(data.encryption_keys())?).await?;
    Ok(Snapshot { files: data.cluster_files()?, content })
}

//! Puts a snapshot in the place of whatever cluster is there, and keeps that.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use coracle_ambient::Clock;
use coracle_store::{Error, Etcd, Snapshot, Sqlite};
use coracle_tls::{Authority, Credential};
use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::automatic::{self, BEFORE_RESTORE, STAMP};
use crate::data_dir::{AUTHORITY, DATABASE, DataDir, ENCRYPTION_KEYS, Layout, REPLACED, SETTINGS, TOKEN_KEY};
use crate::database::{CLEAR_ETCD, EtcdFlags};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::{credentials, files};

/// More revisions than a cluster gives out between a snapshot and its restore.
const JUMP: u64 = 1 << 32;

pub async fn restore(file: &Path, layout: Layout, flags: &EtcdFlags) -> Result<()> {
    let (mut snapshot, saved) = read(file).with_context(|| format!("cannot restore {file:?}"))?;
    let mut data = DataDir::inspect(layout)?;
    data.ensure_no_other_node()?;
    // They may be what is damaged.
    let here = Settings::read(&data.settings());
    ensure!(
        here.is_ok() || saved.etcd.is_none() || !flags.members.is_empty(),
        "{:?} is damaged, and the cluster was in etcd; give --etcd, or remove that file to restore into SQLite",
        data.settings()
    );
    let (node_name, etcd) = here.unwrap_or_default().map(|here| (here.node_name, here.etcd)).unwrap_or_default();
    let own = data.cluster_files().unwrap_or_default();
    if etcd.is_some() && own.get(AUTHORITY[0]) == snapshot.files.get(AUTHORITY[0]) {
        // The other servers have these too, and the snapshot may have earlier ones.
        snapshot.files.extend(own.into_iter().filter(|(name, _)| name == ENCRYPTION_KEYS || name == TOKEN_KEY));
    }
    let former_node_name = saved.node_name.clone().or(saved.former_node_name.clone());
    let settings = Settings { node_name, former_node_name, etcd: flags.or(etcd)?, ..saved };

    let now = Clock::system().now();
    data.create()?;
    // It has its name from the start, so that nothing is left to do after the exchange.
    let aside = tempfile::Builder::new().prefix(&format!("{REPLACED}{}-", now.strftime(STAMP))).tempdir_in(&data.0)?;
    fill(aside.path(), &data, &snapshot, settings.etcd.as_ref(), now).await.context("nothing was restored")?;
    renameat_with(CWD, aside.path(), CWD, data.server(), RenameFlags::EXCHANGE).context("nothing was restored")?;
    let aside = aside.keep();
    File::open(&data.0)?.sync_all()?;
    data.raise_format()?;
    settings.record(&data.settings())?;

    let mut out = io::stdout();
    if fs::remove_dir(&aside).is_err() {
        writeln!(out, "The files that were replaced are in {aside:?}.")?;
    }
    let (objects, place) = (snapshot.content.records.len(), if settings.etcd.is_some() { "etcd" } else { "SQLite" });
    Ok(writeln!(out, "Restored {objects} objects into {place}. Start the cluster with `coracle up`.")?)
}

fn read(file: &Path) -> Result<(Snapshot, Settings)> {
    let snapshot = Snapshot::read(BufReader::new(Progress::reading("Reading the snapshot", File::open(file)?)))?;
    let text = |name: &str| snapshot.files.get(name).cloned().with_context(|| format!("it lacks {name}"));
    Authority::load(Credential { certificate: text(AUTHORITY[0])?, key: text(AUTHORITY[1])? })?;
    let settings = Settings::parse(&text(SETTINGS)?)?;
    Ok((snapshot, settings))
}

/// Makes `folder` all that a `server` folder holds.
async fn fill(
    folder: &Path,
    data: &Layout,
    snapshot: &Snapshot,
    etcd: Option<&EtcdFlags>,
    now: Timestamp,
) -> Result<()> {
    fs::set_permissions(folder, data.server().metadata()?.permissions())?;
    files::write_keys(folder, &snapshot.files)?;
    let (keyring, records) = (credentials::keyring(folder.join(ENCRYPTION_KEYS))?, &snapshot.content.records);
    // The time keeps a second restore of one snapshot from repeating the revisions of the first.
    let floor = (snapshot.content.revision + JUMP).max(now.as_microsecond().try_into().unwrap_or_default());
    let Some(flags) = etcd else {
        let _progress = Progress::of("Restoring into SQLite");
        return Ok(Sqlite::restore(&folder.join(DATABASE), keyring, records, floor)?);
    };
    let mut etcd = Etcd::at(flags.locate()?, keyring);
    let progress = Progress::of("Reading what etcd holds");
    let held = etcd.read().await;
    drop(progress);
    match held {
        Ok(content) => {
            let before = Snapshot { files: snapshot.files.clone(), content }.to_bytes()?;
            writeln!(io::stdout(), "What etcd held is in {:?}.", automatic::keep(data, BEFORE_RESTORE, &before, now)?)?;
        }
        Err(Error::Empty) => {}
        Err(Error::OtherCluster) => {
            bail!("that etcd holds another cluster, or this one under later keys, which its servers have; {CLEAR_ETCD}")
        }
        Err(error @ (Error::Damaged(_) | Error::Keys(_))) => {
            bail!("no copy can be kept of what etcd holds, because {error}; {CLEAR_ETCD}")
        }
        Err(error) => return Err(error.into()),
    }
    let _progress = Progress::of("Restoring into etcd");
    Ok(etcd.restore(records, floor).await?)
}

//! `coracle down` and `coracle reset`: leaving the host as it was.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rustix::io::Errno;

use crate::cli::{Location, SERVICE_CIDR};
use crate::data_dir::{DATABASE, DataDir, KEYS, Layout, REPLACED};
use crate::settings::Settings;
use crate::{files, foreground};

const REMINDER: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Reset {
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    location: Location,
}

/// `None` if Coracle has never run there.
fn find(location: &Location) -> Result<Option<Layout>> {
    let layout = location.layout()?;
    let is_ours = files::read_optional(&layout.format())?.is_some();
    if !is_ours {
        ensure!(!location.may_mean_roots(), "the cluster on this machine is root's: use sudo");
        eprintln!("There is nothing of Coracle's in {:?}.", layout.0);
    }
    Ok(is_ours.then_some(layout))
}

pub async fn down(location: &Location) -> Result<()> {
    if let Some(layout) = find(location)? {
        let data = stop(location, layout).await?;
        eprintln!("Coracle is down. Its data and images stay in {:?}.", data.0);
    }
    Ok(())
}

async fn stop(location: &Location, layout: Layout) -> Result<DataDir> {
    if layout.process()?.is_some() {
        eprintln!("Stopping Coracle and its pods, within their grace periods...");
        // Between two starts it does not listen.
        while let Some(process) = layout.process()? {
            match rustix::process::kill_process(process, foreground::DOWN) {
                Ok(()) | Err(Errno::SRCH) => tokio::time::sleep(REMINDER).await,
                Err(error) => return Err(error).context("cannot signal the running coracle"),
            }
        }
        File::open(&layout.0)?.lock()?;
    }
    let (data, runtime) = (DataDir::inspect(layout)?, location.runtime()?);
    let is_root = rustix::process::geteuid().is_root();
    let with_node = match Settings::read(&data.settings()) {
        Ok(settings) => settings.filter(|settings| settings.node_name.is_some()).map(|settings| settings.service_cidr),
        Err(error) => {
            tracing::warn!("taking the default range for that of Services, because {error:#}");
            is_root.then_some(SERVICE_CIDR.parse()?)
        }
    };
    if let Some(service_cidr) = with_node.filter(|_| !coracle_node::serves_another(&data.0)) {
        ensure!(is_root, "stopping pods needs root: use sudo");
        coracle_node::stop_pods(&runtime).await?;
        coracle_node::vacate(&data.0).await?;
        coracle_network::remove(coracle_node::BRIDGE, service_cidr).await?;
    }
    Ok(data)
}

pub async fn reset(Reset { yes, location }: Reset) -> Result<()> {
    let Some(layout) = find(&location)? else { return Ok(()) };
    eprintln!("This removes Coracle's state, keys, images and automatic snapshots in {:?},", layout.0);
    match &coracle_node::volumes(&layout.0)[..] {
        [] => eprintln!("where there are no volumes."),
        volumes => {
            eprintln!("and these volumes with all that is in them:");
            volumes.iter().for_each(|volume| eprintln!("  {volume:?}"));
        }
    }
    if !yes {
        eprint!("Type yes to go on: ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !["yes", "y"].contains(&&*answer.trim().to_lowercase()) {
            bail!("nothing was removed; --yes skips the question");
        }
    }
    let data = stop(&location, layout).await?;
    let etcd = Settings::read(&data.settings()).unwrap_or_default().and_then(|settings| settings.etcd);
    erase(&data)?;
    eprintln!("Coracle is gone from this machine.");
    etcd.inspect(|etcd| eprintln!("What it keeps under /coracle/ in etcd at {} stays.", etcd.members.join(",")));
    Ok(())
}

fn starting_with(folder: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let is_meant = |entry: &DirEntry| prefixes.iter().any(|it| entry.file_name().to_string_lossy().starts_with(it));
    fs::read_dir(folder).into_iter().flatten().flatten().filter(is_meant).map(|entry| entry.path()).collect()
}

/// Goes by names, because people keep files of their own there. `format` is last, so a second try finds the rest.
fn erase(data: &DataDir) -> Result<()> {
    coracle_node::erase(&data.0)?;
    let replaced = starting_with(&data.0, &[REPLACED]).into_iter().map(|folder| (fs::remove_dir_all(&folder), folder));
    let state = starting_with(&data.server(), &[DATABASE]).into_iter().chain(KEYS.map(|key| data.server().join(key)));
    let files = state.chain(crate::snapshot::automatic::all(data));
    let own = [data.default_kubeconfig(), data.log(), data.membership(), data.node_key(), data.running()];
    let own = own.into_iter().chain([data.settings(), data.format()]);
    for (outcome, path) in replaced.chain(files.chain(own).map(|file| (fs::remove_file(&file), file))) {
        match outcome {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).context(format!("cannot remove {path:?}"));
            }
            _ => {}
        }
    }
    // Each stays if it holds something else, or is a mount point.
    [&data.server(), &data.snapshots(), &data.0].into_iter().for_each(|folder| drop(fs::remove_dir(folder)));
    Ok(())
}

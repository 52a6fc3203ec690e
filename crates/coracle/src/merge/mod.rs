//! `coracle kubeconfig`: the cluster, merged into the kubeconfig of the user who ran sudo.
//!
//! Root only reads the administrator's file. Before anything of the user's is opened, this process has become that
//! user for good, so no link or variable leads it where the user could not write.

mod plan;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use coracle_api::yaml;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde_json::Value;

use self::plan::Entries;
use crate::admin::Admin;
use crate::{data_dir, kubeconfig};

#[derive(Args)]
#[command(mut_arg("kubeconfig", |arg| arg.help("The administrator's kubeconfig [default: the one that this machine's server has written]")))]
pub struct Merge {
    /// The file to merge into [default: that of $KUBECONFIG, otherwise ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    into: Option<PathBuf>,
    /// What the cluster and the context are called there; the user is NAME-admin
    #[arg(long, value_name = "NAME", default_value = kubeconfig::CLUSTER, value_parser = crate::cli::node_name)]
    name: String,
    /// Replace entries of those names that are another cluster's, such as one that was reset
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    admin: Admin,
}

pub fn run(Merge { into, name, replace, admin }: Merge) -> Result<()> {
    let data = admin.location.layout()?.0;
    let source = admin.file()?.with_context(|| match admin.location.may_mean_roots() {
        true => "the cluster on this machine is root's: use sudo".into(),
        false => format!(
            "no server has started in {data:?}; run `coracle up` first, as the same user and with the same --data-dir"
        ),
    })?;
    ensure!(source.exists(), "there is no {source:?}; to name the file to write, give --into");
    let entries = kubeconfig::read(&source).and_then(|content| Entries::of(&content, &name));
    let entries = entries.with_context(|| format!("cannot take the cluster from {source:?}"))?;
    let source = source.canonicalize()?;

    let home = become_caller()?;
    let targets = targets(into, env::var_os("KUBECONFIG"), home, &source)?;
    let merged = merge(&entries, &targets, replace).context("nothing was merged")?;
    let (mut out, file) = (io::stdout(), &merged.file);
    if file.metadata()?.mode() & 0o044 != 0 {
        eprintln!("warning: others may read {file:?}, which has the administrator's key: run chmod 600 on it");
    }
    writeln!(out, "The context {name} is in {file:?}.")?;
    if !merged.is_current {
        writeln!(out, "To use it: kubectl config use-context {name}")?;
    }
    Ok(())
}

/// The id of the user for whom sudo has made this process root's.
pub fn sudo_caller() -> Option<String> {
    env::var("SUDO_UID").ok().filter(|uid| uid != "0" && rustix::process::geteuid().is_root())
}

/// Gives up root for the user who ran sudo, if there is one. Returns the home of whoever this process now is.
fn become_caller() -> Result<Option<PathBuf>> {
    let Some(uid) = sudo_caller() else { return Ok(env::home_dir()) };
    let change = || {
        let number = |text: &str| text.parse().ok().filter(|id| *id != u32::MAX).context("an id is no number");
        let user = Uid::from_raw(number(&uid)?);
        // These programs also know the users of a directory service, which a static C library does not.
        let account = output("getent", &["passwd", &uid])?;
        let [name, _, _, gid, _, home, ..] = Vec::from_iter(account.split(':'))[..] else { bail!("it has no home") };
        let groups = output("id", &["-G", "--", name])?;
        let groups = groups.split_whitespace().map(|id| number(id).map(Gid::from_raw)).collect::<Result<Vec<_>>>()?;
        let group = Gid::from_raw(number(gid)?);
        // These change the calling thread, and those that it starts. No other one opens a file.
        set_thread_groups(&groups)?;
        set_thread_res_gid(group, group, group)?;
        set_thread_res_uid(user, user, user)?;
        Ok(Some(home.into()))
    };
    change().with_context(|| format!("cannot act as the user {uid:?}, who ran sudo"))
}

fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let output = process::Command::new(program).args(arguments).output().with_context(|| program.to_owned())?;
    ensure!(output.status.success(), "{program} does not know it");
    Ok(String::from_utf8(output.stdout)?)
}

/// The files that kubectl would read, in its order, with links resolved. The server's own is the server's to write.
fn targets(into: Option<PathBuf>, list: Option<OsString>, home: Option<PathBuf>, own: &Path) -> Result<Vec<PathBuf>> {
    let resolve = |paths: Vec<PathBuf>| {
        let mut files = Vec::new();
        for path in paths.iter().filter(|path| !path.as_os_str().is_empty()) {
            let file = resolved(path).with_context(|| format!("cannot follow {path:?}"))?;
            files.extend((file != own && !files.contains(&file)).then_some(file));
        }
        anyhow::Ok(files)
    };
    let files = match into {
        Some(file) => resolve(vec![file])?,
        None => match resolve(list.iter().flat_map(env::split_paths).collect())? {
            none if none.is_empty() => resolve(vec![home.context("give --into")?.join(".kube/config")])?,
            listed => listed,
        },
    };
    ensure!(!files.is_empty(), "{own:?} is the server's own kubeconfig, and has the cluster already");
    Ok(files)
}

/// Also where the file at the end of a link does not exist yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    match (path.canonicalize(), fs::read_link(&path)) {
        (Err(error), Ok(next)) if error.kind() == io::ErrorKind::NotFound => resolved(&path.with_file_name(next)),
        (Err(error), Err(_)) if error.kind() == io::ErrorKind::NotFound => Ok(path),
        (outcome, _) => outcome,
    }
}

struct Merged {
    /// The one that has the key.
    file: PathBuf,
    is_current: bool,
}

fn merge(entries: &Entries, targets: &[PathBuf], replace: bool) -> Result<Merged> {
    let read = |file: &PathBuf| kubeconfig::read(file).with_context(|| format!("cannot read {file:?}"));
    let before = targets.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut after = before.clone();
    let outcome = entries.merge(&mut after, targets.iter().position(|file| file.exists()).unwrap_or(0), replace)?;
    let mut prepared = Vec::new();
    for ((file, old), new) in targets.iter().zip(&before).zip(&after).filter(|((_, old), new)| old != new) {
        prepared.push((file, prepare(file, old, new).with_context(|| format!("cannot write {file:?}"))?));
    }
    for (file, (_lock, new)) in prepared {
        new.persist(file)?;
    }
    Ok(Merged { file: targets[outcome.user_is_in].clone(), is_current: outcome.is_current })
}

/// Returns kubectl's lock on `file`, and the file that is to take its place, with the same owner and mode.
fn prepare(file: &Path, old: &Value, new: &Value) -> Result<(tempfile::TempPath, tempfile::NamedTempFile)> {
    let (folder, lock) = (file.parent().context("it is not a file")?, file.with_added_extension("lock"));
    data_dir::create_private(folder)?;
    File::create_new(&lock).with_context(|| format!("cannot make the lock {lock:?}"))?;
    let (lock, mut next) = (tempfile::TempPath::try_from_path(lock)?, tempfile::NamedTempFile::new_in(folder)?);
    ensure!(kubeconfig::read(file)? == *old, "another program has just changed it; try again");
    if file.exists() {
        // A rename would also replace a file that may not be written.
        let now = File::options().append(true).open(file)?.metadata()?;
        fchown(&next, Some(now.uid()), Some(now.gid())).context("its owner could not be kept")?;
        next.as_file().set_permissions(now.permissions())?;
    }
    next.write_all(yaml::to_string(new)?.as_bytes())?;
    next.as_file().sync_all()?;
    Ok((lock, next))
}

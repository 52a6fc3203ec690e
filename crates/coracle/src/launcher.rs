//! Whoever waits for Coracle to be ready: a reader of its stdout, systemd, or the command that was given `--detach`.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::cli::Location;
use crate::data_dir::DataDir;
use crate::foreground::{self, Running};

/// Marks the process that `--detach` has started, which has the same flags.
const IS_DETACHED: &str = "CORACLE_IS_DETACHED";
/// How much of the end of a failed start's log is shown.
const SHOWN: u64 = 8 << 10;

#[derive(Args)]
pub struct Detachable<F: Args> {
    /// Return once it is ready, and go on in the background with the log in DATA_DIR/coracle.log
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    pub flags: F,
}

impl<F: Args> Detachable<F> {
    pub fn run_in(&self, location: &Location, start: impl AsyncFn(&mut DataDir) -> Result<Running>) -> Result<()> {
        if self.detach && !is_detached() { detach(location) } else { foreground::run_in(location, start) }
    }
}

fn is_detached() -> bool {
    env::var_os(IS_DETACHED).is_some()
}

fn detach(location: &Location) -> Result<()> {
    // Neither a directory that cannot be used nor a running Coracle's log is written to.
    let data = DataDir::inspect(location.layout()?)?.clone();
    let (path, mut options) = (data.log(), File::options());
    let opened = fs::create_dir_all(&data.0).and_then(|()| options.append(true).create(true).mode(0o600).open(&path));
    let log = opened.with_context(|| format!("cannot open the log {path:?}"))?;
    let earlier = log.metadata()?.len();
    tracing::info!("Starting Coracle. Its log is {path:?}, and `coracle down` stops it.");

    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(IS_DETACHED, "1").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
    let mut server = command.spawn().context("cannot start the server")?;
    if let Some(ready) = server.stdout.take().and_then(|output| BufReader::new(output).lines().next()) {
        return Ok(writeln!(io::stdout(), "{}", ready?)?);
    }
    let (status, mut log) = (server.wait()?, File::open(&path)?);
    log.seek(SeekFrom::Start(earlier.max(log.metadata()?.len().saturating_sub(SHOWN))))?;
    io::copy(&mut log.take(SHOWN), &mut io::stderr())?;
    bail!("it ended before it was ready ({status})")
}

/// `greeting` follows the word "ready".
pub fn announce_ready(greeting: &str) {
    // Until now, Ctrl-C has ended it together with the command that waits.
    if is_detached()
        && let Err(error) = rustix::process::setsid()
    {
        tracing::warn!(%error, "cannot leave the terminal's session");
    }
    // A closed stdout is no reason to stop the cluster.
    let _ = writeln!(io::stdout(), "ready {greeting}");
    if let Some(Err(error)) = env::var_os("NOTIFY_SOCKET").map(|socket| notify(&socket)) {
        tracing::warn!(%error, "cannot tell systemd that Coracle is ready");
    }
}

/// As sd_notify(3) has it.
fn notify(socket: &OsStr) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_is_told_at_a_path_or_at_an_abstract_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify").display().to_string();
        let sockets = [(SocketAddr::from_pathname(&path), ""), (SocketAddr::from_abstract_name(&path), "@")];
        for (address, sign) in sockets {
            let (socket, mut heard) = (UnixDatagram::bind_addr(&address.unwrap()).unwrap(), [0; 16]);
            notify(format!("{sign}{path}").as_ref()).unwrap();
            let length = socket.recv(&mut heard).unwrap();
            assert_eq!(&heard[..length], b"READY=1");
        }
    }
}

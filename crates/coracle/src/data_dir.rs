//! The data directory: what lies where, its lock, and its format's version.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::ops::Deref;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use coracle_apiserver::Files;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, Pid, fcntl_getlk};

use crate::files;

/// The version of the layout and of every format in it, kept in the file `format`. Format 1 had no keys for tokens
/// and Secrets: they are made when they are missing.
const FORMAT: u32 = 3;

pub const SETTINGS: &str = "settings.json";
pub const DATABASE: &str = "state.db";
pub const ENCRYPTION_KEYS: &str = "encryption.key";
pub const TOKEN_KEY: &str = "token.key";
pub const AUTHORITY: [&str; 2] = ["ca.crt", "ca.key"];
/// In the order in which they are written: the authority's certificate says that the others are there.
pub const KEYS: [&str; 4] = [ENCRYPTION_KEYS, TOKEN_KEY, AUTHORITY[1], AUTHORITY[0]];
/// What the name of a `server` folder that a restore has replaced starts with.
pub const REPLACED: &str = "server.replaced-";

#[derive(Clone)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn format(&self) -> PathBuf {
        self.0.join("format")
    }

    pub fn default_kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    /// Of a start with `--detach`.
    pub fn log(&self) -> PathBuf {
        self.0.join("coracle.log")
    }

    pub fn settings(&self) -> PathBuf {
        self.0.join(SETTINGS)
    }

    pub fn server(&self) -> PathBuf {
        self.0.join("server")
    }

    pub fn database(&self) -> PathBuf {
        self.server().join(DATABASE)
    }

    /// The certificate and the key of the cluster's authority.
    pub fn authority(&self) -> [PathBuf; 2] {
        AUTHORITY.map(|name| self.server().join(name))
    }

    pub fn token_key(&self) -> PathBuf {
        self.server().join(TOKEN_KEY)
    }

    pub fn encryption_keys(&self) -> PathBuf {
        self.server().join(ENCRYPTION_KEYS)
    }

    pub fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    /// On a machine that has joined.
    pub fn node_key(&self) -> PathBuf {
        self.0.join("node.key")
    }

    pub fn membership(&self) -> PathBuf {
        self.0.join("membership.json")
    }

    /// Locked by the running `up`, `join` or `run node`, in the way that lets the kernel name the process. It holds the path
    /// of the kubeconfig that a server has written.
    pub fn running(&self) -> PathBuf {
        self.0.join("running")
    }

    /// The one that the last server here has written, if it is still there.
    pub fn announced_kubeconfig(&self) -> Option<PathBuf> {
        fs::read_to_string(self.running()).map(PathBuf::from).ok().filter(|file| file.exists())
    }

    pub fn process(&self) -> Result<Option<Pid>> {
        let Ok(file) = File::open(self.running()) else { return Ok(None) };
        Ok(fcntl_getlk(file, &FlockType::WriteLock.into())?.and_then(|lock| lock.pid))
    }

    /// Whether a server has started here.
    pub fn has_cluster(&self) -> bool {
        self.authority()[0].exists()
    }

    pub fn ensure_no_cluster(&self) -> Result<()> {
        ensure!(
            !self.has_cluster(),
            "the data directory {:?} is that of a cluster's server; \
             start it with `coracle up`, clear it with `coracle reset`, or give another --data-dir",
            self.0
        );
        Ok(())
    }

    pub fn ensure_not_joined(&self) -> Result<()> {
        ensure!(
            !self.membership().exists(),
            "the data directory {:?} is that of a node that has joined a cluster; \
             start it with `coracle join`, or clear it with `coracle reset`",
            self.0
        );
        Ok(())
    }

    /// Fails if it is that of a node whose server is elsewhere. A server that took it would end that node's pods.
    pub fn ensure_no_other_node(&self) -> Result<()> {
        self.ensure_not_joined()?;
        let named_no_kubeconfig = self.running().metadata().is_ok_and(|file| file.len() == 0);
        ensure!(
            !named_no_kubeconfig || self.has_cluster() || self.database().exists(),
            "the data directory {:?} is that of another cluster's node; \
             start it with `coracle run node`, clear it with `coracle reset`, or give another --data-dir",
            self.0
        );
        Ok(())
    }

    pub fn check_writable(&self) -> Result<()> {
        let path = &self.0;
        files::check_writable(path).map_err(|cause| {
            anyhow!("cannot use the data directory {path:?}: {cause:#}; choose another with --data-dir, or use sudo")
        })
    }

    /// Fails unless this release can read it.
    pub fn read_format(&self) -> Result<u32> {
        let (path, file) = (&self.0, self.format());
        match files::read_optional(&file)?.map_or(Ok(FORMAT), |text| text.trim().parse::<u32>()) {
            Ok(format @ ..=FORMAT) => Ok(format),
            Ok(newer) => bail!(
                "the data directory {path:?} has format {newer}, which is newer than this coracle's format {FORMAT}; \
                 upgrade coracle, or give another --data-dir"
            ),
            Err(_) => bail!("{file:?} should hold the number of a format; restore it, or give another --data-dir"),
        }
    }

    /// All that belongs to the cluster and is not in its store.
    pub fn cluster_files(&self) -> Result<Files> {
        let all = KEYS.map(|name| (name, self.server().join(name))).into_iter().chain([(SETTINGS, self.settings())]);
        all.filter_map(|(name, file)| files::read_optional(&file).map(|it| Some((name.into(), it?))).transpose())
            .collect()
    }
}

/// A directory that this process may use. Nothing in it is touched before [`DataDir::create`].
pub struct DataDir {
    layout: Layout,
    /// A lock on the directory itself, which the kernel lets go of however the process ends.
    lock: Option<File>,
    running: Option<File>,
    /// It has an earlier format, until [`DataDir::raise_format`].
    pub is_old: bool,
}

impl Deref for DataDir {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl DataDir {
    pub fn inspect(layout: Layout) -> Result<Self> {
        layout.check_writable()?;
        let (lock, format) = layout.0.exists().then(|| claim(&layout)).transpose()?.unzip();
        Ok(Self { layout, lock, running: None, is_old: format.is_some_and(|format| format < FORMAT) })
    }

    pub fn create(&mut self) -> Result<()> {
        if self.lock.is_none() {
            fs::create_dir_all(&self.0).with_context(|| format!("cannot create {:?}", self.0))?;
            self.lock = Some(claim(self)?.0);
        }
        create_private(&self.server())?;
        if self.is_old { Ok(()) } else { self.raise_format() }
    }

    /// From here on, earlier releases refuse it.
    pub fn raise_format(&mut self) -> Result<()> {
        self.is_old = false;
        files::update_private(&self.format(), &format!("{FORMAT}\n"))
    }

    /// Lets other commands find this process, and the way to its API.
    pub fn announce(&mut self, kubeconfig: Option<&Path>) -> Result<()> {
        // Closing any descriptor of the file would let go of its lock.
        if self.running.is_some() {
            return Ok(());
        }
        files::update_private(&self.running(), kubeconfig.and_then(Path::to_str).unwrap_or_default())?;
        let file = File::options().append(true).open(self.running());
        let locked =
            file.and_then(|file| Ok(fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map(|()| file)?));
        self.running = Some(locked.with_context(|| format!("cannot lock {:?}", self.running()))?);
        Ok(())
    }
}

pub fn create_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| format!("cannot create {folder:?}"))
}

/// Locks the directory, and checks that this release can read it. Also returns its format.
fn claim(layout: &Layout) -> Result<(File, u32)> {
    let path = &layout.0;
    let lock = File::open(path).with_context(|| format!("cannot open the data directory {path:?}"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("the data directory {path:?} is locked by another coracle; stop that one, or give another --data-dir")
        }
        locked => locked.with_context(|| format!("cannot lock the data directory {path:?}"))?,
    }
    Ok((lock, layout.read_format()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inspect(path: &Path) -> Result<DataDir> {
        DataDir::inspect(Layout(path.into()))
    }

    fn refusal(path: &Path) -> String {
        inspect(path).err().unwrap().to_string()
    }

    #[test]
    fn one_process_has_the_directory_at_a_time_and_only_in_a_known_format() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("data");
        let mut first = inspect(&path).unwrap();
        assert!(!path.exists());
        first.create().unwrap();
        assert!(refusal(&path).contains("is locked"));

        drop(first);
        assert!(inspect(&path).is_ok());
        fs::write(path.join("format"), "4\r\n").unwrap();
        assert!(refusal(&path).contains("has format 4"));
        assert!(refusal(&path.join("format/below")).contains("is not a directory"));
    }

    #[test]
    fn a_lone_nodes_directory_is_told_from_that_of_a_server_whose_first_start_was_cut_short() {
        for (kubeconfig, is_for_a_server) in [(None, false), (Some(Path::new("/kubeconfig")), true)] {
            let folder = tempfile::tempdir().unwrap();
            let mut data = inspect(folder.path()).unwrap();
            data.create().unwrap();
            data.announce(kubeconfig).unwrap();
            assert_eq!(data.ensure_no_other_node().is_ok(), is_for_a_server);
        }
    }
}

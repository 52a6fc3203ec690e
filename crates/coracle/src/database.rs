//! The cluster's state, in SQLite or in etcd: opening it, and saying what to do when that fails.

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use coracle_ambient::Clock;
use coracle_store::{Content, Error, Etcd, EtcdLocation, Keyring, Sqlite, Store};
use coracle_tls::{Connector, Credential};
use http::Uri;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::data_dir::Layout;

pub const CLEAR_ETCD: &str = "if all that it holds may go, run `etcdctl del --prefix /coracle/`";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Args, Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[group(id = "etcd")]
pub struct EtcdFlags {
    /// Keep the state in this etcd, which several servers can share. Later starts remember these flags
    #[arg(long = "etcd", value_name = "URL,...", value_delimiter = ',', value_parser = member)]
    pub members: Vec<String>,
    /// The authority that vouches for etcd, in PEM
    #[arg(long = "etcd-ca", value_name = "FILE", value_parser = |text: &str| path::absolute(text))]
    ca: Option<PathBuf>,
    /// The client certificate for etcd, in PEM
    #[arg(long = "etcd-cert", value_name = "FILE", value_parser = |text: &str| path::absolute(text), requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long = "etcd-key", value_name = "FILE", value_parser = |text: &str| path::absolute(text), requires = "cert")]
    key: Option<PathBuf>,
}

fn member(text: &str) -> Result<String, &'static str> {
    let is_whole =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.port().is_some() && url.path() == "/";
    text.trim()
        .parse()
        .ok()
        .filter(is_whole)
        .map(|_| text.trim().into())
        .ok_or("expected https://HOST:PORT or http://HOST:PORT")
}

impl EtcdFlags {
    /// These flags, completed by those that were recorded. `None` if neither names an etcd.
    pub fn or(&self, recorded: Option<Self>) -> Result<Option<Self>> {
        let (Self { members, ca, cert, key }, old) = (self.clone(), recorded.unwrap_or_default());
        let members = if members.is_empty() { old.members } else { members };
        ensure!(!members.is_empty() || *self == Self::default(), "--etcd-ca, --etcd-cert and --etcd-key need --etcd");
        let merged = Self { members, ca: ca.or(old.ca), cert: cert.or(old.cert), key: key.or(old.key) };
        Ok(Some(merged).filter(|merged| !merged.members.is_empty()))
    }

    pub fn certificates(&self) -> impl Iterator<Item = &PathBuf> {
        self.ca.iter().chain(&self.cert)
    }

    /// Reads the files that the flags name, and connects to nothing yet.
    pub fn locate(&self) -> Result<EtcdLocation> {
        let read = |file: &Path| {
            std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {file:?}, which --etcd-ca, --etcd-cert or --etcd-key names"))
        };
        let own = self.cert.as_deref().zip(self.key.as_deref());
        let own =
            own.map(|(cert, key)| anyhow::Ok(Credential { certificate: read(cert)?, key: read(key)? })).transpose()?;
        let tls = match &self.ca {
            Some(ca) => Connector::for_grpc(own.as_ref(), &read(ca)?, Clock::system())
                .map(Some)
                .context("--etcd-ca, --etcd-cert or --etcd-key cannot be used")?,
            None if self.members.iter().any(|url| url.starts_with("https")) => {
                bail!("an etcd on https needs --etcd-ca")
            }
            None => None,
        };
        Ok(EtcdLocation { members: self.members.iter().map(|url| url.parse()).collect::<Result<_, _>>()?, tls })
    }
}

/// Ends when the store has to be opened again.
pub type Outdated = JoinHandle<Error>;

/// Only a new cluster may have no state yet. Any other waits for its etcd, which may be starting too.
pub async fn open(
    data: &Layout,
    etcd: Option<&EtcdFlags>,
    keyring: impl Fn() -> Result<Keyring>,
    is_new: bool,
) -> Result<(Store, Option<Outdated>)> {
    let Some(flags) = etcd else {
        let (file, keyring) = (data.database(), keyring()?);
        let created = if is_new { Sqlite::create(&file) } else { Ok(()) };
        let opened = created.and_then(|()| Sqlite::open(&file, keyring, Some("leases.coordination.k8s.io/")));
        return Ok((opened.map_err(|error| explain(data, None, error))?, None));
    };
    loop {
        let mut etcd = Etcd::at(flags.locate()?, keyring()?);
        let created = if is_new { etcd.create().await } else { Ok(()) };
        match async {
            created?;
            etcd.open().await
        }
        .await
        {
            Ok((store, work)) => return Ok((store, Some(tokio::spawn(work)))),
            Err(error @ Error::Unavailable(_)) if data.has_cluster() => tracing::warn!("waiting, because {error}"),
            Err(error) => return Err(explain(data, Some(flags), error)),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// For a directory on which no server is running.
pub async fn read(data: &Layout, etcd: Option<&EtcdFlags>, keyring: Keyring) -> Result<Content> {
    let content = match etcd {
        Some(flags) => Etcd::at(flags.locate()?, keyring).read().await,
        None => Sqlite::read(&data.database(), keyring),
    };
    content.map_err(|error| explain(data, etcd, error))
}

fn explain(data: &Layout, etcd: Option<&EtcdFlags>, error: Error) -> anyhow::Error {
    let place =
        etcd.map_or_else(|| format!("{:?}", data.database()), |etcd| format!("etcd at {}", etcd.members.join(",")));
    let cure = match error {
        Error::Empty if !data.has_cluster() => "; give the --etcd of the server that --join names".into(),
        Error::Damaged(_) | Error::Empty => format!("; {}", way_to_restore(data)),
        Error::Keys(_) => format!("; put back {:?}, or {}", data.encryption_keys(), way_to_restore(data)),
        Error::OtherCluster if data.has_cluster() => {
            format!("; check --etcd, or copy {:?} from another of its servers", data.encryption_keys())
        }
        Error::OtherCluster => format!(
            "; to be one of its servers, add --join URL and a --token from `coracle token create --server`, or \
             restore a snapshot of it; {CLEAR_ETCD}"
        ),
        _ => String::new(),
    };
    anyhow!("cannot open the cluster's state in {place}: {error}{cure}")
}

pub fn way_to_restore(data: &Layout) -> String {
    let folder = data.snapshots();
    format!(
        "run `coracle snapshot restore FILE` with a snapshot, such as one from {folder:?}, or start afresh after `coracle reset`"
    )
}

//! What a machine that has joined keeps: whom it trusts, where they are, and the certificates for its key.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use coracle_ambient::Clock;
use coracle_client::Clientset;
use coracle_tls::{Credential, Held, fingerprint, freshness};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::server::Server;
use super::{JoinToken, TokenFlags};
use crate::data_dir::{DataDir, Layout};
use crate::{credentials, files};

const RETRY: Duration = Duration::from_secs(1);
const RETRY_RENEWAL: Duration = Duration::from_secs(600);

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Membership {
    /// The node's, as its certificates have it.
    name: String,
    /// The cluster's, in PEM.
    pub authority: String,
    /// The one that the command line gave.
    pub server: Server,
    /// Those that the cluster has named.
    pub servers: Vec<Server>,
    pub certificates: Certificates,
    /// It has a file of its own, which is written before the first request that shows it.
    #[serde(skip)]
    key: String,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Certificates {
    pub node: String,
    pub agent: String,
    pub serving: String,
}

#[derive(Deserialize)]
struct Grant {
    #[serde(flatten)]
    certificates: Certificates,
    terms: Value,
}

impl Membership {
    /// The one in the data directory. Only a machine that has none, or one that has run out, needs a token.
    pub async fn obtain(
        data: &mut DataDir,
        server: Option<&Server>,
        token: &TokenFlags,
        name: &str,
        clock: Clock,
    ) -> Result<Self> {
        let known = Self::read(data)?;
        let is_valid = |known: &Self| coracle_tls::expiry(known.certificates.node.as_bytes()) > Some(clock.now());
        let Some(server) = server.or(known.as_ref().map(|known| &known.server)).cloned() else {
            bail!("this machine has not joined a cluster yet; give the server's URL and --token");
        };
        let Some(known) = known else {
            let token =
                token.read()?.context("this machine has not joined a cluster yet; give --token or --token-file")?;
            return Self::enrol(data, server, &token, name, clock).await;
        };
        // The token's file may well have been removed since.
        let token = if is_valid(&known) { token.read().unwrap_or_default() } else { token.read()? };
        // One of several servers may have been put to other use.
        let is_needed = server != known.server || known.servers.len() < 2;
        let met = if is_needed { server.introduction(clock).await.ok() } else { None };
        let met = met.map(|it| fingerprint(&it.authority)).transpose()?;
        let own = fingerprint(&known.authority)?;
        ensure!(
            met.iter().chain(token.as_ref().map(|token| &token.authority)).all(|other| *other == own),
            "this machine has joined another cluster than the one at {server} or the token's; to leave it, run `coracle reset`"
        );
        match token {
            _ if is_valid(&known) => Ok(Self { server, ..known }),
            Some(token) => Self::enrol(data, server, &token, name, clock).await,
            None => bail!("this node's certificate has expired, or its clock is wrong; give a new --token"),
        }
    }

    async fn enrol(data: &mut DataDir, server: Server, token: &JoinToken, name: &str, clock: Clock) -> Result<Self> {
        data.create()?;
        let key = files::read_optional(&data.node_key())?.map_or_else(coracle_tls::new_key, Ok)?;
        files::update_private(&data.node_key(), &key)?;
        let asked = json!({"name": name, "request": coracle_tls::request_for(&key)?});
        let (authority, Grant { certificates, .. }) = server.present(token, "/coracle/join", &asked, clock).await?;
        let membership = Self { name: name.into(), authority, server, servers: Vec::new(), certificates, key };
        membership.write(data).map(|()| membership)
    }

    pub fn recorded_name(data: &Layout) -> Result<Option<String>> {
        Ok(Self::read(data)?.map(|known| known.name))
    }

    pub fn read(data: &Layout) -> Result<Option<Self>> {
        let Some(text) = files::read_optional(&data.membership())? else { return Ok(None) };
        let read =
            || anyhow::Ok(Self { key: std::fs::read_to_string(data.node_key())?, ..serde_json::from_str(&text)? });
        let (file, key) = (data.membership(), data.node_key());
        read().map(Some).with_context(|| format!("{file:?} or {key:?} is damaged; remove both, and join again"))
    }

    pub fn write(&self, data: &Layout) -> Result<()> {
        files::update_private(&data.membership(), &format!("{:#}\n", json!(self)))
    }

    pub fn credential(&self, which: fn(&Certificates) -> &String) -> Credential {
        Credential { certificate: which(&self.certificates).clone(), key: self.key.clone() }
    }
}

/// Gets new certificates, for which it waits until a server answers. Returns the cluster's terms.
pub async fn renew(membership: &watch::Sender<Membership>, node: &Clientset) -> Result<Value> {
    let asked = json!({"request": coracle_tls::request_for(&membership.borrow().key)?});
    loop {
        match node.rest().request(http::Method::POST, "/coracle/renew").json_body(&asked).json().await {
            Ok(Grant { certificates, terms }) => {
                membership.send_modify(|own| own.certificates = certificates);
                return Ok(terms);
            }
            Err(error) if error.is_transient() => tokio::time::sleep(RETRY).await,
            Err(error) => return Err(error).context("the server did not renew this node's certificates"),
        }
    }
}

/// To be started just after a renewal. The serving certificate names the `address`. Never ends.
pub async fn keep_fresh(
    membership: watch::Sender<Membership>,
    node: Clientset,
    serving: Arc<Held>,
    mut address: watch::Receiver<Ipv4Addr>,
    clock: Clock,
) {
    loop {
        tokio::select! {
            biased;
            () = credentials::until_stale(freshness(clock.now()), clock) => {}
            Ok(()) = address.changed() => {}
        }
        let attempt = async || {
            renew(&membership, &node).await?;
            anyhow::Ok(serving.replace(&membership.borrow().credential(|own| &own.serving))?)
        };
        while let Err(error) = attempt().await {
            tracing::warn!("{error:#}");
            tokio::time::sleep(RETRY_RENEWAL).await;
        }
    }
}

/// Writes down each change.
pub async fn record(mut membership: watch::Receiver<Membership>, data: Layout) {
    loop {
        if let Err(error) = membership.borrow_and_update().write(&data) {
            tracing::warn!("{error:#}");
        }
        if membership.changed().await.is_err() {
            return;
        }
    }
}

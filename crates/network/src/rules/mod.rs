//! The one writer of Coracle's nftables table. The parts say what they want, and it keeps the kernel in step.

mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ipnet::Ipv4Net;
use tokio::sync::{Notify, watch};

use self::table::Change;
pub use self::table::{Contents, PROXY_TABLE, TABLE, Table};
use crate::Error;
use crate::kernel::forwarding;
use crate::kernel::nft::Nft;

const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// An IP protocol, by its number. Rules use that: nft looks names up in `/etc/protocols`, which a host may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    /// From the API's spelling.
    pub fn parse(name: &Option<String>) -> Option<Self> {
        match name.as_deref() {
            None | Some("TCP") => Some(Self::Tcp),
            Some("UDP") => Some(Self::Udp),
            Some("SCTP") => Some(Self::Sctp),
            Some(_) => None,
        }
    }

    /// nft's keyword for its header.
    pub fn header(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

/// A part that has rules.
pub trait Source: Send {
    /// Its chains and sets that never change, as nft reads them at the top level. `$pods` is the pods' range.
    fn fixed(&self) -> String;

    /// Puts into `table` what has changed since the last call.
    fn catch_up(&mut self, _table: &mut Table) {}

    /// The kernel now has all of that. After a rewrite, it may have gone without any rules for a while.
    fn applied(&mut self, _rewritten: bool) {}
}

/// What every node has.
pub struct Common;

impl Source for Common {
    fn fixed(&self) -> String {
        include_str!("table.nft").into()
    }
}

/// Tells the writer that a source has news. All that piles up during one transaction goes into the next.
#[derive(Default)]
pub struct Signal {
    raised: AtomicU64,
    wake: Notify,
    served: watch::Sender<u64>,
}

impl Signal {
    pub fn raise(&self) -> u64 {
        let ticket = self.raised.fetch_add(1, Ordering::SeqCst) + 1;
        self.wake.notify_one();
        ticket
    }

    /// Waits until the kernel has all that the sources know now.
    pub async fn applied(&self) {
        let ticket = self.raise();
        self.served.subscribe().wait_for(|served| *served >= ticket).await.ok();
    }
}

pub struct Writer {
    name: &'static str,
    nft: Nft,
    pods: Ipv4Net,
    table: Table,
    sources: Vec<Box<dyn Source>>,
    signal: Arc<Signal>,
}

impl Writer {
    /// Replaces the rules of an earlier run in one transaction, so the sources must know all that they want.
    pub async fn start(
        name: &'static str,
        pods: Ipv4Net,
        sources: Vec<Box<dyn Source>>,
        signal: Arc<Signal>,
    ) -> Result<Self, Error> {
        let mut writer = Self { name, nft: Nft::open(name)?, pods, table: Table::default(), sources, signal };
        writer.write(true).await?;
        writer.exempt().await;
        Ok(writer)
    }

    /// Carrying pods' packets is the business of the node's network, and not of a proxy beside it.
    async fn exempt(&mut self) {
        if self.name == TABLE {
            forwarding::exempt(self.pods).await;
        }
    }

    pub async fn run(mut self) {
        loop {
            let mut rewrite = false;
            tokio::select! {
                biased;
                meddling = self.nft.meddled() => {
                    if meddling.filter {
                        self.exempt().await;
                    }
                    if meddling.ours {
                        tracing::info!("another program may have changed Coracle's nftables table; writing it again");
                        rewrite = true;
                    }
                }
                () = self.signal.wake.notified() => {}
            }
            let mut backoff = Duration::ZERO;
            // After a refusal, nothing in the kernel's copy can be trusted.
            while let Err(error) = self.write(rewrite).await {
                tracing::warn!("{error}; writing all of them again");
                tokio::time::sleep(backoff).await;
                (rewrite, backoff) = (true, (backoff * 2).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF));
            }
            if rewrite {
                // So that a program which undoes each write does not keep a core busy.
                tokio::time::sleep(SHORTEST_BACKOFF).await;
            }
        }
    }

    async fn write(&mut self, rewrite: bool) -> Result<(), Error> {
        let ticket = self.signal.raised.load(Ordering::SeqCst);
        self.sources.iter_mut().for_each(|source| source.catch_up(&mut self.table));
        let change = self.table.take_change();
        if rewrite {
            let fixed: String = self.sources.iter().map(|source| source.fixed()).collect();
            let (name, pods, contents) = (self.name, self.pods, self.table.contents());
            let contents = contents.script(name).to_string();
            let script =
                format!("define pods = {pods}\nadd table ip {name}\ndelete table ip {name}\n{fixed}{contents}");
            self.nft.run(&script).await?;
        } else if change != Change::default() {
            let script = change.script(self.name).to_string();
            self.nft.run(&script).await?;
        }
        self.sources.iter_mut().for_each(|source| source.applied(rewrite));
        self.signal.served.send_replace(ticket);
        Ok(())
    }
}

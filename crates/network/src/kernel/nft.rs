//! Writes rules with the `nft` program, and hears when anyone else changes some.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::net::netlink::NETFILTER;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::process::Command;

use super::netlink::{self, ACKNOWLEDGE, DATAGRAM, field, find};
use crate::Error;

/// `NFNLGRP_NFTABLES`, as a bit.
const CHANGES: u32 = 1 << 6;
const GET_GENERATION: u16 = 0xa10;
/// The first attribute is the table's name in a message about rules, and the number in one about the generation.
const FIRST: [u16; 1] = [1];

/// The tables that others have changed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Meddling {
    pub ours: bool,
    /// The one in which iptables filters.
    pub filter: bool,
}

pub struct Nft {
    program: PathBuf,
    /// The name of our table.
    table: &'static str,
    questions: OwnedFd,
    announcements: UdpSocket,
    meddling: Meddling,
}

impl Nft {
    pub fn open(table: &'static str) -> Result<Self, Error> {
        let program = super::find_program("nft").ok_or(Error::NoNft)?;
        let open = || {
            let (questions, announcements) =
                (netlink::open(Some(NETFILTER), 0)?, netlink::listen(Some(NETFILTER), CHANGES)?);
            Ok(Self { program, table, questions, announcements, meddling: Meddling::default() })
        };
        open().map_err(|error: io::Error| Error::Nft(error.to_string()))
    }

    /// Runs a script as one transaction: all of it takes effect, or none.
    pub async fn run(&mut self, script: &str) -> Result<(), Error> {
        let output = self.spawn(script).await.map_err(|error| Error::Nft(error.to_string()))?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        Err(Error::Nft(complaint.lines().next().map_or_else(|| output.status.to_string(), str::to_owned)))
    }

    async fn spawn(&mut self, script: &str) -> io::Result<std::process::Output> {
        // nft would commit a script that ends early, as a pipe does when its writer is killed. A file is whole.
        let file = File::from(rustix::fs::memfd_create("rules", MemfdFlags::CLOEXEC)?);
        file.write_all_at(script.as_bytes(), 0)?;
        let before = self.generation()?;
        self.meddling.hear(&self.announcements, self.table, None, false);
        let child = Command::new(&self.program).args(["-f", "-"]).stdin(file).stderr(Stdio::piped()).spawn()?;
        let own = child.id();
        let output = child.wait_with_output().await?;
        let alone = self.generation()? == before.wrapping_add(1);
        self.meddling.hear(&self.announcements, self.table, own, alone);
        Ok(output)
    }

    /// Counts the transactions of all programs.
    fn generation(&self) -> io::Result<u32> {
        let mut number = None;
        let read = |body: &[u8]| number = body.get(4..).and_then(|attributes| field(find(attributes, &FIRST)?, 0));
        netlink::ask(&self.questions, GET_GENERATION, ACKNOWLEDGE, &[0; 4], read)?;
        number.map(u32::from_be_bytes).ok_or(ErrorKind::InvalidData.into())
    }

    /// Waits until someone else has changed a table that matters. It can be cancelled.
    pub async fn meddled(&mut self) -> Meddling {
        while self.meddling == Meddling::default() {
            let hear = || {
                self.meddling.hear(&self.announcements, self.table, None, false);
                Err::<(), _>(ErrorKind::WouldBlock.into())
            };
            self.announcements.readable().await.and_then(|()| self.announcements.try_io(Interest::READABLE, hear)).ok();
        }
        std::mem::take(&mut self.meddling)
    }
}

impl Meddling {
    /// Reads all announcements so far. `own` is our process, and `alone` says that no other has changed anything.
    fn hear(&mut self, socket: &UdpSocket, ours: &str, own: Option<u32>, alone: bool) {
        let mut buffer = vec![0; DATAGRAM];
        loop {
            match rustix::net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT) {
                Ok(_) | Err(Errno::NOBUFS) if alone => {}
                Ok((length, _)) => {
                    for message in netlink::messages(&buffer[..length]).filter(|message| Some(message.cause) != own) {
                        let table = message.body.get(4..).and_then(|attributes| find(attributes, &FIRST));
                        self.ours |= table.and_then(|name| name.strip_suffix(b"\0")) == Some(ours.as_bytes());
                        self.filter |= table == Some(b"filter\0");
                    }
                }
                // Some were lost, and could have been about anything.
                Err(Errno::NOBUFS) => *self = Self { ours: true, filter: true },
                Err(_) => return,
            }
        }
    }
}

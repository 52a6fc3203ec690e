//! This host's address, which follows a laptop from network to network, and listening on it.

use std::io::ErrorKind;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow};
use coracle_ambient::Clock;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cli::Machine;
use crate::kernel::Announcements;
use crate::parts::Part;

/// With the usual 128, a burst of clients would lose connections and wait a second to try again.
const BACKLOG: u32 = 4096;

/// The address at which others reach this host, and the tasks that follow it, unless a flag pins it, and the clock.
pub fn follow(flags: &Machine) -> Result<(watch::Receiver<Ipv4Addr>, Part)> {
    let (name, mut tasks) = ("watch on this host's address and clock", JoinSet::new());
    tasks.spawn(Announcements::of_clock_jumps().context("cannot follow the clock")?.for_each(Clock::announce_jump));
    if let Some(pinned) = flags.node_ip.or(Some(flags.bind_address).filter(|address| !address.is_unspecified())) {
        let (sender, address) = watch::channel(pinned);
        // Those who wait for a change must not take a closed channel for one.
        tasks.spawn(async move {
            let _open = sender;
            std::future::pending().await
        });
        return Ok((address, (name, tasks)));
    }
    let changes = Announcements::of_network_changes().context("cannot follow this host's address; give --node-ip")?;
    let (sender, address) = watch::channel(coracle_node::host_address());
    tasks.spawn(changes.for_each(move || {
        let now = coracle_node::host_address();
        if sender.send_if_modified(|known| std::mem::replace(known, now) != now) {
            tracing::info!("this host's address is now {now}");
        }
    }));
    Ok((address, (name, tasks)))
}

/// `alternative` says what else the user could do about a port that is taken.
pub fn listen(address: Ipv4Addr, port: u16, alternative: &str) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((address, port).into()).and_then(|()| socket.listen(BACKLOG)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} is in use; stop the program that has it (`ss -ltnp sport = :{port}` names it), or {alternative}")
        }
        ErrorKind::AddrNotAvailable => anyhow!("--bind-address {address} is not one of this host's addresses; give one that `ip address` lists"),
        _ => anyhow!("cannot listen on port {port}: {error}; {alternative}"),
    })
}

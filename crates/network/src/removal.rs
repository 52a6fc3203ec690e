//! Takes away all that the parts have added to the host. The kernel's switches stay on, since others may need them.

use std::io;

use ipnet::Ipv4Net;

use crate::kernel::nft::Nft;
use crate::kernel::routes::{self, LOOPBACK, Route};
use crate::kernel::{forwarding, links};
use crate::rules::{PROXY_TABLE, TABLE};
use crate::{Error, pod_network};

/// `bridge` is the link that the pods were on.
pub async fn remove(bridge: &str, service_cidr: Ipv4Net) -> Result<(), Error> {
    let tables = [("ip", TABLE), ("ip6", TABLE), ("ip", PROXY_TABLE)];
    let script = tables.map(|(family, name)| format!("add table {family} {name}\ndelete table {family} {name}\n"));
    Nft::open(TABLE)?.run(&script.concat()).await?;
    forwarding::revoke().await;
    let remove = || -> io::Result<()> {
        links::remove(bridge)?;
        pod_network::remove()?;
        let is_ours = |route: &&Route| **route == Route::of_last_resort(service_cidr);
        Route::all()?.iter().filter(is_ours).try_for_each(Route::remove)?;
        let mut own =
            routes::addresses()?.into_iter().filter(|(it, link)| *link == LOOPBACK && service_cidr.contains(it));
        own.try_for_each(|(address, link)| routes::remove_address(link, address))
    };
    remove().map_err(Error::Removal)
}

//! What of the host's own network may be in the pods' way. Looking changes nothing.

use std::io;

use ipnet::Ipv4Net;

use crate::kernel::links::TUNNEL;
use crate::kernel::netlink;
use crate::kernel::routes::Route;

/// The routes of every table that are not Coracle's, each with its link's name. `bridge` is the pods' link.
pub fn others_routes(bridge: &str) -> io::Result<Vec<(Ipv4Net, String)>> {
    let socket = netlink::open(None, 0)?;
    let others = Route::all()?.into_iter().filter(|route| !route.is_ours && *route != Route::of_last_resort(route.to));
    // A link that has gone meanwhile has no routes either.
    let named = others.filter_map(|it| Some((it.to, rustix::net::netdevice::index_to_name(&socket, it.link).ok()?)));
    Ok(named.filter(|(_, link)| link != bridge && link != TUNNEL).collect())
}

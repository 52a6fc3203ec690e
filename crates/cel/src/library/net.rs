//! IP addresses and networks.

use std::net::IpAddr::{self, V4, V6};

use coracle_api::excerpt;
use ipnet::IpNet;

use super::{Row, of};
use crate::Value::{Cidr, Int, Ip, String as Text};

pub(super) const ROWS: &[Row] = &[
    ("ip(string) ip", of!([Text(text)] => Ip(address(text)?))),
    ("isIP(string) bool", of!([Text(text)] => address(text).is_ok())),
    ("ip.isCanonical(string) bool", of!([Text(text)] => address(text)?.to_string() == **text)),
    ("(ip).family() int", of!([Ip(address)] => Int(if address.is_ipv4() { 4 } else { 6 }))),
    ("(ip).isUnspecified() bool", of!([Ip(address)] => address.is_unspecified())),
    ("(ip).isLoopback() bool", of!([Ip(address)] => address.is_loopback())),
    (
        "(ip).isLinkLocalMulticast() bool",
        of!([Ip(address)] => match address {
            V4(address) => address.octets().starts_with(&[224, 0, 0]),
            V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }),
    ),
    ("(ip).isLinkLocalUnicast() bool", of!([Ip(address)] => is_link_local(address))),
    (
        "(ip).isGlobalUnicast() bool",
        of!([Ip(address)] => {
            let is_broadcast = matches!(address, V4(address) if address.is_broadcast());
            let is_local = address.is_loopback() || is_link_local(address);
            !(is_broadcast || is_local || address.is_unspecified() || address.is_multicast())
        }),
    ),
    ("cidr(string) cidr", of!([Text(text)] => Cidr(network(text)?))),
    ("isCIDR(string) bool", of!([Text(text)] => network(text).is_ok())),
    ("(cidr).containsIP(ip) bool", of!([Cidr(outer), Ip(inner)] => outer.contains(inner))),
    ("(cidr).containsIP(string) bool", of!([Cidr(outer), Text(inner)] => outer.contains(&address(inner)?))),
    ("(cidr).containsCIDR(cidr) bool", of!([Cidr(outer), Cidr(inner)] => outer.contains(inner))),
    ("(cidr).containsCIDR(string) bool", of!([Cidr(outer), Text(inner)] => outer.contains(&network(inner)?))),
    ("(cidr).ip() ip", of!([Cidr(network)] => Ip(network.addr()))),
    ("(cidr).masked() cidr", of!([Cidr(network)] => Cidr(network.trunc()))),
    ("(cidr).prefixLength() int", of!([Cidr(network)] => Int(network.prefix_len().into()))),
];

fn is_link_local(address: &IpAddr) -> bool {
    match address {
        V4(address) => address.is_link_local(),
        V6(address) => address.is_unicast_link_local(),
    }
}

/// No zone, no leading zero in IPv4, and no IPv4 in the form of IPv6.
fn address(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if address == address.to_canonical() => Ok(address),
        Ok(_) => Err(format!("IPv4-mapped IPv6 address {text:?} is not allowed")),
        Err(_) => Err(format!("IP Address {:?} parse error during conversion from string", excerpt(text))),
    }
}

fn network(text: &str) -> Result<IpNet, String> {
    let network = text.split_once('/').and_then(|(first, bits)| {
        let length = bits.parse::<u8>().ok().filter(|length| length.to_string() == bits)?;
        IpNet::new(address(first).ok()?, length).ok()
    });
    network.ok_or_else(|| format!("network address parse error during conversion from string: {:?}", excerpt(text)))
}

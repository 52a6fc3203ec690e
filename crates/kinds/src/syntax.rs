//! The forms that strings take in objects, beyond the names and labels of [`coracle_api::name`].

use std::net::{IpAddr, Ipv4Addr};

use coracle_api::name::Problem;
pub(crate) use coracle_api::name::{
    dns_1035_label, dns_label, dns_subdomain, label_value, path_segment, qualified_name,
};
use ipnet::IpNet;

pub type Syntax = fn(&str) -> Result<(), Problem>;

pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

pub(crate) fn ensure(holds: bool, problem: Problem) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(problem) }
}

/// Reads an address as old fields allow it: IPv4 may have leading zeros, or be written as IPv6.
pub(crate) fn parse_ip(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets = text.split('.').map(|part| part.parse().ok().filter(|_| !part.starts_with('+')));
        let octets: [u8; 4] = octets.collect::<Option<Vec<u8>>>()?.try_into().ok()?;
        Some(Ipv4Addr::from(octets).into())
    };
    text.parse::<IpAddr>().ok().map(|address| address.to_canonical()).or_else(padded)
}

pub(crate) fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    IpNet::new(parse_ip(address)?, length.parse().ok().filter(|_| !length.starts_with('+'))?).ok()
}

pub(crate) fn ip(text: &str) -> Result<(), Problem> {
    ensure(parse_ip(text).is_some(), "must be a valid IP address, such as 10.0.0.1 or 2001:db8::1")
}

pub(crate) fn canonical_ip(text: &str) -> Result<(), Problem> {
    ip(text)?;
    ensure(parse_ip(text).is_some_and(|address| address.to_string() == text), "must be in canonical form")
}

/// An address that traffic may be sent to from anywhere in the cluster.
pub(crate) fn routable_ip(text: &str) -> Result<(), Problem> {
    let is_special = match parse_ip(text) {
        None => return ip(text),
        Some(IpAddr::V4(a)) => {
            a.is_unspecified() || a.is_loopback() || a.is_link_local() || a.octets()[..3] == [224, 0, 0]
        }
        Some(IpAddr::V6(a)) => {
            a.is_unspecified() || a.is_loopback() || a.is_unicast_link_local() || a.segments()[0] & 0xff0f == 0xff02
        }
    };
    ensure(!is_special, "may not be an unspecified, loopback or link-local address")
}

pub(crate) fn cidr(text: &str) -> Result<(), Problem> {
    ensure(parse_cidr(text).is_some(), "must be a valid CIDR, such as 10.0.0.0/24 or 2001:db8::/64")
}

pub(crate) fn canonical_cidr(text: &str) -> Result<(), Problem> {
    cidr(text)?;
    let is_canonical = parse_cidr(text).is_some_and(|network| network.trunc().to_string() == text);
    ensure(is_canonical, "must be in canonical form, with no bits set beyond the prefix")
}

/// A host's name, as opposed to its address.
pub(crate) fn dns_name(text: &str) -> Result<(), Problem> {
    ensure(parse_ip(text).is_none(), "must be a DNS name, not an IP address")?;
    dns_subdomain(text)
}

/// A subdomain with no part longer than a label, and at least `least` of them.
pub(crate) fn domain_of(least: usize, text: &str) -> Result<(), Problem> {
    dns_subdomain(text)?;
    text.split('.').try_for_each(dns_label)?;
    ensure(text.split('.').count() >= least, "is a domain with too few parts separated by dots")
}

/// A name such as `example.com/ingress`.
pub(crate) fn domain_prefixed_path(text: &str) -> Result<(), Problem> {
    let (domain, path) = text.split_once('/').unwrap_or(("", ""));
    ensure(!domain.is_empty() && !path.is_empty(), "must be a domain and a path, such as example.com/name")?;
    dns_subdomain(domain)?;
    ensure(only(path, "/-._~%!$&'()*+,;=:"), "must have only the characters of a URL's path after its domain")
}

/// A service name of RFC 6335.
pub(crate) fn port_name(text: &str) -> Result<(), Problem> {
    ensure(text.len() <= 15, "must be no more than 15 characters")?;
    dns_label(text)?;
    ensure(text.contains(|c: char| c.is_ascii_lowercase()), "must contain at least one letter")?;
    ensure(!text.contains("--"), "must not contain consecutive hyphens")
}

/// A key of a ConfigMap or a Secret, which may become the name of a file.
pub(crate) fn config_key(text: &str) -> Result<(), Problem> {
    ensure(text.len() <= 253, "must be no more than 253 characters")?;
    ensure(!text.is_empty() && only(text, "-_."), "must consist of letters, digits, '-', '_' and '.'")?;
    ensure(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'")
}

pub(crate) fn variable_name(text: &str) -> Result<(), Problem> {
    let is_allowed = |byte| (b' '..=b'~').contains(&byte) && byte != b'=';
    ensure(
        !text.is_empty() && text.bytes().all(is_allowed),
        "must consist of printable ASCII characters other than '='",
    )
}

pub(crate) fn c_identifier(text: &str) -> Result<(), Problem> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    ensure(starts_well && only(text, "_"), "must consist of letters, digits and '_', and not start with a digit")
}

pub(crate) fn header_name(text: &str) -> Result<(), Problem> {
    ensure(!text.is_empty() && only(text, "-"), "must consist of letters, digits and '-'")
}

pub(crate) fn no_backsteps(path: &str) -> Result<(), Problem> {
    ensure(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

/// A path that cannot lead out of the directory that it starts from.
pub(crate) fn descending_path(path: &str) -> Result<(), Problem> {
    ensure(!path.starts_with('/'), "must be a relative path")?;
    no_backsteps(path)
}

pub(crate) fn absolute_path(path: &str) -> Result<(), Problem> {
    ensure(path.starts_with('/'), "must be an absolute path")
}

/// A subdomain in either case, as the name of a CSI or DRA driver.
pub(crate) fn driver_name(text: &str) -> Result<(), Problem> {
    dns_subdomain(&text.to_lowercase())
}

/// The number in a string such as `25%`.
pub(crate) fn percentage(text: &str) -> Option<u64> {
    let digits = text.strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(u64::MAX))
}

/// Whether `text` has nothing but ASCII letters, digits and the characters of `others`.
pub(crate) fn only(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

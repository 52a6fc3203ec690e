//! The table in nft's language. Its chains never change; Services come and go as elements. Pure.

use std::fmt::{self, Display, Formatter};

use ipnet::Ipv4Net;

use crate::elements::{Frontend, Key, MAX_ENDPOINTS, Value};
use crate::table::Change;

const TABLE: &str = "ip coracle";

/// A rule's random number has a fixed bound, so a port with `n` endpoints draws below the next power of two, and draws
/// again if no endpoint has that number. More than half of the numbers are taken, so fewer than one connection in
/// 2^`DRAWS` is left to a last draw among the lower half, which cannot miss.
const DRAWS: usize = 8;

/// Replaces the table, if there is one, with one that has no elements. Followed by a [`Change`] in one transaction, it
/// leaves no moment without rules.
pub struct Rules {
    pub pod_cidr: Ipv4Net,
}

impl Display for Rules {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let pods = self.pod_cidr.trunc();
        writeln!(out, "define pods = {pods}\nadd table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{")?;
        out.write_str(include_str!("table.nft"))?;
        for bound in (0..=MAX_ENDPOINTS.ilog2()).map(|exponent| 1_usize << exponent) {
            writeln!(out, "chain pick-{bound} {{")?;
            let draws = if bound <= 2 { vec![bound] } else { [vec![bound; DRAWS], vec![bound / 2]].concat() };
            for bound in draws {
                let key = format_args!("ip daddr . meta l4proto . th dport . numgen random mod {bound}");
                writeln!(out, "meta l4proto @protocols dnat ip to {key} map @endpoints")?;
            }
            writeln!(out, "}}")?;
        }
        writeln!(out, "}}")
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for keys in self.remove.chunk_by(|a, b| set_of(a) == set_of(b)) {
            writeln!(out, "delete element {TABLE} {} {{", set_of(&keys[0]))?;
            keys.iter().try_for_each(|key| writeln!(out, "{key},"))?;
            writeln!(out, "}}")?;
        }
        for elements in self.add.chunk_by(|(a, _), (b, _)| set_of(a) == set_of(b)) {
            writeln!(out, "add element {TABLE} {} {{", set_of(&elements[0].0))?;
            for (key, value) in elements {
                match value {
                    Value::Member => writeln!(out, "{key},")?,
                    Value::Pick(bound) => writeln!(out, "{key} : goto pick-{bound},")?,
                    Value::Target(target) => writeln!(out, "{key} : {} . {},", target.ip(), target.port())?,
                }
            }
            writeln!(out, "}}")?;
        }
        Ok(())
    }
}

fn set_of(key: &Key) -> &'static str {
    match key {
        Key::ClusterIp(_) => "cluster-ips",
        Key::Hairpin(_) => "hairpins",
        Key::Service(_) => "services",
        Key::Endpoint(..) => "endpoints",
    }
}

impl Display for Key {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterIp(address) => write!(out, "{address}"),
            Self::Hairpin(address) => write!(out, "{address} . {address}"),
            Self::Service(frontend) => write!(out, "{frontend}"),
            Self::Endpoint(frontend, number) => write!(out, "{frontend} . {number}"),
        }
    }
}

/// Protocols go by number: nft looks their names up in `/etc/protocols`, which a small host may lack.
impl Display for Frontend {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{} . {} . {}", self.address, self.protocol as u8, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elements::Protocol;

    #[test]
    fn a_change_removes_before_it_adds() {
        let frontend = Frontend { address: [10, 96, 0, 5].into(), protocol: Protocol::Udp, port: 53 };
        let target = Value::Target("10.0.0.1:5353".parse().unwrap());
        let change = Change {
            remove: vec![Key::Service(frontend)],
            add: vec![(Key::Service(frontend), Value::Pick(2)), (Key::Endpoint(frontend, 1), target)],
        };
        assert_eq!(
            change.to_string().replace('\n', " "),
            "delete element ip coracle services { 10.96.0.5 . 17 . 53, } \
             add element ip coracle services { 10.96.0.5 . 17 . 53 : goto pick-2, } \
             add element ip coracle endpoints { 10.96.0.5 . 17 . 53 . 1 : 10.0.0.1 . 5353, } "
        );
        assert_eq!(Change::default().to_string(), "");
    }
}

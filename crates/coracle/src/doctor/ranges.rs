//! Judges the cluster's ranges against the host's routes.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{Finding, fault, warning};

pub struct Ranges {
    /// Each with its flag.
    pub own: Vec<(&'static str, Ipv4Net)>,
    /// Whether a first start has been made with them.
    pub are_fixed: bool,
    /// All but Coracle's, each with its link.
    pub routes: Vec<(Ipv4Net, String)>,
}

fn overlap(one: &Ipv4Net, other: &Ipv4Net) -> bool {
    one.contains(other) || other.contains(one)
}

impl Ranges {
    pub fn judge(&self) -> Vec<Finding> {
        // A VPN makes a default route out of wider ones than any network's.
        let routes = Vec::from_iter(self.routes.iter().filter(|(to, _)| to.prefix_len() >= 8));
        let taken = Vec::from_iter(routes.iter().map(|(to, _)| *to).chain(self.own.iter().map(|(_, own)| *own)));
        let private = (200..=255).map(|second| [10, second]).chain((20..=31).map(|second| [172, second]));
        let candidates = private.map(|[first, second]| Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), 16));
        let mut free = candidates.filter(|range| !taken.iter().any(|other| overlap(range, other)));

        let judge = |(flag, own): &(&str, Ipv4Net)| {
            let (to, link) = routes.iter().filter(|(to, _)| overlap(own, to)).max_by_key(|(to, _)| to.prefix_len())?;
            let other = free.next().map_or(format!("another {flag}"), |free| format!("{flag} {free}"));
            let cure = match self.are_fixed {
                true => format!("remove that route, or make a new cluster with {other}"),
                false => format!("give {other}"),
            };
            Some(match own.contains(to) {
                true => fault(format!("{flag} {own} overlaps this host's route to {to} on {link}; {cure}")),
                false => warning(format!("{flag} {own} hides that part of {to} on {link}; if it is in use, {cure}")),
            })
        };
        self.own.iter().filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fault, Warning};
    use super::super::assert_found;
    use super::*;

    fn judge(routes: &str, are_fixed: bool) -> Vec<Finding> {
        let own = [("--pod-cidr", "10.244.0.0/16"), ("--service-cidr", "10.96.0.0/16")];
        let routes = routes.split(' ').map(|to| (to.parse().unwrap(), "tun0".into())).collect();
        Ranges { own: own.map(|(flag, range)| (flag, range.parse().unwrap())).into(), are_fixed, routes }.judge()
    }

    #[test]
    fn a_route_into_a_range_is_a_fault_and_the_cure_is_a_range_that_is_free() {
        assert_found(judge("0.0.0.0/0 0.0.0.0/1 128.0.0.0/1 10.245.0.0/16", false), &[]);
        let cure = "route to 10.244.3.0/24 on tun0; give --pod-cidr 10.201.0.0/16";
        assert_found(judge("10.244.3.0/24 10.200.0.1/32", false), &[(Fault, cure)]);
        assert_found(judge("10.96.0.0/16", true), &[(Fault, "new cluster with --service-cidr")]);
        let cures = [(Warning, "--pod-cidr 172.20.0.0/16"), (Warning, "--service-cidr 172.21.0.0/16")];
        assert_found(judge("10.0.0.0/8", false), &cures);
    }
}

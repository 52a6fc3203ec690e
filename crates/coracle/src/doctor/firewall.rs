//! Judges whether another program's rules would drop pods' packets.
//!
//! It does not follow a packet. It finds the chains that drop whatever no rule accepts, and looks for a rule in their
//! reach that names the pods' bridge or range.

use std::collections::BTreeSet;

use coracle_node::BRIDGE;
use ipnet::Ipv4Net;

use super::{Finding, fault};

const LEGACY: &str = "iptables-legacy";
/// Where iptables keeps its rules in nftables.
const IPTABLES: &str = "ip filter";

pub struct Firewall {
    /// As `nft list ruleset` prints it.
    pub ruleset: String,
    /// As `iptables-legacy -S` prints them.
    pub legacy: String,
    pub has_iptables: bool,
    pub pods: Ipv4Net,
}

#[derive(Default)]
struct Chain<'a> {
    table: &'a str,
    name: &'a str,
    hook: &'a str,
    drops_by_policy: bool,
    rules: Vec<&'a str>,
}

fn words(rule: &str) -> impl Iterator<Item = &str> {
    rule.split([' ', ',', ';', '"']).filter(|word| !word.is_empty())
}

fn refuses(word: &str) -> bool {
    ["drop", "reject"].iter().any(|verdict| word.eq_ignore_ascii_case(verdict))
}

impl Chain<'_> {
    /// Whether its last rule refuses, with no condition before the verdict.
    fn ends_in_refusal(&self) -> bool {
        let is_no_condition = |word: &&str| {
            ["counter", "packets", "bytes", "xt", "target", "-j"].contains(word) || word.parse::<u64>().is_ok()
        };
        self.rules.last().and_then(|rule| words(rule).find(|word| !is_no_condition(word))).is_some_and(refuses)
    }
}

impl Firewall {
    pub fn judge(&self) -> Vec<Finding> {
        let chains = self.chains();
        let drops = |chain: &&Chain| {
            matches!(chain.hook, "input" | "forward")
                && (chain.drops_by_policy || chain.ends_in_refusal())
                && !self.gets_exception(chain)
                && !self.names_pods(chain, &chains)
        };
        let explain = |Chain { table, name, hook, .. }: &Chain| {
            let (harm, directions) = match *hook {
                "input" => ("pods would reach neither DNS nor the API server", &["i"][..]),
                _ => ("pods would reach neither each other nor the outside", &["i", "o"][..]),
            };
            let has_ufw = chains.iter().any(|chain| chain.table == *table && chain.name.starts_with("ufw-"));
            let rule = |direction: &&str| match *table {
                IPTABLES => format!("iptables -I {name} -{direction} {BRIDGE} -j ACCEPT"),
                LEGACY => format!("{LEGACY} -I {name} -{direction} {BRIDGE} -j ACCEPT"),
                _ => format!("nft insert rule {table} {name} {direction}ifname {BRIDGE} accept"),
            };
            let cure = match *table {
                "inet firewalld" => {
                    format!("`firewall-cmd --permanent --zone trusted --add-interface {BRIDGE}; firewall-cmd --reload`")
                }
                _ if has_ufw && *hook == "input" => format!("`ufw allow in on {BRIDGE}`"),
                _ => format!("`{}`, and save the rules", Vec::from_iter(directions.iter().map(rule)).join("; ")),
            };
            fault(format!("the chain {name} of {table} drops, with no rule for {BRIDGE}, so {harm}; run {cure}"))
        };
        chains.iter().filter(drops).map(explain).collect()
    }

    /// A start adds its own to iptables: to Docker's chain for that, or else at the end.
    fn gets_exception(&self, chain: &Chain) -> bool {
        let is_forward = [IPTABLES, LEGACY].contains(&chain.table) && chain.name == "FORWARD";
        let has_docker = chain.rules.iter().any(|rule| words(rule).any(|word| word == "DOCKER-USER"));
        is_forward && self.has_iptables && (has_docker || !chain.ends_in_refusal())
    }

    fn names_pods(&self, start: &Chain, all: &[Chain]) -> bool {
        let is_ours = |word: &str| {
            word == BRIDGE
                || word.strip_suffix(['*', '+']).is_some_and(|prefix| BRIDGE.starts_with(prefix))
                || word.parse::<Ipv4Net>().is_ok_and(|range| range.contains(&self.pods))
        };
        let (mut pending, mut seen) = (vec![start], BTreeSet::new());
        while let Some(chain) = pending.pop() {
            for rule in &chain.rules {
                if words(rule).any(is_ours) && !words(rule).any(refuses) {
                    return true;
                }
                let jumps = words(rule).zip(words(rule).skip(1));
                let targets =
                    jumps.filter(|(verb, to)| matches!(*verb, "jump" | "goto" | "-j" | "-g") && seen.insert(*to));
                pending.extend(
                    targets.filter_map(|(_, to)| all.iter().find(|it| it.table == start.table && it.name == to)),
                );
            }
        }
        false
    }

    /// Those that see IPv4, and are not Coracle's.
    fn chains(&self) -> Vec<Chain<'_>> {
        let (mut chains, mut table, mut open) = (Vec::new(), "", None::<Chain>);
        for line in self.ruleset.lines() {
            let title = |keyword| Some(line.strip_prefix(keyword)?.split_once(" {")?.0);
            if let Some(name) = title("table ") {
                table = name;
            } else if let Some(name) = title("\tchain ") {
                let is_meant =
                    matches!(table.split_once(' '), Some(("ip" | "inet", own)) if !own.starts_with("coracle"));
                open = is_meant.then(|| Chain { table, name, ..Chain::default() });
            } else if line == "\t}" {
                chains.extend(open.take());
            } else if let Some(chain) = &mut open {
                match Vec::from_iter(words(line.trim()))[..] {
                    ["type", _, "hook", hook, ..] => {
                        (chain.hook, chain.drops_by_policy) = (hook, line.contains("policy drop"))
                    }
                    _ => chain.rules.push(line.trim()),
                }
            }
        }
        for line in self.legacy.lines() {
            match Vec::from_iter(line.splitn(3, ' '))[..] {
                ["-A", name, rule] => {
                    let mut own = chains.iter_mut().filter(|chain| chain.table == LEGACY && chain.name == name);
                    own.next().into_iter().for_each(|chain| chain.rules.push(rule));
                }
                [_, name, ref policy @ ..] => {
                    let hook = ["input", "forward"].into_iter().find(|hook| *name == hook.to_uppercase()).unwrap_or("");
                    chains.push(Chain {
                        table: LEGACY,
                        name,
                        hook,
                        drops_by_policy: policy == ["DROP"],
                        rules: Vec::new(),
                    });
                }
                _ => {}
            }
        }
        chains
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::Fault;
    use super::super::assert_found;
    use super::*;

    /// Each chain is its name and its lines.
    fn table(name: &str, chains: &[&[&str]]) -> String {
        let chains =
            chains.iter().map(|lines| format!("\tchain {} {{\n\t\t{}\n\t}}\n", lines[0], lines[1..].join("\n\t\t")));
        format!("table {name} {{\n{}}}\n", String::from_iter(chains))
    }

    fn judge(ruleset: String, legacy: &str) -> Vec<Finding> {
        Firewall { ruleset, legacy: legacy.into(), has_iptables: true, pods: "10.244.0.0/16".parse().unwrap() }.judge()
    }

    const INPUT: &str = "type filter hook input priority filter; policy drop;";
    const FORWARD: &str = "type filter hook forward priority filter; policy drop;";

    #[test]
    fn ufw_needs_a_rule_for_input_and_the_exception_for_forwarding_is_not_one() {
        let ufw = |own| {
            let forward = ["FORWARD", FORWARD, "ip saddr 10.244.0.0/16 counter packets 0 bytes 0 accept"];
            let user = ["ufw-user-input", "ip saddr 10.0.0.0/8 drop", "jump ufw-user-input", own];
            judge(
                table(IPTABLES, &[&["INPUT", INPUT, "counter packets 1 bytes 2 jump ufw-user-input"], &forward, &user]),
                "",
            )
        };
        assert_found(ufw("tcp dport 22 accept"), &[(Fault, "`ufw allow in on coracle0`")]);
        for rule in
            ["iifname \"coracle0\" accept", "iifname \"coracle*\" accept", "ip saddr { 10.0.0.0/8, 1.2.3.4 } accept"]
        {
            assert_found(ufw(rule), &[]);
        }
    }

    #[test]
    fn a_last_rule_that_refuses_everything_counts_as_a_policy() {
        let accepting = FORWARD.replace("drop", "accept");
        let ending = |name, last| judge(table(name, &[&["FORWARD", &accepting, last]]), "");
        assert_found(ending("inet firewalld", "reject with icmpx admin-prohibited"), &[(Fault, "firewall-cmd")]);
        assert_found(
            ending(IPTABLES, "counter packets 0 bytes 0 xt target \"REJECT\""),
            &[(Fault, "iptables -I FORWARD -o")],
        );
        assert_found(ending("inet mine", "ct state invalid drop"), &[]);
    }

    #[test]
    fn only_others_tables_for_ipv4_count() {
        let dropping = |name| judge(table(name, &[&["pass", FORWARD]]), "");
        assert_found(dropping("inet mine"), &[(Fault, "nft insert rule inet mine pass iifname coracle0 accept")]);
        assert_found(["ip6 filter", "ip coracle"].into_iter().flat_map(dropping), &[]);
    }

    #[test]
    fn legacy_rules_are_judged_alike() {
        let rules = "-P INPUT DROP\n-P FORWARD DROP\n-P OUTPUT DROP\n-N mine\n-A INPUT -j mine\n";
        assert_found(judge(String::new(), rules), &[(Fault, "iptables-legacy -I INPUT -i coracle0 -j ACCEPT")]);
        assert_found(judge(String::new(), &format!("{rules}-A mine -i coracle0 -j ACCEPT\n")), &[]);
    }
}

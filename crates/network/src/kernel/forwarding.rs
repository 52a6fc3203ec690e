//! Lets the host forward pods' packets.

use std::fs;
use std::path::Path;

use ipnet::Ipv4Net;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use tokio::process::Command;

use super::find_program;
use crate::Error;

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// Without it, packets between two pods on one bridge would pass by all rules.
const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";
/// Lets policies keep pods from reaching each other by IPv6. A kernel without that has no such switch.
const BRIDGE_FILTERING_V6: &str = "/proc/sys/net/bridge/bridge-nf-call-ip6tables";
const COMMENT: &str = "coracle-pods";

pub async fn switch_on() -> Result<(), Error> {
    if !Path::new(BRIDGE_FILTERING).exists()
        && let Some(modprobe) = find_program("modprobe")
    {
        // Whether it worked is seen below.
        Command::new(modprobe).arg("br_netfilter").output().await.ok();
    }
    switched_off()?.try_for_each(|switch| fs::write(switch, "1").map_err(|cause| Error::Switch { switch, cause }))
}

/// What [`switch_on`] would meet if it loaded no module. Changes nothing.
pub fn check_switches() -> Result<(), Error> {
    let is_stuck = |switch: &&str| access(*switch, Access::WRITE_OK) == Err(Errno::ROFS);
    switched_off()?.find(is_stuck).map_or(Ok(()), |switch| Err(Error::Switch { switch, cause: Errno::ROFS.into() }))
}

fn switched_off() -> Result<impl Iterator<Item = &'static str>, Error> {
    if !Path::new(BRIDGE_FILTERING).exists() {
        return Err(Error::NoBridgeFiltering);
    }
    let v6 = Some(BRIDGE_FILTERING_V6).filter(|switch| Path::new(switch).exists());
    let all = [FORWARDING, BRIDGE_FILTERING].into_iter().chain(v6);
    Ok(all.filter(|switch| !fs::read(switch).is_ok_and(|value| value.starts_with(b"1"))))
}

/// Merely asking the legacy program would make the kernel load its tables.
pub fn has_legacy_iptables() -> bool {
    fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|tables| tables.contains("filter"))
}

/// An accept in our table does not undo a drop in another. So where iptables drops what is forwarded, as Docker and ufw
/// have it do, pods get an exception there.
pub async fn exempt(pods: Ipv4Net) {
    edit_iptables(|listing| missing(listing, pods)).await;
}

pub async fn revoke() {
    let ours = |rule: &&str| rule.contains(&format!(" --comment {COMMENT} "));
    edit_iptables(|listing| listing.lines().filter(ours).map(|rule| rule.replacen("-A", "-D", 1)).collect()).await;
}

/// `commands` says what to do, given the rules that there are.
async fn edit_iptables(commands: impl Fn(&str) -> Vec<String>) {
    let names = ["iptables"].into_iter().chain(has_legacy_iptables().then_some("iptables-legacy"));
    for program in names.filter_map(find_program) {
        let run = async |arguments: &str| Command::new(&program).arg("-w").args(arguments.split(' ')).output().await;
        let Ok(listing) = run("-S").await else { continue };
        for command in commands(&String::from_utf8_lossy(&listing.stdout)) {
            if !run(&command).await.is_ok_and(|output| output.status.success()) {
                tracing::warn!(
                    "cannot change the exceptions for pods' traffic, because this failed: {} {command}",
                    program.display()
                );
            }
        }
    }
}

/// The iptables commands that `listing` still needs. Neighbours get no way to pods but through Services and host ports.
/// The mark is on what other nodes send.
fn missing(listing: &str, pods: Ipv4Net) -> Vec<String> {
    let has = |rule: &str| listing.lines().any(|line| line == rule);
    // Docker keeps a chain for exceptions, which may end in RETURN. Elsewhere the host's own rules go first.
    let (verb, chain) = if has("-A FORWARD -j DOCKER-USER") { ("-I", "DOCKER-USER") } else { ("-A", "FORWARD") };
    if chain == "FORWARD" && !has("-P FORWARD DROP") {
        return Vec::new();
    }
    [
        format!("-s {pods}"),
        format!("-d {pods} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT"),
        format!("-d {pods} -m mark --mark 0x2000/0x2000"),
    ]
    .map(|packets| format!("{chain} {packets} -m comment --comment {COMMENT} -j ACCEPT"))
    .into_iter()
    .filter(|rule| !has(&format!("-A {rule}")))
    .map(|rule| format!("{verb} {rule}"))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_drops_gets_exceptions_and_only_once() {
        let missing = |listing: &str| missing(listing, "10.244.0.0/16".parse().unwrap());
        assert!(missing("-P FORWARD ACCEPT\n").is_empty());
        assert!(missing("-P FORWARD DROP\n")[0].starts_with("-A FORWARD -s 10.244.0.0/16"));
        let docker = "-P FORWARD DROP\n-A FORWARD -j DOCKER-USER\n";
        let added = missing(docker);
        assert!(added.len() == 3 && added.iter().all(|command| command.starts_with("-I DOCKER-USER")));
        assert!(missing(&format!("{docker}{}", added.join("\n").replace("-I ", "-A "))).is_empty());
    }
}

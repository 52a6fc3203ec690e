//! Judges programs, ports, the disk, the clock and certificates.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use super::{Finding, fault, unknown, warning};

/// When Kubernetes 1.34 came out, on 27 August 2025. No clock that is right is earlier.
const EARLIEST: Timestamp = Timestamp::constant(1_756_252_800, 0);
const SKEW: SignedDuration = SignedDuration::from_mins(5);
const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// What `statfs` calls the file systems that cannot hold an overlay's upper layer.
const UNFIT: [(u32, &str); 2] = [(0x794c_7630, "overlayfs"), (0x6969, "NFS")];
const SET_CLOCK: &str = "run `timedatectl set-ntp true`, or install chrony";

/// The first two numbers of the first word that is a version.
pub fn version(text: &str) -> Option<(u32, u32)> {
    text.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split(['.', '-', '~']).map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    })
}

#[derive(Default)]
pub struct Programs {
    /// What a start would be refused for.
    pub obstacles: Vec<Finding>,
    /// What `containerd --version` prints, if Coracle is to start one.
    pub containerd: Option<String>,
    pub lacks_iptables: bool,
    pub lacks_public_authorities: bool,
}

impl Programs {
    pub fn judge(&self) -> Vec<Finding> {
        let old = self.containerd.as_deref().and_then(version).filter(|version| *version < (1, 6));
        let old =
            old.map(|(major, minor)| fault(format!("containerd {major}.{minor} is too old; install 1.6 or later")));
        let helpful = [
            (self.lacks_iptables, "iptables", "host ports need"),
            (self.lacks_public_authorities, "ca-certificates", "pulls from public registries need"),
        ];
        let helpful = helpful.into_iter().filter(|(lacks, ..)| *lacks).map(|(_, package, need)| {
            warning(format!("{need} {package}: install it (on Debian or Ubuntu: apt-get install {package})"))
        });
        self.obstacles.iter().cloned().chain(old).chain(helpful).collect()
    }
}

/// One that could not be had.
pub struct Port {
    pub number: u16,
    /// What a start would say.
    pub refusal: String,
    /// Whether the Coracle that runs on the data directory has it. `None` if only root can tell.
    pub is_ours: Option<bool>,
    /// Otherwise only Ingress waits for it.
    pub is_needed: bool,
}

impl Port {
    pub fn judge(&self) -> Option<Finding> {
        match self.is_ours {
            Some(true) => None,
            Some(false) if self.is_needed => Some(fault(&self.refusal)),
            Some(false) => Some(warning(&self.refusal)),
            None => {
                Some(unknown(format!("only root can tell whether Coracle can have port {}; use sudo", self.number)))
            }
        }
    }
}

/// Amounts are in bytes.
#[derive(Clone, Default)]
pub struct Disk {
    pub data_dir: PathBuf,
    pub free: i64,
    pub is_out_of_inodes: bool,
    /// Its kind, if images are to be kept there.
    pub kind: Option<u32>,
    pub evict_below: i64,
    pub collect_below: i64,
}

impl Disk {
    pub fn judge(&self) -> Vec<Finding> {
        let Self { data_dir, free, .. } = self;
        let cure = "make room, or give a --data-dir on another disk";
        let tight = |harm| format!("{data_dir:?} has {} MiB free, so {harm}; {cure}", free >> 20);
        let room = match *free {
            _ if self.is_out_of_inodes => Some(fault(format!("{data_dir:?} has no free inodes; {cure}"))),
            ..0x10_0000 => Some(fault(tight("writes would fail"))),
            free if free < self.evict_below => Some(fault(tight("pods would be evicted (--evict-below-disk)"))),
            free if free < self.collect_below => Some(warning(tight("images would be removed (--collect-below-disk)"))),
            _ => None,
        };
        let unfit = UNFIT.iter().find(|(kind, _)| Some(*kind) == self.kind).map(|(_, name)| {
            fault(format!("{data_dir:?} is on {name}, where containers cannot start; mount a volume there, or give another --data-dir"))
        });
        room.into_iter().chain(unfit).collect()
    }
}

pub struct Time {
    pub now: Timestamp,
    pub last_write: Option<Timestamp>,
    /// `None` where no systemd tells.
    pub is_synchronized: Option<bool>,
}

impl Time {
    pub fn judge(&self) -> Vec<Finding> {
        let now = self.now.strftime("%F %R UTC");
        Vec::from_iter(match self.is_synchronized {
            _ if self.now < EARLIEST => Some(fault(format!("it says {now}, which is long past; {SET_CLOCK}"))),
            Some(true) => None,
            _ if self.last_write.is_some_and(|written| written.duration_since(self.now) > SKEW) => {
                Some(warning(format!("it says {now}, which is before the cluster's last write; {SET_CLOCK}")))
            }
            Some(false) => {
                Some(warning(format!("it is not synchronized, and machines must agree on the time; {SET_CLOCK}")))
            }
            None => Some(unknown(format!("it says {now}, and no timedatectl tells whether it is synchronized"))),
        })
    }
}

pub enum Certificate {
    Expires { what: String, at: Timestamp, cure: &'static str },
    Unusable(Finding),
}

impl Certificate {
    pub fn judge(&self, now: Timestamp) -> Option<Finding> {
        match self {
            Self::Unusable(finding) => Some(finding.clone()),
            Self::Expires { what, at, cure } => match (at.duration_since(now), at.strftime("%F")) {
                (left, day) if left.is_negative() => Some(fault(format!("{what} expired on {day}; {cure}"))),
                (left, day) => (left < NOTICE).then(|| warning(format!("{what} expires on {day}; {cure}"))),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fault, Unknown, Warning};
    use super::super::assert_found;
    use super::*;

    fn at(day: &str) -> Timestamp {
        format!("{day}T00:00:00Z").parse().unwrap()
    }

    #[test]
    fn containerd_is_judged_by_its_version_however_that_is_printed() {
        let judge =
            |printed| Programs { containerd: Some(format!("containerd {printed}")), ..Programs::default() }.judge();
        assert_found(judge("github.com/containerd/containerd 1.4.13~ds1 1.4.13"), &[(Fault, "1.4 is too old")]);
        for fine in ["github.com/containerd/containerd/v2 v2.0.5 fb4c30d", "containerd.io 1.10.0 05044ec", "unknown"] {
            assert_found(judge(fine), &[]);
        }
        assert_found(
            Programs { lacks_iptables: true, ..Programs::default() }.judge(),
            &[(Warning, "install iptables")],
        );
    }

    #[test]
    fn a_port_is_a_fault_only_if_it_is_needed_and_surely_anothers() {
        let judge = |is_ours, is_needed| Port { number: 1, refusal: "in use".into(), is_ours, is_needed }.judge();
        let all = [judge(Some(true), true), judge(Some(false), true), judge(Some(false), false), judge(None, true)];
        assert_found(all.into_iter().flatten(), &[(Fault, "in use"), (Warning, "in use"), (Unknown, "sudo")]);
    }

    #[test]
    fn the_disk_is_judged_by_the_nodes_own_thresholds() {
        let disk =
            Disk { free: 3 << 30, evict_below: 1 << 30, collect_below: 2 << 30, kind: Some(0xef53), ..Disk::default() };
        assert_found(disk.judge(), &[]);
        assert_found(Disk { free: 1500 << 20, ..disk.clone() }.judge(), &[(Warning, "1500 MiB")]);
        assert_found(Disk { free: 9 << 20, ..disk.clone() }.judge(), &[(Fault, "evicted")]);
        let bad = Disk { is_out_of_inodes: true, kind: Some(UNFIT[0].0), ..disk };
        assert_found(bad.judge(), &[(Fault, "inodes"), (Fault, "overlayfs")]);
        assert_found(Disk::default().judge(), &[(Fault, "writes would fail")]);
    }

    #[test]
    fn a_clock_is_doubted_if_it_has_gone_back_or_follows_no_other() {
        let judge =
            |now, is_synchronized| Time { now: at(now), last_write: Some(at("2030-01-01")), is_synchronized }.judge();
        assert_found(judge("1970-01-02", Some(true)), &[(Fault, "1970-01-02")]);
        assert_found(judge("2029-01-01", None), &[(Warning, "last write")]);
        assert_found(judge("2029-01-01", Some(true)), &[]);
        assert_found(judge("2030-01-01", Some(false)), &[(Warning, "set-ntp")]);
        assert_found(judge("2030-01-01", None), &[(Unknown, "synchronized")]);
    }

    #[test]
    fn a_certificate_is_reported_from_a_month_before_its_end() {
        let certificate = Certificate::Expires { what: "it".into(), at: at("2030-03-01"), cure: "renew it" };
        let findings = ["2030-01-01", "2030-02-15", "2030-03-02"].map(|now| certificate.judge(at(now)));
        assert_found(findings.into_iter().flatten(), &[(Warning, "expires on 2030-03-01; renew"), (Fault, "expired")]);
    }
}

//! Judges the kernel: its version, the features that pods need, and its cgroups.

use std::collections::BTreeSet;

use super::host::version;
use super::{Finding, fault, unknown, warning};

const BRIDGE_FILTERING: &str = "br_netfilter";
const TUNNEL: &str = "vxlan";
/// Each module, with the option that builds it.
const FEATURES: [(&str, &str); 15] = [
    ("overlay", "OVERLAY_FS"),
    ("bridge", "BRIDGE"),
    ("veth", "VETH"),
    (BRIDGE_FILTERING, "BRIDGE_NETFILTER"),
    ("nf_tables", "NF_TABLES"),
    ("nf_conntrack", "NF_CONNTRACK"),
    ("nf_conntrack_netlink", "NF_CT_NETLINK"),
    ("nf_nat", "NF_NAT"),
    ("nft_ct", "NFT_CT"),
    ("nft_nat", "NFT_NAT"),
    ("nft_masq", "NFT_MASQ"),
    ("nft_numgen", "NFT_NUMGEN"),
    ("nft_fib_ipv4", "NFT_FIB_IPV4"),
    ("nft_reject_ipv4", "NFT_REJECT_IPV4"),
    (TUNNEL, "VXLAN"),
];

#[derive(Default)]
pub struct Kernel {
    pub release: String,
    pub loaded: BTreeSet<String>,
    /// `modules.builtin` and `modules.dep`. A container usually has neither.
    pub installed: Option<String>,
    /// What it was built with.
    pub config: Option<String>,
    pub has_modprobe: bool,
    /// What a start would say of the switches for forwarding, if it loaded no module.
    pub switches: Option<coracle_network::Error>,
}

impl Kernel {
    /// `None` if nothing tells.
    fn has(&self, module: &str, option: &str) -> Option<bool> {
        let is_set = |to| self.config.as_ref().map(|it| it.lines().any(|line| line == format!("CONFIG_{option}={to}")));
        let file = format!("/{module}.ko");
        let is_listed =
            |list: &String| list.lines().any(|line| line.split(':').next().is_some_and(|it| it.contains(&file)));
        if self.loaded.contains(module) || is_set('y') == Some(true) {
            return Some(true);
        }
        self.installed.as_ref().map(is_listed).or(is_set('m').filter(|is_module| !is_module))
    }

    pub fn judge(&self) -> Vec<Finding> {
        let Self { release, .. } = self;
        let mut findings = Vec::new();
        if version(release).is_some_and(|version| version < (5, 3)) {
            findings.push(fault(format!("Linux {release} is too old; install 5.3 or later")));
        }
        let with = |state| {
            let features = FEATURES.iter().filter(|(module, option)| self.has(module, option) == state);
            Vec::from_iter(features.map(|(module, _)| *module))
        };
        let (mut missing, untold) = (with(Some(false)), with(None));
        let cure = format!(
            "install its modules (on Ubuntu: apt-get install linux-modules-extra-{release}), or another kernel"
        );
        if missing.pop_if(|module| *module == TUNNEL).is_some() {
            findings.push(warning(format!("the kernel lacks vxlan, which nodes on different links need; {cure}")));
        }
        if !missing.is_empty() {
            findings.push(fault(format!("the kernel lacks {}; {cure}", missing.join(", "))));
        }
        if !untold.is_empty() {
            findings.push(unknown(format!("nothing here tells whether the kernel can load {}", untold.join(", "))));
        }
        let loads_it = self.has_modprobe && self.installed.is_some() && !missing.contains(&BRIDGE_FILTERING);
        let stays = |error: &&_| !loads_it || !matches!(error, coracle_network::Error::NoBridgeFiltering);
        findings.extend(self.switches.as_ref().filter(stays).map(fault));
        findings
    }
}

pub struct Cgroups {
    pub is_unified: bool,
    pub controllers: BTreeSet<String>,
    pub is_read_only: bool,
}

impl Cgroups {
    pub fn judge(&self) -> Vec<Finding> {
        // In the second version, devices have no controller.
        let needed = ["cpu", "memory", "pids"].into_iter().chain((!self.is_unified).then_some("devices"));
        let missing = needed.filter(|name| !self.controllers.contains(*name)).map(|name| {
            fault(format!(
                "/sys/fs/cgroup has no {name} controller; \
                 boot with cgroup_enable={name} and without cgroup_disable, or have the container's host delegate it"
            ))
        });
        let read_only = "/sys/fs/cgroup is read-only; mount it writable, or run this container with --privileged";
        missing.chain(self.is_read_only.then(|| fault(read_only))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fault, Unknown, Warning};
    use super::super::assert_found;
    use super::*;

    fn without(lacking: &[&str]) -> Kernel {
        let modules = FEATURES.iter().filter(|(module, _)| !lacking.contains(module));
        let installed =
            modules.map(|(module, _)| format!("kernel/net/{module}.ko.zst: kernel/net/veth.ko\n")).collect();
        Kernel { release: "6.1.0-9-arm64".into(), installed: Some(installed), has_modprobe: true, ..Kernel::default() }
    }

    #[test]
    fn a_feature_may_be_loaded_built_in_or_installed() {
        assert_found(without(&[]).judge(), &[]);
        let lacking = without(&["vxlan", "veth", "nft_nat"]);
        assert_found(
            lacking.judge(),
            &[(Warning, "linux-modules-extra-6.1.0-9-arm64"), (Fault, "lacks veth, nft_nat;")],
        );
        let config = Some("CONFIG_VETH=y\nCONFIG_NFT_NAT=m\n".into());
        assert_found(
            Kernel { loaded: ["vxlan".into()].into(), config, ..lacking }.judge(),
            &[(Fault, "lacks nft_nat;")],
        );
        assert_found(Kernel { release: "4.19.0".into(), ..without(&[]) }.judge(), &[(Fault, "too old")]);
    }

    #[test]
    fn a_container_without_modules_is_not_blamed_for_what_it_cannot_see() {
        assert_found(Kernel::default().judge(), &[(Unknown, "overlay, bridge")]);
        let config = FEATURES[1..].iter().map(|(_, option)| format!("CONFIG_{option}=m\n")).collect();
        let kernel = Kernel { config: Some(config), ..Kernel::default() };
        assert_found(kernel.judge(), &[(Fault, "lacks overlay;"), (Unknown, "load bridge, veth")]);
    }

    #[test]
    fn bridge_filtering_is_missed_only_where_a_start_could_not_load_it() {
        let kernel = Kernel { switches: Some(coracle_network::Error::NoBridgeFiltering), ..without(&[]) };
        assert_found(kernel.judge(), &[]);
        assert_found(Kernel { has_modprobe: false, ..kernel }.judge(), &[(Fault, "modprobe br_netfilter")]);
    }

    #[test]
    fn each_version_of_cgroups_needs_its_controllers() {
        let judge = |is_unified, controllers: &str, is_read_only| {
            Cgroups { is_unified, controllers: controllers.split(' ').map(String::from).collect(), is_read_only }
                .judge()
        };
        assert_found(judge(true, "cpu memory pids", false), &[]);
        assert_found(judge(true, "cpuset cpu io pids", false), &[(Fault, "cgroup_enable=memory")]);
        assert_found(judge(false, "cpu memory pids", true), &[(Fault, "no devices"), (Fault, "read-only")]);
    }
}

//! Looks at the host. It writes no file, takes no lock and loads no module; it holds a free port for an instant.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_ambient::Clock;
use coracle_network::find_program;
use jiff::Timestamp;
use rustix::fs::StatVfsMountFlags;
use rustix::process::Pid;

use super::firewall::Firewall;
use super::host::{Certificate, Disk, Port, Programs, Time};
use super::kernel::{Cgroups, Kernel};
use super::ranges::Ranges;
use super::{Finding, fault, unknown};
use crate::cli::Up;
use crate::credentials::{self, Credentials};
use crate::data_dir::Layout;
use crate::kubeconfig::{self, Kubeconfig};
use crate::parts::{Optional, network, node};
use crate::settings::Settings;
use crate::terms::Terms;
use crate::{address, config, join, up};

/// Where Go programs look for the system's authorities, on the families of Debian, Red Hat, SUSE and Alpine.
const PUBLIC_AUTHORITIES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// A finding in the place of a fact says why that could not be had.
pub struct Facts {
    /// What a start would say of its flags and files.
    pub settings: Vec<Finding>,
    pub node: Option<Node>,
    pub ports: Vec<Port>,
    pub disk: Result<Disk, Finding>,
    pub time: Time,
    pub certificates: Vec<Certificate>,
}

pub struct Node {
    pub programs: Programs,
    pub cgroups: Result<Cgroups, Finding>,
    pub kernel: Kernel,
    pub ranges: Result<Ranges, Finding>,
    pub firewall: Result<Firewall, Finding>,
}

struct Survey {
    flags: Up,
    data: Layout,
    is_root: bool,
    /// Whether the start would be this user's own. A node's is root's.
    has_its_rights: bool,
    /// Otherwise the directory or the flags are those of a node that `join` or `run node` starts.
    is_server: bool,
    /// The Coracle that runs on the directory.
    process: Option<Pid>,
}

impl Facts {
    pub fn gather(mut flags: Up, clock: Clock) -> Result<Self> {
        if !flags.no_node {
            flags.machine.location.take_roots();
        }
        let (data, is_root) = (flags.machine.location.layout()?, rustix::process::geteuid().is_root());
        let is_server = data.ensure_no_other_node().is_ok() && (flags.join.is_none() || !flags.etcd.members.is_empty());
        let (has_its_rights, process) = (is_root || flags.no_node, data.process()?);
        let survey = Survey { flags, data, is_root, has_its_rights, is_server, process };

        let recorded = Settings::read(&survey.data.settings());
        let are_fixed = matches!(recorded, Ok(Some(_)));
        let resolved =
            recorded.and_then(|recorded| Settings::resolve(recorded, &survey.flags, coracle_node::host_name()));
        let resolved = resolved.map_err(|error| survey.blame(error));
        let terms = resolved.as_ref().map(|settings| Terms::new(&survey.flags, settings));
        let terms = terms.map_err(|_| unknown("this depends on the settings"));
        let ports = survey.ports(terms.as_ref().ok());
        let node = (!survey.flags.no_node).then(|| Node {
            programs: survey.programs(),
            cgroups: cgroups(),
            kernel: kernel(),
            ranges: terms.clone().and_then(|terms| ranges(&terms, are_fixed)),
            firewall: terms.and_then(|terms| survey.firewall(&terms)),
        });
        Ok(Self {
            settings: survey.settings(&resolved),
            node,
            ports,
            disk: survey.disk(),
            time: survey.time(clock),
            certificates: survey.certificates(resolved.ok(), clock),
        })
    }
}

impl Survey {
    /// What another user may not read is no fault of the host's.
    fn blame(&self, error: anyhow::Error) -> Finding {
        let is_denied = error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::PermissionDenied);
        if is_denied && !self.has_its_rights { unknown(format!("{error}; use sudo")) } else { fault(error) }
    }

    fn settings(&self, resolved: &Result<Settings, Finding>) -> Vec<Finding> {
        let Self { flags, data, .. } = self;
        let mut checks = vec![data.read_format().map(drop), flags.machine.runtime().map(drop)];
        if self.has_its_rights {
            checks.push(data.check_writable());
            checks.extend(self.is_server.then(|| Kubeconfig::inspect(&self.kubeconfig()).map(drop)));
            checks.push(up::check_audit_log(flags));
        }
        if let Ok(settings) = resolved {
            let terms = Terms::new(flags, settings);
            checks.extend(settings.etcd.iter().map(|etcd| etcd.locate().map(drop)));
            checks.extend((!flags.no_node).then(|| network::check(&terms)));
            checks.push(flags.simulated.check(&terms));
        }
        let mut findings = Vec::from_iter(checks.into_iter().filter_map(Result::err).map(|error| self.blame(error)));
        findings.extend(resolved.clone().err());
        if !self.has_its_rights {
            let file = config::ROOTS_FILE;
            findings.push(unknown(format!("a node is started by root, with root's rights and {file}; use sudo")));
        }
        findings
    }

    fn kubeconfig(&self) -> PathBuf {
        self.flags.kubeconfig.clone().unwrap_or_else(|| self.data.default_kubeconfig())
    }

    fn programs(&self) -> Programs {
        let runtime = self.flags.machine.location.runtime();
        let of_node = runtime.iter().flat_map(coracle_node::obstacles).map(|error| match error {
            coracle_node::Error::NotRoot => unknown("only root can reach the runtime; use sudo"),
            error => fault(error),
        });
        let is_own = runtime.as_ref().is_ok_and(|runtime| runtime.cri_endpoint.is_none());
        Programs {
            obstacles: of_node.chain(coracle_network::obstacle().map(fault)).collect(),
            containerd: is_own.then(|| output("containerd", &["--version"])).and_then(Result::ok),
            lacks_iptables: find_program("iptables").is_none(),
            lacks_public_authorities: !PUBLIC_AUTHORITIES.iter().any(|file| Path::new(file).exists()),
        }
    }

    fn firewall(&self, terms: &Terms) -> Result<Firewall, Finding> {
        if !self.is_root {
            return Err(unknown("only root can read its rules; use sudo"));
        }
        // Asking would load the module. A kernel without modules has no such list, and one without this has no rules.
        let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
        let installed = text(format!("/lib/modules/{}/modules.dep", release())).unwrap_or_default();
        let is_unloaded = installed.contains("/nf_tables.ko") && !modules.contains("nf_tables ");
        let list = |is_there, program, arguments| if is_there { output(program, arguments) } else { Ok(String::new()) };
        let has_legacy = coracle_network::has_legacy_iptables();
        Ok(Firewall {
            ruleset: list(!is_unloaded, "nft", &["--terse", "list", "ruleset"]).map_err(unknown)?,
            legacy: list(has_legacy, "iptables-legacy", &["-w", "-S"]).map_err(unknown)?,
            has_iptables: find_program("iptables").is_some(),
            pods: terms.pod_cidr,
        })
    }

    fn ports(&self, terms: Option<&Terms>) -> Vec<Port> {
        let Self { flags, .. } = self;
        let runs = |part| !flags.no_node && !flags.machine.disable.contains(&part);
        let wanted = [(self.is_server, flags.port, up::OTHER_PORT), (!flags.no_node, node::PORT, up::NO_NODE)];
        let ingress = coracle_network::INGRESS_PORTS.map(|port| (runs(Optional::Ingress), port, "do without Ingress"));
        let wanted = wanted.into_iter().chain(ingress).filter(|(is_wanted, ..)| *is_wanted);
        let refused = wanted.filter_map(|(_, number, alternative)| {
            Some((number, address::listen(flags.machine.bind_address, number, alternative).err()?.to_string()))
        });
        let dns = terms.and_then(network::dns_address).filter(|_| runs(Optional::Dns));
        let dns = dns.and_then(|address| coracle_network::try_dns_port(address).err());

        let own = self.process.map_or(Some(BTreeSet::new()), ports_of);
        let is_hidden = File::open(self.data.running()).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let port = |(number, refusal)| {
            let can_tell = !is_hidden && (self.has_its_rights || number >= 1024);
            let is_ours = own.as_ref().filter(|_| can_tell).map(|own| own.contains(&number));
            Port { number, refusal, is_ours, is_needed: !coracle_network::INGRESS_PORTS.contains(&number) }
        };
        refused.chain(dns.map(|error| (coracle_network::DNS_PORT, error.to_string()))).map(port).collect()
    }

    fn disk(&self) -> Result<Disk, Finding> {
        let data_dir = self.data.0.clone();
        let images = Some(data_dir.join("containerd")).filter(|folder| folder.exists());
        let nearest = data_dir.ancestors().find(|path| path.exists()).unwrap_or(&data_dir);
        let room =
            coracle_node::disk(nearest).map_err(|error| unknown(format!("cannot measure {nearest:?}: {error}")))?;
        let keeps_images = self.flags.machine.location.runtime().is_ok_and(|it| it.cri_endpoint.is_none());
        let limits = (!self.flags.no_node).then(|| self.flags.machine.node.limits());
        let kind = rustix::fs::statfs(images.as_deref().unwrap_or(nearest)).map(|it| it.f_type as u32);
        Ok(Disk {
            free: room.available,
            // Some file systems make them as they go, and count none.
            is_out_of_inodes: room.inodes > 0 && room.free_inodes == 0,
            kind: kind.ok().filter(|_| keeps_images && limits.is_some()),
            evict_below: limits.as_ref().map_or(0, |limits| limits.evict_below_disk),
            collect_below: limits.as_ref().map_or(0, |limits| limits.collect_below_disk),
            data_dir,
        })
    }

    fn time(&self, clock: Clock) -> Time {
        let files = [self.data.database(), self.data.database().with_extension("db-wal"), self.data.membership()];
        let written = files.iter().filter_map(|file| Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok());
        let is_booted = Path::new("/run/systemd/system").exists();
        let answer = is_booted.then(|| output("timedatectl", &["show", "--property=NTPSynchronized", "--value"]).ok());
        Time {
            now: clock.now(),
            last_write: written.max(),
            is_synchronized: answer.flatten().map(|it| it.trim() == "yes"),
        }
    }

    /// The cluster's authority never expires, and its server's certificates are not kept.
    fn certificates(&self, settings: Option<Settings>, clock: Clock) -> Vec<Certificate> {
        let Self { flags, data, .. } = self;
        let mut found = Vec::new();
        let mut note = |what: String, pem: Option<Vec<u8>>, cure| {
            let at = pem.and_then(|pem| coracle_tls::expiry(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)));
            found.extend(at.map(|at| Certificate::Expires { what, at, cure }));
        };
        let etcd = settings.and_then(|settings| settings.etcd).unwrap_or_default();
        for file in etcd.certificates().chain(flags.machine.registries.registry_ca.iter().map(|(_, file)| file)) {
            note(format!("{file:?}"), fs::read(file).ok(), "replace it, and start Coracle again");
        }
        // A start writes a new one.
        if let Some(file) = data.announced_kubeconfig().filter(|_| self.process.is_some()) {
            let content = kubeconfig::read(&file).unwrap_or_default();
            let own = kubeconfig::entries(&content, "users").iter().find(|user| user["name"] == kubeconfig::USER);
            let pem = own.and_then(|own| BASE64_STANDARD.decode(own["user"]["client-certificate-data"].as_str()?).ok());
            note(format!("the certificate in {file:?}"), pem, "start Coracle again, which renews it");
        }
        let joined = join::node_certificate(data);
        let pem = joined.as_ref().ok().and_then(|pem| Some(pem.clone()?.into()));
        note("this node's certificate".into(), pem, "run `coracle join`, with a new --token once it has expired");

        let keys = || {
            if data.authority()[0].try_exists().map_err(|it| anyhow::Error::new(it).context("cannot read the keys"))? {
                // For a cluster that is not new, it only loads.
                Credentials::load_or_create(data, false, clock, tokio::sync::watch::channel(Ipv4Addr::LOCALHOST).1)?;
                credentials::keyring(data.encryption_keys())?;
            }
            Ok(())
        };
        let unusable = [joined.map(drop), keys()].into_iter().filter_map(Result::err);
        found.extend(unusable.map(|error| Certificate::Unusable(self.blame(error))));
        found
    }
}

fn ranges(terms: &Terms, are_fixed: bool) -> Result<Ranges, Finding> {
    let routes = coracle_network::others_routes(coracle_node::BRIDGE);
    let routes = routes.map_err(|error| unknown(format!("cannot read the routes: {error}")))?;
    // Another network plugin has routes of its own to pods.
    let pods = terms.runs(Optional::PodNetwork).then_some(("--pod-cidr", terms.pod_cidr));
    Ok(Ranges { own: pods.into_iter().chain([("--service-cidr", terms.service_cidr)]).collect(), are_fixed, routes })
}

fn cgroups() -> Result<Cgroups, Finding> {
    let mount = Path::new(coracle_node::CGROUPS);
    if ["cgroup.controllers", "cpu/cgroup.procs"].iter().any(|file| mount.join(file).try_exists().is_err()) {
        return Err(unknown(format!("this user cannot look into {mount:?}; use sudo")));
    }
    let unified = text(mount.join("cgroup.controllers"));
    let controllers = match &unified {
        Some(names) => names.split_whitespace().map(String::from).collect(),
        None => names_in(mount).into_iter().filter(|name| mount.join(name).join("cgroup.procs").exists()).collect(),
    };
    // In the first version, the folder that holds the hierarchies is itself read-only.
    let hierarchy = if unified.is_some() { mount.into() } else { mount.join("cpu") };
    let is_read_only = rustix::fs::statvfs(&hierarchy).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    Ok(Cgroups { is_unified: unified.is_some(), controllers, is_read_only })
}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into()
}

fn kernel() -> Kernel {
    let release = release();
    let list = |name| text(format!("/lib/modules/{release}/modules.{name}"));
    let own_config = File::open("/proc/config.gz").and_then(|it| io::read_to_string(flate2::read::GzDecoder::new(it)));
    Kernel {
        loaded: names_in(Path::new("/sys/module")),
        installed: list("builtin").zip(list("dep")).map(|(built_in, modules)| built_in + &modules),
        config: own_config.ok().or_else(|| text(format!("/boot/config-{release}"))),
        has_modprobe: find_program("modprobe").is_some(),
        switches: coracle_network::check_switches().err(),
        release,
    }
}

/// The TCP ports at which a process listens.
fn ports_of(process: Pid) -> Option<BTreeSet<u16>> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).ok()?.flatten();
    let sockets = BTreeSet::from_iter(descriptors.filter_map(|it| fs::read_link(it.path()).ok()));
    let port = |row: &str| {
        let [_, local, _, "0A", _, _, _, _, _, inode, ..] = Vec::from_iter(row.split_whitespace())[..] else {
            return None;
        };
        let is_own = sockets.contains(Path::new(&format!("socket:[{inode}]")));
        u16::from_str_radix(local.split_once(':')?.1, 16).ok().filter(|_| is_own)
    };
    Some(text("/proc/net/tcp")?.lines().filter_map(port).collect())
}

fn text(file: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(file).ok()
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name().to_string_lossy().into()).collect()
}

fn output(program: &str, arguments: &[&str]) -> Result<String, String> {
    let file = find_program(program).ok_or(format!("{program} was not found"))?;
    let output =
        Command::new(file).args(arguments).output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let [said, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() {
        Ok(said)
    } else {
        Err(format!("{program} failed: {}", complaint.lines().next().unwrap_or_default()))
    }
}

//! A start that cannot work ends at once, gives the cause and the cure, and changes nothing.

use crate::host::{AS_NOBODY, Host, assert_says};

/// Files, rules, links and a runtime: all that a start could leave behind.
const STATE: &str = "find /var/lib /var/log /run -xdev -printf '%p %s %m %T@\\n' | sort
                     nft list ruleset; ip -o link | cut -d' ' -f2; cat /proc/sys/net/ipv4/ip_forward
                     busybox pidof containerd || true";

#[track_caller]
fn refused(host: &Host, start: &str, phrases: &[&str]) {
    let before = host.run(STATE);
    assert_says(&host.refused(start), phrases);
    assert_eq!(host.run(STATE), before, "{start}");
}

#[test]
fn a_port_in_use() {
    for port in ["6443", "10250"] {
        let host = Host::new();
        host.run(&format!("busybox httpd -p 0.0.0.0:{port}"));
        refused(&host, "coracle up", &[port, "in use"]);
    }
}

#[test]
fn a_locked_data_directory() {
    let host = Host::new();
    let mut first = host.spawn("mkdir /var/lib/coracle; flock /var/lib/coracle sh -c 'echo locked; read never'");
    assert_eq!(first.line().unwrap(), "locked");
    refused(&host, "coracle up", &["/var/lib/coracle", "another", "--data-dir"]);
}

#[test]
fn an_unwritable_data_directory() {
    let host = Host::new();
    host.run("mkdir /var/lib/coracle /var/lib/frozen; mount -t tmpfs -o ro tmpfs /var/lib/frozen");
    refused(&host, "coracle up --data-dir /var/lib/frozen", &["/var/lib/frozen", "Read-only", "--data-dir"]);
    let start = format!("{AS_NOBODY} coracle up --no-node --data-dir /var/lib/coracle");
    refused(&host, &start, &["/var/lib/coracle", "Permission denied", "--data-dir"]);
}

#[test]
fn a_data_directory_of_a_newer_format() {
    let host = Host::new();
    host.run("mkdir /var/lib/coracle; echo 99 >/var/lib/coracle/format");
    refused(&host, "coracle up", &["/var/lib/coracle", "newer"]);
}

#[test]
fn a_missing_program() {
    let host = Host::new();
    for (program, package) in [
        ("containerd", "containerd"),
        ("runc", "runc"),
        ("nft", "nftables"),
        ("host-local", "containernetworking-plugins"),
    ] {
        let copies = format!("PATH=$PATH:/opt/cni/bin:/usr/lib/cni:/usr/libexec/cni type -ap {program}");
        let hidden = format!("for copy in $({copies}); do mount --bind /dev/null $copy; done");
        let start = format!("unshare --mount bash -c '{hidden}; exec coracle up'");
        refused(&host, &start, &[program, &format!("apt-get install {package}")]);
    }
}

#[test]
fn no_root_without_no_node() {
    let host = Host::new();
    host.run("install -d -o 65534 /var/lib/mine");
    let start = format!("{AS_NOBODY} coracle up --data-dir /var/lib/mine --kubeconfig /var/lib/mine/kubeconfig");
    refused(&host, &start, &["root", "sudo", "--no-node"]);
    assert!(host.spawn(&format!("{start} --no-node 2>/dev/null")).line().unwrap().starts_with("ready"));
}

#[test]
fn a_runtime_that_is_not_there() {
    let host = Host::new();
    refused(&host, "coracle up --cri-endpoint unix:///run/none.sock", &["/run/none.sock", "--cri-endpoint"]);
    refused(&host, "coracle image import - </dev/null", &["not running", "coracle up"]);
}

//! Coracle as an installed tool: detached, under its units, examined, and merged into a user's kubeconfig.

use serde_json::{Value, json};

use crate::cluster::{Cluster, shell};
use crate::host::{AS_NOBODY, Host, assert_says};

#[test]
fn a_detached_start_returns_when_ready_or_with_the_servers_own_error() {
    let host = Host::new();
    host.run(
        "printf 'no-node: true\\ndata-dir: /var/lib/mine\\nlog-format: json\\n' >/run/config; busybox httpd -p 6443",
    );
    let coracle = "CORACLE_CONFIG=/run/config coracle";
    assert_says(&host.refused(&format!("{coracle} up --detach")), &["port 6443 is in use", "before it was ready"]);

    let started = host.attempt(&format!("{coracle} up --detach --port 7443 --kubeconfig $KUBECONFIG"), "");
    assert!(started.code == Some(0) && started.stdout.starts_with("ready at https://127.0.0.1:7443"), "{started:#?}");
    assert_says(&started.stderr, &["/var/lib/mine/coracle.log"]);
    host.run("kubectl get serviceaccount default");
    assert_says(&host.refused(&format!("{coracle} up --detach")), &["locked by another coracle"]);
    let log: Value = serde_json::from_str(&host.run("cat /var/lib/mine/coracle.log")).unwrap();
    assert!(log["level"] == "ERROR" && log["message"].as_str().unwrap().starts_with("port 6443"), "{log}");

    let save = format!("{coracle} snapshot save /run/saved");
    assert_eq!(host.attempt(&save, "").stderr, "");
    assert_says(&host.run(&format!("script -qec '{save}' /dev/null")), &["Taking the snapshot (", "\r\x1b[KSaved"]);
    host.run(&format!("{coracle} down"));
    host.refused("kubectl get serviceaccount default");
    let restored = host.run(&format!("script -qec '{coracle} snapshot restore /run/saved' /dev/null"));
    assert_says(&restored, &["Reading the snapshot [", "Restoring into SQLite", "Restored"]);
    host.run(&format!("{coracle} reset --yes; test ! -e /var/lib/mine"));
}

#[test]
fn the_units_leave_pods_running_unless_the_machine_shuts_down_and_doctor_does_not_blame_coracle() {
    let cluster = Cluster::new();
    let mut container =
        shell("main", "trap 'echo stopped >/log/pod; exit' TERM; echo started >/log/pod; sleep 999 & wait");
    container["volumeMounts"] = json!([{"name": "log", "mountPath": "/log"}]);
    let volumes = json!([{"name": "log", "hostPath": {"path": "/var/log"}}]);
    cluster.create_pod("p", json!({"containers": [container], "volumes": volumes}));
    cluster.eventually("cat /var/log/pod", "started");

    assert_says(&cluster.run("coracle doctor --evict-below-disk 0"), &["ok       ranges", "ok       ports"]);
    let unprivileged = cluster.run(&format!("{AS_NOBODY} coracle doctor --evict-below-disk 0"));
    assert_says(&unprivileged, &["unknown  ports", "unknown  firewall", "use sudo"]);
    assert_says(
        &cluster.run("script -qec 'examples/make-image a:v1 | coracle image import -' /dev/null"),
        &["Importing"],
    );

    // There is no systemd here: this runs what the units would, with a stand-in for its answer.
    let stop = |state: &str| {
        cluster.run(&format!(
            "printf '#!/bin/sh\\necho {state}; exit 1' >/run/bin/systemctl; chmod +x /run/bin/systemctl
             sed -n 's/^ExecStop\\(Post\\)\\?=//p' packaging/*.service | sh -e; cat /var/log/pod"
        ))
    };
    assert_eq!([stop("degraded"), stop("stopping")], ["started", "stopped"]);
}

#[test]
fn doctor_names_each_fault_with_its_cure_and_changes_nothing() {
    let host = Host::new();
    host.run(
        "busybox httpd -p 6443; ip route add 10.244.7.0/24 via 192.168.77.1; iptables -P INPUT DROP
         mkdir /var/lib/small; mount -t tmpfs -o size=8m tmpfs /var/lib/small",
    );
    let state = "find /var/lib /var/log /run -path /run/source -prune -o -printf '%p %s %T@\\n' | sort; nft -s list ruleset; cat /proc/sys/net/ipv4/ip_forward";
    let before = host.run(state);
    let report = host.attempt("coracle doctor --data-dir /var/lib/small/data", "");
    assert_eq!((report.code, &*report.stderr), (Some(1), "coracle: this host has 4 faults"), "{}", report.stdout);
    assert_says(
        &report.stdout,
        &["with --port", "give --pod-cidr 10.200.0.0/16", "8 MiB free", "-i coracle0 -j ACCEPT"],
    );
    assert_eq!(host.run(state), before);
    let cure = report.stdout.split('`').find(|part| part.contains("-i coracle0")).unwrap();
    let doctor = "coracle doctor --detach --port 7443 --pod-cidr 10.200.0.0/16 --evict-below-disk 0";
    // The name server has an address of its own, so only a program that listens at every address is in its way.
    host.run(&format!("{cure}; busybox httpd -p 127.0.0.1:10253; {doctor}"));
    host.run("setsid -f openssl s_server -dtls -nocert -quiet -accept 0.0.0.0:10253 >/dev/null 2>&1");
    host.eventually(&format!("{doctor} | grep -c 'FAULT.*10253' || true"), "1");
}

#[test]
fn under_sudo_the_kubeconfig_is_written_as_the_user_and_only_where_that_user_may() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start("--no-node");
    cluster.run(
        "install -d -o 4321 -g 4321 /var/lib/ann; mkdir /var/lib/roots; echo 'kind: Config' >/var/lib/roots/file
         { cat /etc/passwd; echo 'ann:x:4321:4321::/var/lib/ann:/bin/sh'; } >/run/passwd; mount --bind /run/passwd /etc/passwd",
    );
    let merge = "env -u KUBECONFIG SUDO_UID=4321 coracle kubeconfig";
    assert_says(&cluster.run(merge), &["/var/lib/ann/.kube/config"]);
    assert_eq!(cluster.run("stat -c '%u %g %a' /var/lib/ann/.kube{,/config}"), "4321 4321 700\n4321 4321 600");
    cluster.run("kubectl --kubeconfig /var/lib/ann/.kube/config get namespace default");
    for target in ["file", "new"] {
        let refusal = cluster.refused(&format!("ln -sf /var/lib/roots/{target} /var/lib/ann/.kube/config; {merge}"));
        assert_says(&refusal, &["Permission denied"]);
    }
    assert_eq!(cluster.run("cat /var/lib/roots/*"), "kind: Config");
}

#[test]
fn a_user_is_told_when_a_command_takes_sudo_and_only_then() {
    let host = Host::new();
    assert_says(&host.refused("coracle kubeconfig"), &["no server has started", "`coracle up` first"]);
    assert_says(&host.run("SUDO_UID=4321 coracle up --no-node --detach"), &["`sudo coracle kubeconfig`"]);
    for command in ["down", "reset --yes", "kubeconfig"] {
        assert_says(&host.refused(&format!("{AS_NOBODY} env HOME=/nowhere coracle {command}")), &["use sudo"]);
    }
    assert_says(&host.refused("coracle kubeconfig --kubeconfig /run/new"), &["--into"]);
    host.run(&format!("{AS_NOBODY} coracle down --data-dir /nowhere; coracle down"));
}

#[test]
fn doctor_names_a_wrong_flag_once() {
    let flags = "--bind-address 192.168.77.99 --audit-log /var/log --etcd https://127.0.0.1:2379 --etcd-ca /missing";
    let report = Host::new().attempt(&format!("coracle doctor --evict-below-disk 0 {flags}"), "");
    assert_eq!(report.stderr, "coracle: this host has 3 faults", "{}", report.stdout);
    assert_says(&report.stdout, &["`ip address`", "--audit-log \"/var/log\" is a directory", "--etcd-ca"]);
}

//! `coracle down` and `coracle reset`.

use serde_json::json;

use crate::cluster::{Cluster, shell};
use crate::host::{Host, assert_says};

const HOST: &str = "findmnt -rn -o TARGET; ip -o address; ip -o link | cut -d' ' -f2; ip -4 route show table all
                    nft list tables | grep coracle || true; iptables -S; ls /run | grep coracle || true
                    find /sys/fs/cgroup -name 'kubepods*'; busybox ps -o comm | grep -e containerd -e coracle -e httpd || true";

/// A host that drops what it forwards, as it was before Coracle, and with a pod that notes its end in a volume.
/// Pods' files and volumes have disks of their own.
fn cluster() -> (Cluster, String) {
    let mut cluster = Cluster::on(Host::new());
    cluster.run("for disk in /var/lib/coracle/{pods,volumes}; do mkdir -p $disk; mount -t tmpfs tmpfs $disk; done");
    let before =
        cluster.run(&format!("iptables -P FORWARD DROP; sysctl -qw net.ipv6.conf.all.disable_ipv6=1 || true; {HOST}"));
    // Before the start, at which the node looks for what pods have left.
    cluster.run("mkdir /var/lib/coracle/pods/mine");
    cluster.start("");
    cluster.import("hello:v1");
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    cluster.create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim}),
    );
    let container = |name: &str, pause: u8| {
        let mut container =
            shell(name, &format!("trap 'sleep {pause}; echo {name} >>/data/log; exit' TERM; sleep 999 & wait"));
        container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        container
    };
    let (mut main, mut sidecar) = (container("main", 3), container("sidecar", 0));
    main["lifecycle"] = json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hook >>/data/log"]}}});
    sidecar["restartPolicy"] = "Always".into();
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"initContainers": [sidecar], "containers": [main], "volumes": volumes});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}));
    cluster.await_ready("p");
    (cluster, before)
}

#[test]
fn down_gives_pods_their_hooks_and_grace_whether_or_not_coracle_runs_and_up_brings_them_back() {
    let (mut cluster, before) = cluster();
    let log = "cat /var/lib/coracle/volumes/*/log | xargs";
    cluster.run("coracle down");
    assert_eq!([cluster.run(log), cluster.run(HOST)], ["hook main sidecar", &before]);

    cluster.start("");
    cluster.await_status("p", "/containerStatuses/0/restartCount", 1);
    cluster.await_ready("p");
    cluster.stop("KILL");
    cluster.run("coracle down; coracle down");
    assert_eq!([cluster.run(log), cluster.run(HOST)], ["hook main sidecar hook main sidecar", &before]);
}

#[test]
fn reset_asks_first_and_removes_only_what_is_coracles() {
    let (cluster, before) = cluster();
    cluster.run("cd /var/lib/coracle; mkdir {.,containerd,server,volumes}/mine /var/log/pods/other_pod_1");
    cluster.run("echo '{' | tee /var/lib/coracle/{settings,mounts}.json");
    for answer in ["", "no\n"] {
        let refused = cluster.attempt("coracle reset", answer);
        assert_says(&refused.stderr, &["_default_data", "nothing was removed"]);
    }
    cluster.run("kubectl exec p -c main -- true");
    assert_eq!(cluster.attempt("coracle reset", "yes\n").code, Some(0));
    assert_eq!(cluster.run(HOST), before);
    let left =
        "find /var/lib/coracle /var/log/pods /var/log/containers -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | xargs";
    let others = "containerd containerd/mine mine other_pod_1 pods pods/mine server server/mine volumes volumes/mine";
    assert_eq!(cluster.run(left), others);
    cluster.run("coracle reset --yes --data-dir /var/log; test -e /var/log/pods");
}

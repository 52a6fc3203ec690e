//! Saving a cluster, and opening what this and earlier releases have stored.

use crate::cluster::Cluster;
use crate::host::{Host, assert_says};
use crate::servers::{ETCD_TLS, certify_etcd};

const FIXTURES: &str = "crates/coracle/tests/fixtures";
const QUIET: &str = "--no-node --disable scheduler,controllers";
/// Every object but those that say where the servers are, without the versions that a restore changes.
const OBJECTS: &str = "kubectl get -A -o yaml --show-managed-fields \"$(kubectl api-resources -o name --verbs watch |
                         grep -v endpoint | paste -sd,)\" 2>/dev/null | grep -v '^ *resourceVersion:'";

/// An etcd that asks for a client certificate. Returns the flags for it.
fn etcd(host: &Host) -> String {
    host.run(&certify_etcd("IP:127.0.0.1"));
    host.run(
        "cd /run/home
         etcd --{listen,advertise}-client-urls=https://127.0.0.1:2379 \
           --cert-file etcd.crt --key-file etcd.key --trusted-ca-file ca.crt --client-cert-auth >/var/log/etcd.log 2>&1 &",
    );
    host.eventually("grep -q 'ready to serve client requests' /var/log/etcd.log", "");
    format!("--etcd https://127.0.0.1:2379 {ETCD_TLS}")
}

#[test]
fn a_snapshot_gives_the_same_objects_in_either_backend_and_old_watchers_list_again() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start(QUIET);
    cluster
        .run("kubectl create -f examples/hello.yaml; kubectl create secret generic s --from-literal k=correct-horse");
    cluster.run("kubectl create service nodeport door --tcp 80 --node-port 30080; cp $KUBECONFIG /run/old");
    let objects = cluster.run(OBJECTS);
    assert_says(&cluster.run("coracle snapshot save /run/snapshot"), &["contents of volumes are not"]);
    assert_says(&cluster.refused("coracle snapshot restore /run/snapshot"), &["locked"]);
    let later = "kubectl create configmap later -o jsonpath={.metadata.resourceVersion}";
    let mut version = cluster.run(later);
    cluster.stop("TERM");

    let etcd = etcd(&cluster);
    assert_says(&cluster.refused(&format!("coracle up {QUIET} {etcd}")), &["is in SQLite", "snapshot restore"]);
    for (preparation, flags) in [("true", ""), ("coracle reset --yes", &*etcd), ("true", "")] {
        cluster.run(&format!("{preparation}; coracle snapshot restore /run/snapshot {flags}"));
        cluster.start(QUIET);
        assert_eq!(cluster.run(OBJECTS), objects);
        let watch =
            format!("kubectl --kubeconfig /run/old get --raw '/api/v1/configmaps?watch=1&resourceVersion={version}'");
        assert_says(&cluster.run(&watch), &["\"code\":410"]);
        assert_says(
            &cluster.refused("kubectl create service nodeport twin --tcp 80 --node-port 30080"),
            &["allocated"],
        );
        version = cluster.run(later);
        cluster.run("coracle snapshot save /run/snapshot.new");
        cluster.stop("TERM");
    }
    assert_eq!(cluster.run("ls /var/lib/coracle/server | xargs"), "ca.crt ca.key encryption.key token.key");
    assert_eq!(cluster.run("grep -rlF $(printf correct-horse | base64) /run/home/default.etcd || true"), "");
    assert_says(&cluster.refused(&format!("coracle up {QUIET} --data-dir /run/other {etcd}")), &["--join"]);

    cluster.run("coracle reset --yes; coracle snapshot restore /run/snapshot.new");
    cluster.run("touch -d '25 hours ago' /var/lib/coracle/server/ca.crt");
    cluster.start(QUIET);
    cluster.run("kubectl get configmap/later secret/s; env -u KUBECONFIG coracle token list");
    cluster.eventually("ls /var/lib/coracle/snapshots | cut -d- -f1", "daily");
}

#[test]
fn a_damaged_or_newer_snapshot_is_refused_before_anything_is_touched() {
    let host = Host::new();
    for (edit, phrase) in [("head -c -9", "damaged"), ("sed '1s/1$/2/'", "format 2"), ("tail -c +3", "not a snapshot")]
    {
        let restore = format!("{edit} {FIXTURES}/format-1.snapshot >/run/bad; coracle snapshot restore /run/bad");
        assert_says(&host.refused(&restore), &[phrase]);
        host.run("test ! -e /var/lib/coracle");
    }
}

#[test]
fn what_each_release_has_stored_opens_whole() {
    let unpack = |name| format!("mkdir /var/lib/coracle; tar -C /var/lib/coracle -xf {FIXTURES}/{name}");
    let mut cluster = Cluster::on(Host::new());
    for preparation in [
        unpack("data-format-1.tar.gz"),
        "coracle snapshot restore /run/before-migration-*".into(),
        unpack("data-format-2.tar.gz"),
        unpack("data-format-3.tar.gz"),
        format!("coracle snapshot restore {FIXTURES}/format-1.snapshot"),
    ] {
        cluster.run(&preparation);
        cluster.start("--no-node");
        let stored = "kubectl get secret/kept service/hello deployment/hello -o 'jsonpath={..data.word} {..clusterIP} {..image}'";
        assert_eq!(cluster.run(stored), "a2VwdA== 10.96.0.77 hello:v1", "{preparation}");
        cluster.run("cp /var/lib/coracle/snapshots/* /run || true; coracle reset --yes");
    }
}

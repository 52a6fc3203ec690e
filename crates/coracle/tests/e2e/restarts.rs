//! Containers outlive Coracle and containerd, and are adopted again.

use std::time::Duration;

use serde_json::json;

use crate::cluster::{Cluster, server, to_host};
use crate::host::{assert_says, until};

const TASKS: &str = "ctr --address /run/coracle/containerd.sock --namespace k8s.io tasks list | sort";
/// A pod that nothing has been written to has not been unready, however briefly.
const VERSIONS: &str = "kubectl get pods -o 'jsonpath={.items[*].metadata.resourceVersion}'";

#[test]
fn a_stop_leaves_containers_serving_and_the_next_start_touches_none() {
    let mut cluster = Cluster::new();
    let address = cluster.deploy();
    let mut probed = server();
    probed["readinessProbe"] = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 60});
    cluster.start_pod("probed", probed);
    let replicas = cluster.replicas(3);
    cluster.await_replies("", &address, &replicas, &to_host("v1"));
    let before = [TASKS, VERSIONS].map(|script| cluster.run(script));
    let request = format!("busybox wget -qO /dev/null http://{address}");
    let traffic = cluster.spawn(&format!("until [ -e /run/enough ]; do {request}; sleep 0.01; done; echo unbroken"));

    for signal in ["TERM", "INT", "KILL"] {
        let (code, took) = cluster.stop(signal);
        assert!(
            signal == "KILL" || (code == Some(0) && took < Duration::from_secs(2)),
            "{signal}: {code:?} after {took:?}"
        );
        cluster.await_replies("", &address, &replicas, &to_host("v1"));
        cluster.start("");
        assert_eq!(cluster.run("kubectl exec probed -- hostname"), "probed");
        assert_eq!([TASKS, VERSIONS].map(|script| cluster.run(script)), before, "after {signal}");
    }

    cluster.run("touch /run/enough");
    assert_eq!(traffic.rest(), "unbroken");

    cluster.run("kubectl exec probed -- kill 1 || true");
    cluster.await_status("probed", "/containerStatuses/0/restartCount", 1);
}

#[test]
fn a_pod_that_was_deleted_while_the_node_was_away_is_removed() {
    let mut cluster = Cluster::new();
    cluster.start_pod("forced", server());
    cluster.start_pod("graceful", server());
    cluster.stop("TERM");
    cluster.start("--no-node");
    cluster.run("kubectl delete pod forced --force --grace-period=0; kubectl delete pod graceful --wait=false");
    cluster.stop("TERM");
    assert_ne!(cluster.traces_of_pods(), "");
    cluster.start("");
    cluster.eventually("kubectl get pods -o name", "");
    until(|| cluster.traces_of_pods(), String::is_empty);
}

#[test]
fn containerd_is_started_again_if_it_dies() {
    let cluster = Cluster::new();
    cluster.start_pod("old", server());
    let before = cluster.run(TASKS);
    // This host's processes are all that can be seen from it.
    cluster.run("kill -KILL $(busybox pidof containerd)");
    cluster.eventually(TASKS, &before);
    cluster.start_pod("new", server());
    assert_eq!(cluster.await_ready("old")["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn the_pods_of_another_data_directory_are_ended_only_once_that_is_removed() {
    let mut cluster = Cluster::new();
    let address = cluster.start_pod("old", server());
    cluster.stop("TERM");
    let refusal = cluster.refused("coracle up --data-dir /var/lib/other");
    assert_says(&refusal, &["/var/lib/coracle still run", "--data-dir"]);
    cluster.run(&format!("busybox wget -qO- http://{address}:8080; rm -r /var/lib/coracle"));

    cluster.start("");
    assert_eq!(cluster.run("busybox pidof httpd || true"), "");
    cluster.import("hello:v1");
    cluster.start_pod("new", server());
}

#[test]
fn an_existing_runtime_is_used_and_its_absence_reported() {
    let mut cluster = Cluster::new();
    cluster.start_pod("old", server());
    cluster.stop("TERM");
    cluster.start("--cri-endpoint unix:///run/coracle/containerd.sock");
    cluster.start_pod("new", server());

    let ready = "kubectl get node e2e -o 'jsonpath={.status.conditions[?(@.type==\"Ready\")].status}'";
    cluster.run("kill -KILL $(busybox pidof containerd)");
    cluster.eventually(ready, "False");
    let _by_hand = cluster.spawn("containerd --config /var/lib/coracle/containerd/config.toml 2>/dev/null");
    cluster.eventually(ready, "True");
    assert_eq!(cluster.run("kubectl exec old -- hostname"), "old");
}

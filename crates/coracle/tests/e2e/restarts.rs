//! Containers outlive Coracle and containerd, and are adopted again.

use std::time::Duration;

use serde_json::json;

use crate::cluster::{Cluster, server, text, to_host};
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

#[test]
fn after_a_reboot_pods_return_with_their_data_and_no_address_stays_taken() {
    let mut cluster = Cluster::new();
    let mut main = server();
    main["volumeMounts"] = json!([{"name": "data", "mountPath": "/data", "subPath": "part"}]);
    main["ports"] = json!([{"containerPort": 8080, "hostPort": 8000}]);
    cluster.create_pod("app", json!({"containers": [main], "volumes": [{"name": "data", "emptyDir": {}}]}));
    cluster.await_ready("app");
    cluster.run("kubectl exec app -- sh -c 'echo kept >/data/note'");

    cluster.stop("KILL");
    // This host's processes are all that can be seen from it.
    cluster.run(
        "kill -KILL $(busybox pidof containerd containerd-shim-runc-v2)
         kill -KILL $(find /sys/fs/cgroup -path '*/kubepods/*' -name cgroup.procs -exec cat {} + | sort -u) || true
         findmnt -rn -o TARGET | grep -e /run/netns/ -e /run/coracle/ | tac | xargs umount --lazy
         rm -rf /run/coracle /run/containerd /var/lib/cni; ip link delete coracle0; nft flush ruleset",
    );
    cluster.start("");
    cluster.await_status("app", "/containerStatuses/0/restartCount", 1);
    let address = text(&cluster.await_ready("app")["status"]["podIP"]);
    let read = "kubectl exec app -- cat /data/note /var/run/secrets/kubernetes.io/serviceaccount/namespace";
    assert_eq!(cluster.run(read), "kept\ndefault");
    assert_eq!(cluster.run("find /run/coracle/addresses -name '10.*' -printf '%f\\n'"), address);
    cluster.eventually("busybox wget -qO- http://192.168.77.10:8000 | grep -o 'on app'", "on app");
    cluster.run("kubectl delete pod app");
    assert_eq!(cluster.traces_of_pods(), "");
}

#[test]
fn a_broken_webhook_for_everything_keeps_neither_the_server_from_starting_nor_pods_from_running() {
    let mut cluster = Cluster::new();
    cluster.start_pod("hook", server());
    cluster.run(
        "kubectl create -f - <<'YAML'
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: broken}
webhooks:
- name: broken.example.com
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig: {service: {namespace: default, name: absent}}
  rules: [{operations: ['*'], apiGroups: ['*'], apiVersions: ['*'], resources: ['*', '*/status']}]
YAML",
    );
    cluster.stop("TERM");
    let tasks = "ctr --address /run/coracle/containerd.sock --namespace k8s.io tasks";
    cluster.run(&format!("for task in $({tasks} list -q); do {tasks} kill --signal KILL $task; done"));
    let running = format!("{tasks} list | grep -c RUNNING || true");
    cluster.eventually(&running, "0");
    cluster.start("");
    cluster.eventually(&running, "2");
    cluster.run("kubectl delete mutatingwebhookconfiguration broken");
    cluster.await_status("hook", "/containerStatuses/0/restartCount", 1);
}

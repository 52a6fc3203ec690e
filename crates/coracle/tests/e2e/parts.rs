//! Parts that are left out, and parts that run in processes of their own.

use serde_json::json;

use crate::cluster::{Cluster, to_host};
use crate::host::{Background, Host, assert_says};

/// Returns the process and its greeting.
fn run(host: &Host, part: &str) -> (Background, String) {
    let mut process =
        host.spawn(&format!("CORACLE_KUBECONFIG=$KUBECONFIG exec coracle run {part} 2>>/var/log/coracle.log"));
    let greeting = process.line().unwrap_or_else(|| panic!("the {part} never got ready"));
    (process, greeting)
}

#[test]
fn five_processes_are_one_cluster() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start("--data-dir /var/lib/server --no-node --disable scheduler,controllers --kubelet-insecure-tls");
    // The node comes before the controller that gives it its addresses.
    let parts = ["node", "proxy", "scheduler", "controllers"].map(|part| run(&cluster, part));
    assert_eq!(
        parts.each_ref().map(|(_, greeting)| greeting.strip_prefix("ready as the ").unwrap()),
        ["node e2e", "proxy of e2e", "kube-scheduler", "kube-controller-manager"]
    );
    assert_says(&run(&cluster, "scheduler").1, &["ready to take over"]);

    cluster.import("hello:v1");
    let (address, pods) = (cluster.deploy(), cluster.replicas(3));
    cluster.await_replies("", &address, &pods, &to_host("v1"));
    assert_says(&cluster.run("kubectl exec deployment/hello -- cat /etc/resolv.conf"), &["nameserver 10.96.0.10"]);
    cluster.run(
        "kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\\.crt}' | cmp - /var/lib/server/server/ca.crt",
    );
    let servers = "kubectl get endpoints/kubernetes endpointslice/kubernetes -o 'jsonpath={..ip} {..port} {..endpoints[*].addresses[0]}'";
    assert_eq!(cluster.run(servers), "192.168.77.10 6443 6443 192.168.77.10");
    let log = cluster.run("cat /var/log/coracle.log");
    assert_says(&log, &["--kubelet-insecure-tls"]);
    assert!(!log.contains("nftables table") && !log.contains("ERROR"), "{log}");

    cluster.run("nft delete table ip coracle-proxy");
    cluster.await_replies("", &address, &pods, &to_host("v1"));
    let elsewhere = "coracle run proxy --kubeconfig $KUBECONFIG --pod-cidr 10.50.0.0/16";
    assert_says(&cluster.refused(elsewhere), &["10.244.0.0/24", "--pod-cidr"]);
    assert_says(&cluster.refused("coracle run proxy --kubeconfig $KUBECONFIG"), &["another `coracle run proxy`"]);
    assert_says(&cluster.refused("coracle run scheduler --kubeconfig /missing"), &["/missing"]);
    assert_says(&cluster.refused("coracle down; coracle up --port 7443"), &["coracle run node", "coracle reset"]);
}

#[test]
fn a_part_whose_user_lacks_rights_ends_and_names_them() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start("--no-node --disable scheduler");
    cluster.run("sed 's/^  user:$/&\\n    as: system:kube-scheduler/' $KUBECONFIG >/run/limited");
    let refusal = cluster.refused("coracle run controllers --kubeconfig /run/limited");
    assert_says(&refusal, &["lacks the rights to", "create pods", "cluster-admin"]);
    assert_eq!(run(&cluster, "scheduler --kubeconfig /run/limited").1, "ready as the kube-scheduler");
}

#[test]
fn a_part_ends_when_its_node_is_later_given_a_range_outside_its_own() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start("--no-node --disable controllers");
    let (mut proxy, _) = run(&cluster, "proxy");
    cluster.create(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "e2e"}, "spec": {"podCIDR": "10.50.0.0/24"}}),
    );
    assert_eq!(proxy.child.wait().unwrap().code(), Some(1));
    assert_says(&cluster.run("cat /var/log/coracle.log"), &["there is no node e2e yet", "10.50.0.0/24", "--pod-cidr"]);
}

#[test]
fn no_part_that_is_left_out_holds_back_the_start() {
    let mut cluster = Cluster::on(Host::new());
    // The controllers are first, while the node has no addresses yet.
    for part in
        "controllers scheduler proxy dns ingress load-balancer network-policy storage metrics pod-network".split(' ')
    {
        cluster.start(&format!("--disable {part}"));
        assert_eq!(cluster.stop("TERM").0, Some(0), "{part}");
    }
}

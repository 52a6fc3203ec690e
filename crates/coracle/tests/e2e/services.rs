//! What the kernel does with the proxy's rules.

use serde_json::json;

use crate::cluster::{Cluster, server, text, to_host};
use crate::host::{assert_says, until};

#[test]
fn a_cluster_ip_refuses_translates_and_masquerades() {
    let cluster = Cluster::new();
    let ports =
        json!([{"name": "web", "port": 80, "targetPort": 8080}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let spec = json!({"selector": {"app": "web"}, "ports": ports});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}));
    let address = text(&cluster.get("service web")["spec"]["clusterIP"]);
    cluster.start_pod("client", server());
    for caller in ["", "kubectl exec client --"] {
        let request = format!("{caller} timeout 2 busybox wget -qO- http://{address}");
        until(|| cluster.attempt(&request, "").stderr, |complaint| complaint.contains("Connection refused"));
    }

    cluster.start_pod("web", server());
    let web = ["web".to_owned()].into();
    cluster.await_replies("", &address, &web, &to_host("v1"));
    // A pod that is sent to itself would drop a packet from its own address.
    cluster.await_replies("kubectl exec web --", &address, &web, &to_host("v1"));

    // Nothing listens on the pod's UDP port, so it counts each datagram that arrives.
    let arrived = "kubectl exec web -- cat /proc/net/snmp | awk '/^Udp: [0-9]/ { print $3 }'";
    cluster.run(&format!("for i in 1 2 3; do echo >/dev/udp/{address}/53; done"));
    cluster.eventually(arrived, "3");

    // The neighbour has no route to pods, so only a masqueraded request can be answered.
    cluster.run("echo outside >/run/home/index.html; nsenter --net=/run/neighbour busybox httpd -p 80 -h /run/home");
    assert_eq!(cluster.run("kubectl exec client -- timeout 20 wget -qO- http://192.168.77.1"), "outside");

    let api = cluster.attempt("kubectl exec client -- sh -c 'timeout 20 nc 10.96.0.1 443 </dev/null'", "");
    assert_eq!(api.code, Some(0), "a pod reaches the API server: {api:?}");

    // The next change finds the table gone, and writes all of it again.
    cluster.run("nft delete table ip coracle; kubectl label pod client app=web --overwrite");
    cluster.await_replies("", &address, &["client".into(), "web".into()].into(), &to_host("v1"));
    cluster.run("kubectl delete service web");
    assert_says(&cluster.run("nft list set ip coracle cluster-ips"), &["10.96.0.1"]);
    until(|| cluster.run("nft list table ip coracle"), |table| !table.contains("10.244.0.2"));
}

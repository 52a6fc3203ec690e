//! `--simulated-nodes`.

use crate::cluster::Cluster;
use crate::host::{Host, assert_says};

const PODS: &str = "kubectl get pods --no-headers -o custom-columns=:.metadata.name,:.status.podIP,:.status.startTime";

#[test]
fn simulated_pods_outlive_a_restart_and_keep_their_addresses_to_themselves() {
    let mut cluster = Cluster::on(Host::new());
    for (flags, says) in [
        ("--simulated-zones a", "--simulated-nodes"),
        ("--simulated-nodes 1 --simulated-resources cpu=lots", "a quantity"),
        ("--simulated-nodes 1 --pod-cidr 100.100.0.0/16", "overlaps 100.64.0.0/10"),
    ] {
        assert_says(&cluster.attempt(&format!("coracle up --no-node {flags}"), "").stderr, &[says]);
    }
    cluster.start("--no-node --simulated-nodes 2 --simulated-zones a,b");
    cluster.run("kubectl create deployment web --image=any --replicas=4; kubectl rollout status deployment/web");
    assert_says(&cluster.refused("kubectl logs deployment/web"), &["is simulated"]);
    assert_says(&cluster.refused("kubectl exec deployment/web -- true"), &["is simulated"]);
    let before = cluster.run(PODS);

    cluster.stop("KILL");
    cluster.start("--no-node --simulated-nodes 3");
    assert_eq!(cluster.run(PODS), before);
    cluster.run("kubectl scale deployment/web --replicas=8; kubectl rollout status deployment/web");
    cluster.eventually(&format!("{PODS} | grep -o '100[.]64[.0-9]*' | sort -u | wc -l"), "8");

    cluster.stop("TERM");
    cluster.start("--no-node");
    assert_eq!(cluster.run("kubectl get nodes -o name"), "");
}

#[test]
fn real_work_stays_off_simulated_nodes() {
    let mut cluster = Cluster::on(Host::new());
    cluster.start("--simulated-nodes 5");
    cluster.run("kubectl create deployment web --image=any --replicas=6");
    cluster.eventually("kubectl get pods --field-selector spec.nodeName=e2e -o name | wc -l", "6");
}

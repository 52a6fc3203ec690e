//! The main job: a Deployment behind a Service, from its creation to its deletion.

use crate::cluster::{Cluster, server, to_host};
use crate::host::{Host, assert_says, until};

#[test]
fn a_deployment_serves_scales_heals_rolls_out_and_goes_away() {
    let cluster = Cluster::new();
    cluster.run("kubectl wait --for=condition=Ready node/e2e --timeout=0");
    let address = cluster.deploy();
    cluster.await_replies("", &address, &cluster.replicas(3), &to_host("v1"));

    cluster.run("kubectl scale deployment hello --replicas=4");
    let before = cluster.replicas(4);
    cluster.await_replies("", &address, &before, &to_host("v1"));
    let client = cluster.start_pod("client", server());
    cluster.await_replies("kubectl exec client --", &address, &before, &format!("Hello {client}, this is v1"));

    // With no probe a request may meet a pod that is leaving or starting, but a retry gets through.
    let victim = before.first().unwrap();
    let request = format!("timeout 1 busybox wget -qO- http://{address}");
    cluster.run(&format!(
        "kubectl delete pod {victim} --wait=false
         for i in $(seq 100); do for try in $(seq 12); do {request} && continue 2; done; exit 1; done"
    ));
    let after = cluster.replicas(4);
    assert_eq!(Vec::from_iter(before.difference(&after)), [victim]);
    cluster.await_replies("", &address, &after, &to_host("v1"));

    cluster.import("hello:v2");
    cluster.run(
        "kubectl set image deployment/hello hello=hello:v2; kubectl rollout status deployment/hello --timeout=120s",
    );
    let updated = cluster.replicas(4);
    cluster.await_replies("", &address, &updated, &to_host("v2"));
    let pod = updated.first().unwrap();
    until(|| cluster.run(&format!("kubectl logs {pod}")), |log| log.contains("url:/"));
    let events = ["Scheduled", "Pulled", "Created", "Started"];
    until(
        || cluster.run(&format!("kubectl describe pod {pod}")),
        |text| events.iter().all(|event| text.contains(event)),
    );

    cluster.run("kubectl delete deployment/hello pod/client");
    cluster.eventually("kubectl get replicasets,pods -o name", "");
    assert_eq!(cluster.traces_of_pods(), "");
}

#[test]
fn scripts_up_shows_three_replicas_and_skips_what_is_there_the_second_time() {
    let host = Host::new();
    for started in ["Starting Coracle", "Coracle is already running"] {
        let output = host.run("CORACLE=/run/bin/coracle scripts/up 2>&1");
        assert_says(&output, &[started, "export KUBECONFIG=/run/home/.kube/coracle"]);
        assert_eq!(
            (output.matches("this is v1 on hello-").count(), output.contains("Installing")),
            (3, false),
            "{output}"
        );
    }
}

//! Real clients do a user's ordinary work, and print what they print on upstream.
//!
//! Each program is named by a variable, which `scripts/test` sets if it could install the program.

use crate::cluster::Cluster;

const CLIENTS: &str = "crates/coracle/tests/clients";

fn prints_what_upstream_does(variable: &str, script: &str, transcript: &str) {
    let program = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must name the program"));
    let (cluster, expected) = (Cluster::new(), format!("{CLIENTS}/generated/{transcript}.txt"));
    let printed = cluster.run(&format!("{CLIENTS}/{script}.sh '{program}' hello:v1"));
    assert_eq!(printed, cluster.run(&format!("cat {expected}")));
}

#[test]
#[ignore = "needs Helm 3"]
fn helm_3() {
    prints_what_upstream_does("CORACLE_TEST_HELM3", "helm", "helm3");
}

#[test]
#[ignore = "needs Helm 4"]
fn helm_4() {
    prints_what_upstream_does("CORACLE_TEST_HELM4", "helm", "helm4");
}

#[test]
#[ignore = "needs kustomize"]
fn kustomize() {
    prints_what_upstream_does("CORACLE_TEST_KUSTOMIZE", "kustomize", "kustomize");
}

#[test]
#[ignore = "needs stern"]
fn stern() {
    prints_what_upstream_does("CORACLE_TEST_STERN", "stern", "stern");
}

#[test]
#[ignore = "needs kubectl 1.20"]
fn kubectl_1_20() {
    prints_what_upstream_does("CORACLE_TEST_OLD_KUBECTL", "kubectl", "kubectl-1.20");
}

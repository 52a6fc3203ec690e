//! `coracle why` on broken and healthy applications, which all run at once.
//!
//! An object's annotation `expect` is `healthy`, or the reason of its cause and then phrases of the answer.

use serde_json::{Value, json};

use crate::cluster::{Cluster, text};
use crate::host::{Host, Outcome, assert_says, until};

const FIXTURES: &str = "crates/coracle/tests/e2e/why";

#[test]
fn names_the_cause_of_each_broken_application_and_blames_no_healthy_one() {
    let cluster = Cluster::new();
    check(&|script| cluster.attempt(script, ""));
    expect(&|script| cluster.attempt(script, ""), 0, "coracle why -n kube-system");
}

/// For a cluster of one node that will be thrown away, and has the image `hello:v1`.
#[test]
#[ignore = "needs another cluster, whose kubeconfig CORACLE_TEST_CLUSTER names"]
fn does_the_same_on_another_cluster() {
    let kubeconfig = std::env::var("CORACLE_TEST_CLUSTER").unwrap();
    check(&|script| {
        let script = format!("coracle() {{ {:?} \"$@\"; }}; {script}", env!("CARGO_BIN_EXE_coracle"));
        let mut command = std::process::Command::new("bash");
        command.args(["-euo", "pipefail", "-c", &script]).env("KUBECONFIG", &kubeconfig);
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).output().unwrap().into()
    });
}

type Shell<'a> = &'a dyn Fn(&str) -> Outcome;

#[track_caller]
fn expect(shell: Shell, code: i32, script: &str) -> String {
    let outcome = shell(script);
    assert_eq!(outcome.code, Some(code), "{script}: {outcome:#?}");
    outcome.stdout + &outcome.stderr
}

/// Creates them all, does to them what YAML cannot, and returns those that expect something.
fn set_up(shell: Shell) -> Vec<Value> {
    let created = expect(
        shell,
        0,
        &format!(
            r#"cd {FIXTURES}
            kubectl create -o json -f setting.yaml
            kubectl wait --for=condition=Established crd/{{widgets,gadgets}}.example.com >/dev/null
            kubectl wait --for=create -n healthy serviceaccount/default >/dev/null
            timeout 60 sh -c 'until kubectl run -n governed a --image=a --dry-run=server 2>&1 | grep -q team
              do sleep 1; done'
            kubectl create -o json $(printf -- '-f %s\n' *.yaml | grep -v setting) 2> >(grep -v ^Warning >&2)"#
        ),
    );
    let objects = serde_json::Deserializer::from_str(&created).into_iter::<Value>().map(Result::unwrap);
    let objects = Vec::from_iter(objects.filter(|it| it["metadata"]["annotations"]["expect"].is_string()));
    let owner = &objects.iter().find(|it| it["metadata"]["name"] == "owner").unwrap()["metadata"];
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner", "uid": owner["uid"]});
    let changes = format!(
        "kubectl patch deployment no-config -p '{}'
         kubectl wait --timeout=120s --for=condition=Ready pod/user
         kubectl delete --wait=false configmaps,pvc,pv,pods,namespaces,crds -l then=delete
         kubectl wait --timeout=120s --for=jsonpath={{.status.replicas}}=1 deployment/lingering
         kubectl delete --wait=false --cascade=foreground deployment/lingering
         kubectl rollout status --timeout=120s deployment/rollout
         kubectl set image deployment/rollout app=hello:v2",
        json!({"metadata": {"ownerReferences": [owner]}})
    );
    expect(shell, 0, &changes);
    objects
}

/// What is amiss in the answer about one object.
fn fault(shell: Shell, object: &Value) -> Option<String> {
    let metadata = &object["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or("default");
    let why = format!("coracle why {}/{} -n {namespace}", text(&object["kind"]), text(&metadata["name"]));
    let (expected, said) = (text(&metadata["annotations"]["expect"]), shell(&why));
    assert!(!said.stdout.contains("correct-horse") && !said.stdout.contains('\u{1b}'), "{said:?}");
    let is_right = match expected.split_once(": ") {
        None => said.code == Some(0) && said.stdout.ends_with("is healthy."),
        Some((reason, phrases)) => {
            let verdict = if reason == "Starting" { "waiting" } else { "broken" };
            said.code == Some(1) && phrases.split(" | ").all(|phrase| said.stdout.contains(phrase)) && {
                let report: Value = serde_json::from_str(&shell(&format!("{why} -o json")).stdout).unwrap();
                report["cause"]["reason"] == reason && report["verdict"] == verdict
            }
        }
    };
    // A healthy application is blamed at no moment of its start either, but for the crash that one begins with.
    let is_spared = namespace != "healthy" || metadata["name"] == "recovered" || !said.stdout.contains("Cause");
    assert!(is_spared, "{why}\n{}", said.stdout);
    (!is_right).then(|| format!("{why}: expected {expected}\n{}{}", said.stdout, said.stderr))
}

fn check(shell: Shell) {
    let mut open = set_up(shell);
    let healthy = open.iter().filter(|it| it["metadata"]["annotations"]["expect"] == "healthy").count();
    let broken = open.len() - healthy;
    assert!(broken >= 60 && healthy >= 15, "{broken} and {healthy}");
    let look = || {
        let mut faults = Vec::new();
        open.retain(|object| fault(shell, object).map(|fault| faults.push(fault)).is_some());
        Vec::from_iter(faults.iter().flat_map(|fault| fault.lines().map(String::from)))
    };
    until(look, Vec::is_empty);

    let list = expect(shell, 1, "coracle why");
    assert_says(&list, &["deployment/no-account", "pod/no-key", "service/typo", "configmap/held", "/unlicensed"]);
    assert!(!list.contains("/shop") && !list.contains("replicaset/") && !list.contains("correct-horse"), "{list}");
    until(|| shell("coracle why -n healthy"), |said| said.code == Some(0));
    assert_says(&expect(shell, 0, "coracle why svc kubernetes"), &["is healthy"]);
    for name in
        ["deploy/paused", "deployments paused", "deployment.apps/paused", "Deployment.v1.apps paused", "wd/owner"]
    {
        assert_says(&expect(shell, 1, &format!("coracle why {name}")), &["Cause: "]);
    }
    assert_says(&expect(shell, 2, "coracle why deploy/pasued"), &["does not exist", r#"Did you mean "paused"?"#]);
    assert_says(&expect(shell, 2, "coracle why deplyo/paused"), &["no kind", r#"Did you mean "deploy"?"#]);
    assert_says(&expect(shell, 2, "coracle why -n helthy"), &[r#"Did you mean "healthy"?"#]);

    // A second file of the list has a context with a namespace, and a user who may only view Deployments.
    let as_viewer = r#"kubectl create role viewer -n quota --verb=get,list --resource=deployments >/dev/null
        kubectl create rolebinding viewer -n quota --role=viewer --serviceaccount=quota:default >/dev/null
        more=$(mktemp); trap 'rm $more' EXIT
        cluster=$(kubectl config view --minify -o 'jsonpath={.clusters[0].name}')
        kubectl --kubeconfig $more config set-credentials viewer --token $(kubectl create token -n quota default)
        kubectl --kubeconfig $more config set-context viewer --cluster $cluster --user viewer --namespace quota
        KUBECONFIG=$KUBECONFIG:$more coracle why --context viewer deploy/greedy"#;
    assert_says(
        &expect(shell, 1, as_viewer),
        &["deployment/greedy", "ResourceQuota \"team\"", "forbidden to list replicasets in namespace quota"],
    );
    println!("{broken} broken applications explained, and {healthy} healthy ones not blamed");
}

#[test]
fn exits_with_2_when_it_cannot_look() {
    let host = Host::new();
    let shell: Shell = &|script| host.attempt(script, "");
    assert_says(&expect(shell, 2, "coracle why pod/web"), &["no kubeconfig"]);
    assert_says(&expect(shell, 2, "coracle why pod"), &["KIND/NAME"]);
    assert_says(&expect(shell, 2, "coracle why pod/web -o yaml"), &["json"]);
    host.run(
        "kubectl config set-cluster c --server http://127.0.0.1:81; kubectl config set-credentials u
         kubectl config set-context c --cluster c --user u; kubectl config use-context c",
    );
    assert_says(&expect(shell, 2, "coracle why --context other"), &["other"]);
    assert_says(&expect(shell, 2, "coracle why pod/web -o json"), &["Connection refused", r#""verdict": "unseen""#]);
    let silent = "busybox nc -ll -p 81 -e sleep 600 >/dev/null 2>&1 & coracle why pod/web --timeout 6s";
    assert_says(&expect(shell, 2, silent), &["did not answer in time"]);
}

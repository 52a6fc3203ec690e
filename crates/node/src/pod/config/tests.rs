use serde_json::{Value, from_value, json};

use super::*;
use crate::pod::tests::{facts, pod};

fn with<T>(spec: Value, ask: impl FnOnce(Placed) -> T) -> T {
    let mut pod = pod(spec);
    pod.status = from_value(json!({"qosClass": "Burstable"})).unwrap();
    ask(Placed { pod: &pod, spec: pod.spec.as_ref().unwrap(), node: &facts() })
}

fn configure(spec: Value, image: &cri::Image) -> Result<cri::ContainerConfig, String> {
    let (hosts, termination_log, volumes) = ("/pod/hosts".into(), "/pod/end".into(), [("v", "/pod/v".into())].into());
    let run = Prepared { attempt: 0, crashes: 0, image, pod_ip: "10.0.0.2", hosts, termination_log, volumes };
    with(spec, |placed| placed.container(&placed.spec.containers[0], &run))
}

fn container(mut container: Value) -> Result<cri::ContainerConfig, String> {
    container["name"] = "a".into();
    configure(json!({"containers": [container]}), &cri::Image::default())
}

#[test]
fn references_are_expanded_and_all_else_is_left() {
    let variables = [("A".into(), "$(B)".into()), ("B".into(), "b".into())].into();
    for (input, expected) in [
        ("$(A)-$(B)", "$(B)-b"),
        ("$(C) $() $B $", "$(C) $() $B $"),
        ("$$(B) $$$(B)", "$(B) $b"),
        ("$(B$(B))", "$(B$(B))"),
        ("é$(B $$", "é$(B $"),
    ] {
        assert_eq!(environment::expand(input, &variables).unwrap(), expected);
    }
}

#[test]
fn variables_see_the_pod_and_those_before_them() {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let url = json!({"name": "URL", "value": "$(IP)/$(APP)"});
    let env = [field("IP", "status.podIP"), url, field("APP", "metadata.labels['app']")];
    assert_eq!(container(json!({"env": env, "args": ["$(URL)", "$(APP)"]})).unwrap().args, ["10.0.0.2/$(APP)", "shop"]);
}

#[test]
fn variables_that_double_are_refused_before_they_fill_the_memory() {
    let env = vec![json!({"name": "A", "value": "$(A)$(A)"}); 64];
    assert!(container(json!({"env": env})).unwrap_err().contains("longer than"));
}

#[test]
fn requests_and_limits_become_cgroup_settings() {
    let resources = json!({"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "1m", "memory": "1Gi"}});
    let set = container(json!({"resources": resources})).unwrap().linux.unwrap().resources.unwrap();
    assert_eq!(
        (set.cpu_shares, set.cpu_quota, set.memory_limit_in_bytes, set.oom_score_adj),
        (256, 1000, 1 << 30, 750)
    );
    let unset = container(json!({})).unwrap().linux.unwrap().resources.unwrap();
    assert_eq!((unset.cpu_shares, unset.cpu_quota, unset.memory_limit_in_bytes), (2, 0, 0));
}

#[test]
fn run_as_non_root_needs_a_user_that_is_known_not_to_be_root() {
    let user = |own: Value, uid: Option<i64>, username: &str| {
        let image = cri::Image {
            uid: uid.map(|value| cri::Int64Value { value }),
            username: username.into(),
            ..Default::default()
        };
        let spec =
            json!({"securityContext": {"runAsNonRoot": true}, "containers": [{"name": "a", "securityContext": own}]});
        configure(spec, &image).ok().map(|it| it.linux.unwrap().security_context.unwrap().run_as_user.unwrap().value)
    };
    assert_eq!(
        [user(json!({}), None, ""), user(json!({}), None, "www"), user(json!({"runAsUser": 0}), Some(7), "")],
        [None; 3]
    );
    assert_eq!([user(json!({}), Some(7), ""), user(json!({"runAsUser": 7}), None, "www")], [Some(7); 2]);
    assert_eq!(user(json!({"runAsNonRoot": false}), None, ""), Some(0));
}

#[test]
fn a_volume_may_take_the_place_of_the_hosts_file() {
    let mounts = |path| {
        let config = container(json!({"volumeMounts": [{"name": "v", "mountPath": path, "readOnly": true}]})).unwrap();
        Vec::from_iter(config.mounts.iter().map(|it| format!("{} {} {}", it.host_path, it.container_path, it.readonly)))
    };
    assert_eq!(mounts("data"), ["/pod/v /data true", "/pod/hosts /etc/hosts false"]);
    assert_eq!(mounts("/etc/hosts"), ["/pod/v /etc/hosts true"]);
}

#[test]
fn the_hosts_file_names_the_pod_and_its_aliases() {
    let aliases = json!([{"ip": "10.9.9.9", "hostnames": ["x", "y"]}]);
    let spec = json!({"containers": [], "hostname": "db-0", "subdomain": "db", "hostAliases": aliases});
    let file = with(spec, |placed| hosts_file(placed, "10.0.0.2", "of the host"));
    assert!(file.ends_with("10.0.0.2\tdb-0.db.ns.svc.cluster.local\tdb-0\n10.9.9.9\tx\ty\n"), "{file}");
}

#[test]
fn dns_config_adds_to_the_hosts_resolver_or_replaces_it() {
    let resolver = |policy| {
        let config = json!({"nameservers": ["10.0.0.1", "10.0.0.2"], "options": [{"name": "ndots", "value": "2"}]});
        let spec = from_value(json!({"containers": [], "dnsPolicy": policy, "dnsConfig": config})).unwrap();
        let dns = names::resolver(&spec, "# ours\r\nnameserver 10.0.0.2\r\nsearch lan # home\noptions ndots:1 edns0");
        [dns.servers, dns.searches, dns.options].map(|list| list.join(" "))
    };
    assert_eq!(resolver("Default"), ["10.0.0.2 10.0.0.1", "lan", "edns0 ndots:2"]);
    assert_eq!(resolver("None"), ["10.0.0.1 10.0.0.2", "", "ndots:2"]);
}

#[test]
fn a_sandbox_that_containers_can_see_is_confined() {
    let confined = |shared: bool, is_own_pause| {
        let spec = from_value(json!({"containers": [], "shareProcessNamespace": shared})).unwrap();
        security::sandbox_seccomp(&spec, is_own_pause).profile_type == cri::PROFILE_RUNTIME_DEFAULT
    };
    assert_eq!([confined(true, true), confined(false, false), confined(false, true)], [true, true, false]);
}

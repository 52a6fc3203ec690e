use serde_json::{Value, from_value, json};

use super::objects::{Found, Kind, Objects};
use super::payload::Projection;
use super::*;
use crate::pod::memory::Mounted;
use crate::pod::tests::{facts, pod};

fn with<T>(spec: Value, ask: impl FnOnce(Placed) -> T) -> T {
    let mut pod = pod(spec);
    pod.status = from_value(json!({"qosClass": "Burstable"})).unwrap();
    ask(Placed { pod: &pod, spec: pod.spec.as_ref().unwrap(), node: &facts() })
}

fn objects() -> Objects {
    let settings = from_value(json!({"data": {"HOST": "db", "MODE": "slow"}, "binaryData": {"logo": "/w=="}})).unwrap();
    let login = from_value(json!({"data": {"WORD": "c2VzYW1l"}})).unwrap();
    let binary = from_value(json!({"data": {"KEY": "c2VjcmV0AA=="}})).unwrap();
    let secrets =
        [("login", login), ("binary", binary)].map(|(name, it)| ((Kind::Secret, name.into()), Found::Secret(it)));
    Objects([((Kind::ConfigMap, "settings".into()), Found::ConfigMap(settings))].into_iter().chain(secrets).collect())
}

fn configure(spec: Value, image: &cri::Image) -> Result<cri::ContainerConfig, String> {
    let ports = json!([{"name": "sql-main", "port": 5432}, {"port": 53, "protocol": "UDP"}]);
    let service = |name, ip| from_value(json!({"metadata": {"name": name}, "spec": {"clusterIP": ip, "ports": ports}}));
    let services = [service("my-db", "10.96.0.7").unwrap(), service("headless", "None").unwrap()];
    with(spec, |placed| {
        let container = &placed.spec.containers[0];
        let variables = environment::variables(placed, container, "10.0.0.2", &objects(), &services)?;
        placed.container(container, Prepared { image: image.clone(), variables, ..Prepared::default() })
    })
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
fn the_hosts_addresses_are_a_variable_and_a_prefix_may_be_any_text() {
    let env = json!([{"name": "IPS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIPs"}}}]);
    let from = ["1-", "@ $"].map(|prefix| json!({"configMapRef": {"name": "settings"}, "prefix": prefix}));
    let config = container(json!({"env": env, "envFrom": from, "args": ["$(IPS)", "$(1-HOST)", "$(@ $HOST)"]}));
    assert_eq!(config.unwrap().args, [&facts().address.borrow().to_string(), "db", "db"]);
}

#[test]
fn a_containers_user_and_group_go_before_the_pods() {
    let ids = |own: Value| {
        let pods = json!({"runAsUser": 1, "runAsGroup": 2});
        let spec = json!({"securityContext": pods, "containers": [{"name": "a", "securityContext": own}]});
        let context = configure(spec, &cri::Image::default()).unwrap().linux.unwrap().security_context.unwrap();
        [context.run_as_user, context.run_as_group].map(|id| id.unwrap().value)
    };
    assert_eq!([ids(json!({})), ids(json!({"runAsUser": 3, "runAsGroup": 4}))], [[1, 2], [3, 4]]);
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
    assert_eq!(unset.unified["memory.oom.group"], "1");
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
fn variables_come_from_services_then_whole_objects_then_single_keys() {
    let key = |name, key, optional| json!({"secretKeyRef": {"name": name, "key": key, "optional": optional}});
    let env = json!([
        {"name": "MODE", "value": "$(MODE)er"},
        {"name": "HOST", "valueFrom": key("login", "absent", true)},
        {"name": "CORES", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        {"name": "MIB", "valueFrom": {"resourceFieldRef": {"resource": "requests.memory", "divisor": "1Mi"}}},
    ]);
    let from = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}, "prefix": "DB_"}]);
    let words = "$(MODE) $(HOST) $(DB_WORD) $(logo) $(CORES) $(MIB) $(HEADLESS_SERVICE_HOST)";
    let links = "$(MY_DB_SERVICE_HOST) $(MY_DB_SERVICE_PORT_SQL_MAIN) $(MY_DB_PORT) $(MY_DB_PORT_53_UDP_PROTO)";
    let resources = json!({"requests": {"memory": "1025Ki"}});
    assert_eq!(
        container(json!({"env": env, "envFrom": from, "args": [words, links], "resources": resources})).unwrap().args,
        ["slower db sesame $(logo) 4 2 $(HEADLESS_SERVICE_HOST)", "10.96.0.7 5432 tcp://10.96.0.7:5432 udp"]
    );
    for (name, key_name, cause) in [
        ("absent", "WORD", "secret \"absent\" not found"),
        ("login", "absent", "couldn't find key absent in Secret ns/login"),
        ("binary", "KEY", "key KEY of secret \"binary\" is not text, so it cannot be a variable"),
    ] {
        assert_eq!(
            container(json!({"env": [{"name": "A", "valueFrom": key(name, key_name, false)}]})).unwrap_err(),
            cause
        );
    }
}

#[test]
fn a_projection_gathers_its_sources_with_their_paths_and_modes() {
    let files = |security: Value, sources: Value| {
        let projection = Projection::of(&from_value(json!({"projected": {"sources": sources}})).unwrap()).unwrap();
        let spec = json!({"containers": [{"name": "a"}], "securityContext": security});
        let payload = with(spec, |placed| projection.payload(placed, &objects(), &[("token", "jwt")].into()))?;
        let lines = payload.iter().map(|(path, it)| {
            format!("{} {:o} {:?} {}", path.display(), it.mode, it.owner, it.contents.escape_ascii())
        });
        Ok::<_, String>(Vec::from_iter(lines))
    };
    let items = |key| json!([{"key": key, "path": "./keys/word", "mode": 0o400}]);
    let sources = json!([
        {"configMap": {"name": "settings"}},
        {"secret": {"name": "login", "items": items("WORD")}},
        {"secret": {"name": "absent", "optional": true, "items": items("WORD")}},
        {"downwardAPI": {"items": [{"path": "MODE", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
    ]);
    let expected =
        ["HOST 644 None db", r#"MODE 644 None app=\"shop\""#, "keys/word 400 None sesame", r"logo 644 None \xff"];
    assert_eq!(files(json!({}), sources).unwrap(), expected);
    let token = |security| files(security, json!([{"serviceAccountToken": {"path": "token"}}])).unwrap().concat();
    assert_eq!([token(json!({})), token(json!({"runAsUser": 7}))], ["token 644 None jwt", "token 600 Some(7) jwt"]);
    assert!(
        files(json!({}), json!([{"secret": {"name": "login", "items": items("B")}}])).unwrap_err().contains("no key")
    );
}

#[test]
fn a_sub_path_expression_needs_each_of_its_variables() {
    let volumes = [("v".into(), Mounted { path: "/v".into(), read_only: true, ..Mounted::default() })].into();
    let variables = [("POD".into(), "web".into()), ("EMPTY".into(), String::new())].into();
    let sub_path = |expression| {
        let asked = from_value(json!({"name": "v", "mountPath": "data", "subPathExpr": expression})).unwrap();
        mounts::of(&asked, &volumes, &variables)
            .ok()
            .map(|(it, part)| format!("{} {} {part}", it.container_path, it.readonly))
    };
    assert_eq!(sub_path("$(POD)/$$(X)").unwrap(), "/data true web/$(X)");
    assert_eq!([sub_path("a/$(EMPTY)"), sub_path("$(UNSET)")], [None, None]);
}

#[test]
fn only_the_mounts_directly_within_another_need_a_place_in_it() {
    let all = ["/etc/app", "/etc/app/a/b", "/etc/app/a/b/c", "/etc/apple", "/etc/app/../x"]
        .map(|to| mounts::bind("/v".as_ref(), to));
    assert_eq!(Vec::from_iter(mounts::nested(&all[0], &all).map(|(_, path)| path)), [Path::new("a/b")]);
}

#[test]
fn a_pod_has_a_limit_only_if_each_container_has_or_it_names_one() {
    let both = json!({"resources": {"limits": {"cpu": "1", "memory": "10"}}});
    let mut spec = json!({"containers": [both, {"resources": {"limits": {"memory": "5"}}}]});
    let limits =
        |spec: &Value| Some(resources::of_pod(&from_value(spec.clone()).ok()?)).map(|it| (it.quota, it.memory));
    assert_eq!(limits(&spec), Some((None, Some(15))));
    spec["resources"] = json!({"limits": {"cpu": "2"}});
    assert_eq!(limits(&spec), Some((Some(200_000), Some(15))));
}

#[test]
fn the_hosts_file_names_the_pod_and_its_aliases() {
    let aliases = json!([{"ip": "10.9.9.9", "hostnames": ["x", "y"]}]);
    let spec = json!({"containers": [], "hostname": "db-0", "subdomain": "db", "hostAliases": aliases});
    let file = with(spec, |placed| hosts_file(placed, "10.0.0.2", "of the host"));
    let lines = ["\n10.0.0.2\tdb-0.db.ns.svc.cluster.local\tdb-0\n", "\n10.9.9.9\tx\ty\n"];
    assert!(lines.iter().all(|line| file.contains(line)), "{file}");
}

#[test]
fn dns_config_adds_to_the_hosts_resolver_or_replaces_it() {
    let resolver = |policy| {
        let config = json!({"nameservers": ["10.0.0.1", "10.0.0.2"], "options": [{"name": "ndots", "value": "2"}]});
        let of_host = "# ours\r\nnameserver 10.0.0.2\r\nsearch lan # home\noptions ndots:1 edns0";
        let spec = json!({"containers": [], "dnsPolicy": policy, "dnsConfig": config});
        let dns = with(spec, |placed| names::resolver(placed, of_host));
        [dns.servers, dns.searches, dns.options].map(|list| list.join(" "))
    };
    assert_eq!(resolver("Default"), ["10.0.0.2 10.0.0.1", "lan", "edns0 ndots:2"]);
    let searches = "ns.svc.cluster.local svc.cluster.local cluster.local lan";
    assert_eq!(resolver("ClusterFirst"), ["10.96.0.10 10.0.0.1 10.0.0.2", searches, "ndots:2"]);
    assert_eq!(resolver("None"), ["10.0.0.1 10.0.0.2", "", "ndots:2"]);
}

#[test]
fn a_sandbox_that_containers_can_see_is_confined() {
    let confined = |shared: bool, is_own_pause| {
        let spec = from_value(json!({"containers": [], "shareProcessNamespace": shared})).unwrap();
        security::of_sandbox(&spec, is_own_pause).seccomp.unwrap().profile_type == cri::PROFILE_RUNTIME_DEFAULT
    };
    assert_eq!([confined(true, true), confined(false, false), confined(false, true)], [true, true, false]);
}

#[test]
fn a_sandbox_allows_a_privileged_debugger() {
    let debuggers = json!([{"name": "d", "securityContext": {"privileged": true}}]);
    let spec = from_value(json!({"containers": [{"name": "a"}], "ephemeralContainers": debuggers})).unwrap();
    assert!(security::of_sandbox(&spec, true).privileged);
}

#[test]
fn the_runtime_is_told_the_selinux_label() {
    let config = container(json!({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}})).unwrap();
    assert_eq!(config.linux.unwrap().security_context.unwrap().selinux_options.unwrap().kind, "spc_t");
}

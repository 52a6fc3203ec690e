//! What happens inside a pod, and how kubectl gets at it.

use serde_json::json;

use crate::cluster::{Cluster, server, shell, text};
use crate::host::{assert_says, until};

/// A script that opens a plain WebSocket to a subresource of the pod `app`, through `kubectl proxy`, as descriptor 3.
fn websocket(subresource: &str, protocol: &str) -> String {
    format!(
        r"exec 3<>/dev/tcp/127.0.0.1/8001
        printf '%s\r\n' 'GET /api/v1/namespaces/default/pods/app/{subresource} HTTP/1.1' 'Host: localhost' \
            'Connection: Upgrade' 'Upgrade: websocket' 'Sec-WebSocket-Version: 13' \
            'Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==' 'Sec-WebSocket-Protocol: {protocol}' '' >&3
        while read -r line <&3 && [[ $line != $'\r' ]]; do :; done"
    )
}

#[test]
fn exec_logs_and_port_forward_work_over_websocket_and_spdy() {
    let cluster = Cluster::new();
    cluster.start_pod(
        "app",
        shell("main", "seq 3; serve 2>/dev/null & until [ -e /tmp/end ]; do sleep 0.1; done; echo last"),
    );
    for websockets in [true, false] {
        let kubectl = format!(
            "KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} KUBECTL_PORT_FORWARD_WEBSOCKETS={websockets} kubectl"
        );
        let done =
            cluster.attempt(&format!("{kubectl} exec -i app -- sh -c 'tr a-z A-Z; echo oops >&2; exit 3'"), "a\nb\n");
        assert_eq!((done.code, &*done.stdout, done.stderr.lines().next()), (Some(3), "A\nB", Some("oops")));
        cluster.run(&format!("{kubectl} exec -i app -- cat </run/bin/kubectl | cmp - /run/bin/kubectl"));

        let sized = "sh -c \"until stty size | grep 33; do sleep 0.1; done\"";
        let terminal =
            cluster.spawn(&format!("script -qec 'stty rows 33 cols 99; {kubectl} exec -it app -- {sized}' /dev/null"));
        assert_says(&terminal.rest(), &["33 99"]);

        let mut forward = cluster.spawn(&format!("{kubectl} port-forward app --address 127.0.0.1 :8080"));
        let local = forward.line().unwrap().split(' ').nth(2).unwrap().to_owned();
        cluster.eventually(&format!("busybox wget -qO- http://{local}"), "Hello 127.0.0.1, this is v1 on app");
    }
    let mut proxy = cluster.spawn("kubectl proxy --port 8001");
    proxy.line().unwrap();
    // As the client libraries of Python and JavaScript do it: the query names the port, and channel 0 has its data.
    let forward = websocket("portforward?ports=8080", "v4.channel.k8s.io");
    cluster.run(&format!(r"{forward}; printf '\x82\x93\0\0\0\0\0GET / HTTP/1.0\r\n\r\n' >&3; grep -aq 'on app' <&3"));
    assert_says(&cluster.run(&format!("{}; head -c 12 <&3", websocket("log", "base64.binary.k8s.io"))), &["MQoyCjMK"]);
    assert_says(&cluster.refused("kubectl exec app -- no-such-program"), &["no-such-program"]);

    let mut follower = cluster.spawn("kubectl logs --follow --tail=1 app");
    assert_eq!(follower.line().unwrap(), "3");
    cluster.run("kubectl exec app -- touch /tmp/end || true");
    assert_eq!(follower.rest(), "last");
    cluster.await_status("app", "/containerStatuses/0/restartCount", 1);
    assert_eq!(cluster.run("kubectl logs --previous app"), "1\n2\n3\nlast");

    let anonymous =
        "kubectl --kubeconfig /dev/null --server https://127.0.0.1:10250 --insecure-skip-tls-verify --token none";
    assert_says(&cluster.refused(&format!("{anonymous} get --raw /containerLogs/default/app/main")), &["logged in"]);
}

#[test]
fn a_pod_runs_as_its_spec_says() {
    let cluster = Cluster::new();
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    let mut init = shell("init", "echo prepared >/data/note");
    init["volumeMounts"] = mounts.clone();
    let script = "cat /data/note; echo $(URL); pwd; id -u; tail -n1 /etc/hosts
                  cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes
                  printf 'disk full' >/dev/termination-log; exit 7";
    let main = json!({
        "name": "main", "image": "hello:v1", "imagePullPolicy": "Never", "command": ["sh", "-c"], "args": [script], "workingDir": "/www",
        "env": [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}, {"name": "URL", "value": "http://$(IP)"}],
        "resources": {"limits": {"memory": "32Mi"}}, "securityContext": {"runAsUser": 1000}, "volumeMounts": mounts,
    });
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    cluster.create_pod(
        "job",
        json!({"initContainers": [init], "containers": [main], "volumes": volumes, "restartPolicy": "Never"}),
    );

    let status = cluster.await_status("job", "/phase", "Failed");
    let (ended, ip) = (&status["containerStatuses"][0]["state"]["terminated"], text(&status["podIP"]));
    assert_eq!(json!([ended["exitCode"], ended["reason"], ended["message"]]), json!([7, "Error", "disk full"]));
    assert_eq!(
        cluster.run("kubectl logs job -c main"),
        format!("prepared\nhttp://{ip}\n/www\n1000\n{ip}\tjob\n{}", 32 << 20)
    );
}

#[test]
fn a_pod_that_cannot_run_says_why_and_recovers_when_it_can() {
    let cluster = Cluster::new();
    let waiting = |name, reason| {
        let status = cluster.await_status(name, "/containerStatuses/0/state/waiting/reason", reason);
        text(&status["containerStatuses"][0]["state"]["waiting"]["message"])
    };
    cluster.create_pod("crashing", json!({"containers": [shell("main", "exit 9")]}));
    cluster.create_pod("imageless", json!({"containers": [{"name": "main", "image": "localhost/late:v1"}]}));
    let mut sharing = server();
    sharing["volumeMounts"] = json!([{"name": "share", "mountPath": "/share"}]);
    cluster.create_pod(
        "unbuilt",
        json!({"containers": [sharing], "volumes": [{"name": "share", "nfs": {"server": "a", "path": "/"}}]}),
    );
    let unstartable =
        json!({"name": "main", "image": "hello:v1", "imagePullPolicy": "Never", "command": ["no-such-program"]});
    cluster.create_pod("unstartable", json!({"containers": [unstartable], "restartPolicy": "Never"}));

    for (name, command) in [("hanging", json!(["sleep", "600"])), ("misprobed", json!(["no-such-program"]))] {
        let mut main = server();
        let patience = if name == "hanging" { 1 } else { 600 };
        main["livenessProbe"] =
            json!({"exec": {"command": command}, "failureThreshold": 1, "timeoutSeconds": patience});
        cluster.create_pod(name, json!({"containers": [main], "restartPolicy": "Never"}));
    }

    cluster.await_status("hanging", "/phase", "Succeeded");
    assert_says(&waiting("crashing", "CrashLoopBackOff"), &["restarting failed container=main"]);
    assert_says(&waiting("imageless", "ImagePullBackOff"), &["localhost/late:v1", "connection refused"]);
    assert_says(&waiting("unbuilt", "CreateContainerConfigError"), &["does not support", "volume \"share\""]);
    cluster.await_status("unstartable", "/containerStatuses/0/state/terminated/reason", "StartError");
    let reasons =
        ["Pulling", "Failed to pull image", "Back-off pulling", "Back-off restarting", "probe errored", "timed out"];
    until(|| cluster.run("kubectl get events"), |events| reasons.iter().all(|reason| events.contains(reason)));
    cluster.await_ready("misprobed");

    assert_says(
        &cluster.refused("coracle image import examples/hello.yaml"),
        &["not a usable OCI or Docker image archive"],
    );
    cluster.run("examples/make-image localhost/late:v1 | gzip >/run/late.tgz; coracle image import /run/late.tgz");
    cluster.await_ready("imageless");

    cluster.run("kubectl delete pods --all");
    assert_eq!(cluster.traces_of_pods(), "");
}

#[test]
fn hooks_sysctls_and_a_runtime_class_take_effect_and_a_debugger_sees_its_target() {
    let cluster = Cluster::new();
    let mut main = shell("main", "trap 'cat /tmp/greeting /tmp/farewell; exit 3' TERM; sleep 600 & wait");
    let hook = |script| json!({"exec": {"command": ["sh", "-c", script]}});
    main["lifecycle"] = json!({
        "postStart": hook("cat /proc/sys/net/ipv4/tcp_fin_timeout >/tmp/greeting"),
        "preStop": hook("echo bye >/tmp/farewell"),
    });
    main["livenessProbe"] = hook("test ! -e /tmp/hung");
    (main["livenessProbe"]["periodSeconds"], main["livenessProbe"]["timeoutSeconds"]) = (1.into(), 60.into());
    main["livenessProbe"]["terminationGracePeriodSeconds"] = 600.into();
    main["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"});
    cluster.create(&class);
    let security = json!({"sysctls": [{"name": "net.ipv4.tcp_fin_timeout", "value": "17"}]});
    cluster.create_pod("app", json!({"containers": [main], "securityContext": security, "runtimeClassName": "plain"}));
    cluster.await_ready("app");

    cluster.run("kubectl debug app --image hello:v1 --target main --profile sysadmin -c debugger -- pidof sleep");
    cluster.await_status("app", "/ephemeralContainerStatuses/0/state/terminated/exitCode", 0);
    cluster.run("kubectl exec app -c main -- touch /tmp/hung");
    cluster.await_status("app", "/containerStatuses/0/lastState/terminated/message", "17\nbye\n");
}

#[test]
fn the_proxy_of_a_pod_or_a_service_passes_on_every_method() {
    let cluster = Cluster::new();
    let answer = r#"read -r line; while read -r header && [ ${#header} -gt 1 ]; do :; done
                    printf 'HTTP/1.1 200 OK\r\nseen: %s\n\r\n' "$line""#;
    let mut echo = shell("main", r#"exec nc -ll -p 8080 -e sh -c "$ANSWER""#);
    echo["env"] = json!([{"name": "ANSWER", "value": answer}]);
    echo["ports"] = json!([{"containerPort": 8080}]);
    echo["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    cluster.start_pod("echo", echo);
    crate::services::expose(&cluster, "echo", json!({}));
    let mut proxy = cluster.spawn("kubectl proxy --port 8001");
    proxy.line().unwrap();
    let ask = |method: &str, path: &str| {
        let request = format!(r"{method} /api/v1/namespaces/default/{path} HTTP/1.0\r\nHost: localhost\r\n\r\n");
        cluster.run(&format!("exec 3<>/dev/tcp/127.0.0.1/8001; printf '{request}' >&3; cat <&3"))
    };
    for target in ["pods/echo/proxy", "services/echo/proxy"] {
        for method in ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"] {
            let seen = format!("{method} /some/path?a=b ");
            until(|| ask(method, &format!("{target}/some/path?a=b")), |reply| reply.contains(&seen));
            let at_root = if ["GET", "HEAD"].contains(&method) { " 301 ".into() } else { format!("{method} /?a=b ") };
            assert_says(&ask(method, &format!("{target}?a=b")), &[&at_root]);
        }
    }
}

//! Kubeconfigs and credentials.

use std::path::PathBuf;

use coracle_client::{Clientset, Config, Transport};
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::ServiceExt;

use crate::{Seen, Sent, pass, reply, scripted};

fn write(directory: &TempDir, name: &str, text: impl ToString) -> PathBuf {
    let path = directory.path().join(name);
    std::fs::write(&path, text.to_string()).unwrap();
    path
}

/// A kubeconfig in which the cluster, the user and the context all have this name.
fn kubeconfig(name: &str, user: Value) -> Value {
    json!({
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": format!("https://{name}.invalid/prefix")}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
    })
}

/// A client whose server refuses the token `revoked`.
fn connect(config: Config) -> (Clientset, Seen<Sent>) {
    let (transport, sent) = scripted(|_, request| {
        reply(
            if request.headers().get("authorization").is_some_and(|it| it == "Bearer revoked") { 401 } else { 200 },
            "{}",
        )
    });
    (Clientset::new(config.transport(transport)).unwrap(), sent)
}

/// The URL and the credentials of each attempt of one call.
async fn attempts((clientset, sent): &(Clientset, Seen<Sent>)) -> Vec<String> {
    clientset.rest().get("/version").bytes().await.unwrap();
    sent.take().iter().map(|it| format!("{} {}", it.uri(), it.headers()["authorization"].to_str().unwrap())).collect()
}

#[tokio::test]
async fn files_are_merged_and_a_context_is_chosen() {
    let directory = TempDir::new().unwrap();
    let second = serde_json::to_string_pretty(&kubeconfig("two", json!({"token": "2"}))).unwrap();
    let paths = [
        directory.path().join("missing"),
        write(&directory, "empty", ""),
        write(&directory, "one", kubeconfig("one", json!({"token": "1"}))),
        write(&directory, "two", format!("\u{feff}# saved on Windows\n---\n{second}\n").replace('\n', "\r\n")),
    ];
    for (context, name, token) in [(None, "one", 1), (Some("two"), "two", 2)] {
        let client = connect(Config::from_kubeconfig_files(&paths, context).unwrap());
        assert_eq!(attempts(&client).await, [format!("https://{name}.invalid/prefix/version Bearer {token}")]);
        assert_eq!(client.0.default_namespace(), name);
    }

    let complaint = |paths: &[PathBuf], context| Config::from_kubeconfig_files(paths, context).unwrap_err().to_string();
    assert!(complaint(&paths, Some("three")).contains("three"));
    assert!(complaint(&paths[..1], None).contains("missing"));
    assert!(complaint(&[write(&directory, "garbled", "clusters: [")], None).contains("garbled"));
}

#[tokio::test(start_paused = true)]
async fn a_token_file_is_read_again_each_minute_and_when_it_is_refused() {
    let directory = TempDir::new().unwrap();
    let client = connect(Config::new("https://a").unwrap().token_file(write(&directory, "token", "first\r\n")));
    write(&directory, "token", "second\n");
    assert_eq!(attempts(&client).await, ["https://a/version Bearer first"]);
    pass(61.0).await;
    assert_eq!(attempts(&client).await, ["https://a/version Bearer second"]);

    let client = connect(Config::new("https://a").unwrap().token_file(write(&directory, "token", "revoked")));
    write(&directory, "token", "fresh");
    assert_eq!(attempts(&client).await, ["https://a/version Bearer revoked", "https://a/version Bearer fresh"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_plugin_runs_on_first_use_and_again_when_its_token_is_refused() {
    let directory = TempDir::new().unwrap();
    let version = "client.authentication.k8s.io/v1";
    let answer = |token| {
        write(
            &directory,
            "answer",
            json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}),
        )
    };
    let (first, second) = (directory.path().join("first"), answer("revoked"));
    std::fs::rename(second, &first).unwrap();
    let script = r#"cat "$0"; cp "$1" "$0""#;
    let exec = json!({"apiVersion": version, "command": "sh", "args": ["-c", script, first, answer("fresh")], "interactiveMode": "Never"});
    let path = write(&directory, "config", kubeconfig("a", json!({"exec": exec})));
    let client = connect(Config::from_kubeconfig_files(&[path], None).unwrap());
    let with = |token| format!("https://a.invalid/prefix/version Bearer {token}");
    assert_eq!(attempts(&client).await, [with("revoked"), with("fresh")]);
    assert_eq!(attempts(&client).await, [with("fresh")]);
}

#[tokio::test]
async fn a_layer_sees_the_credentials_and_the_user_agent_names_the_program() {
    let copy_token = |inner: Transport| {
        Transport::new(inner.map_request(|mut request: Sent| {
            let token = request.headers()["authorization"].clone();
            request.headers_mut().insert("x-copy", token);
            request
        }))
    };
    let (clientset, sent) = connect(Config::new("https://a").unwrap().token("secret").wrap_transport(copy_token));
    clientset.rest().get("/version").bytes().await.unwrap();
    let headers = sent.take()[0].headers().clone();
    assert_eq!(headers["x-copy"], "Bearer secret");
    let agent = headers["user-agent"].to_str().unwrap();
    assert!(agent.starts_with("client-") && agent.contains(concat!("/v", env!("CARGO_PKG_VERSION"), " (")), "{agent}");
    assert!(!format!("{clientset:?} {:?}", Config::new("https://a").unwrap().token("secret")).contains("secret"));
}

#[tokio::test]
async fn a_kube_client_and_a_clientset_are_made_from_each_other() {
    let (original, sent) = connect(Config::new("https://a").unwrap().token("secret"));
    let again = Clientset::new(original.kube_client()).unwrap();
    assert_eq!(attempts(&(again, sent)).await, ["https://a/version Bearer secret"]);
}

//! Merging the cluster into a user's kubeconfigs.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::*;

const WORK: &str = "\u{feff}# mine\r
current-context: work\r
novel: {a: [1, '010', 'no']}\r
clusters: [{name: work, cluster: {server: 'https://work.test', novel: true}}]\r
contexts: [{name: work, context: {cluster: work, user: me}}]\r
users: [{name: me, user: {exec: {command: login, env: null}}}]\r
";

fn ours(name: &str, authority: &str, key: &str) -> Entries {
    let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority-data": authority});
    let users = json!([{"name": "other", "user": {}}, {"name": "coracle-admin", "user": {"client-key-data": key}}]);
    Entries::of(&json!({"clusters": [{"name": "coracle", "cluster": cluster}], "users": users}), name).unwrap()
}

fn parse(text: &str) -> Value {
    yaml::parse(text.as_bytes()).unwrap().value
}

#[test]
fn other_entries_the_current_context_the_mode_and_a_link_stay_and_a_second_run_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [link, file] = ["config", "real"].map(|name| folder.path().join(name));
    fs::write(&file, WORK).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink("real", &link).unwrap();
    let targets = targets(Some(link.clone()), None, None, Path::new("/own")).unwrap();
    assert!(!merge(&ours("coracle", "ca", "key"), &targets, false).unwrap().is_current);

    let (mut merged, first) = (kubeconfig::read(&link).unwrap(), file.metadata().unwrap());
    let added = ["clusters", "contexts", "users"].map(|list| merged[list].as_array_mut().unwrap().pop().unwrap());
    assert_eq!(added[1], json!({"name": "coracle", "context": {"cluster": "coracle", "user": "coracle-admin"}}));
    assert_eq!(merged, parse(WORK));
    assert!(link.is_symlink() && first.mode() & 0o777 == 0o640);
    merge(&ours("coracle", "ca", "key"), &targets, false).unwrap();
    assert_eq!((file.metadata().unwrap().ino(), folder.path().read_dir().unwrap().count()), (first.ino(), 2));
}

#[test]
fn a_new_file_is_private_and_current_also_behind_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    symlink("below/config", &link).unwrap();
    let targets = targets(None, Some(link.clone().into()), None, Path::new("/own")).unwrap();
    assert!(merge(&ours("coracle", "ca", "key"), &targets, false).unwrap().is_current);
    assert_eq!(kubeconfig::read(&link).unwrap()["current-context"], "coracle");
    assert!(link.is_symlink() && link.metadata().unwrap().mode() & 0o777 == 0o600);
}

#[test]
fn a_file_that_is_locked_or_holds_something_else_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    fs::write(folder.path().join("config.lock"), "").unwrap();
    for (text, cause) in [
        (WORK, "config.lock"),
        ("kind: Pod", "something else"),
        ("port: 6443", "something else"),
        ("users: me", "not a list"),
        ("users: [{name: a}]\nusers: [{name: b}]", "users\" twice"),
    ] {
        fs::write(&file, text).unwrap();
        let refusal = merge(&ours("coracle", "ca", "key"), std::slice::from_ref(&file), false).err().unwrap();
        assert!(format!("{refusal:#}").contains(cause), "{refusal:#}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    assert!(folder.path().join("config.lock").exists());
}

#[test]
fn of_a_list_each_file_counts_once_and_the_servers_own_never() {
    let listed = |list: &str| targets(None, Some(list.into()), Some("/no/home".into()), Path::new("/no/own")).unwrap();
    assert_eq!(listed(":/no/a:/no/own:/no/b:/no/a"), [Path::new("/no/a"), Path::new("/no/b")]);
    assert_eq!([listed(""), listed("/no/own")], [[Path::new("/no/home/.kube/config")]; 2]);
}

#[test]
fn a_renewal_goes_to_the_file_that_has_the_entry_and_keeps_what_the_user_added() {
    let mut files = [parse(WORK), json!({})];
    ours("coracle", "ca", "old").merge(&mut files, 1, false).unwrap();
    files[1]["contexts"][0]["context"]["namespace"] = "team".into();
    let mut expected = files.clone();
    expected[1]["users"][0]["user"]["client-key-data"] = "new".into();
    files[1]["users"][0]["user"]["client-key"] = "key.pem".into();
    assert_eq!(ours("coracle", "ca", "new").merge(&mut files, 0, false).unwrap().user_is_in, 1);
    assert_eq!(files, expected);
}

#[test]
fn a_name_that_is_anothers_is_taken_only_on_request() {
    for (taken, kind) in [
        ("clusters: [{name: coracle, cluster: {certificate-authority-data: other, proxy-url: p}}]", "cluster"),
        ("users: [{name: coracle-admin, user: {token: t}}]", "user"),
        ("contexts: [{name: coracle, context: {cluster: work, namespace: n1}}]", "context"),
    ] {
        let merged = |name, replace| {
            let mut files = [parse(taken)];
            ours(name, "ca", "key").merge(&mut files, 0, replace).map(|_| files)
        };
        assert!(merged("coracle", false).unwrap_err().to_string().contains(&format!("another {kind}")));
        assert_eq!(merged("second", false).unwrap()[0][format!("{kind}s")][0], parse(taken)[format!("{kind}s")][0]);
        let mut fresh = [json!({})];
        ours("coracle", "ca", "key").merge(&mut fresh, 0, false).unwrap();
        assert_eq!(merged("coracle", true).unwrap(), fresh);
    }
    let mut shared = [parse("contexts: [{name: far, context: {cluster: far, user: coracle-admin}}]")];
    assert!(ours("coracle", "ca", "key").merge(&mut shared, 0, true).is_err());
}

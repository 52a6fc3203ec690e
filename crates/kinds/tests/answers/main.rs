//! Every kind answers as upstream does.
//!
//! Each file in `tests/manifests` is put through a [`script`], and the transcript is compared with the one in
//! `generated`, which a real API server gave. To record those again, start `kube-apiserver` 1.34 on an empty store
//! with no admission plugins, reach it with `kubectl proxy --unix-socket PATH`, and run these tests with
//! `CORACLE_RECORD_FROM=PATH`.

#![cfg(test)]

mod change;
mod definitions;
mod expressions;
mod local;
mod policies;
mod properties;
mod rules;
mod script;
mod upstream;

use std::{env, fs};

use coracle_kinds::Resource;
use serde_json::Value;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// An API server, as far as a script needs one.
trait Server {
    fn send(&mut self, resource: &Resource, request: Request) -> Reply;

    /// A definition, once its names have been judged and what it defines is served.
    fn settled(&mut self, definitions: &Resource, name: &str) -> Value;
}

#[derive(Clone, Copy)]
enum Request<'a> {
    Create { object: &'a Value, dry_run: bool },
    Update { object: &'a Value, part: Option<&'a str>, dry_run: bool },
    Get { name: &'a str },
    Table { name: &'a str },
    Delete { name: &'a str },
}

struct Reply {
    /// An object, a Table or a Status.
    body: Value,
    warned: bool,
}

fn resource_of(manifest: &Value) -> Resource {
    let mut resources = coracle_kinds::builtin().into_iter();
    resources
        .find(|resource| manifest["kind"] == resource.kind && manifest["apiVersion"] == resource.api_version())
        .unwrap()
}

fn documents(file: &str) -> Vec<Value> {
    let documents = coracle_api::yaml::parse_all(&fs::read(format!("{TESTS}/manifests/{file}.yaml")).unwrap()).unwrap();
    documents.into_iter().map(|document| document.value).collect()
}

fn manifests(file: &str) -> Vec<(Resource, Value)> {
    documents(file).into_iter().map(|manifest| (resource_of(&manifest), manifest)).collect()
}

fn compare(file: &str, script: &mut dyn FnMut(&mut dyn Server, &Value) -> Vec<String>) {
    let manifests = documents(file);
    let mut transcript = |server: &mut dyn Server| {
        let mut lines = Vec::new();
        for manifest in &manifests {
            lines.push(
                format!("# {} {} {}", manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"])
                    .replace('"', ""),
            );
            lines.extend(script(server, manifest));
            lines.push(String::new());
        }
        lines.join("\n")
    };
    let path = format!("{TESTS}/answers/generated/{file}.txt");
    if let Some(socket) = env::var_os("CORACLE_RECORD_FROM") {
        fs::write(&path, transcript(&mut upstream::Upstream(socket.into()))).unwrap();
    }
    let (recorded, ours) = (fs::read_to_string(path).unwrap(), transcript(&mut local::Local::default()));
    let mut differences = 0;
    for (recorded, ours) in recorded.split("\n\n").zip(ours.split("\n\n")) {
        let heading = recorded.lines().next().unwrap_or_default();
        for (recorded, ours) in recorded.lines().zip(ours.lines()).filter(|(recorded, ours)| !agree(recorded, ours)) {
            println!("{heading}\n  upstream: {recorded}\n  coracle:  {ours}");
            differences += 1;
        }
    }
    assert_eq!(
        (differences, ours.lines().count()),
        (0, recorded.lines().count()),
        "the answers differ from upstream's"
    );
}

/// Where upstream fails with an internal error, any refusal will do.
fn agree(recorded: &str, ours: &str) -> bool {
    let [recorded, ours] = [recorded, ours].map(|line| line.split(" | ").collect::<Vec<_>>());
    let is_same =
        |(recorded, ours): (&&str, &&str)| recorded == ours || recorded.ends_with(": 500") && !ours.contains(": ok");
    recorded.len() == ours.len() && recorded.iter().zip(&ours).all(is_same)
}

macro_rules! scripts {
    ($($file:ident: $script:ident,)*) => {$(
        #[test]
        fn $file() {
            compare(stringify!($file), &mut |server, manifest| script::$script(server, &resource_of(manifest), manifest));
        }
    )*};
}

scripts! {
    minimal: habits,
    cases: once,
    cluster: every_change,
    core: every_change,
    pods: every_change,
    storage: every_change,
    workloads: every_change,
}

//! The dependency arrows of ARCHITECTURE.md, checked against the manifests.

#![cfg(test)]

use std::process::Command;

use serde_json::Value;

/// Each crate with the only crates of the workspace that it may depend on, outside its tests.
const ARROWS: [(&str, &str); 16] = [
    ("ambient", ""),
    ("api", ""),
    ("store", "tls"),
    ("streams", ""),
    ("tls", "ambient"),
    ("patch", "api"),
    ("cel", "api"),
    ("kinds", "api cel"),
    ("apiserver", "ambient api kinds patch store streams tls"),
    ("client", "ambient api"),
    ("scheduler", "ambient api client"),
    ("controllers", "ambient api client tls"),
    ("network", "ambient api client"),
    ("node", "ambient api client streams tls"),
    ("why", "api client"),
    ("testing", "ambient api apiserver client controllers scheduler store tls"),
];

const WITHOUT_IO: [&str; 4] = ["api", "cel", "patch", "kinds"];

#[test]
fn each_library_depends_only_on_what_it_may_know() {
    let output = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut checked = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let Some(name) = package["name"].as_str().unwrap().strip_prefix("coracle-").filter(|&name| name != "fuzz")
        else {
            continue;
        };
        let (_, allowed) = ARROWS.iter().find(|(own, _)| *own == name).unwrap_or_else(|| panic!("{name} has no row"));
        for dependency in package["dependencies"].as_array().unwrap().iter().filter(|each| each["kind"] != "dev") {
            let on = dependency["name"].as_str().unwrap();
            if let Some(on) = on.strip_prefix("coracle-") {
                assert!(allowed.split(' ').any(|own| own == on), "{name} depends on {on}");
            }
            assert!(!(on == "tokio" && WITHOUT_IO.contains(&name)), "{name} does no I/O");
            let picks_version = on == "k8s-openapi" && dependency["features"].to_string().contains("v1_");
            assert!(!picks_version, "{name} must leave the Kubernetes version to its user");
        }
        checked += 1;
    }
    assert_eq!(checked, ARROWS.len());
}

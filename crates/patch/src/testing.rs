//! What this crate's tests share.

use coracle_api::schema::{self, Type};
use proptest::prelude::*;
use serde_json::{Value, json};

pub fn yaml(text: &str) -> Value {
    coracle_api::yaml::parse(text.as_bytes()).unwrap().value
}

pub fn pod_type() -> Type<'static> {
    schema::builtin("v1", "Pod").unwrap()
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Pods from a small alphabet, so that two of them overlap: a map, a set, a keyed list and an atomic list.
pub fn pods() -> impl Strategy<Value = Value> {
    let containers = prop::collection::btree_map("[a-d]", ("[xy]", prop::collection::vec("[xy]", 1..3)), 1..4)
        .prop_map(Vec::from_iter)
        .prop_shuffle();
    let labels = prop::collection::btree_map("[a-c]", "[xy]", 1..3);
    (labels, prop::collection::btree_set("[a-c]", 1..3), containers).prop_map(|(labels, finalizers, containers)| {
        let container = |(name, (image, args))| json!({"name": name, "image": image, "args": args});
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "p", "labels": labels, "finalizers": finalizers},
            "spec": {"containers": containers.into_iter().map(container).collect::<Vec<_>>()},
        })
    })
}

//! ConfigMaps and Secrets.

use coracle_api::scalar::{from_base64, to_base64};
use serde_json::Value;

use crate::{
    Problem,
    check::Check,
    kind::Kind,
    syntax::config_key,
    table::{AGE, Cell::*, NAME, column},
    value::{Edit, Read},
};

const MAX_BYTES: usize = 1 << 20;

pub(super) const CONFIG_MAP: Kind = Kind {
    short_names: &["cm"],
    validate: config_map,
    columns: &[NAME, column("Data", Number(count_keys), "How many keys it has."), AGE],
    ..Kind::namespaced("ConfigMap", "configmaps")
};

pub(super) const SECRET: Kind = Kind {
    default: |secret| {
        secret.fill("type", "Opaque");
        for (key, text) in secret.take_at("stringData").members("") {
            secret["data"][key] = to_base64(text.text("").as_bytes()).into();
        }
    },
    validate: secret,
    columns: &[
        NAME,
        column("Type", Text("type"), "What it is for."),
        column("Data", Number(count_keys), "How many keys it has."),
        AGE,
    ],
    selectable: &[("type", Text("type"))],
    ..Kind::namespaced("Secret", "secrets")
};

fn count_keys(object: &Value) -> Value {
    (object.members("data").count() + object.members("binaryData").count()).into()
}

/// Checks the keys of a map, and returns the size of its values. No error shows a value.
fn entries(map: Check, size: fn(&str) -> usize) -> usize {
    map.entries().map(|(key, value)| size(value.holds(key, config_key).str())).sum()
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn stays_immutable(object: Check) {
    if object.old.flag("immutable") {
        for field in ["immutable", "data", "binaryData"].map(|field| object.at(field)) {
            field.forbidden_if(field.is_changed(), "field is immutable when `immutable` is set");
        }
    }
}

fn config_map(map: Check) {
    let (data, binary) = (map.at("data"), map.at("binaryData"));
    let size = entries(data, str::len) + entries(binary, decoded_size);
    map.key("").fail_if(size > MAX_BYTES, Problem::TooLong, "may not be more than 1048576 bytes");
    for (key, value) in data.entries() {
        value.when(false).invalid_if(binary.get(key).is_some(), "duplicate of key present in binaryData");
    }
    stays_immutable(map);
}

fn secret(secret: Check) {
    let data = secret.at("data");
    data.fail_if(entries(data, decoded_size) > MAX_BYTES, Problem::TooLong, "may not be more than 1048576 bytes");
    let present = |key| data.key(key).required_if(data.get(key).is_none(), "");
    let json = |key| {
        let is_object = || {
            serde_json::from_slice(&from_base64(data[key].text(""))?)
                .ok()
                .filter(|v: &Value| v.is_object() || v.is_null())
        };
        present(key).then(|value| _ = value.when(false).invalid_if(is_object().is_none(), "must be a JSON object"));
    };
    match secret.at("type").immutable().str() {
        "kubernetes.io/service-account-token" => {
            _ = secret.at("metadata.annotations").key("kubernetes.io/service-account.name").required()
        }
        "kubernetes.io/dockercfg" => json(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => json(".dockerconfigjson"),
        "kubernetes.io/basic-auth" if data.count(&["username", "password"]) == 0 => {
            _ = ["username", "password"].map(present)
        }
        "kubernetes.io/ssh-auth" => _ = data.key("ssh-privatekey").required(),
        "kubernetes.io/tls" => _ = ["tls.crt", "tls.key"].map(present),
        _ => {}
    }
    stays_immutable(secret);
}

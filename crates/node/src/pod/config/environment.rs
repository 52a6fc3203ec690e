//! A container's variables, and `$(NAME)` in its command.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Container;

use super::{Placed, text};

/// Linux starts no program with a longer variable or argument. Variables that repeat one another grow without bound.
const MAX_VALUE: usize = 128 << 10;

/// Each value may name the variables before it.
pub fn variables(placed: Placed, container: &Container, pod_ip: &str) -> Result<BTreeMap<String, String>, String> {
    let mut variables = BTreeMap::new();
    for variable in container.env.iter().flatten() {
        let value = match variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref()) {
            Some(source) => field(placed, &source.field_path, pod_ip)?,
            None => expand(variable.value.as_deref().unwrap_or_default(), &variables)?,
        };
        variables.insert(variable.name.clone(), value);
    }
    Ok(variables)
}

fn field(Placed { pod, spec, node }: Placed, path: &str, pod_ip: &str) -> Result<String, String> {
    let meta = &pod.metadata;
    let entry = |map: &Option<BTreeMap<String, String>>, key| map.as_ref().and_then(|map| map.get(key).cloned());
    Ok(match path.strip_suffix("']").and_then(|path| path.split_once("['")).unwrap_or((path, "")) {
        ("metadata.name", "") => text(&meta.name),
        ("metadata.namespace", "") => text(&meta.namespace),
        ("metadata.uid", "") => text(&meta.uid),
        ("metadata.labels", key) => text(&entry(&meta.labels, key)),
        ("metadata.annotations", key) => text(&entry(&meta.annotations, key)),
        ("spec.nodeName", "") => text(&spec.node_name),
        ("spec.serviceAccountName", "") => text(&spec.service_account_name),
        ("status.hostIP" | "status.hostIPs", "") => node.address.to_string(),
        ("status.podIP" | "status.podIPs", "") => pod_ip.into(),
        _ => return Err(format!("unsupported fieldPath: {path}")),
    })
}

/// Replaces `$(NAME)` where `NAME` is defined, and `$$` by `$`. All else stays as it is.
pub fn expand(input: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    let (mut output, mut rest) = (String::new(), input);
    let mut may_close = true;
    while let Some((plain, after)) = rest.split_once('$')
        && output.len() <= MAX_VALUE
    {
        output.push_str(plain);
        let reference = after.strip_prefix('(').filter(|_| may_close).map(|inner| inner.split_once(')'));
        may_close &= reference != Some(None);
        match reference.flatten() {
            Some((name, tail)) => {
                output
                    .push_str(variables.get(name).map_or(&rest[plain.len()..rest.len() - tail.len()], String::as_str));
                rest = tail;
            }
            None => {
                output.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    output.push_str(rest);
    if output.len() > MAX_VALUE {
        return Err(format!("a variable or argument is longer than {MAX_VALUE} bytes: {input:.40}"));
    }
    Ok(output)
}

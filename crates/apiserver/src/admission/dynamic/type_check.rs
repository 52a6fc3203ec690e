//! Checks each policy's expressions against the kinds that it names, and puts what it finds in the policy's status.

use std::sync::Arc;

use coracle_kinds::{Edit, Read, admission};
use serde_json::{Value, json};

use super::policies::POLICIES;
use super::{GROUP, parameters};
use crate::Server;
use crate::cache::Alarm;
use crate::catalog::Served;
use crate::error::Error;

const MAX_KINDS: usize = 10;

pub async fn keep(server: &Server) -> Result<(), Error> {
    let served = server.catalog.find(GROUP, "v1", "validatingadmissionpolicies")?;
    let mut alarm = Alarm::default().on(&served.collection, None);
    loop {
        alarm.after("check the types of a policy", round(server, served).await).await;
    }
}

async fn round(server: &Server, served: &Arc<Served>) -> Result<(), Error> {
    let is_due = |policy: &Value| policy.int("status.observedGeneration") < policy.int("metadata.generation");
    let check = |policy: &mut Value| {
        if is_due(policy) {
            policy.set("status.observedGeneration", policy.int("metadata.generation"));
            policy.set("status.typeChecking", json!({"expressionWarnings": warnings(server, &policy["spec"])}));
        }
    };
    for policy in server.cache.all(POLICIES, "") {
        if is_due(&policy.document.parse()?) {
            server.amend(served, &policy.key, Some("status"), &check).await?;
        }
    }
    Ok(())
}

/// A wildcard names no kind.
fn warnings(server: &Server, spec: &Value) -> Vec<Value> {
    let rules = spec.list("matchConstraints.resourceRules");
    let is_named = |Served { resource, .. }: &Served| {
        let parts =
            [("apiGroups", &resource.group), ("apiVersions", &resource.version), ("resources", &resource.plural)];
        rules.iter().any(|rule| parts.iter().all(|(list, own)| rule.texts(list).any(|it| it == *own)))
    };
    let has_type = |served: &Arc<Served>| served.is_in_table || served.family.is_some();
    let named = server.catalog.everything(&server.cache).into_iter().filter(|it| has_type(it) && is_named(it));
    let named = Vec::from_iter(named.take(MAX_KINDS));
    let label = |it: &Served| format!("{}/{}, Kind={}", it.resource.group, it.resource.version, it.resource.kind);
    let kinds = Vec::from_iter(named.iter().map(|served| (label(served), served.ty())));
    let params = parameters::resource(server, &spec["paramKind"]).filter(has_type);
    admission::type_warnings(spec, &kinds, params.as_ref().map(|served| served.ty()))
}

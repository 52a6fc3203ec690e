//! A pod's `eviction`: a deletion that its PodDisruptionBudget must pay for first.

use coracle_api::json::{self, Parsed};
use coracle_api::selector::Selector;
use coracle_api::well_known::DISRUPTION_TARGET;
use coracle_kinds::{Edit, Read};
use http::StatusCode;
use serde_json::{Value, json};

use crate::catalog::builtin_type;
use crate::error::Error;
use crate::verbs::delete::{self, DeleteOptions};
use crate::verbs::{Call, Options, write};
use crate::{admission, metadata};

const MAX_UNCONFIRMED: usize = 2000;

pub async fn evict(call: &Call<'_>, mut body: Parsed) -> Result<(), Error> {
    // Older clients send the same fields under this name.
    if body.value["apiVersion"] == "policy/v1beta1" {
        body.value.remove("apiVersion");
    }
    let eviction = call.conform(body, builtin_type("policy/v1", "Eviction")?, "policy/v1", "Eviction");
    let mut eviction = eviction.map_err(Error::bad_request)?;
    write::check_name(call, &eviction)?;
    admission::dynamic::pass(call, &mut eviction).await?;
    let mut options = DeleteOptions::of(eviction.get_mut("deleteOptions").map_or(json!({}), Value::take))?;
    options.dry_run |= call.options.dry_run;
    // It has been admitted as an eviction, and is not admitted again as a deletion.
    let call =
        Call { part: None, options: Options { dry_run: options.dry_run, is_exempt: true, ..call.options }, ..*call };

    let mut is_paid = false;
    loop {
        let pod = call.existing().await?;
        admission::own_pod(&call, "evict", &pod.value)?;
        write::check_preconditions(&call, &pod.value, &options.uid, &options.version)?;
        // What is paid for is this pod, and no later one of its name.
        options.uid = metadata::text(&pod.value, "uid").into();
        is_paid = is_paid || pay(&call, &pod.value).await?;
        if is_paid && call.put(Some(&pod), marked(&call, pod.value.clone())?, Vec::new()).await?.is_some() {
            options.version.clear();
            return delete::delete_one(&call, &options).await.map(drop);
        }
    }
}

/// Returns false if someone else wrote the budget in between.
async fn pay(call: &Call<'_>, pod: &Value) -> Result<bool, Error> {
    if metadata::is_deleting(pod) || ["Pending", "Succeeded", "Failed"].contains(&pod.text("status.phase")) {
        return Ok(true);
    }
    let served = call.server.catalog.find("policy", "v1", "poddisruptionbudgets")?;
    let covers = |budget: &Value| {
        let selector = budget["spec"].get("selector").and_then(|selector| Selector::from_json(selector).ok());
        selector.is_some_and(|selector| selector.matches_with(|key| pod["metadata"]["labels"][key].as_str()))
    };
    let budgets = Vec::from_iter(call.read_all(served.collection.prefix(), call.namespace)?.into_iter().filter(covers));
    let name = match &budgets[..] {
        [] => return Ok(true),
        [budget] => metadata::text(budget, "name"),
        _ => {
            let why =
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            return Err(Error::internal(why));
        }
    };
    let of_budget = Call { served, name, ..*call };
    let Some(budget) = of_budget.current().await? else { return Ok(false) };
    let Some(mut spent) = spend(&of_budget, budget.value.clone(), pod)? else { return Ok(true) };
    json::normalize(served.ty(), &mut spent)?;
    Ok(of_budget.put(Some(&budget), spent, Vec::new()).await?.is_some())
}

/// The budget after the pod's eviction; `None` if that costs nothing.
fn spend(call: &Call, mut budget: Value, pod: &Value) -> Result<Option<Value>, Error> {
    let [healthy, needed, allowed] =
        ["currentHealthy", "desiredHealthy", "disruptionsAllowed"].map(|field| budget["status"].int(field));
    let spares_unready =
        budget.text("spec.unhealthyPodEvictionPolicy") == "AlwaysAllow" || (1..=healthy).contains(&needed);
    if pod.condition("Ready") != "True" && spares_unready {
        return Ok(None);
    }
    let not_now = |why: String| {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        let cause = format!("The disruption budget {} {why}", call.name);
        Error::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).because("DisruptionBudget", cause, "")
    };
    if budget.int("status.observedGeneration") < budget.int("metadata.generation") {
        return Err(not_now("is still being processed by the server.".into()).retry_after(10));
    }
    if allowed <= 0 {
        return Err(not_now(format!("needs {needed} healthy pods and has {healthy} currently")));
    }
    if budget.members("status.disruptedPods").count() > MAX_UNCONFIRMED {
        return Err(Error::forbidden(
            call.resource(),
            call.name,
            "too many evictions are not confirmed by its controller",
        ));
    }
    let now = metadata::stamp(call.now());
    budget.set("status.disruptionsAllowed", allowed - 1);
    budget["status"]["disruptedPods"][metadata::text(pod, "name")] = now.as_str().into();
    budget.each("status.conditions.*", &mut |condition| {
        if allowed == 1 && condition["type"] == "DisruptionAllowed" {
            let change = json!({"status": "False", "reason": "InsufficientPods", "lastTransitionTime": now});
            coracle_patch::merge_patch(condition, &change);
        }
    });
    Ok(Some(budget))
}

/// With the condition by which a Job's failure policy tells an eviction from a fault.
fn marked(call: &Call, mut pod: Value) -> Result<Value, Error> {
    if pod.condition(DISRUPTION_TARGET) != "True" {
        pod.retain("status.conditions", |condition| condition["type"] != DISRUPTION_TARGET);
        let condition = json!({
            "type": DISRUPTION_TARGET,
            "status": "True",
            "reason": "EvictionByEvictionAPI",
            "message": "Eviction API: evicting",
            "lastTransitionTime": metadata::stamp(call.now()),
        });
        pod.set("status.conditions", [pod.list("status.conditions"), &[condition]].concat());
        json::normalize(call.served.ty(), &mut pod)?;
    }
    Ok(pod)
}

//! Rules for a Job's spec, which also stands in a CronJob.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Problem,
    check::Check,
    pod,
    syntax::{domain_prefixed_path, qualified_name},
    value::{Edit, Read},
};

/// The most that some counts of an indexed Job may be, so that its status stays small.
const MAX_INDEXED: i64 = 100_000;

pub(super) fn default(spec: &mut Value) {
    spec.fill_zero("podFailurePolicy.rules.*.onPodConditions.*.status", "True");
}

pub(super) fn check(spec: Check) {
    for count in [
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ] {
        spec.at(count).at_least(0);
    }
    spec.at("managedBy").max_bytes(63).then(|name| _ = name.required().is(domain_prefixed_path));
    let per_index = spec.at("backoffLimitPerIndex");
    per_index.required_if(spec.has("maxFailedIndexes") && !per_index.is_set(), "when maxFailedIndexes is specified");
    match spec.at("completionMode").one_of(&["NonIndexed", "Indexed"]).as_str() {
        Some("Indexed") => indexed(spec),
        Some("NonIndexed") | None => ["backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"]
            .iter()
            .for_each(|field| _ = spec.at(field).unwanted("requires indexed completion mode")),
        Some(_) => _ = spec.at("successPolicy").unwanted("requires indexed completion mode"),
    }
    let rules = spec.at("podFailurePolicy.rules").max_items(20);
    let containers =
        ["template.spec.containers", "template.spec.initContainers"].iter().flat_map(|list| spec.value.list(list));
    let containers = containers.map(|container| container.text("name")).collect();
    rules.each(|rule| failure_rule(rule, per_index.is_set(), &containers));
    let replacement = spec.at("podReplacementPolicy");
    replacement.one_of(if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] });

    pod::template(spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    match restart.str() {
        "Always" => restart.required_if(true, "valid values: \"OnFailure\", \"Never\""),
        "OnFailure" => restart
            .invalid_if(spec.has("podFailurePolicy"), "only \"Never\" is supported when podFailurePolicy is specified"),
        _ => restart.one_of(&["OnFailure", "Never"]),
    };
}

fn indexed(spec: Check) {
    let (completions, failed) = (spec.at("completions"), spec.at("maxFailedIndexes"));
    completions.required_if(!completions.is_set(), "when completion mode is Indexed");
    let is_huge = completions.number() > MAX_INDEXED && spec.has("backoffLimitPerIndex");
    failed.required_if(is_huge && !failed.is_set(), "when there are more than 100000 completions");
    failed.invalid_if(
        completions.is_set() && failed.number() > completions.number(),
        "must be less than or equal to completions",
    );
    for count in [spec.at("parallelism"), failed] {
        count.within(0..=if is_huge { MAX_INDEXED / 10 } else { MAX_INDEXED });
    }
    for rule in spec.at("successPolicy.rules").max_items(20).items() {
        rule.required_if(rule.is_blank(), "at least one of succeededCount and succeededIndexes must be specified");
        let indexes = rule.at("succeededIndexes").max_bytes(64 << 10);
        let listed = count_indexes(indexes.str(), completions.number());
        indexes.invalid_if(listed.is_none(), "must be increasing indexes and ranges below completions, such as 0,2-4");
        let most = if indexes.is_set() { listed.unwrap_or(0) } else { completions.number() };
        rule.at("succeededCount").within(0..=most);
    }
    spec.at("successPolicy").then(|policy| _ = policy.require(&["rules"]));
}

/// How many indexes a list such as `0,2-4` holds, if it is well formed.
pub(super) fn count_indexes(list: &str, completions: i64) -> Option<i64> {
    let (mut next, mut count) = (0, 0);
    for interval in list.split(',').filter(|_| !list.is_empty()) {
        let (first, last): (i64, i64) = match interval.split_once('-') {
            Some((first, last)) => {
                Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first < last)?
            }
            None => interval.parse().ok().map(|index| (index, index))?,
        };
        if first < next || last >= completions {
            return None;
        }
        (next, count) = (last + 1, count + last - first + 1);
    }
    Some(count)
}

fn failure_rule(rule: Check, counts_per_index: bool, containers: &BTreeSet<&str>) {
    let action = rule.at("action").required().one_of(&["Count", "FailIndex", "FailJob", "Ignore"]);
    action.invalid_if(action.str() == "FailIndex" && !counts_per_index, "requires backoffLimitPerIndex");
    rule.invalid_if(
        rule.count(&["onExitCodes", "onPodConditions"]) != 1,
        "must have exactly one of onExitCodes and onPodConditions",
    );
    rule.at("onExitCodes").then(|exit| {
        let operator = exit.at("operator").required().one_of(&["In", "NotIn"]);
        exit.at("containerName")
            .when(!containers.contains(exit.text("containerName")))
            .unwanted("must name a container of the template");
        let (values, mut seen) = (exit.at("values").max_items(255), BTreeSet::new());
        values.invalid_if(values.is_empty(), "at least one value is required");
        values.invalid_if(!values.items().map(Check::number).is_sorted(), "must be ordered");
        for code in values.items() {
            code.invalid_if(code.number() == 0 && operator.str() == "In", "must not be 0 for the In operator");
            code.fail_if(!seen.insert(code.number()), Problem::Duplicate, "");
        }
    });
    for pattern in rule.at("onPodConditions").max_items(20).items() {
        pattern.at("type").is(qualified_name);
        pattern.at("status").required().one_of(&["False", "True", "Unknown"]);
    }
}

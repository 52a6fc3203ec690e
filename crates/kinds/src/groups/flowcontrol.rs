//! The `flowcontrol.apiserver.k8s.io` group. Coracle stores these objects, and limits requests without them.

use serde_json::{Value, json};

use crate::{
    check::Check,
    kind::{Kind, STATUS},
    syntax::{absolute_path, dns_label, dns_subdomain, ensure},
    table::{AGE, Cell::*, NAME, NONE, column, or},
    value::{Edit, Read},
};

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub(super) const V1: &[Kind] = &[FLOW_SCHEMA, PRIORITY_LEVEL];

const FLOW_SCHEMA: Kind = Kind {
    subresources: STATUS,
    default: |schema| schema.fill_zero("spec.matchingPrecedence", 1000),
    generation: &["spec"],
    validate: flow_schema,
    validate_status: conditions,
    columns: &[
        NAME,
        column("PriorityLevel", Text("spec.priorityLevelConfiguration.name"), "The level that its requests are given."),
        column("MatchingPrecedence", Int("spec.matchingPrecedence"), "Lower numbers are tried first."),
        column("DistinguisherMethod", Or("spec.distinguisherMethod.type", NONE), "How requests are told apart."),
        AGE,
        column("MissingPL", With(|schema| or(schema.condition("Dangling"), "?")), "Whether its level is missing."),
    ],
    ..Kind::cluster_wide("FlowSchema", "flowschemas")
};

const PRIORITY_LEVEL: Kind = Kind {
    subresources: STATUS,
    default: |level| {
        level.fill("spec.exempt.nominalConcurrencyShares", 0);
        level.fill("spec.exempt.lendablePercent", 0);
        level.fill("spec.limited.nominalConcurrencyShares", 30);
        level.fill("spec.limited.lendablePercent", 0);
        for (field, value) in [("handSize", 8), ("queues", 64), ("queueLengthLimit", 50)] {
            level.each("spec.limited.limitResponse.queuing", &mut |queuing| queuing.fill_zero(field, value));
        }
    },
    generation: &["spec"],
    validate: priority_level,
    validate_status: conditions,
    columns: &[
        NAME,
        column("Type", Text("spec.type"), "Whether its requests are limited."),
        column(
            "NominalConcurrencyShares",
            Number(|level| limit(level, "nominalConcurrencyShares")),
            "Its share of the server.",
        ),
        column("Queues", Number(|level| limit(level, "limitResponse.queuing.queues")), "How many queues it has."),
        column(
            "HandSize",
            Number(|level| limit(level, "limitResponse.queuing.handSize")),
            "How many queues a flow may use.",
        ),
        column(
            "QueueLengthLimit",
            Number(|level| limit(level, "limitResponse.queuing.queueLengthLimit")),
            "How long a queue may be.",
        ),
        AGE,
    ],
    ..Kind::cluster_wide("PriorityLevelConfiguration", "prioritylevelconfigurations")
};

fn limit(level: &Value, path: &str) -> Value {
    level.at("spec.limited").at(path).as_i64().map_or(json!(NONE), Value::from)
}

fn conditions(object: Check) {
    object.at("status.conditions").distinct("type").each(|condition| _ = condition.require(&["type"]));
}

fn flow_schema(schema: Check) {
    let spec = schema.at("spec").no_effect();
    spec.at("matchingPrecedence").within(if schema.text("metadata.name") == "exempt" { 1 } else { 2 }..=10_000);
    spec.at("distinguisherMethod.type").one_of(&["ByNamespace", "ByUser"]);
    spec.at("priorityLevelConfiguration.name").required().is(dns_subdomain);
    for rule in spec.at("rules").items() {
        rule.at("subjects").required().each(subject);
        rule.required_if(
            rule.count(&["resourceRules", "nonResourceRules"]) == 0,
            "must have resourceRules or nonResourceRules",
        );
        for resources in rule.at("resourceRules").items() {
            verbs(resources.at("verbs"));
            ["apiGroups", "resources"].iter().for_each(|list| _ = specific(resources.at(list).required()));
            let namespaces = resources.at("namespaces");
            namespaces
                .required_if(!namespaces.is_set() && !resources.flag("clusterScope"), "unless clusterScope is true");
            specific(namespaces).each(|namespace| _ = namespace.is(dns_label));
        }
        for paths in rule.at("nonResourceRules").items() {
            verbs(paths.at("verbs"));
            specific(paths.at("nonResourceURLs").required()).each(|path| _ = path.is(url_pattern));
        }
    }
}

/// The list, unless it has the wildcard, which must stand alone.
fn specific(list: Check) -> Check {
    let has_wildcard = list.texts("").any(|item| item == "*");
    list.invalid_if(has_wildcard && list.len() > 1, "if '*' is present, must not specify others").when(!has_wildcard)
}

fn verbs(list: Check) {
    specific(list.required()).unindexed().for_each(|verb| _ = verb.one_of(VERBS));
}

fn url_pattern(path: &str) -> Result<(), &'static str> {
    absolute_path(path)?;
    let is_plain =
        !path.contains(' ') && !path.contains("//") && !path.strip_suffix("/*").unwrap_or(path).contains('*');
    ensure(is_plain, "may have no space or double slash, and '*' only as its last segment")
}

/// The member of a union that its tag names is required, and the others are forbidden.
fn union<'a>(union: Check<'a>, tag: &'a str, members: &[(&str, &'a str)]) {
    let tag = union.at(tag).one_of(&members.iter().map(|(tag, _)| *tag).collect::<Vec<_>>());
    for (name, member) in members.iter().filter(|_| members.iter().any(|(name, _)| *name == tag.str())) {
        if *name == tag.str() {
            union.at(member).required()
        } else {
            union.at(member).forbidden("does not belong to this kind")
        };
    }
}

fn subject(subject: Check) {
    union(subject, "kind", &[("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")]);
    match subject.text("kind") {
        "ServiceAccount" => subject.at("serviceAccount").then(|account| {
            account.at("name").required().when(account["name"] != "*").is(dns_subdomain);
            account.at("namespace").required().is(dns_label);
        }),
        "User" => subject.at("user").then(|user| _ = user.require(&["name"])),
        kind => subject.at("group").when(kind == "Group").then(|group| _ = group.require(&["name"])),
    };
}

fn priority_level(level: Check) {
    let spec = level.at("spec").no_effect();
    let (type_, exempt, limited) =
        (spec.at("type").one_of(&["Exempt", "Limited"]), spec.at("exempt"), spec.at("limited"));
    type_.invalid_if(
        (level.text("metadata.name") == "exempt") != (type_.str() == "Exempt"),
        "must be Exempt exactly when the name is 'exempt'",
    );
    let chosen = match type_.str() {
        "Exempt" => (exempt, limited),
        "Limited" => (limited.required(), exempt),
        _ => return,
    };
    chosen.1.forbidden("does not belong to this type");
    chosen.0.at("nominalConcurrencyShares").at_least(0);
    chosen.0.at("lendablePercent").within(0..=100);
    chosen.0.at("borrowingLimitPercent").at_least(0);
    chosen.0.at("limitResponse").then(|response| {
        let queuing = response.at("queuing");
        match response.at("type").one_of(&["Queue", "Reject"]).str() {
            "Queue" => queuing.required().then(queues),
            type_ => queuing.when(type_ == "Reject").forbidden("may only be set when the type is Queue"),
        };
    });
}

fn queues(queuing: Check) {
    queuing.at("queueLengthLimit").at_least(1);
    let count = queuing.at("queues").within(1..=10_000_000).number();
    let hand = queuing.at("handSize").within(1..=count);
    hand.invalid_if(
        (count as f64).log2() * hand.number() as f64 > 60.0,
        "needs more than 60 bits of entropy with this many queues",
    );
}

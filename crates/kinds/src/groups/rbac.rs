//! The `rbac.authorization.k8s.io` group.

use coracle_api::selector::Selector;
use serde_json::Value;

use crate::{
    Metadata,
    check::Check,
    kind::{Habit, Kind},
    meta,
    syntax::{dns_subdomain, path_segment},
    table::{AGE, Cell::With, NAME, column},
    value::{Edit, Read},
};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) const V1: &[Kind] = &[
    Kind { name: "ClusterRoleBinding", plural: "clusterrolebindings", namespaced: false, ..ROLE_BINDING },
    Kind { name: "ClusterRole", plural: "clusterroles", namespaced: false, ..ROLE },
    ROLE_BINDING,
    ROLE,
];

const ROLE: Kind = Kind {
    metadata: Metadata::named(path_segment),
    validate: role,
    habits: &[Habit::CreatesOnUpdate],
    ..Kind::namespaced("Role", "roles")
};

const ROLE_BINDING: Kind = Kind {
    name: "RoleBinding",
    plural: "rolebindings",
    default: |binding| {
        binding.fill_zero("roleRef.apiGroup", GROUP);
        binding.each("subjects.*", &mut |subject| {
            subject.fill("apiGroup", ["User", "Group"].contains(&subject.text("kind")).then_some(GROUP))
        });
    },
    validate: binding,
    columns: &[
        NAME,
        column(
            "Role",
            With(|binding| format!("{}/{}", binding.text("roleRef.kind"), binding.text("roleRef.name"))),
            "What it grants.",
        ),
        AGE,
        column("Users", With(|binding| subjects(binding, "User")), "The users that it grants to.").wide(),
        column("Groups", With(|binding| subjects(binding, "Group")), "The groups that it grants to.").wide(),
        column(
            "ServiceAccounts",
            With(|binding| subjects(binding, "ServiceAccount")),
            "The accounts that it grants to.",
        )
        .wide(),
    ],
    ..ROLE
};

fn role(role: Check) {
    for rule in role.at("rules").items() {
        rule.require(&["verbs"]);
        let urls = rule.at("nonResourceURLs");
        if !urls.is_set() {
            rule.require(&["apiGroups", "resources"]);
        }
        urls.when(role.has("metadata.namespace")).unwanted("namespaced rules cannot apply to non-resource URLs");
        urls.when(rule.count(&["apiGroups", "resources", "resourceNames"]) > 0)
            .unwanted("a rule cannot apply to both resources and non-resource URLs");
    }
    role.at("aggregationRule").then(|rule| {
        for selector in rule.at("clusterRoleSelectors").required().items() {
            selector.then(meta::selector).invalid_if(Selector::from_json(&selector).is_err(), "invalid label selector");
        }
    });
}

fn binding(binding: Check) {
    let (role, is_namespaced) = (binding.at("roleRef"), binding.has("metadata.namespace"));
    role.invalid_if(role.is_changed(), "cannot change roleRef");
    role.at("apiGroup").one_of(&[GROUP]);
    role.at("kind").one_of(if is_namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.at("name").required().is(path_segment);
    for subject in binding.at("subjects").items() {
        let (name, group) = (subject.at("name").required(), subject.at("apiGroup"));
        match subject.at("kind").one_of(&["ServiceAccount", "User", "Group"]).str() {
            "ServiceAccount" => {
                name.is(dns_subdomain);
                group.one_of(&[""]);
                subject.at("namespace").required_if(!is_namespaced && !subject.has("namespace"), "");
            }
            "User" | "Group" => _ = group.one_of(&[GROUP]),
            _ => {}
        }
    }
}

fn subjects(binding: &Value, kind: &str) -> String {
    let names = binding.list("subjects").iter().filter(|subject| subject["kind"] == kind).map(|subject| match kind {
        "ServiceAccount" => format!("{}/{}", subject.text("namespace"), subject.text("name")),
        _ => subject.text("name").to_owned(),
    });
    names.collect::<Vec<_>>().join(", ")
}

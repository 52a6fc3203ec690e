//! The configurations of admission webhooks.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{FAILURE_POLICIES, default_matching, kind, match_conditions, matching};
use crate::{
    check::Check,
    kind::Kind,
    syntax::{dns_1035_label, dns_subdomain, domain_of, ensure},
    table::{AGE, Cell::Count, NAME, column},
    value::{Edit, Read},
};

pub(super) const VALIDATING: Kind = Kind {
    default: |configuration| configuration.each("webhooks.*", &mut default),
    generation: &["webhooks"],
    validate: |configuration| _ = configuration.at("webhooks").distinct("name").each(webhook),
    columns: &[NAME, column("Webhooks", Count("webhooks"), "How many webhooks it has.").integer(), AGE],
    ..kind("ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
};

pub(super) const MUTATING: Kind = Kind {
    name: "MutatingWebhookConfiguration",
    plural: "mutatingwebhookconfigurations",
    default: |configuration| {
        configuration.each("webhooks.*", &mut default);
        configuration.fill("webhooks.*.reinvocationPolicy", "Never");
    },
    ..VALIDATING
};

fn default(webhook: &mut Value) {
    default_matching(webhook);
    webhook.fill("failurePolicy", "Fail");
    webhook.fill("timeoutSeconds", 10);
    webhook.fill("clientConfig.service.port", 443);
}

fn webhook(webhook: Check) {
    webhook.at("name").required().is(|name| domain_of(3, name));
    matching(webhook);
    match_conditions(webhook.at("matchConditions"), None);
    webhook.at("failurePolicy").one_of(FAILURE_POLICIES);
    webhook.at("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
    webhook.at("sideEffects").required_if(!webhook.has("sideEffects"), "").one_of(&["None", "NoneOnDryRun"]);
    webhook.at("timeoutSeconds").within(1..=30);

    review_versions(webhook.at("admissionReviewVersions"));
    client_config(webhook.at("clientConfig"));
}

pub(crate) fn review_versions(versions: Check) {
    let (versions, mut seen) = (versions.required(), BTreeSet::new());
    versions
        .each(|version| _ = version.is(dns_1035_label).invalid_if(!seen.insert(version.str()), "duplicate version"));
    versions
        .when(!seen.contains("v1") && !seen.contains("v1beta1"))
        .unwanted("must include at least one of v1, v1beta1");
}

pub(crate) fn client_config(client: Check) {
    if client.count(&["url", "service"]) != 1 {
        client.required_if(true, "exactly one of url or service is required");
        return;
    }
    client.at("url").is(url);
    client.at("service").then(|service| {
        // Upstream reports each of these two at the other's path.
        service.at("namespace").required_if(service["name"] == "", "the service's name is required");
        service.at("name").required_if(service["namespace"] == "", "the service's namespace is required");
        service.at("port").port();
        service.at("path").when(!["", "/"].contains(&service.text("path"))).is(|path| {
            let inner = path.strip_prefix('/').ok_or("must start with a '/'")?;
            inner.strip_suffix('/').unwrap_or(inner).split('/').try_for_each(dns_subdomain)
        });
    });
}

fn url(text: &str) -> Result<(), &'static str> {
    let url: http::Uri = text.parse().map_err(|_| "must be a URL of the form https://host[/path]")?;
    ensure(url.scheme_str() == Some("https"), "'https' is the only allowed URL scheme")?;
    let has_user = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
    ensure(!has_user && url.query().is_none() && !text.contains('#'), "may have no user, query or fragment")
}

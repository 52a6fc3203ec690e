//! ValidatingAdmissionPolicies and their bindings.

use coracle_api::excerpt;
use coracle_cel::{Type, is_reserved};
use serde_json::Value;

use super::{FAILURE_POLICIES, default_matching, kind, match_conditions, matching};
use crate::{
    admission::environment::{self, ANNOTATION, BOOL, STRING},
    check::Check,
    expression,
    kind::{Kind, STATUS},
    meta,
    syntax::{c_identifier, dns_1035_label, dns_subdomain, ensure, path_segment, qualified_name},
    table::{self, AGE, Cell::*, NAME, UNSET, column},
    value::{Edit, Read},
};

const MAX_VALUE_EXPRESSION_BYTES: usize = 5 << 10;

pub(super) const POLICY: Kind = Kind {
    subresources: STATUS,
    default: |policy| {
        policy.fill("spec.failurePolicy", "Fail");
        policy.each("spec.matchConstraints", &mut default_matching);
    },
    generation: &["spec"],
    validate: policy,
    validate_status: |policy| {
        meta::conditions(policy.at("status.conditions"));
        policy
            .at("status.typeChecking.expressionWarnings")
            .each(|warning| _ = warning.require(&["fieldRef", "warning"]));
    },
    columns: &[
        NAME,
        column("Validations", Count("spec.validations"), "How many rules it has.").integer(),
        column("ParamKind", With(parameter_kind), "The kind of its parameters."),
        AGE,
    ],
    ..kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies")
};

pub(super) const BINDING: Kind = Kind {
    default: |binding| binding.each("spec.matchResources", &mut default_matching),
    generation: &["spec"],
    validate: binding,
    columns: &[
        NAME,
        column("PolicyName", Text("spec.policyName"), "The policy that it puts to work."),
        column("ParamRef", With(parameters), "The parameters that it gives the policy."),
        AGE,
    ],
    ..kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
};

fn policy(policy: Check) {
    let spec = policy.at("spec");
    spec.at("failurePolicy").one_of(FAILURE_POLICIES);
    spec.at("paramKind").then(|kind| {
        kind.at("kind").required().is(|kind| dns_1035_label(&kind.to_lowercase()));
        kind.at("apiVersion").required().is(|api_version| match api_version.split_once('/') {
            Some((group, version)) => dns_subdomain(group).and(dns_1035_label(version)),
            None => dns_1035_label(api_version),
        });
    });
    spec.at("matchConstraints").required().then(|constraints| matching(constraints.require(&["resourceRules"])));
    match_conditions(spec.at("matchConditions"), Some(spec.at("paramKind")));
    let mut environment = environment::for_conditions(spec.has("paramKind"));
    for variable in spec.at("variables").items() {
        let name = variable.at("name").required();
        name.is(|name| c_identifier(name).and(ensure(!is_reserved(name), "must be a valid CEL identifier")));
        let compiled = expression::check(variable.at("expression"), &environment, &[]);
        environment.declare(name.str(), compiled.map_or(Type::Dyn, |compiled| compiled.ty));
    }
    let for_messages = environment::for_messages(&environment);
    if spec.count(&["validations", "auditAnnotations"]) == 0 {
        spec.require(&["validations", "auditAnnotations"]);
    }
    for validation in spec.at("validations").items() {
        expression::check(validation.at("expression"), &environment, BOOL);
        validation.at("messageExpression").then(|message| match message.str().trim() {
            "" => _ = message.invalid("must be non-empty if specified"),
            _ => _ = expression::check(message, &for_messages, STRING),
        });
        let message = validation.at("message");
        message
            .when(message.str().trim().is_empty() || message.str().trim().contains(['\n', '\r']))
            .unwanted("must be one line of text");
        validation.at("reason").one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
    }
    for annotation in spec.at("auditAnnotations").distinct("key").items() {
        annotation
            .at("key")
            .holds(&format!("{}/{}", excerpt(policy.text("metadata.name")), annotation.text("key")), qualified_name);
        let value = annotation.at("valueExpression");
        if value.str().trim().len() > MAX_VALUE_EXPRESSION_BYTES {
            value.required_if(true, &format!("must not exceed {MAX_VALUE_EXPRESSION_BYTES} bytes in length"));
        } else {
            expression::check(value, &environment, ANNOTATION);
        }
    }
}

fn binding(binding: Check) {
    let spec = binding.at("spec");
    spec.at("policyName").required().is(dns_subdomain);
    spec.at("matchResources").then(matching);
    spec.at("paramRef").then(|reference| {
        let (name, selector) = (reference.at("name").is(path_segment), reference.at("selector").then(meta::selector));
        reference.required_if(!name.is_set() && !selector.is_set(), "one of name or selector must be specified");
        name.when(selector.is_set()).forbidden("name and selector are mutually exclusive");
        selector.when(name.is_set()).forbidden("name and selector are mutually exclusive");
        reference.at("parameterNotFoundAction").required().one_of(&["Deny", "Allow"]);
    });
    let actions = spec
        .at("validationActions")
        .required()
        .distinct("")
        .each(|action| _ = action.one_of(&["Audit", "Deny", "Warn"]));
    actions.invalid_if(
        ["Deny", "Warn"].iter().all(|wanted| actions.texts("").any(|action| action == *wanted)),
        "must not contain both Deny and Warn",
    );
}

fn parameter_kind(policy: &Value) -> String {
    policy
        .at("spec")
        .get("paramKind")
        .map_or(UNSET.to_owned(), |kind| format!("{}/{}", kind.text("apiVersion"), kind.text("kind")))
}

fn parameters(binding: &Value) -> String {
    let reference = binding.at("spec.paramRef");
    match (reference.get("name"), reference.get("namespace"), reference.get("selector")) {
        (Some(name), namespace, _) => {
            format!("{}/{}", namespace.map_or("*", |namespace| namespace.text("")), name.text(""))
        }
        (None, _, Some(selector)) => table::selector(selector),
        (None, _, None) => UNSET.to_owned(),
    }
}

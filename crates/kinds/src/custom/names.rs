//! Which of a definition's names it gets, and the conditions that follow from that.

use std::collections::BTreeSet;

use coracle_api::{
    excerpt,
    scalar::{from_base64, time_value},
    schema::Shape,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use crate::{
    set_condition,
    value::{Edit, Read},
};

pub(crate) const APPROVAL: &str = "api-approved.kubernetes.io";

/// The definition's whole new `status`. `rivals` are the accepted names of the other definitions in its group.
pub fn status(definition: &Value, rivals: &[Value], now: Timestamp) -> Value {
    let mut status = if definition["status"].is_object() { definition["status"].clone() } else { json!({}) };
    let (names, conflict) = accept(definition.at("spec.names"), definition.at("status.acceptedNames"), rivals);
    status["acceptedNames"] = names;
    let now = time_value(now, Shape::Time);
    let mut set = |kind, holds, reason, message: &str| set_condition(&mut status, kind, holds, reason, message, &now);

    if let Some(approval) = approval(definition) {
        let note = excerpt(definition["metadata"]["annotations"][APPROVAL].text(""));
        let (reason, message) = match approval {
            Approval::Missing => ("MissingAnnotation", format!("a protected group needs the annotation {APPROVAL}")),
            Approval::Invalid => {
                ("InvalidAnnotation", format!("{APPROVAL} must be a URL or start with \"unapproved\""))
            }
            Approval::Waived => ("UnapprovedAnnotation", format!("not approved: {note:?}")),
            Approval::Given => ("ApprovedAnnotation", format!("approved in {note}")),
        };
        set("KubernetesAPIApprovalPolicyConformant", approval == Approval::Given, reason, &message);
    }
    match &conflict {
        Some((reason, message)) => set("NamesAccepted", false, reason, message),
        None => set("NamesAccepted", true, "NoConflicts", "no conflicts found"),
    }
    match (definition.condition("Established"), conflict) {
        ("", Some(_)) => set("Established", false, "NotAccepted", "not all names are accepted"),
        ("True", _) | (_, Some(_)) => {}
        _ if has_unsound_bundle(definition) => {
            set("Established", false, "InvalidCABundle", "The conversion webhook CABundle is invalid");
        }
        _ => set("Established", true, "InitialNamesAccepted", "the initial names have been accepted"),
    }
    status
}

/// The names that it has from now on, and the last conflict. A name that it holds cannot move to another use.
fn accept(wanted: &Value, held: &Value, rivals: &[Value]) -> (Value, Option<(&'static str, String)>) {
    let all = || rivals.iter().chain([held]);
    let resources =
        all().flat_map(|names| names.texts("shortNames").chain([names.text("plural"), names.text("singular")]));
    let resources: BTreeSet<_> = resources.collect();
    let kinds: BTreeSet<_> = all().flat_map(|names| [names.text("kind"), names.text("listKind")]).collect();
    let (mut names, mut conflict) = (json!({"plural": "", "kind": ""}), None);
    for (field, taken, reason) in [
        ("plural", &resources, "PluralConflict"),
        ("singular", &resources, "SingularConflict"),
        ("shortNames", &resources, "ShortNamesConflict"),
        ("kind", &kinds, "KindConflict"),
        ("listKind", &kinds, "ListKindConflict"),
    ] {
        let own: BTreeSet<_> = held.texts(field).chain(held[field].as_str()).collect();
        let clashes = wanted
            .texts(field)
            .chain(wanted[field].as_str())
            .filter(|name| taken.contains(name) && !own.contains(name));
        let clashes: Vec<_> = clashes.map(|name| format!("{name:?} is already in use")).collect();
        if let Some(value) = if clashes.is_empty() { wanted } else { held }.get(field) {
            names[field] = value.clone();
        }
        conflict = match &clashes[..] {
            [] => conflict,
            [only] => Some((reason, only.clone())),
            _ => Some((reason, format!("[{}]", clashes.join(", ")))),
        };
    }
    names.copy("categories", wanted);
    (names, conflict)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Approval {
    Missing,
    Invalid,
    Waived,
    Given,
}

/// `None` unless the group is one of Kubernetes' own.
pub(crate) fn approval(definition: &Value) -> Option<Approval> {
    let group = definition.text("spec.group");
    let is_under = |domain| group.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    ["k8s.io", "kubernetes.io"].into_iter().any(is_under).then(|| {
        match definition["metadata"]["annotations"][APPROVAL].text("") {
            "" => Approval::Missing,
            note if note.starts_with("unapproved") => Approval::Waived,
            note if super::formats::is_url(note) => Approval::Given,
            _ => Approval::Invalid,
        }
    })
}

/// Whether the conversion webhook has a bundle in which there is no certificate.
pub(crate) fn has_unsound_bundle(definition: &Value) -> bool {
    let bundle = from_base64(definition.text("spec.conversion.webhook.clientConfig.caBundle")).unwrap_or_default();
    let mut blocks = Pem::iter_from_buffer(&bundle).map_while(Result::ok);
    !bundle.is_empty() && !blocks.any(|block| block.label == "CERTIFICATE" && block.parse_x509().is_ok())
}

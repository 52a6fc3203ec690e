//! Asks what the requester, or a service account, may do.

use std::sync::Arc;

use coracle_api::name;
use serde_json::{Value as Json, json};

use super::{Outcome, Row, no_overload, of};
use crate::{
    Value::{self, Decision, String as Text},
    run::Meter,
    types::{AUTHORIZER, GROUP_CHECK, PATH_CHECK, RESOURCE_CHECK},
};

/// Takes the `spec` of a SubjectAccessReview, and gives the reason if it is allowed.
pub type Authorizer = Arc<dyn Fn(&Json) -> Option<String> + Send + Sync>;

pub(super) const ROWS: &[Row] = &[
    ("(authorizer).path(string) path", |meter, arguments| refine(meter, arguments, PATH_CHECK, "path")),
    ("(authorizer).group(string) group", |meter, arguments| refine(meter, arguments, GROUP_CHECK, "group")),
    ("(authorizer).serviceAccount(string string) authorizer", service_account),
    ("(group).resource(string) resource", |meter, arguments| refine(meter, arguments, RESOURCE_CHECK, "resource")),
    ("(resource).subresource(string) resource", |meter, arguments| {
        refine(meter, arguments, RESOURCE_CHECK, "subresource")
    }),
    ("(resource).namespace(string) resource", |meter, arguments| refine(meter, arguments, RESOURCE_CHECK, "namespace")),
    ("(resource).name(string) resource", |meter, arguments| refine(meter, arguments, RESOURCE_CHECK, "name")),
    ("(resource).fieldSelector(string) resource", |meter, arguments| {
        refine(meter, arguments, RESOURCE_CHECK, "fieldSelector")
    }),
    ("(resource).labelSelector(string) resource", |meter, arguments| {
        refine(meter, arguments, RESOURCE_CHECK, "labelSelector")
    }),
    ("(T).check(string) decision | path resource", of!([Value::Question(question), Text(verb)] => question.ask(verb))),
    ("(decision).allowed() bool", of!([Decision(reason)] => reason.is_some())),
    ("(decision).reason() string", of!([Decision(reason)] => Text(reason.clone().unwrap_or_default()))),
    // An authorizer allows or does not: it cannot fail.
    ("(decision).errored() bool", of!([_] => false)),
    ("(decision).error() string", of!([_] => "")),
];

/// An authorization check, as far as it has been put together.
#[derive(Clone)]
pub struct Question {
    /// Its type.
    pub(crate) stage: &'static str,
    authorizer: Authorizer,
    /// The fields of a review that name the user.
    subject: Arc<Json>,
    attributes: Vec<(&'static str, Arc<str>)>,
}

impl std::fmt::Debug for Question {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.stage)
    }
}

impl Value {
    /// `authorizer` and `authorizer.requestResource`, for an AdmissionRequest.
    pub fn authorizers(authorizer: Authorizer, request: &Json) -> [Self; 2] {
        let (user, resource) = (&request["userInfo"], &request["resource"]);
        let subject = [("user", "username"), ("uid", "uid"), ("groups", "groups"), ("extra", "extra")];
        let subject = subject.into_iter().filter_map(|(name, source)| Some((name, user.get(source)?.clone())));
        let plain =
            Question { stage: AUTHORIZER, authorizer, subject: Arc::new(subject.collect()), attributes: Vec::new() };
        let attributes = [
            ("group", &resource["group"]),
            ("resource", &resource["resource"]),
            ("subresource", &request["subResource"]),
            ("namespace", &request["namespace"]),
            ("name", &request["name"]),
        ];
        let attributes = attributes.map(|(name, value)| (name, value.as_str().unwrap_or_default().into())).into();
        let own = Question { stage: RESOURCE_CHECK, attributes, ..plain.clone() };
        [plain, own].map(|question| Self::Question(Arc::new(question)))
    }
}

impl Question {
    fn ask(&self, verb: &str) -> Value {
        let (mut spec, mut attributes) = ((*self.subject).clone(), json!({"verb": verb}));
        for (name, value) in self.attributes.iter().filter(|(_, value)| !value.is_empty()) {
            attributes[name] =
                if name.ends_with("Selector") { json!({"rawSelector": &**value}) } else { json!(&**value) };
        }
        if self.stage == PATH_CHECK {
            spec["nonResourceAttributes"] = attributes;
        } else {
            attributes["version"] = "*".into();
            spec["resourceAttributes"] = attributes;
        }
        Decision((self.authorizer)(&spec).map(Arc::from))
    }
}

fn refine(meter: &mut Meter, arguments: &[Value], stage: &'static str, name: &'static str) -> Outcome {
    let [Value::Question(question), Text(value)] = arguments else { return Err(no_overload()) };
    if matches!(name, "path" | "resource") && value.trim().is_empty() {
        return Err(format!("{name} must not be empty").into());
    }
    meter.allocate(512)?;
    let mut question = Question { stage, ..Question::clone(question) };
    question.attributes.retain(|(other, _)| *other != name);
    question.attributes.push((name, value.clone()));
    Ok(Value::Question(Arc::new(question)))
}

fn service_account(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Value::Question(question), Text(namespace), Text(account)] = arguments else { return Err(no_overload()) };
    name::dns_subdomain(account).map_err(|_| "Invalid service account name")?;
    name::dns_label(namespace).map_err(|_| "Invalid service account namespace")?;
    meter.allocate(1024)?;
    let groups = ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
    let subject = json!({"user": format!("system:serviceaccount:{namespace}:{account}"), "groups": groups});
    Ok(Value::Question(Arc::new(Question { subject: Arc::new(subject), ..Question::clone(question) })))
}

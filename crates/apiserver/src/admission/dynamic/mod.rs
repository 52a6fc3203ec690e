//! The admission that users configure: webhooks and policies.

pub mod connect;
mod matching;
pub mod parameters;
mod policies;
pub mod type_check;
mod webhooks;

use std::borrow::Cow;
use std::sync::Arc;

use coracle_kinds::admission::Inputs;
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

pub use self::webhooks::Mutation;
use crate::access::{self, reviews};
use crate::catalog::Served;
use crate::error::Error;
use crate::verbs::Call;

const GROUP: &str = "admissionregistration.k8s.io";

/// Whether there is anything that might have a say in this call.
pub fn may_apply(call: &Call) -> bool {
    let configured = [webhooks::MUTATING, webhooks::VALIDATING, policies::BINDINGS];
    !call.options.is_exempt && configured.iter().any(|prefix| call.server.cache.count(prefix) > 0)
}

/// Both phases, for the create of something that is not stored, such as an Eviction.
pub async fn pass(call: &Call<'_>, object: &mut Value) -> Result<(), Error> {
    if may_apply(call) {
        object.set("metadata.namespace", Some(call.namespace).filter(|namespace| !namespace.is_empty()));
        Box::pin(Attempt::write(call, &Value::Null).pass(object)).await?;
    }
    Ok(())
}

/// What someone is about to do. An object that it does not have is `null`.
pub struct Attempt<'a> {
    call: &'a Call<'a>,
    operation: &'static str,
    old: &'a Value,
    options: Value,
}

/// An attempt in the version that one webhook or policy asks for.
struct Shown<'a> {
    object: Cow<'a, Value>,
    old: Cow<'a, Value>,
    /// An AdmissionRequest, without its objects.
    request: Value,
}

impl<'a> Attempt<'a> {
    pub fn write(call: &'a Call<'a>, old: &'a Value) -> Self {
        let (operation, kind) = if old.is_null() { ("CREATE", "CreateOptions") } else { ("UPDATE", "UpdateOptions") };
        let mut options = json!({"kind": kind, "apiVersion": "meta.k8s.io/v1"});
        options.set("dryRun", call.options.dry_run.then(|| json!(["All"])));
        options.set("fieldManager", call.options.names_manager.then_some(call.options.manager));
        options.set("fieldValidation", Some(call.options.validation).filter(|it| !it.is_empty()));
        Self { call, operation, old, options }
    }

    pub fn delete(call: &'a Call<'a>, old: &'a Value, options: &Value) -> Self {
        let mut options = options.clone();
        (options["kind"], options["apiVersion"]) = ("DeleteOptions".into(), "meta.k8s.io/v1".into());
        Self { call, operation: "DELETE", old, options }
    }

    /// Both phases, with nothing between them.
    pub async fn pass(&self, object: &mut Value) -> Result<(), Error> {
        let mut mutation = Mutation::new(self);
        if mutation.round(object).await? {
            mutation.round(object).await?;
        }
        self.validate(object).await
    }

    pub async fn validate(&self, object: &Value) -> Result<(), Error> {
        policies::judge(self, object).await?;
        webhooks::validate(self, object).await
    }

    /// The name of a new object is the one that it has by now, which is none until one is generated.
    fn name<'n>(&'n self, object: &'n Value) -> &'n str {
        if self.operation == "CREATE" && self.call.part.is_none() {
            object.text("metadata.name")
        } else {
            self.call.name
        }
    }

    /// Whether `object` is of the resource's own kind, and not, say, its Scale.
    fn is_own(&self, object: &Value) -> bool {
        object["kind"] == self.call.resource().kind && object["apiVersion"] == self.call.served.api_version
    }

    async fn convert<'v>(&self, object: &'v Value, to: &Served) -> Result<Cow<'v, Value>, Error> {
        let Call { served, server, .. } = self.call;
        if to.api_version == served.api_version || !self.is_own(object) {
            return Ok(Cow::Borrowed(object));
        }
        served.convert(&server.outbound, object.clone(), to).await.map(Cow::Owned)
    }

    async fn show<'s>(&'s self, object: &'s Value, version: &Served) -> Result<Shown<'s>, Error> {
        let (call, name) = (self.call, self.name(object));
        let kind = |object: &Value, old: &Value| {
            let named = if object.is_null() { old } else { object };
            let (group, version) = named.text("apiVersion").split_once('/').unwrap_or(("", named.text("apiVersion")));
            json!({"group": group, "version": version, "kind": named["kind"]})
        };
        let resource = |Served { resource: it, .. }: &Served| json!({"group": it.group, "version": it.version, "resource": it.plural});
        let (shown, old) = (self.convert(object, version).await?, self.convert(self.old, version).await?);
        let mut request = json!({
            "kind": kind(&shown, &old),
            "resource": resource(version),
            "requestKind": kind(object, self.old),
            "requestResource": resource(call.served),
            "operation": self.operation,
            "userInfo": access::user_info(call.caller),
            "dryRun": call.options.dry_run,
            "options": self.options,
        });
        let namespace = if call.kind() == ("", "Namespace") { name } else { call.namespace };
        let part = call.part.unwrap_or_default();
        for (field, text) in
            [("name", name), ("namespace", namespace), ("subResource", part), ("requestSubResource", part)]
        {
            request.set(field, Some(text).filter(|text| !text.is_empty()));
        }
        Ok(Shown { object: shown, old, request })
    }

    fn inputs<'i>(&self, shown: &'i Shown, namespace: &'i Value, params: &'i Value) -> Inputs<'i> {
        let cache = self.call.server.cache.clone();
        let authorizer = Arc::new(move |spec: &Value| {
            reviews::decide_access(&cache, &reviews::subject(spec), spec).ok().map(|grant| grant.reason())
        });
        Inputs { object: &shown.object, old_object: &shown.old, request: &shown.request, namespace, params, authorizer }
    }

    fn annotate(&self, key: &str, text: &str) {
        self.call.audit.inspect(|entry| entry.annotate(key, &format!("{text:.10240}")));
    }
}

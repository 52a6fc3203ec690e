//! The variables of admission's expressions, and the types that those must have.

use std::sync::{Arc, LazyLock};

use coracle_cel::{Environment, Shape, Type, Variables};
use serde_json::Value;

use crate::{expression::explain, value::Read};

pub(crate) const BOOL: &[Type] = &[Type::BOOL];
pub(crate) const STRING: &[Type] = &[Type::STRING];
pub(crate) const ANNOTATION: &[Type] = &[Type::STRING, Type::NULL];
pub(super) const AUTHORIZERS: [&str; 2] = ["authorizer", "authorizer.requestResource"];

static COMMON: LazyLock<Environment> = LazyLock::new(|| {
    Environment::default()
        .with("object", Shape::of(Type::Dyn))
        .with("oldObject", Shape::of(Type::Dyn))
        .with("request", request())
        .with("namespaceObject", namespace())
        .with(AUTHORIZERS[0], Shape::of(Type::AUTHORIZER))
        .with(AUTHORIZERS[1], Shape::of(Type::RESOURCE_CHECK))
});

/// With `variables` declared, it is also that of validations and audit annotations.
pub(crate) fn for_conditions(has_params: bool) -> Environment {
    if has_params { COMMON.clone().with("params", Shape::of(Type::Dyn)) } else { COMMON.clone() }
}

pub(crate) fn for_messages(for_validations: &Environment) -> Environment {
    AUTHORIZERS.into_iter().fold(for_validations.clone(), Environment::without)
}

/// Compiles a policy's variables, each of which sees those before it.
pub(super) fn declare_variables(environment: &mut Environment, spec: &Value) -> Variables {
    let mut variables = Variables::new();
    for variable in spec.list("variables") {
        let (program, ty) = match environment.compile(variable.text("expression"), &[]) {
            Ok(compiled) => (Ok(compiled.program), compiled.ty),
            Err(refusal) => (Err(explain(&refusal, &[])), Type::Dyn),
        };
        environment.declare(variable.text("name"), ty);
        variables.insert(variable.text("name").to_owned(), program);
    }
    variables
}

/// An object with these string fields, and others.
fn record<const N: usize>(name: &str, strings: &str, others: [(&str, Type); N]) -> Arc<Shape> {
    let fields = strings.split_whitespace().map(|name| (name, Type::STRING)).chain(others);
    Shape::record(&format!("kubernetes.{name}"), fields.map(|(name, ty)| (name, Shape::of(ty))))
}

fn request() -> Arc<Shape> {
    let kind = record("GroupVersionKind", "group version kind", []).ty();
    let resource = record("GroupVersionResource", "group version resource", []).ty();
    let strings = Type::list(Type::STRING);
    let user =
        record("UserInfo", "username uid", [("groups", strings.clone()), ("extra", Type::map(Type::STRING, strings))]);
    let others = [
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        ("userInfo", user.ty()),
        ("dryRun", Type::BOOL),
        ("options", Type::Dyn),
    ];
    record("AdmissionRequest", "subResource requestSubResource name namespace operation", others)
}

fn namespace() -> Arc<Shape> {
    let (list, map) = (Type::list(Type::STRING), Type::map(Type::STRING, Type::STRING));
    let others = [
        ("labels", map.clone()),
        ("annotations", map),
        ("creationTimestamp", Type::TIMESTAMP),
        ("deletionTimestamp", Type::TIMESTAMP),
        ("deletionGracePeriodSeconds", Type::INT),
        ("generation", Type::INT),
        ("finalizers", list.clone()),
    ];
    let metadata = record("NamespaceMetadata", "name generateName namespace UID resourceVersion", others);
    let spec = record("NamespaceSpec", "", [("finalizers", list)]);
    let condition =
        record("NamespaceCondition", "status type message reason", [("lastTransitionTime", Type::TIMESTAMP)]);
    let status = record("NamespaceStatus", "phase", [("conditions", Type::list(condition.ty()))]);
    record("Namespace", "", [("metadata", metadata.ty()), ("spec", spec.ty()), ("status", status.ty())])
}

//! Checks a policy's expressions against the kinds that it names. What this finds only warns.

use std::sync::Arc;

use coracle_api::schema::{self, Shape as Form};
use coracle_cel::{Identity, Refusal, Shape, Type};
use serde_json::{Value, json};

use super::environment;
use crate::value::Read;

/// `status.typeChecking.expressionWarnings`. Each kind comes with a label such as `apps/v1, Kind=Deployment`.
pub fn type_warnings(
    spec: &Value,
    kinds: &[(String, schema::Type<'_>)],
    params: Option<schema::Type<'_>>,
) -> Vec<Value> {
    let mut common = environment::for_conditions(spec.has("paramKind"));
    if let Some(params) = params {
        common = common.with("params", shape(params, &mut Vec::new()));
    }
    let environments = kinds.iter().map(|(label, ty)| {
        let object = shape(*ty, &mut Vec::new());
        let mut environment = common.clone().with("object", object.clone()).with("oldObject", object);
        environment::declare_variables(&mut environment, spec);
        (label, environment)
    });
    let (environments, mut warnings): (Vec<_>, _) = (environments.collect(), Vec::new());
    for (index, validation) in spec.list("validations").iter().enumerate() {
        for field in ["expression", "messageExpression"].into_iter().filter(|field| validation.has(field)) {
            let faults = environments.iter().filter_map(|(label, environment)| {
                match environment.compile(validation.text(field), &[]) {
                    Err(Refusal::Unsound(faults)) => Some(format!("{label}: {faults}\n")),
                    _ => None,
                }
            });
            let warning = faults.collect::<Vec<_>>().join("\n");
            if !warning.is_empty() {
                warnings.push(json!({"fieldRef": format!("spec.validations[{index}].{field}"), "warning": warning}));
            }
        }
    }
    warnings
}

/// `open` names the types that `ty` lies within, so that one which contains itself ends there.
fn shape<'s>(ty: schema::Type<'s>, open: &mut Vec<&'s str>) -> Arc<Shape> {
    match (ty.shape(), ty.element()) {
        (Form::Bool, _) => Shape::of(Type::BOOL),
        (Form::Int32 | Form::Int64, _) => Shape::of(Type::INT),
        (Form::Float, _) => Shape::of(Type::DOUBLE),
        (Form::String, _) => Shape::of(Type::STRING),
        (Form::Bytes, _) => Shape::of(Type::BYTES),
        (Form::Time | Form::MicroTime, _) => Shape::of(Type::TIMESTAMP),
        (Form::List, Some(item)) => Shape::list(shape(item, open), None, Identity::Position),
        (Form::Map, Some(value)) => Shape::map(shape(value, open), None),
        (Form::Struct, _) if ty.name().is_none_or(|name| !open.contains(&name)) => {
            let name = ty.name().unwrap_or("object");
            open.push(name);
            let shape = Shape::record(name, ty.fields().map(|field| (field.name(), shape(field.ty(), open))));
            open.pop();
            shape
        }
        _ => Shape::of(Type::Dyn),
    }
}

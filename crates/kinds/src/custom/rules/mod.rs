//! A schema's `x-kubernetes-validations`: compiled when they are first needed, and evaluated on writes.

mod evaluate;
mod field_path;
mod submit;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use coracle_api::schema::ListType;
use coracle_cel::{Compiled, Environment, Identity, Refusal, Shape, Type};
use serde_json::Value;

pub(crate) use self::{evaluate::Evaluator, submit::check};
use super::node::{Node, Sort};
use crate::{expression::explain, value::Read};

/// Only a node that has rules, or lies above one that has, has this.
#[derive(Default)]
pub(crate) struct Cache {
    shape: OnceLock<Option<Arc<Shape>>>,
    rules: OnceLock<Vec<Rule>>,
}

/// The expressions of one item of `x-kubernetes-validations`.
struct Rule {
    condition: Result<Compiled, String>,
    message: Option<Result<Compiled, String>>,
}

impl Rule {
    fn is_transition(&self) -> bool {
        self.condition.as_ref().is_ok_and(|compiled| compiled.program.uses("oldSelf"))
    }

    fn reads_old(&self) -> bool {
        self.message.iter().chain([&self.condition]).flatten().any(|compiled| compiled.program.uses("oldSelf"))
    }
}

/// A node's own rules. It has none if expressions cannot see it.
fn rules(node: &Node) -> &[Rule] {
    let Some(cache) = node.rules.as_ref().filter(|_| !node.validations.is_empty()) else { return &[] };
    cache.rules.get_or_init(|| {
        let each = |shape| node.validations.iter().map(|written| compile(written, &shape)).collect();
        shape(node).map_or(Vec::new(), each)
    })
}

fn compile(written: &Value, shape: &Arc<Shape>) -> Rule {
    let old = if written.flag("optionalOldSelf") { Shape::of(Type::optional(shape.ty())) } else { shape.clone() };
    let environment = Environment::default().with("self", shape.clone()).with("oldSelf", old);
    let condition = environment.compile(written.text("rule"), &[Type::BOOL]).map_err(|refusal| match refusal {
        Refusal::Mistyped(_) => "cel expression must evaluate to a bool".to_owned(),
        other => explain(&other, &[]),
    });
    let message = written["messageExpression"].as_str().filter(|_| condition.is_ok()).map(|source| {
        let compiled = environment.compile(source, &[Type::STRING]);
        compiled.map_err(|refusal| format!("messageExpression {}", explain(&refusal, &[Type::STRING])))
    });
    Rule { condition, message }
}

/// What expressions see of a node. They do not see what has no type, nor a list or a map of that.
fn shape(node: &Node) -> Option<Arc<Shape>> {
    match &node.rules {
        Some(cache) => cache.shape.get_or_init(|| build_shape(node)).clone(),
        None => build_shape(node),
    }
}

fn bound(limit: Option<i64>) -> Option<u64> {
    limit.map(|limit| limit.max(0) as u64)
}

fn build_shape(node: &Node) -> Option<Arc<Shape>> {
    let limits = node.limits();
    Some(match (node.sort, &node.additional) {
        (Sort::Any, _) => return None,
        (Sort::Boolean, _) => Shape::of(Type::BOOL),
        (Sort::Integer, _) => Shape::of(Type::INT),
        (Sort::Number, _) => Shape::of(Type::DOUBLE),
        (Sort::IntOrString, _) => Shape::int_or_string(bound(limits.length.max)),
        (Sort::String, _) => {
            let longest = limits.choices.0.iter().map(|choice| choice.text("").len() as u64).max();
            Shape::string(&node.format, bound(limits.length.max), longest)
        }
        (Sort::Array, _) => {
            let identity = match node.list_type {
                ListType::Atomic => Identity::Position,
                ListType::Set => Identity::Value,
                ListType::Map => Identity::Keys(node.list_keys.iter().map(|key| key.to_string()).collect()),
            };
            Shape::list(shape(node.items.as_ref()?)?, bound(limits.items.max), identity)
        }
        (Sort::Object, Some(value)) => Shape::map(shape(value)?, bound(limits.properties.max)),
        (Sort::Object, None) => object_shape(node),
    })
}

/// A resource shows its `apiVersion`, its `kind` and its two names, and no more of them unless it declares all four.
fn object_shape(node: &Node) -> Arc<Shape> {
    let is_string =
        |path: &str| path.split('.').try_fold(node, Node::property).is_some_and(|node| node.sort == Sort::String);
    let is_declared = ["apiVersion", "kind", "metadata.name", "metadata.generateName"].into_iter().all(is_string);
    let implied = (node.is_resource && !is_declared).then(|| {
        let string = Shape::string("", None, None);
        let metadata = Shape::record("object", [("name", string.clone()), ("generateName", string.clone())]);
        [("apiVersion", string.clone()), ("kind", string), ("metadata", metadata)]
    });
    let required: BTreeSet<_> = node.limits().required.iter().map(String::as_str).collect();
    let own =
        node.properties.iter().filter(|(name, _)| !implied.iter().flatten().any(|(implied, _)| *implied == &**name));
    let own = own.filter_map(|(name, node)| Some((&**name, shape(node)?, node.default.is_none())));
    let implied = implied.iter().flatten().map(|(name, shape)| (*name, shape.clone(), true));
    Shape::object(
        "object",
        own.chain(implied)
            .map(|(name, shape, has_no_default)| (name, shape, has_no_default && required.contains(name))),
    )
}

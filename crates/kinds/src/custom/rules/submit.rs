//! What is asked of rules when their definition is submitted: that they compile, and that they cannot cost too much.

use std::cmp::Reverse;

use coracle_api::schema::ListType;
use coracle_cel::REQUEST_BYTES;

use super::{Rule, bound, field_path, rules, shape};
use crate::{Problem, check::Check, custom::node::Node};

const MAX_RULE_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
const REASONS: &[&str] = &["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

#[derive(Clone, Copy)]
struct Context<'a> {
    /// How often one object can have this node, if the schema bounds that.
    occurrences: Option<u64>,
    /// The outermost list around it whose items cannot be paired with stored ones.
    unpaired: Option<Check<'a>>,
    is_sound: bool,
}

/// Each expression with its estimated cost.
type Costs<'a> = Vec<(Check<'a>, u64)>;

/// `json` is the structural schema that `root` was read from. Rules are compiled only if the rest `is_sound`.
pub(crate) fn check(json: Check, root: &Node, is_sound: bool) {
    let mut costs = Costs::new();
    visit(json, root, Context { occurrences: Some(1), unpaired: None, is_sound }, &mut costs);
    let total = costs.iter().fold(0, |total: u64, (_, cost)| total.saturating_add(*cost));
    if total > MAX_SCHEMA_COST {
        costs.sort_by_key(|(_, cost)| Reverse(*cost));
        for (expression, _) in costs.iter().take(4).filter(|(_, cost)| *cost >= MAX_SCHEMA_COST / 100) {
            expression
                .forbidden("contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema");
        }
        let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
        too_costly(json, what, total, MAX_SCHEMA_COST);
    }
}

fn too_costly(place: Check, what: &str, cost: u64, limit: u64) {
    let factor = match cost as f64 / limit as f64 {
        _ if cost <= limit => return,
        factor if factor > 100.0 => "more than 100".to_owned(),
        factor if factor < 1.5 => format!("{factor:.6}"),
        factor => format!("{factor:.1}"),
    };
    let advice = "simplify it, or give its lists, maps and strings maxItems, maxProperties and maxLength";
    place.forbidden(&format!("{what} exceeds budget by factor of {factor}x (the limit is {limit}: {advice})"));
}

/// Rules are compiled only if those here and below are well formed, which is returned.
fn visit<'a>(json: Check<'a>, node: &Node, context: Context<'a>, costs: &mut Costs<'a>) -> bool {
    if node.rules.is_none() {
        return true;
    }
    let (limits, mut is_sound) = (node.limits(), context.is_sound);
    let repeated = |most| context.occurrences.zip(bound(most)).map(|(outer, own)| outer.saturating_mul(own));
    for (name, json) in json.at("properties").entries() {
        is_sound &= node.property(name).is_none_or(|property| visit(json, property, context, costs));
    }
    if let Some(value) = &node.additional {
        let context = Context { occurrences: repeated(limits.properties.max), ..context };
        is_sound &= visit(json.at("additionalProperties"), value, context, costs);
    }
    if let Some(items) = &node.items {
        let unpaired = context.unpaired.or((node.list_type != ListType::Map).then_some(json));
        is_sound &= visit(
            json.at("items"),
            items,
            Context { occurrences: repeated(limits.items.max), unpaired, ..context },
            costs,
        );
    }

    let list = json.at("x-kubernetes-validations");
    is_sound &= list.passes(|list| _ = list.each(|written| form(written, node)));
    match shape(node).filter(|_| is_sound) {
        Some(shape) => {
            let occurrences = context.occurrences.unwrap_or(REQUEST_BYTES / (shape.least_bytes() + 1));
            for (written, rule) in list.items().zip(rules(node)) {
                meaning(written, rule, occurrences, context.unpaired, costs);
            }
        }
        None => {
            _ = list.fail_if(is_sound && !list.is_empty(), Problem::Internal, "rules need a schema that has a type")
        }
    }
    is_sound
}

fn form(written: Check, node: &Node) {
    let is_blank = |field: Check| field.str().trim().is_empty();
    let has_lines = |field: Check| field.str().trim().contains(['\n', '\r']);
    let [rule, message, expression, path] =
        ["rule", "message", "messageExpression", "fieldPath"].map(|name| written.at(name));
    if is_blank(rule) {
        rule.required_if(true, "rule is not specified");
    } else if message.is_set() {
        message.invalid_if(is_blank(message) || has_lines(message), "must be one line of text");
    } else {
        message.required_if(has_lines(rule), "message must be specified if rule contains line breaks");
    }
    expression.required_if(expression.is_set() && is_blank(expression), "must be non-empty if specified");
    written.at("reason").one_of(REASONS);
    path.invalid_if(
        field_path::resolve(node, path.str()).is_none(),
        "must be a valid path, such as .spec.labels['a.b']",
    );
}

fn meaning<'a>(written: Check<'a>, rule: &Rule, occurrences: u64, unpaired: Option<Check>, costs: &mut Costs<'a>) {
    let expressions = [("rule", Some(&rule.condition), occurrences), ("messageExpression", rule.message.as_ref(), 1)];
    for (name, compiled, occurrences) in expressions {
        match (written.at(name), compiled) {
            (expression, Some(Ok(compiled))) => {
                let cost = compiled.estimate.saturating_mul(occurrences);
                too_costly(expression, &format!("estimated {name} cost"), cost, MAX_RULE_COST);
                costs.push((expression, cost));
            }
            (expression, Some(Err(problem))) => _ = expression.invalid(problem),
            (_, None) => {}
        }
    }
    if !rule.is_transition() {
        written.at("optionalOldSelf").unwanted("may not be set if oldSelf is not used in rule");
    } else if let Some(list) = unpaired {
        let problem = "oldSelf cannot be used on the uncorrelatable portion of the schema within";
        written.at("rule").invalid(format_args!("{problem} {}", list.path()));
    }
}

//! Refuses an expression of a built-in kind that does not compile.

use coracle_cel::{Compiled, Environment, Refusal, Type};

use crate::{Problem, check::Check};

/// Why an expression has no program, given the types that it might have had.
pub(crate) fn explain(refusal: &Refusal, wanted: &[Type]) -> String {
    match (refusal, wanted) {
        (Refusal::Unsound(faults), _) => format!("compilation failed: {faults}"),
        (Refusal::Unbuildable(why), _) => format!("program instantiation failed: {why}"),
        (Refusal::Mistyped(ty), [only]) => format!("must evaluate to {only} but got {ty}"),
        (Refusal::Mistyped(ty), _) => {
            let names: Vec<_> = wanted.iter().map(Type::to_string).collect();
            format!("must evaluate to one of [{}] but got {ty}", names.join(" "))
        }
    }
}

/// Checks an expression whose result must have one of the `wanted` types, if any is given.
pub(crate) fn check(expression: Check, environment: &Environment, wanted: &[Type]) -> Option<Compiled> {
    if expression.str().trim().is_empty() {
        expression.required_if(true, "");
        return None;
    }
    let refuse = |refusal: &Refusal| match refusal {
        Refusal::Unbuildable(_) => _ = expression.when(false).fail(Problem::Internal, explain(refusal, wanted)),
        _ => _ = expression.invalid(explain(refusal, wanted)),
    };
    environment.compile(expression.str().trim(), wanted).inspect_err(refuse).ok()
}

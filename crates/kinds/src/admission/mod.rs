//! Evaluates the match conditions of webhooks, and ValidatingAdmissionPolicies.

pub(crate) mod environment;
mod warnings;

use std::sync::Arc;

pub use coracle_cel::Authorizer;
use coracle_cel::{self as cel, Bindings, Budget, Environment, Error, Program, Type, Variables};
use serde_json::Value;

use self::environment::{ANNOTATION, BOOL, STRING};
pub use self::warnings::type_warnings;
use crate::{expression::explain, value::Read};

pub(crate) const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

/// What the expressions of one request see. What is absent is `null`.
/// `request` is an AdmissionRequest without its objects.
pub struct Inputs<'a> {
    pub object: &'a Value,
    pub old_object: &'a Value,
    pub request: &'a Value,
    pub namespace: &'a Value,
    pub params: &'a Value,
    pub authorizer: Authorizer,
}

/// A webhook's or a policy's `matchConditions`.
pub struct Conditions(Vec<Expression>);

pub struct Policy {
    conditions: Conditions,
    variables: Arc<Variables>,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
    ignores_errors: bool,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub failures: Vec<Failure>,
    /// Keys and values.
    pub annotations: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Failure {
    /// Which validation failed. It is 0 for an error elsewhere.
    pub index: usize,
    pub message: String,
    /// "Invalid" unless the validation names another.
    pub reason: String,
}

struct Validation {
    rule: Expression,
    message_expression: Option<Expression>,
    message: String,
    reason: String,
}

struct Expression {
    source: String,
    program: Result<Program, String>,
}

impl Inputs<'_> {
    /// Converts only what some program reads.
    fn values<'p>(&self, programs: impl Iterator<Item = &'p Program> + Clone) -> Vec<(&'static str, cel::Value)> {
        let is_used = |name| programs.clone().any(|program| program.uses(name));
        let plain = [
            ("object", self.object),
            ("oldObject", self.old_object),
            ("request", self.request),
            ("namespaceObject", self.namespace),
            ("params", self.params),
        ];
        let mut values: Vec<_> =
            plain.into_iter().filter(|(name, _)| is_used(name)).map(|(name, json)| (name, json.into())).collect();
        if environment::AUTHORIZERS.into_iter().any(is_used) {
            let authorizers = cel::Value::authorizers(self.authorizer.clone(), self.request);
            values.extend(environment::AUTHORIZERS.into_iter().zip(authorizers));
        }
        values
    }
}

impl Expression {
    fn compile(source: &str, environment: &Environment, wanted: &[Type]) -> Self {
        let compiled = environment.compile(source, wanted).map_err(|refusal| explain(&refusal, wanted));
        Self { source: source.to_owned(), program: compiled.map(|compiled| compiled.program) }
    }

    fn run(&self, bindings: &Bindings, budget: &mut Budget) -> Result<cel::Value, Error> {
        let program = self.program.as_ref().map_err(|why| format!("compilation error: {why}"))?;
        program.run(bindings, budget).map_err(|error| match error {
            Error::Budget(which) => Error::Budget(out_of_budget(&which)),
            other => format!("expression '{}' resulted in error: {other}", self.source).into(),
        })
    }
}

pub(crate) fn out_of_budget(which: &str) -> String {
    format!("validation failed due to running out of cost budget, no further validation rules will be run: {which}")
}

/// What a `messageExpression` gave, if it is one short line.
pub(crate) fn message_of(value: &cel::Value) -> Option<String> {
    let message = value.as_str()?.trim();
    (!message.is_empty() && message.len() <= MAX_MESSAGE_BYTES && !message.contains('\n')).then(|| message.to_owned())
}

impl Conditions {
    pub fn compile(list: &[Value]) -> Self {
        Self::within(list, &environment::for_conditions(false))
    }

    fn within(list: &[Value], environment: &Environment) -> Self {
        Self(
            list.iter().map(|condition| Expression::compile(condition.text("expression"), environment, BOOL)).collect(),
        )
    }

    /// Any false wins over any error.
    pub fn matches(&self, inputs: &Inputs) -> Result<bool, String> {
        // Upstream declares the namespace here, and never gives it.
        let inputs = Inputs { namespace: &Value::Null, authorizer: inputs.authorizer.clone(), ..*inputs };
        let bindings = Bindings::new(inputs.values(self.0.iter().flat_map(|condition| &condition.program)), None);
        let (mut budget, mut errors) = (Budget::MATCH_CONDITIONS, Vec::new());
        for condition in &self.0 {
            match condition.run(&bindings, &mut budget) {
                Ok(cel::Value::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(Error::Budget(problem)) => return Err(problem),
                Err(error) => errors.push(error.to_string()),
            }
        }
        match &errors[..] {
            [] => Ok(true),
            [only] => Err(only.clone()),
            _ => Err(format!("[{}]", errors.join(", "))),
        }
    }
}

impl Policy {
    pub fn compile(spec: &Value) -> Self {
        let mut environment = environment::for_conditions(spec.has("paramKind"));
        let conditions = Conditions::within(spec.list("matchConditions"), &environment);
        let variables = Arc::new(environment::declare_variables(&mut environment, spec));
        let for_messages = environment::for_messages(&environment);
        let validations = spec.list("validations").iter().map(|validation| {
            let (source, message) = (validation.text("expression"), validation.text("message").trim());
            let message_expression = validation["messageExpression"].as_str();
            Validation {
                rule: Expression::compile(source, &environment, BOOL),
                message_expression: message_expression.map(|source| Expression::compile(source, &for_messages, STRING)),
                message: if message.is_empty() {
                    format!("failed expression: {}", source.trim())
                } else {
                    message.into()
                },
                reason: validation["reason"].as_str().unwrap_or("Invalid").to_owned(),
            }
        });
        let annotations = spec.list("auditAnnotations").iter().map(|annotation| {
            let value = Expression::compile(annotation.text("valueExpression"), &environment, ANNOTATION);
            (annotation.text("key").to_owned(), value)
        });
        let ignores_errors = spec["failurePolicy"] == "Ignore";
        Self {
            conditions,
            variables,
            validations: validations.collect(),
            annotations: annotations.collect(),
            ignores_errors,
        }
    }

    /// Applies `matchConditions`, `validations` and `auditAnnotations`, and `failurePolicy` to their errors.
    pub fn judge(&self, inputs: &Inputs) -> Verdict {
        let outcome = match self.conditions.matches(inputs) {
            Ok(true) => self.validate(inputs),
            other => other.map(|_| Verdict::default()),
        };
        outcome.unwrap_or_else(|problem| Verdict {
            failures: Vec::from_iter(self.error(0, problem)),
            ..Verdict::default()
        })
    }

    fn error(&self, index: usize, message: String) -> Option<Failure> {
        (!self.ignores_errors).then(|| Failure { index, message, reason: "Invalid".to_owned() })
    }

    /// Fails if a budget runs out.
    fn validate(&self, inputs: &Inputs) -> Result<Verdict, String> {
        let expressions = self.validations.iter().flat_map(|each| each.message_expression.iter().chain([&each.rule]));
        let expressions = expressions.chain(self.annotations.iter().map(|(_, value)| value));
        let programs = expressions.map(|expression| &expression.program).chain(self.variables.values()).flatten();
        let bindings = Bindings::new(inputs.values(programs), Some(self.variables.clone()));
        let run = |expression: &Expression, budget: &mut Budget| match expression.run(&bindings, budget) {
            Err(Error::Budget(problem)) => Err(problem),
            other => Ok(other.map_err(|error| error.to_string())),
        };

        let (mut verdict, mut budget) = (Verdict::default(), Budget::REQUEST);
        for (index, validation) in self.validations.iter().enumerate() {
            match run(&validation.rule, &mut budget)? {
                Ok(value) if value.is_true() => {}
                Ok(_) => {
                    let message = validation.message_expression.as_ref().map(|message| run(message, &mut budget));
                    let message = message.transpose()?.and_then(|value| message_of(&value.ok()?));
                    let message = message.unwrap_or_else(|| validation.message.clone());
                    verdict.failures.push(Failure { index, message, reason: validation.reason.clone() });
                }
                Err(problem) => verdict.failures.extend(self.error(index, problem)),
            }
        }
        budget = Budget::REQUEST;
        for (key, expression) in &self.annotations {
            match run(expression, &mut budget)? {
                Ok(value) => {
                    let text = value.as_str().map(str::trim).filter(|text| !text.is_empty());
                    let text = text.map(|text| &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)]);
                    verdict.annotations.extend(text.map(|text| (key.clone(), text.to_owned())));
                }
                Err(problem) => verdict.failures.extend(self.error(0, problem)),
            }
        }
        Ok(verdict)
    }
}

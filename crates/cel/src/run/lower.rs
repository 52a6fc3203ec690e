//! Turns a checked tree into one for the `cel` crate's evaluator: its logic, conditionals and loops, around [`Site`]s.

use std::{collections::BTreeSet, sync::Arc};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue, operators},
};

use super::{Code, Program, site::Site};
use crate::{
    Budget, Value,
    library::{self, Overload, search},
    parse,
    run::Meter,
    tree::{Access, Binding, Fold, Kind, Loop, Node},
};

/// The one function of a program. Its first argument is the number of a site.
pub(super) const CALLBACK: &str = "@";
const RESULT: &str = "@result";
/// Each level of the source becomes up to five.
const MAX_DEPTH: usize = 6 * parse::MAX_DEPTH as usize;

/// An expression, and how deep it is.
struct Lowered(IdedExpr, usize);

#[derive(Default)]
struct Lowering {
    sites: Vec<Site>,
    variables: BTreeSet<&'static str>,
    locals: usize,
}

impl Program {
    pub(crate) fn lower(tree: &Node) -> Result<Self, String> {
        let mut lowering = Lowering::default();
        let Lowered(expression, depth) = lowering.node(tree)?;
        if depth > MAX_DEPTH {
            return Err(parse::too_deep());
        }
        let Lowering { sites, variables, .. } = lowering;
        Ok(Self(Arc::new(Code { expression, depth, sites: sites.into(), variables: variables.into_iter().collect() })))
    }
}

impl Lowering {
    fn site(&mut self, site: Site, arguments: impl IntoIterator<Item = Lowered>) -> Lowered {
        let number = leaf(Expr::Literal(LiteralValue::Int((self.sites.len() as i64).into())));
        self.sites.push(site);
        call(CALLBACK, [number].into_iter().chain(arguments))
    }

    fn node(&mut self, node: &Node) -> Result<Lowered, String> {
        self.charging(node, 1)
    }

    /// `naming` is the cost of the variable that a path starts from. Upstream has it for nothing in a conditional's
    /// branches and in an index.
    fn charging(&mut self, node: &Node, naming: u64) -> Result<Lowered, String> {
        if let Some(value) = constant(node)? {
            return Ok(self.site(Site::Constant(value), []));
        }
        Ok(match &node.kind {
            Kind::Constant(value) => self.site(Site::Constant(value.clone()), []),
            Kind::Variable(_) | Kind::Local(_) | Kind::Select(..) => self.path(node, naming)?,
            Kind::Call(overloads, arguments) => self.call(overloads, arguments, naming)?,
            Kind::Logic(operator, _) => {
                let first = self.sites.len();
                let terms = self.terms(operator, node)?;
                self.site(Site::Decided { first }, [terms])
            }
            Kind::Choice(parts) => {
                let [condition, then, otherwise] = &**parts;
                call(
                    operators::CONDITIONAL,
                    [self.node(condition)?, self.charging(then, 0)?, self.charging(otherwise, 0)?],
                )
            }
            Kind::List(items) => {
                let lowered = items.iter().map(|(item, _)| self.node(item)).collect::<Result<Vec<_>, _>>()?;
                self.site(Site::List(items.iter().map(|(_, is_optional)| *is_optional).collect()), lowered)
            }
            Kind::Map(entries) => {
                let parts = entries.iter().flat_map(|(key, value, _)| [key, value]);
                let lowered = parts.map(|part| self.node(part)).collect::<Result<Vec<_>, _>>()?;
                self.site(Site::Map(entries.iter().map(|(.., is_optional)| *is_optional).collect()), lowered)
            }
            Kind::Loop(each) => self.each(each)?,
            Kind::Bind(how, pair) => {
                let (value, name) = (self.node(&pair[0])?, local(self.locals));
                self.locals += 1;
                let body = self.node(&pair[1])?;
                self.locals -= 1;
                let body = if *how == Binding::Map { self.site(Site::Wrap, [body]) } else { body };
                match how {
                    Binding::Plain => bind(&name, value, body),
                    _ => {
                        let unwrapped = self.site(Site::Unwrap, [named(&name)]);
                        self.if_present(&name, value, bind(&name, unwrapped, body), named(&name))
                    }
                }
            }
        })
    }

    fn terms(&mut self, operator: &str, node: &Node) -> Result<Lowered, String> {
        match &node.kind {
            Kind::Logic(own, pair) if *own == operator => {
                Ok(call(operator, [self.terms(operator, &pair[0])?, self.terms(operator, &pair[1])?]))
            }
            _ => self.node(node),
        }
    }

    /// A run of selections is one site.
    fn path(&mut self, mut node: &Node, naming: u64) -> Result<Lowered, String> {
        let mut fields = Vec::new();
        while let Kind::Select(operand, field, access) = &node.kind
            && (fields.is_empty() || *access != Access::Presence)
        {
            fields.insert(0, (field.as_str().into(), *access));
            node = operand;
        }
        let (variable, start, cost) = match node.kind {
            Kind::Variable(name) => (Some(name), None, naming),
            Kind::Local(level) => (None, Some(named(&local(level))), naming),
            _ => (None, Some(self.charging(node, naming)?), 0),
        };
        self.variables.extend(variable);
        Ok(self.site(Site::Path { variable, fields: fields.into(), cost }, start))
    }

    fn call(&mut self, overloads: &[&'static Overload], arguments: &[Node], naming: u64) -> Result<Lowered, String> {
        let (name, mut is_free) = (overloads[0].name, false);
        let lowered = match (name, arguments) {
            ("or" | "orValue", [optional, fallback]) => {
                let (optional, fallback, own) = (self.node(optional)?, self.node(fallback)?, "@optional");
                let present = if name == "or" { named(own) } else { self.site(Site::Unwrap, [named(own)]) };
                return Ok(self.if_present(own, optional, present, fallback));
            }
            ("_[_]" | "_[?_]", [container, key]) => vec![self.charging(container, naming)?, self.charging(key, 0)?],
            _ => {
                // Upstream makes a set of a constant list.
                is_free = name == "@in" && constant(&arguments[1])?.is_some();
                let lower = |(index, argument): (usize, &Node)| match (name, index, argument.constant()) {
                    ("matches" | "find" | "findAll", 1, Some(Value::String(text))) => {
                        Ok(self.site(Site::Constant(search::constant(text)?), []))
                    }
                    _ => self.node(argument),
                };
                arguments.iter().enumerate().map(lower).collect::<Result<_, _>>()?
            }
        };
        Ok(self.site(Site::Call { overloads: overloads.into(), is_free }, lowered))
    }

    /// Evaluates only one of the branches, in which `optional` has this name.
    fn if_present(&mut self, name: &str, optional: Lowered, then: Lowered, otherwise: Lowered) -> Lowered {
        let condition = self.site(Site::IsPresent, [named(name)]);
        bind(name, optional, call(operators::CONDITIONAL, [condition, then, otherwise]))
    }

    fn each(&mut self, each: &Loop) -> Result<Lowered, String> {
        let (first, outside) = (self.sites.len(), self.locals);
        let range = self.node(&each.range)?;
        let (start, range) = (self.sites.len(), self.site(Site::Range, [range]));
        self.locals += 1 + usize::from(each.has_pairs);
        let (filter, body) =
            (each.filter.as_ref().map(|filter| self.node(filter)).transpose()?, self.node(&each.body)?);
        self.locals = outside;

        let cost = match each.fold {
            Fold::All => 3,
            Fold::Exists => 4,
            Fold::ExistsOne => 0,
            Fold::List if constant(&each.body)?.is_none() => 12,
            Fold::List | Fold::Entries => 2,
            Fold::Values => 3,
        };
        let body = self.site(Site::Round { cost, start: each.fold.is_quantifier().then_some(start) }, [body]);
        let append = |items: Vec<Lowered>, filter: Option<Lowered>| {
            let step = call(operators::ADD, [named(RESULT), list(items)]);
            let step = match filter {
                Some(filter) => call(operators::CONDITIONAL, [filter, step, named(RESULT)]),
                None => step,
            };
            (list(Vec::new()), flag(true), step)
        };
        let undecided = |so_far| call(operators::NOT_STRICTLY_FALSE, [so_far]);
        let (initial, condition, step) = match each.fold {
            Fold::All => (flag(true), undecided(named(RESULT)), call(operators::LOGICAL_AND, [named(RESULT), body])),
            Fold::Exists => {
                let condition = undecided(call(operators::LOGICAL_NOT, [named(RESULT)]));
                (flag(false), condition, call(operators::LOGICAL_OR, [named(RESULT), body]))
            }
            Fold::ExistsOne => append(vec![flag(true)], Some(body)),
            Fold::List | Fold::Entries => append(vec![body], filter),
            Fold::Values => append(vec![named(&local(outside)), body], filter),
        };
        let depth = 1 + range.1.max(step.1);
        let fold = ComprehensionExpr {
            iter_range: range.0,
            iter_var: local(outside),
            iter_var2: each.has_pairs.then(|| local(outside + 1)),
            accu_var: RESULT.to_owned(),
            accu_init: initial.0,
            loop_cond: condition.0,
            loop_step: step.0,
            result: named(RESULT).0,
        };
        let site = if matches!(each.fold, Fold::All | Fold::Exists) {
            Site::Decided { first }
        } else {
            Site::Gather(each.fold)
        };
        Ok(self.site(site, [Lowered(leaf(Expr::Comprehension(Box::new(fold))).0, depth)]))
    }
}

/// What upstream computes before it runs anything: literals of constants, and conversions of them.
fn constant(node: &Node) -> Result<Option<Value>, String> {
    let all = |nodes: &mut dyn Iterator<Item = &Node>| nodes.map(constant).collect::<Result<Option<Vec<_>>, _>>();
    let (site, parts) = match &node.kind {
        Kind::Constant(value) => return Ok(Some(value.clone())),
        Kind::Call(overloads, arguments) if overloads[0].is_conversion() => {
            let converted = constant(&arguments[0])?.map(|value| library::fold(overloads, &value));
            return converted.transpose().map_err(|error| error.to_string());
        }
        Kind::List(items) => {
            let parts = all(&mut items.iter().map(|(item, _)| item))?;
            (Site::List(items.iter().map(|(_, is_optional)| *is_optional).collect()), parts)
        }
        Kind::Map(entries) => {
            let parts = all(&mut entries.iter().flat_map(|(key, value, _)| [key, value]))?;
            (Site::Map(entries.iter().map(|(.., is_optional)| *is_optional).collect()), parts)
        }
        _ => return Ok(None),
    };
    Ok(parts.and_then(|parts| site.build(&mut Meter::new(Budget::REQUEST), parts).ok()))
}

fn local(level: usize) -> String {
    format!("@{level}")
}

fn leaf(expr: Expr) -> Lowered {
    Lowered(IdedExpr { id: 0, expr }, 1)
}

fn named(name: &str) -> Lowered {
    leaf(Expr::Ident(name.to_owned()))
}

fn flag(value: bool) -> Lowered {
    leaf(Expr::Literal(LiteralValue::Boolean(value.into())))
}

fn parent(children: impl IntoIterator<Item = Lowered>, make: impl FnOnce(Vec<IdedExpr>) -> Expr) -> Lowered {
    let (mut children, depths): (Vec<_>, Vec<_>) = children.into_iter().map(|child| (child.0, child.1)).unzip();
    children.shrink_to_fit();
    Lowered(leaf(make(children)).0, 1 + depths.into_iter().max().unwrap_or(0))
}

fn call(name: &str, arguments: impl IntoIterator<Item = Lowered>) -> Lowered {
    parent(arguments, |args| Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args }))
}

fn list(items: Vec<Lowered>) -> Lowered {
    parent(items, |items| Expr::List(ListExpr::new(items)))
}

/// A loop of no rounds, whose accumulator is the variable.
fn bind(name: &str, value: Lowered, body: Lowered) -> Lowered {
    let fold = ComprehensionExpr {
        iter_range: list(Vec::new()).0,
        iter_var: String::new(),
        iter_var2: None,
        accu_var: name.to_owned(),
        accu_init: value.0,
        loop_cond: flag(false).0,
        loop_step: flag(false).0,
        result: body.0,
    };
    Lowered(leaf(Expr::Comprehension(Box::new(fold))).0, 1 + value.1.max(body.1))
}

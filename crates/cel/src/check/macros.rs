//! Macros. The parser expands the standard ones, and leaves the others as calls.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, operators},
};

use super::{Checked, Checker};
use crate::{
    Type, parse,
    tree::{Binding, Fold, Kind, Loop, Node},
};

/// A loop as it was written.
struct Written<'a> {
    fold: Fold,
    range: &'a IdedExpr,
    first: &'a str,
    second: Option<&'a str>,
    filter: Option<&'a IdedExpr>,
    body: &'a IdedExpr,
}

impl<'a> Checker<'a> {
    pub(super) fn expanded_macro(&mut self, id: u64, expanded: &'a ComprehensionExpr) -> Checked {
        let Some((fold, filter, body)) = recognize(expanded) else {
            return self.fault(id, "unsupported macro".to_owned());
        };
        // The parser knows a second spelling, which upstream has only for two variables.
        if fold == Fold::ExistsOne && self.is_spelled(id, "existsOne") {
            return self.undeclared(id, "existsOne");
        }
        let (range, first) = (&expanded.iter_range, &expanded.iter_var);
        self.each(id, Written { fold, range, first, second: None, filter, body })
    }

    fn is_spelled(&self, id: u64, name: &str) -> bool {
        let start = || self.places.get_or_init(|| parse::places(self.source)).as_ref()?.offset_for(id);
        let before = || self.source.get(..start()?.0 as usize);
        self.source.contains(name) && before().is_some_and(|before| before.trim_end().ends_with(name))
    }

    pub(super) fn unexpanded_macro(&mut self, id: u64, call: &'a CallExpr) -> Option<Checked> {
        let target = call.target.as_deref()?;
        let fold = match (call.func_name.as_str(), &call.args[..]) {
            ("optMap", [name, body]) => return Some(self.bind(id, Binding::Map, name, target, body)),
            ("optFlatMap", [name, body]) => return Some(self.bind(id, Binding::FlatMap, name, target, body)),
            ("bind", [name, value, body]) if self.environment.offers_bind && identifier(target) == Some("cel") => {
                return Some(self.bind(id, Binding::Plain, name, value, body));
            }
            ("all", [_, _, _]) => Fold::All,
            ("exists", [_, _, _]) => Fold::Exists,
            ("existsOne" | "exists_one", [_, _, _]) => Fold::ExistsOne,
            ("transformList", [_, _, _] | [_, _, _, _]) => Fold::List,
            ("transformMap", [_, _, _] | [_, _, _, _]) => Fold::Values,
            ("transformMapEntry", [_, _, _] | [_, _, _, _]) => Fold::Entries,
            _ => return None,
        };
        let [first, second, filter @ .., body] = &call.args[..] else { return None };
        Some(match (identifier(first), identifier(second)) {
            (Some(a), Some(b)) if a == b => self.fault(second.id, format!("duplicate variable name: {a}")),
            (Some(first), second @ Some(_)) => {
                self.each(id, Written { fold, range: target, first, second, filter: filter.first(), body })
            }
            (name, _) => self.not_a_name(if name.is_none() { first } else { second }),
        })
    }

    fn not_a_name(&mut self, argument: &IdedExpr) -> Checked {
        self.fault(argument.id, "argument must be a simple name".to_owned())
    }

    fn each(&mut self, id: u64, Written { fold, range, first, second, filter, body }: Written<'a>) -> Checked {
        let range = self.node(range);
        let (key, value) = match &range.ty {
            Type::Named("list", item) if second.is_none() => (item[0].clone(), Type::Dyn),
            Type::Named("list", item) => (Type::INT, item[0].clone()),
            Type::Named("map", entry) => (entry[0].clone(), entry[1].clone()),
            open @ (Type::Dyn | Type::Faulty | Type::Unknown(_)) => {
                self.inference.fits(&Type::Dyn, open);
                (Type::Dyn, Type::Dyn)
            }
            other => {
                let problem = "cannot be range of a comprehension (must be list, map, or dynamic)";
                self.fault(range.id, format!("expression of type '{other:#}' {problem}"));
                (Type::Faulty, Type::Faulty)
            }
        };
        let outside = self.locals.len();
        self.locals.push((first, key.clone()));
        self.locals.extend(second.map(|second| (second, value)));
        let (filter, body) = (filter.map(|filter| self.node(filter)), self.node(body));
        self.locals.truncate(outside);

        let ty = match fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => Type::BOOL,
            Fold::List => Type::list(body.ty.clone()),
            Fold::Values => Type::map(key, body.ty.clone()),
            Fold::Entries => {
                let map = Type::map(self.inference.fresh(), self.inference.fresh());
                if !self.inference.fits(&body.ty, &map) {
                    return self.no_overload(id, "cel.@mapInsert", false, &[&map, &body.ty]);
                }
                map
            }
        };
        if matches!(fold, Fold::All | Fold::Exists) {
            self.expect(&body, &Type::BOOL);
        }
        // Upstream's expansion makes these the condition of a `?:`.
        if let Some(condition) = if fold == Fold::ExistsOne { Some(&body) } else { filter.as_ref() }
            && !self.inference.fits(&condition.ty, &Type::BOOL)
        {
            let so_far = if fold == Fold::ExistsOne { &Type::INT } else { &ty };
            return self.no_overload(id, operators::CONDITIONAL, false, &[&condition.ty, so_far, so_far]);
        }
        (Kind::Loop(Box::new(Loop { fold, range, has_pairs: second.is_some(), filter, body })), ty)
    }

    fn bind(&mut self, id: u64, how: Binding, name: &'a IdedExpr, value: &'a IdedExpr, body: &'a IdedExpr) -> Checked {
        let Some(local) = identifier(name) else { return self.not_a_name(name) };
        let (value, any) = (self.node(value), Type::Unknown(0));
        let parameter = if how == Binding::Plain { any.clone() } else { Type::optional(any.clone()) };
        let Some(bound) = self.inference.apply(&[parameter], &any, &[&value.ty]) else {
            return self.no_overload(id, "hasValue", true, &[&value.ty]);
        };
        self.locals.push((local, bound));
        let body: Node = self.node(body);
        self.locals.pop();
        let none = Type::optional(self.inference.fresh());
        let ty = match how {
            Binding::Map => Type::optional(body.ty.clone()),
            Binding::FlatMap if !self.inference.fits(&body.ty, &none) => {
                return self.no_overload(id, operators::CONDITIONAL, false, &[&Type::BOOL, &body.ty, &none]);
            }
            Binding::FlatMap | Binding::Plain => body.ty.clone(),
        };
        (Kind::Bind(how, Box::new([value, body])), ty)
    }
}

fn identifier(syntax: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &syntax.expr { Some(name) } else { None }
}

fn as_call(syntax: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    if let Expr::Call(call) = &syntax.expr { Some((&call.func_name, &call.args)) } else { None }
}

/// Which macro an expansion came from, with its filter and its body.
fn recognize(expanded: &ComprehensionExpr) -> Option<(Fold, Option<&IdedExpr>, &IdedExpr)> {
    let (filter, step) = match as_call(&expanded.loop_step)? {
        (operators::LOGICAL_AND, [_, body]) => return Some((Fold::All, None, body)),
        (operators::LOGICAL_OR, [_, body]) => return Some((Fold::Exists, None, body)),
        (operators::CONDITIONAL, [filter, step, _]) => (Some(filter), step),
        _ => (None, &expanded.loop_step),
    };
    match &as_call(step)?.1.get(1)?.expr {
        Expr::List(appended) => Some((Fold::List, filter, appended.elements.first()?)),
        _ => Some((Fold::ExistsOne, None, filter?)),
    }
}

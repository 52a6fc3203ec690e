//! The type checker, which turns the parser's tree into a checked one.

mod infer;
mod literals;
mod macros;

use std::{cell::OnceCell, sync::Arc};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SourceInfo, operators},
};

use self::infer::{Inference, MAX_PARTS};
use crate::{
    Environment, Type, Value, library,
    parse::{self, Fault},
    tree::{Access, Kind, Node},
    types,
};

/// The types that an expression can name, with how many parameters each has.
const TYPE_NAMES: [(&str, usize); 15] = [
    ("bool", 0),
    ("bytes", 0),
    ("double", 0),
    ("int", 0),
    ("list", 1),
    ("map", 2),
    ("null_type", 0),
    ("string", 0),
    ("type", 0),
    ("uint", 0),
    (types::OPTIONAL, 0),
    (types::DURATION, 0),
    (types::TIMESTAMP, 0),
    (types::IP, 0),
    (types::CIDR, 0),
];

type Checked = (Kind, Type);

struct Checker<'a> {
    environment: &'a Environment,
    source: &'a str,
    places: OnceCell<Option<Arc<SourceInfo>>>,
    locals: Vec<(&'a str, Type)>,
    inference: Inference,
    faults: Vec<Fault>,
    /// How many operators, selections and member calls enclose the present node.
    depth: u16,
}

pub(crate) fn check(environment: &Environment, source: &str, syntax: &IdedExpr) -> Result<Node, Vec<Fault>> {
    let mut checker = Checker {
        environment,
        source,
        places: OnceCell::new(),
        locals: Vec::new(),
        inference: Inference::default(),
        faults: Vec::new(),
        depth: 0,
    };
    let mut tree = checker.node(syntax);
    checker.settle(&mut tree);
    if checker.inference.is_exhausted {
        return Err(vec![(syntax.id, format!("the types are too complex: each may have {MAX_PARTS} parts"))]);
    }
    if checker.faults.is_empty() {
        literals::check(&mut tree, false, &mut checker.faults);
    }
    if checker.faults.is_empty() { Ok(tree) } else { Err(checker.faults) }
}

impl<'a> Checker<'a> {
    fn settle(&mut self, node: &mut Node) {
        node.ty = self.inference.settle(&node.ty);
        node.children().into_iter().for_each(|child| self.settle(child));
    }

    fn fault(&mut self, id: u64, problem: String) -> Checked {
        self.faults.push((id, problem));
        (Kind::Constant(Value::Null), Type::Faulty)
    }

    fn undeclared(&mut self, id: u64, name: &str) -> Checked {
        self.fault(id, format!("undeclared reference to '{name}' (in container '')"))
    }

    fn expect(&mut self, node: &Node, wanted: &Type) {
        if !self.inference.fits(wanted, &node.ty) {
            self.faults.push(mismatch(node, wanted));
        }
    }

    fn node(&mut self, syntax: &'a IdedExpr) -> Node {
        let id = syntax.id;
        let nests = u16::from(match &syntax.expr {
            Expr::Select(_) | Expr::Comprehension(_) => true,
            Expr::Call(call) => {
                call.target.is_some() || call.func_name.starts_with(['_', '@']) && logic(call).is_none()
            }
            _ => false,
        });
        self.depth += nests;
        let (kind, ty) = match &syntax.expr {
            _ if self.depth > parse::MAX_DEPTH => self.fault(id, parse::too_deep()),
            Expr::Literal(literal) => constant(literal),
            Expr::Ident(name) => self.name(name).unwrap_or_else(|| self.undeclared(id, name)),
            Expr::Select(select) if select.test => self.select(id, &select.operand, &select.field, Access::Presence),
            Expr::Select(select) => match dotted(syntax).and_then(|name| self.name(&name)) {
                Some(named) => named,
                None => self.select(id, &select.operand, &select.field, Access::Plain),
            },
            Expr::Call(call) => self.call(id, call),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(expanded) => self.expanded_macro(id, expanded),
            Expr::Struct(message) => self.undeclared(id, &message.type_name),
            Expr::Unspecified => self.fault(id, "Syntax error".to_owned()),
        };
        self.depth -= nests;
        Node { id, ty: self.inference.resolve(&ty), kind }
    }

    fn name(&mut self, name: &str) -> Option<Checked> {
        let name = name.trim_start_matches('.');
        if let Some(level) = self.locals.iter().rposition(|(local, _)| *local == name) {
            return Some((Kind::Local(level), self.locals[level].1.clone()));
        }
        if let Some((name, shape)) = self.environment.variables.get_key_value(name) {
            return Some((Kind::Variable(name), shape.ty()));
        }
        let (name, parameters) = TYPE_NAMES.iter().find(|(known, _)| *known == name)?;
        let named = Type::Named(name, vec![Type::Dyn; *parameters]);
        Some((Kind::Constant(Value::Type(name)), Type::Named("type", vec![named])))
    }

    fn select(&mut self, id: u64, operand: &'a IdedExpr, field: &str, access: Access) -> Checked {
        let operand = self.node(operand);
        let ty = match operand.ty.inner().unwrap_or(&operand.ty) {
            Type::Named("map", parameters) => parameters[1].clone(),
            Type::Object(shape) => match shape.field(field) {
                Some(shape) => shape.ty(),
                None => self.fault(id, format!("undefined field '{field}'")).1,
            },
            open @ (Type::Dyn | Type::Faulty | Type::Unknown(_)) => {
                self.inference.fits(&Type::Dyn, open);
                Type::Dyn
            }
            other => self.fault(id, format!("type '{other:#}' does not support field selection")).1,
        };
        let ty = match access {
            Access::Presence => Type::BOOL,
            Access::Plain if operand.ty.inner().is_none() => ty,
            _ => Type::optional(ty),
        };
        (Kind::Select(Box::new(operand), field.to_owned(), access), ty)
    }

    fn call(&mut self, id: u64, call: &'a CallExpr) -> Checked {
        let name = call.func_name.trim_start_matches('.');
        match (name, &call.args[..]) {
            (_, [left, right]) if let Some(operator) = logic(call) => {
                let pair = [self.node(left), self.node(right)];
                pair.iter().for_each(|side| self.expect(side, &Type::BOOL));
                return (Kind::Logic(operator, Box::new(pair)), Type::BOOL);
            }
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let parts = [self.node(condition), self.node(then), self.node(otherwise)];
                let (given, any) = (parts.each_ref().map(|part| &part.ty), Type::Unknown(0));
                return match self.inference.apply(&[Type::BOOL, any.clone(), any.clone()], &any, &given) {
                    Some(ty) => (Kind::Choice(Box::new(parts)), ty),
                    None => self.no_overload(id, name, false, &given),
                };
            }
            (operators::OPT_SELECT, [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) => {
                return self.select(id, operand, field, Access::Optional);
            }
            _ => {}
        }
        if let Some(checked) = self.unexpanded_macro(id, call) {
            return checked;
        }
        let qualified = call.target.as_deref().and_then(dotted).map(|space| format!("{space}.{name}"));
        let (name, receiver) = match &qualified {
            Some(qualified) if !library::overloads(qualified).is_empty() => (qualified.as_str(), None),
            _ => (name, call.target.as_deref()),
        };
        let arguments: Vec<_> = receiver.into_iter().chain(&call.args).map(|argument| self.node(argument)).collect();
        if library::overloads(name).is_empty() {
            return self.undeclared(id, name);
        }
        let given: Vec<_> = arguments.iter().map(|argument| &argument.ty).collect();
        let (mut fitting, mut result) = (Vec::new(), None);
        for overload in library::overloads(name) {
            if overload.is_member == receiver.is_some()
                && overload.parameters.len() == given.len()
                && let Some(ty) = self.inference.apply(&overload.parameters, &overload.result, &given)
            {
                fitting.push(overload);
                result = Some(if result.is_none_or(|earlier| earlier == ty) { ty } else { Type::Dyn });
            }
        }
        match result {
            Some(ty) => (Kind::Call(fitting, arguments), ty),
            None => self.no_overload(id, name, receiver.is_some(), &given),
        }
    }

    fn no_overload(&mut self, id: u64, name: &str, is_member: bool, given: &[&Type]) -> Checked {
        let mut given: Vec<_> = given.iter().map(|ty| format!("{ty:#}")).collect();
        let receiver = if is_member { given.remove(0) + "." } else { String::new() };
        self.fault(id, format!("found no matching overload for '{name}' applied to '{receiver}({})'", given.join(", ")))
    }

    /// The type that an item or a value adds to its literal.
    fn member_type(&mut self, node: &Node, is_optional: bool) -> Type {
        match node.ty.inner() {
            Some(inner) if is_optional => return inner.clone(),
            None if is_optional && !matches!(node.ty, Type::Dyn | Type::Faulty) => {
                self.faults.push(mismatch(node, &Type::optional(node.ty.clone())));
            }
            _ => {}
        }
        node.ty.clone()
    }

    fn list(&mut self, list: &'a ListExpr) -> Checked {
        let (mut items, mut joined) = (Vec::new(), None);
        for (index, item) in list.elements.iter().enumerate() {
            let (item, is_optional) = (self.node(item), list.optional_indices.binary_search(&index).is_ok());
            let ty = self.member_type(&item, is_optional);
            joined = Some(self.inference.join(joined, ty));
            items.push((item, is_optional));
        }
        (Kind::List(items), Type::list(joined.unwrap_or_else(|| self.inference.fresh())))
    }

    fn map(&mut self, map: &'a MapExpr) -> Checked {
        let (mut entries, mut keys, mut values) = (Vec::new(), None, None);
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
            let (key, value) = (self.node(&entry.key), self.node(&entry.value));
            let ty = self.member_type(&value, entry.optional);
            keys = Some(self.inference.join(keys, key.ty.clone()));
            values = Some(self.inference.join(values, ty));
            entries.push((key, value, entry.optional));
        }
        let [keys, values] = [keys, values].map(|joined| joined.unwrap_or_else(|| self.inference.fresh()));
        (Kind::Map(entries), Type::map(keys, values))
    }
}

fn mismatch(node: &Node, wanted: &Type) -> Fault {
    (node.id, format!("expected type '{wanted:#}' but found '{:#}'", node.ty))
}

fn logic(call: &CallExpr) -> Option<&'static str> {
    [operators::LOGICAL_AND, operators::LOGICAL_OR].into_iter().find(|operator| *operator == call.func_name)
}

fn constant(literal: &LiteralValue) -> Checked {
    let value = match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(number) => Value::Int(**number),
        LiteralValue::UInt(number) => Value::Uint(**number),
        LiteralValue::Double(number) => Value::Double(**number),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    };
    let ty = Type::plain(value.type_name());
    (Kind::Constant(value), ty)
}

/// The name that `a.b.c` may be. None has more than three parts.
fn dotted(mut syntax: &IdedExpr) -> Option<String> {
    let mut name = String::new();
    for _ in 0..3 {
        match &syntax.expr {
            Expr::Ident(first) => return Some(format!("{}{name}", first.trim_start_matches('.'))),
            Expr::Select(select) if !select.test => {
                (name, syntax) = (format!(".{}{name}", select.field), &select.operand)
            }
            _ => break,
        }
    }
    None
}

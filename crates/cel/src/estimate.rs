//! The most that an expression may cost, in upstream's units, by the bounds in its schema.
//!
//! These figures decide which definitions are accepted, so they are upstream's even where those are odd.

use crate::{
    Shape, Type, Value,
    library::{Overload, cost::scaled},
    tree::{Access, Binding, Fold, Kind, Loop, Node},
    types,
};

const UNBOUNDED: u64 = u64::MAX;

pub(crate) fn cost(tree: &Node, root: &Shape) -> u64 {
    Estimator { root, locals: Vec::new() }.node(tree).cost
}

#[derive(Clone, Copy, Default)]
struct Estimate<'s> {
    cost: u64,
    size: Option<u64>,
    /// The sizes of the keys and the values in a list or map that the expression builds.
    members: Option<(u64, u64)>,
    place: Place<'s>,
}

/// Where in the schema a value lies.
#[derive(Clone, Copy, Default)]
enum Place<'s> {
    #[default]
    Computed,
    At(&'s Shape),
    /// A map's key, which counts as empty.
    Key,
    Lost,
}

enum Step<'a> {
    Field(&'a str),
    Element,
    Key,
    Index,
}

impl Estimate<'_> {
    fn costing(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }

    fn size(&self) -> u64 {
        self.size.unwrap_or(UNBOUNDED)
    }
}

impl Place<'_> {
    fn size(self) -> Option<u64> {
        match self {
            Self::At(shape) => Some(shape.most),
            Self::Key => Some(0),
            Self::Computed | Self::Lost => None,
        }
    }
}

struct Estimator<'s> {
    root: &'s Shape,
    locals: Vec<Estimate<'s>>,
}

impl<'s> Estimator<'s> {
    /// Upstream takes the first step of any path for `self`, so a step from a computed value leads to the root.
    fn step(&self, from: Place<'s>, step: Step) -> Place<'s> {
        let shape = match (from, step) {
            (Place::Computed, _) => return Place::At(self.root),
            (Place::At(shape), Step::Key) if shape.is_map() => return Place::Key,
            (Place::At(shape), Step::Field(name)) => shape.field(name),
            (Place::At(shape), Step::Element) => shape.element(),
            _ => None,
        };
        shape.map_or(Place::Lost, |shape| Place::At(shape))
    }

    fn node(&mut self, node: &Node) -> Estimate<'s> {
        let mut fallback = None;
        let estimate = match &node.kind {
            Kind::Variable(_) | Kind::Constant(Value::Type(_)) => {
                Estimate { place: Place::At(self.root), ..Estimate::costing(1) }
            }
            Kind::Constant(value) => Estimate { size: Some(value.size()), ..Estimate::default() },
            Kind::Local(level) => {
                fallback = self.locals[*level].size;
                Estimate { cost: 1, size: None, ..self.locals[*level] }
            }
            Kind::Select(operand, field, access) => {
                let from = self.node(operand);
                let has_fields = matches!(operand.ty, Type::Object(_) | Type::Named("map", _));
                match access {
                    Access::Presence => Estimate::costing(from.cost),
                    Access::Optional => Estimate::costing(sum([from.cost, 1])),
                    Access::Plain => Estimate {
                        place: self.step(from.place, Step::Field(field)),
                        ..Estimate::costing(sum([from.cost, has_fields.into()]))
                    },
                }
            }
            Kind::Logic(_, pair) => Estimate::costing(sum(pair.each_ref().map(|side| self.node(side).cost))),
            Kind::Choice(parts) => {
                let [condition, a, b] = parts.each_ref().map(|part| self.node(part));
                let cost = sum([condition.cost, a.cost.max(b.cost)]);
                Estimate { size: Some(a.size().max(b.size())), members: either(&a, &b), ..Estimate::costing(cost) }
            }
            Kind::List(items) => self.literal(10, items.iter().map(|(item, _)| (None, item))),
            Kind::Map(entries) => self.literal(30, entries.iter().map(|(key, value, _)| (Some(key), value))),
            Kind::Loop(each) => self.each(each),
            Kind::Bind(how, pair) => {
                let value = self.node(&pair[0]);
                self.locals.push(if *how == Binding::Plain { value } else { Estimate::default() });
                let body = self.node(&pair[1]);
                self.locals.pop();
                // Upstream's expansion evaluates the optional twice.
                let unwrapping = if *how == Binding::Plain { 0 } else { sum([value.cost, 2]) };
                let cost = sum([value.cost, unwrapping, 10, body.cost, (*how == Binding::Map).into()]);
                Estimate { size: Some(UNBOUNDED), ..Estimate::costing(cost) }
            }
            Kind::Call(overloads, arguments) => {
                let given: Vec<_> = arguments.iter().map(|argument| self.node(argument)).collect();
                let each = overloads.iter().map(|overload| self.call(overload, arguments, &given));
                let own = each.reduce(|a, b| Estimate {
                    cost: a.cost.max(b.cost),
                    size: a.size.max(b.size),
                    members: b.members.or(a.members),
                    place: if matches!(b.place, Place::Computed) { a.place } else { b.place },
                });
                let own = own.unwrap_or_default();
                Estimate { cost: sum(given.iter().map(|argument| argument.cost).chain([own.cost])), ..own }
            }
        };
        let size = estimate.size.or(estimate.place.size()).or(is_scalar(&node.ty).then_some(1)).or(fallback);
        Estimate { size, ..estimate }
    }

    fn literal<'n>(
        &mut self,
        mut cost: u64,
        members: impl Iterator<Item = (Option<&'n Node>, &'n Node)>,
    ) -> Estimate<'s> {
        let (mut count, mut keys, mut values) = (0, 0, 0);
        for (key, value) in members {
            let (key, value) = (key.map(|key| self.node(key)), self.node(value));
            cost = sum([cost, key.map_or(0, |key| key.cost), value.cost]);
            (count, keys, values) = (count + 1, keys.max(key.map_or(1, |key| key.size())), values.max(value.size()));
        }
        Estimate { cost, size: Some(count), members: Some((keys, values)), place: Place::Computed }
    }

    fn each(&mut self, each: &Loop) -> Estimate<'s> {
        let (range, outside) = (self.node(&each.range), self.locals.len());
        let local = |step, size| Estimate { size, place: self.step(range.place, step), ..Estimate::default() };
        let (keys, values) = range.members.unzip();
        let locals = match (each.range.ty.name() == "list", each.has_pairs) {
            (true, false) => vec![local(Step::Element, values)],
            (true, true) => vec![local(Step::Index, keys), local(Step::Element, values)],
            (false, false) => vec![local(Step::Key, keys)],
            (false, true) => vec![local(Step::Key, keys), local(Step::Element, values)],
        };
        self.locals.extend(locals);
        let (filter, body) = (each.filter.as_ref().map_or(0, |filter| self.node(filter).cost), self.node(&each.body));
        self.locals.truncate(outside);
        // What upstream's expansion of the macro adds: once, and in each round.
        let (once, round) = match each.fold {
            Fold::All => (1, 3),
            Fold::Exists => (1, 4),
            Fold::ExistsOne => (2, 2),
            Fold::List => (11, 12),
            Fold::Values => (31, 3),
            Fold::Entries => (31, 2),
        };
        Estimate {
            cost: sum([range.cost, once, range.size().saturating_mul(sum([round, filter, body.cost]))]),
            size: Some(if each.fold.is_quantifier() { 1 } else { range.size() }),
            members: (each.fold == Fold::List).then(|| (1, body.size())),
            place: Place::Computed,
        }
    }

    /// Without the cost of its arguments.
    fn call(&self, overload: &Overload, nodes: &[Node], given: &[Estimate<'s>]) -> Estimate<'s> {
        let size = |index: usize| given.get(index).map_or(0, Estimate::size);
        let scan = |size| scaled(size, 0.1);
        let sized = |cost, size| Estimate { size: Some(size), ..Estimate::costing(cost) };
        let search = || scan(sum([size(0), 1])).saturating_mul(scaled(size(1), 0.25));
        let item_size = || match given[0].place {
            Place::Computed => UNBOUNDED,
            place => self.step(place, Step::Element).size().unwrap_or(UNBOUNDED),
        };
        Estimate::costing(match (overload.name, overload.parameter(0), overload.parameter(1)) {
            ("dyn", ..) => return Estimate { cost: 1, place: Place::Computed, ..given[0] },
            ("_[_]", "list" | "map", _) => {
                let (size, place) = (given[0].members.unzip().1, self.step(given[0].place, Step::Element));
                return Estimate { cost: 1, size, members: None, place };
            }
            ("_+_", "list", _) => {
                return Estimate { members: either(&given[0], &given[1]), ..sized(1, sum([size(0), size(1)])) };
            }
            ("_+_", "string" | "bytes", _) => return sized(scan(sum([size(0), size(1)])), sum([size(0), size(1)])),
            ("bytes", "string", _) => return sized(scan(size(0)), size(0).wrapping_mul(4)),
            ("strings.quote", ..) => return sized(scan(size(0)), size(0).wrapping_mul(2).wrapping_add(2)),
            ("string", "bytes", _) | ("url" | "lowerAscii" | "upperAscii" | "substring" | "trim", ..) => {
                return sized(scan(size(0)), size(0));
            }
            ("find" | "findAll", ..) => return sized(search(), size(0)),
            ("split", ..) => {
                let limit = nodes.get(2).and_then(Node::constant);
                let count = if let Some(Value::Int(limit)) = limit { *limit as u64 } else { size(0) };
                return sized(scaled(size(0), 0.2), count);
            }
            ("replace", ..) => {
                let longest = match nodes[1].constant().map_or(0, Value::size) {
                    0 => sum([sum([size(0), 1]).saturating_mul(size(2)), size(0)]),
                    shortest if size(2) <= shortest => size(0),
                    shortest => size(0).div_ceil(shortest).saturating_mul(size(2)),
                };
                return sized(scaled(size(0), 0.2), longest);
            }
            ("join", ..) => {
                let items = if nodes[0].ty.name() == "list" { size(0).saturating_mul(item_size()) } else { 0 };
                let length = sum([items, size(1).saturating_mul(size(0).saturating_sub(1))]);
                return sized(scan(length), length);
            }
            ("isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf", ..) => {
                match nodes[0].ty.parameters().first().map(Type::name) {
                    Some("string" | "bytes") => size(0).saturating_mul(sum([1, scan(item_size())])),
                    Some(_) => size(0),
                    None => scan(size(0)),
                }
            }
            ("_==_", ..) if nodes[0].ty == nodes[1].ty => match nodes[0].ty.name() {
                types::IP | types::CIDR | types::QUANTITY | types::SEMVER => 1,
                types::FORMAT => scan(64),
                types::URL => scan(given[1].size.unwrap_or(1)),
                _ => scan(size(0).min(size(1))),
            },
            ("_==_" | "_!=_", ..) | ("_<_" | "_<=_" | "_>_" | "_>=_", "string" | "bytes", _) => {
                scan(size(0).min(size(1)))
            }
            ("@in", _, "list") => size(1),
            ("format", ..) => scan(size(0)),
            ("startsWith" | "endsWith", ..) => scan(size(1)),
            ("contains", ..) => scan(size(0)).saturating_mul(scan(size(1))),
            ("matches", ..) if overload.is_member => search(),
            ("sets.contains" | "sets.intersects", ..) => sum([1, size(0).saturating_mul(size(1))]),
            ("sets.equivalent", ..) => sum([1, size(0).saturating_mul(size(1)).saturating_mul(2)]),
            ("containsIP", _, other) => sum([4, if other == "string" { scan(size(1)) } else { 0 }]),
            ("containsCIDR", _, other) => sum([7, if other == "string" { scan(size(1)) } else { 0 }]),
            ("ip" | "cidr" | "isIP" | "isCIDR" | "quantity" | "isQuantity" | "semver" | "isSemver", "string", _) => {
                scan(size(0))
            }
            ("ip.isCanonical", ..) => scaled(size(0), 0.2),
            ("validate", ..) => scan(size(1)).saturating_mul(32),
            _ => 1,
        })
    }
}

fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

fn either(a: &Estimate, b: &Estimate) -> Option<(u64, u64)> {
    a.members.zip(b.members).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1)))
}

fn is_scalar(ty: &Type) -> bool {
    let is_fixed = matches!(ty.name(), "bool" | "int" | "uint" | "double" | types::DURATION | types::TIMESTAMP);
    is_fixed || ty.inner().is_some_and(is_scalar)
}

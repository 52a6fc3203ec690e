//! A checked expression: names are resolved, macros are recognized, and every node has its type.

use crate::{Type, Value, library::Overload};

pub(crate) struct Node {
    /// The parser's, which leads to its place in the source.
    pub id: u64,
    pub ty: Type,
    pub kind: Kind,
}

pub(crate) enum Kind {
    Constant(Value),
    Variable(&'static str),
    /// A macro's variable, by how many others are in scope where it is declared.
    Local(usize),
    Select(Box<Node>, String, Access),
    /// The overloads that the arguments may fit, which is at least one. A receiver is the first argument.
    Call(Vec<&'static Overload>, Vec<Node>),
    /// `&&` or `||`, by the parser's name for it.
    Logic(&'static str, Box<[Node; 2]>),
    Choice(Box<[Node; 3]>),
    /// Each item comes with whether it is optional.
    List(Vec<(Node, bool)>),
    Map(Vec<(Node, Node, bool)>),
    Loop(Box<Loop>),
    /// A value, and an expression in which it is the next local.
    Bind(Binding, Box<[Node; 2]>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Plain,
    Optional,
    Presence,
}

pub(crate) struct Loop {
    pub fold: Fold,
    pub range: Node,
    /// Whether it declares an index or a key, and then a value, or else only an item or a key.
    pub has_pairs: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

/// What a loop makes of its body's values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    All,
    Exists,
    ExistsOne,
    List,
    /// A map from each index or key to the body's value.
    Values,
    /// The union of the maps that the body gives.
    Entries,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    /// `cel.bind`
    Plain,
    /// `optMap`
    Map,
    /// `optFlatMap`
    FlatMap,
}

impl Fold {
    pub fn is_quantifier(self) -> bool {
        matches!(self, Self::All | Self::Exists | Self::ExistsOne)
    }
}

impl Node {
    pub fn children(&mut self) -> Vec<&mut Self> {
        match &mut self.kind {
            Kind::Constant(_) | Kind::Variable(_) | Kind::Local(_) => Vec::new(),
            Kind::Select(operand, ..) => vec![operand],
            Kind::Call(_, arguments) => arguments.iter_mut().collect(),
            Kind::Logic(_, pair) | Kind::Bind(_, pair) => pair.iter_mut().collect(),
            Kind::Choice(parts) => parts.iter_mut().collect(),
            Kind::List(items) => items.iter_mut().map(|(item, _)| item).collect(),
            Kind::Map(entries) => entries.iter_mut().flat_map(|(key, value, _)| [key, value]).collect(),
            Kind::Loop(each) => [&mut each.range, &mut each.body].into_iter().chain(&mut each.filter).collect(),
        }
    }

    pub fn constant(&self) -> Option<&Value> {
        if let Kind::Constant(value) = &self.kind { Some(value) } else { None }
    }
}

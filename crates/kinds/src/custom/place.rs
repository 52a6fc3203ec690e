//! A walk over an object beside its schema, which pairs each value with the one that it replaces.

use std::{collections::HashMap, fmt};

use coracle_api::{excerpt, schema::ListType};
use serde_json::Value;

use super::node::{Node, UNDESCRIBED};

/// The way to a value, kept on the stack and spelled out only for an error.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    /// Where the walk began. It is empty for a whole object.
    Start(&'a str),
    Property(&'a Path<'a>, &'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// The path from the start, with a map's key shown as a property is. The schema's own keywords report so.
    pub fn dotted(self) -> String {
        match self {
            Self::Start(_) => String::new(),
            Self::Property(Self::Start(_), name) | Self::Key(Self::Start(_), name) => excerpt(name).into(),
            Self::Property(parent, name) | Self::Key(parent, name) => format!("{}.{}", parent.dotted(), excerpt(name)),
            Self::Index(parent, index) => format!("{}[{index}]", parent.dotted()),
        }
    }

    pub fn start(&self) -> &str {
        match self {
            Self::Start(start) => start,
            Self::Property(parent, _) | Self::Key(parent, _) | Self::Index(parent, _) => parent.start(),
        }
    }
}

/// As in a field error: `spec.ports[0].labels[key]`. Upstream calls the whole object `<nil>`.
impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Start("") => f.write_str("<nil>"),
            Self::Start(start) => f.write_str(start),
            Self::Property(Self::Start(""), name) => f.write_str(&excerpt(name)),
            Self::Property(parent, name) => write!(f, "{parent}.{}", excerpt(name)),
            Self::Key(parent, key) => write!(f, "{parent}[{}]", excerpt(key)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub node: &'a Node,
    pub value: &'a Value,
    /// What the stored object has here. Within a list, only items with keys have a counterpart.
    pub old: Option<&'a Value>,
    pub path: Path<'a>,
}

impl<'a> Place<'a> {
    pub fn root(node: &'a Node, value: &'a Value, old: Option<&'a Value>) -> Self {
        Self { node, value, old, path: Path::Start("") }
    }

    /// The place of `value`, which is the member `name` of this object.
    pub fn member<'b>(&'b self, name: &'b str, value: &'b Value) -> Place<'b> {
        let (node, path) = match self.node.property(name) {
            Some(node) => (Some(node), Path::Property(&self.path, name)),
            None => (self.node.additional.as_deref(), Path::Key(&self.path, name)),
        };
        let old = node.and(self.old).and_then(|old| old.get(name));
        Place { node: node.unwrap_or(&UNDESCRIBED), value, old, path }
    }

    /// The members of an object that the schema describes.
    pub fn members(&self) -> impl Iterator<Item = Place<'_>> {
        let members = self.value.as_object().into_iter().flatten().map(|(name, value)| self.member(name, value));
        members.filter(|member| !std::ptr::eq(member.node, &*UNDESCRIBED))
    }

    pub fn items(&self) -> impl Iterator<Item = Place<'_>> {
        let mut stored = HashMap::new();
        let old = self.old.and_then(Value::as_array).filter(|_| self.node.list_type == ListType::Map);
        for item in old.into_iter().flatten().filter(|item| item.is_object()) {
            stored.entry(self.key_of(item)).or_insert(item);
        }
        let node = self.node.items.as_deref().unwrap_or(&UNDESCRIBED);
        self.value.as_array().into_iter().flatten().enumerate().map(move |(index, value)| {
            let old = (!stored.is_empty() && value.is_object()).then(|| stored.get(&self.key_of(value)).copied());
            Place { node, value, old: old.flatten(), path: Path::Index(&self.path, index) }
        })
    }

    /// [`Place::members`] or [`Place::items`], whichever the value has.
    pub fn children(&self) -> impl Iterator<Item = Place<'_>> {
        self.members().chain(self.items())
    }

    /// What tells an item of this keyed list from the others.
    pub fn key_of<'v>(&self, item: &'v Value) -> Vec<Option<&'v Value>> {
        self.node.list_keys.iter().map(|key| item.get(&**key)).collect()
    }

    /// Whether an update leaves this value alone, so that what is wrong with it is tolerated. The order of a keyed list
    /// does not count. As upstream, an object with a member that the schema does not describe counts as changed.
    pub fn is_unchanged(&self) -> bool {
        match (self.value, self.old) {
            (Value::Object(new), Some(Value::Object(old))) => {
                new.len() == old.len() && new.iter().all(|(name, value)| self.member(name, value).is_unchanged())
            }
            (Value::Array(new), Some(Value::Array(old))) if self.node.list_type == ListType::Map => {
                new.len() == old.len() && self.items().all(|item| item.is_unchanged())
            }
            (new, old) => Some(new) == old,
        }
    }
}

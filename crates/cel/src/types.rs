//! The static types of expressions.

use std::{fmt, sync::Arc};

use crate::Shape;

#[derive(Clone, Debug)]
pub enum Type {
    Dyn,
    /// Of an expression whose fault has been reported. It fits anywhere, so that one fault is reported once.
    Faulty,
    /// Yet to be inferred.
    Unknown(usize),
    /// Has the fields of its shape, and is the same type only as itself.
    Object(Arc<Shape>),
    /// Any other, with its parameters.
    Named(&'static str, Vec<Type>),
}

pub(crate) const DURATION: &str = "google.protobuf.Duration";
pub(crate) const TIMESTAMP: &str = "google.protobuf.Timestamp";
pub(crate) const OPTIONAL: &str = "optional_type";
pub(crate) const URL: &str = "kubernetes.URL";
pub(crate) const IP: &str = "net.IP";
pub(crate) const CIDR: &str = "net.CIDR";
pub(crate) const QUANTITY: &str = "kubernetes.Quantity";
pub(crate) const SEMVER: &str = "kubernetes.Semver";
pub(crate) const FORMAT: &str = "kubernetes.NamedFormat";
pub(crate) const AUTHORIZER: &str = "kubernetes.authorization.Authorizer";
pub(crate) const PATH_CHECK: &str = "kubernetes.authorization.PathCheck";
pub(crate) const GROUP_CHECK: &str = "kubernetes.authorization.GroupCheck";
pub(crate) const RESOURCE_CHECK: &str = "kubernetes.authorization.ResourceCheck";
pub(crate) const DECISION: &str = "kubernetes.authorization.Decision";

impl Type {
    pub const NULL: Self = Self::plain("null_type");
    pub const BOOL: Self = Self::plain("bool");
    pub const INT: Self = Self::plain("int");
    pub const DOUBLE: Self = Self::plain("double");
    pub const STRING: Self = Self::plain("string");
    pub const BYTES: Self = Self::plain("bytes");
    pub const DURATION: Self = Self::plain(DURATION);
    pub const TIMESTAMP: Self = Self::plain(TIMESTAMP);
    pub const QUANTITY: Self = Self::plain(QUANTITY);
    pub const AUTHORIZER: Self = Self::plain(AUTHORIZER);
    pub const RESOURCE_CHECK: Self = Self::plain(RESOURCE_CHECK);

    pub(crate) const fn plain(name: &'static str) -> Self {
        Self::Named(name, Vec::new())
    }

    pub fn list(item: Self) -> Self {
        Self::Named("list", vec![item])
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Named("map", vec![key, value])
    }

    pub fn optional(value: Self) -> Self {
        Self::Named(OPTIONAL, vec![value])
    }

    /// Empty unless it is [`Type::Named`].
    pub(crate) fn name(&self) -> &'static str {
        if let Self::Named(name, _) = self { name } else { "" }
    }

    pub(crate) fn parameters(&self) -> &[Self] {
        if let Self::Named(_, parameters) = self { parameters } else { &[] }
    }

    /// The type inside an optional.
    pub(crate) fn inner(&self) -> Option<&Self> {
        self.parameters().first().filter(|_| self.name() == OPTIONAL)
    }

    /// Whether it compares with `null`.
    pub(crate) fn is_nullable(&self) -> bool {
        !matches!(self.name(), "bool" | "int" | "uint" | "double" | "string" | "bytes" | "list" | "map" | "type")
    }

    /// What a policy remembers of a variable's type: objects, optionals and the libraries' types become `dyn`.
    pub(crate) fn outline(&self) -> Self {
        match self.name() {
            "list" | "map" => Self::Named(self.name(), self.parameters().iter().map(Self::outline).collect()),
            "bool" | "int" | "uint" | "double" | "string" | "bytes" | "null_type" | DURATION | TIMESTAMP => {
                self.clone()
            }
            _ => Self::Dyn,
        }
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dyn, Self::Dyn) | (Self::Faulty, Self::Faulty) => true,
            (Self::Unknown(a), Self::Unknown(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => Arc::ptr_eq(a, b),
            (Self::Named(a, these), Self::Named(b, those)) => a == b && these == those,
            _ => false,
        }
    }
}

/// The alternate form has the short names that the checker's messages use.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Dyn | Self::Unknown(_) => "dyn",
            Self::Faulty => "!error!",
            Self::Object(shape) => shape.name(),
            Self::Named("null_type", _) if f.alternate() => "null",
            Self::Named(DURATION, _) if f.alternate() => "duration",
            Self::Named(TIMESTAMP, _) if f.alternate() => "timestamp",
            Self::Named(name, _) => name,
        })?;
        for (index, parameter) in self.parameters().iter().enumerate() {
            f.write_str(if index == 0 { "(" } else { ", " })?;
            parameter.fmt(f)?;
        }
        f.write_str(if self.parameters().is_empty() { "" } else { ")" })
    }
}

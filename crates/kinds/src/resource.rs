//! A row of the table of resources: names, scope, verbs and subresources.

use std::sync::Arc;

use serde_json::Value;

use crate::Strategy;

/// One resource at one version. It owns its names, so that a custom resource can be a row too.
#[derive(Clone)]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub list_kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub namespaced: bool,
    pub verbs: &'static [Verb],
    pub subresources: Vec<Subresource>,
    pub strategy: Arc<dyn Strategy>,
    /// Set when the objects are stored as another resource's.
    pub view: Option<View>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Delete,
    DeleteCollection,
    Get,
    List,
    Patch,
    Update,
    Watch,
}

impl Verb {
    pub const ALL: &[Self] = &[
        Self::Create,
        Self::Delete,
        Self::DeleteCollection,
        Self::Get,
        Self::List,
        Self::Patch,
        Self::Update,
        Self::Watch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Get => "get",
            Self::List => "list",
            Self::Patch => "patch",
            Self::Update => "update",
            Self::Watch => "watch",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    /// Reads the whole object and writes a part of it: `status`, `finalize`, `approval`, `resize` and the like.
    Part(&'static str),
    /// What [`Strategy::scale_paths`] names, as an `autoscaling/v1` Scale.
    Scale,
    Binding,
    Eviction,
    Log,
    /// Any HTTP request, passed on to a pod, a Service or a node.
    Proxy,
    Token,
    /// A connection that is upgraded and handed to the pod's node: `exec`, `attach` or `portforward`.
    Stream(&'static str),
}

impl Subresource {
    pub const STATUS: Self = Self::Part("status");

    pub fn name(self) -> &'static str {
        match self {
            Self::Part(name) | Self::Stream(name) => name,
            Self::Scale => "scale",
            Self::Binding => "binding",
            Self::Eviction => "eviction",
            Self::Log => "log",
            Self::Proxy => "proxy",
            Self::Token => "token",
        }
    }
}

/// Another face of a stored resource. Both conversions set `apiVersion`, and lose nothing.
#[derive(Clone, Copy)]
pub struct View {
    /// The `apiVersion` of the stored resource, which has the same plural.
    pub stored_api_version: &'static str,
    pub from_stored: fn(Value) -> Value,
    pub to_stored: fn(Value) -> Value,
}

impl Resource {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn has_status(&self) -> bool {
        self.subresources.contains(&Subresource::STATUS)
    }
}

//! Who is calling, and what they may do. Every answer is read from the cache, so no right outlives its grant.

pub mod agent;
mod authenticate;
mod bootstrap_token;
pub mod defaults;
mod impersonate;
pub mod node;
pub mod rbac;
pub mod reviews;
pub mod rule;
mod seeds;
pub mod tokens;

use coracle_api::selector::FieldSelector;
use coracle_tls::Identity;
use http::StatusCode;

pub use self::authenticate::authenticate;
pub use self::impersonate::impersonate;
use crate::cache::Cache;
use crate::error::Error;
use crate::http::route::Target;

const ANONYMOUS: &str = "system:anonymous";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// Marks a request as coming from one of Coracle's own components. It gives no rights, only a place in the queue.
#[derive(Clone, Copy)]
pub struct Component;

/// What someone wants to do. An absent part is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intent<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    /// The `spec.nodeName` to which a list or a watch confines itself.
    pub node: &'a str,
    /// Set, alone with the verb, where the request is not about objects.
    pub path: Option<&'a str>,
}

impl<'a> Intent<'a> {
    pub fn of(target: &'a Target, selector: &'a FieldSelector) -> Self {
        let Target { verb, group, namespace, plural, name, subresource, .. } = target;
        let pinned = |field| selector.required_value(field).unwrap_or_default();
        // A role in a namespace reaches the Namespace itself.
        let namespace =
            if group.is_empty() && plural == "namespaces" && namespace.is_empty() { name } else { namespace };
        let name = if name.is_empty() && matches!(*verb, "list" | "watch") { pinned("metadata.name") } else { name };
        Self { verb, group, resource: plural, subresource, namespace, name, node: pinned("spec.nodeName"), path: None }
    }

    fn refused(&self, user: &str, why: &str) -> Error {
        let Self { verb, group, resource, subresource, namespace, name, .. } = *self;
        let why = if why.is_empty() { String::new() } else { format!(": {why}") };
        if let Some(path) = self.path {
            let message = format!("forbidden: User {user:?} cannot {verb} path {path:?}{why}");
            return Error::new(StatusCode::FORBIDDEN, "Forbidden", message);
        }
        let part = [resource, subresource].join("/");
        let part = part.trim_end_matches('/');
        let scope = match namespace {
            "" => "at the cluster scope".into(),
            _ => format!("in the namespace {namespace:?}"),
        };
        let why = format!("User {user:?} cannot {verb} resource {part:?} in API group {group:?} {scope}{why}");
        Error::forbidden_by_name(group, resource, name, why)
    }
}

/// Why something is allowed. It is put into words only for reviews and the audit log.
pub enum Grant {
    Master,
    Node,
    Binding(rbac::Match),
}

impl Grant {
    pub fn reason(&self) -> String {
        match self {
            Self::Master | Self::Node => String::new(),
            Self::Binding(found) => found.to_string(),
        }
    }
}

/// An error is what more there is to say than "no", which is mostly nothing.
pub fn decide(cache: &Cache, caller: &Identity, intent: &Intent) -> Result<Grant, String> {
    if caller.is_in(Identity::MASTERS) {
        return Ok(Grant::Master);
    }
    if agent::node_of(caller).is_some() && agent::reads_certificate(cache, intent) {
        return Ok(Grant::Node);
    }
    let as_node = match node::name_of(caller).map(|name| node::decide(cache, name, intent)) {
        Some(Ok(())) => return Ok(Grant::Node),
        Some(Err(why)) => why,
        None => String::new(),
    };
    rbac::decide(cache, caller, intent).map(Grant::Binding).map_err(|why| [as_node, why].join("\n").trim().to_owned())
}

pub fn authorize(cache: &Cache, caller: &Identity, intent: &Intent) -> Result<Grant, Error> {
    decide(cache, caller, intent).map_err(|why| intent.refused(&caller.user, &why))
}

pub fn account_user(namespace: &str, name: &str) -> String {
    [ACCOUNT_PREFIX, namespace, ":", name].concat()
}

/// The namespace and name of the ServiceAccount that `user` stands for.
fn account_of(user: &str) -> Option<(&str, &str)> {
    let is_valid = |&(namespace, name): &(&str, &str)| {
        coracle_api::name::dns_label(namespace).and(coracle_api::name::dns_subdomain(name)).is_ok()
    };
    user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':').filter(is_valid)
}

/// `user`, in the groups that a ServiceAccount or a node of that name is in.
pub fn identity_of(user: &str) -> Identity {
    match account_of(user) {
        Some((namespace, _)) => {
            Identity::new(user, &["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")])
        }
        None if user.starts_with(node::PREFIX) => Identity::new(user, &[node::GROUP]),
        None => Identity::new(user, &[]),
    }
}

/// As the API writes a user.
pub fn user_info(identity: &Identity) -> serde_json::Value {
    let Identity { user, uid, groups, extra } = identity;
    let mut info = serde_json::json!({"username": user, "groups": groups});
    if !uid.is_empty() {
        info["uid"] = uid.as_str().into();
    }
    if !extra.is_empty() {
        info["extra"] = serde_json::json!(extra);
    }
    info
}

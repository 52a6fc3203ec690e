//! The arguments of the verbs.

use serde_json::{Value, json};

use crate::Request;

/// Which objects a list, a watch or a collection's deletion is about. The default is all, as they are now.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListOptions {
    labels: Option<String>,
    fields: Option<String>,
    resource_version: Option<String>,
    exact: bool,
    pub(crate) limit: Option<u32>,
    pub(crate) continue_token: Option<String>,
}

impl ListOptions {
    /// Only objects that match a label selector, such as `app=web,tier!=cache`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.labels = Some(selector.into());
        self
    }

    /// Only objects that match a field selector, such as `spec.nodeName=one`.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.fields = Some(selector.into());
        self
    }

    /// A list no older than this version; a watch of the changes after it.
    pub fn resource_version(mut self, version: impl Into<String>) -> Self {
        (self.resource_version, self.exact) = (Some(version.into()), false);
        self
    }

    /// A list as it was at exactly this version.
    pub fn exact_resource_version(mut self, version: impl Into<String>) -> Self {
        (self.resource_version, self.exact) = (Some(version.into()), true);
        self
    }

    /// The most objects in one page.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Some(limit);
        self
    }

    /// The page after the one that gave this [`List::continue_token`](crate::List::continue_token).
    pub fn continue_from(mut self, token: impl Into<String>) -> Self {
        self.continue_token = Some(token.into());
        self
    }

    fn select(&self, request: Request) -> Request {
        request.optional("labelSelector", self.labels.as_ref()).optional("fieldSelector", self.fields.as_ref())
    }

    pub(crate) fn for_list(&self, request: Request) -> Request {
        let request = self.select(request).optional("limit", self.limit);
        match (&self.continue_token, &self.resource_version) {
            // The token holds the version.
            (Some(token), _) => request.param("continue", token),
            (None, Some(version)) => request
                .param("resourceVersion", version)
                .param("resourceVersionMatch", if self.exact { "Exact" } else { "NotOlderThan" }),
            (None, None) => request,
        }
    }

    pub(crate) fn for_watch(&self, request: Request) -> Request {
        let request = self.select(request).param("watch", true).param("allowWatchBookmarks", true);
        request.optional("resourceVersion", self.resource_version.as_ref()).unthrottled()
    }
}

/// What happens to the dependents of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted after it.
    Background,
    /// They are deleted first, and it stays until they are gone.
    Foreground,
    /// They stay, and lose their reference to it.
    Orphan,
}

/// How to delete. The default leaves every choice to the server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct DeleteOptions {
    grace_period: Option<i64>,
    propagation: Option<Propagation>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl DeleteOptions {
    /// Seconds that the object has to end gracefully. Zero deletes it at once.
    pub fn grace_period(mut self, seconds: i64) -> Self {
        self.grace_period = Some(seconds);
        self
    }

    /// What happens to its dependents.
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.propagation = Some(propagation);
        self
    }

    /// Fails with a conflict if the name now belongs to another object.
    pub fn uid(mut self, uid: impl Into<String>) -> Self {
        self.uid = Some(uid.into());
        self
    }

    /// Fails with a conflict if the object has changed since this version.
    pub fn resource_version(mut self, version: impl Into<String>) -> Self {
        self.resource_version = Some(version.into());
        self
    }

    pub(crate) fn to_json(&self, dry_run: bool) -> Value {
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions"});
        if let Some(seconds) = self.grace_period {
            options["gracePeriodSeconds"] = seconds.into();
        }
        if let Some(propagation) = self.propagation {
            options["propagationPolicy"] = format!("{propagation:?}").into();
        }
        for (name, value) in [("uid", &self.uid), ("resourceVersion", &self.resource_version)] {
            if let Some(value) = value {
                options["preconditions"][name] = value.as_str().into();
            }
        }
        // A server ignores the query of a DELETE that has a body.
        if dry_run {
            options["dryRun"] = json!(["All"]);
        }
        options
    }
}

/// A change to part of an object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Patch {
    /// A list of operations (RFC 6902).
    Json(Value),
    /// Merges maps, replaces lists, and removes what is `null` (RFC 7386).
    Merge(Value),
    /// Like `Merge`, but merges lists by their keys. Only built-in kinds take it.
    Strategic(Value),
}

impl Patch {
    pub(crate) fn attach(&self, request: Request) -> Request {
        let (content_type, patch) = match self {
            Self::Json(patch) => ("application/json-patch+json", patch),
            Self::Merge(patch) => ("application/merge-patch+json", patch),
            Self::Strategic(patch) => ("application/strategic-merge-patch+json", patch),
        };
        request.body(content_type, patch.to_string())
    }
}

/// Who applies, and whether they take fields from others.
#[derive(Clone, Debug)]
#[must_use]
pub struct ApplyOptions {
    pub(crate) field_manager: String,
    pub(crate) force: bool,
}

impl ApplyOptions {
    /// Applies as `field_manager`, and fails with a conflict where another manager owns a field.
    pub fn new(field_manager: impl Into<String>) -> Self {
        Self { field_manager: field_manager.into(), force: false }
    }

    /// Takes such fields over, as a controller should.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }
}

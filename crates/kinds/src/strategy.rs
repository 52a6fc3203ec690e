//! The few things in which one kind differs from the next.

use std::{collections::BTreeMap, time::Duration};

use coracle_api::{name, schema::Type};
use jiff::Timestamp;
use serde_json::Value;

use crate::{Metadata, Report};

/// The circumstances of a write.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The stored object, in the version that is written; `None` on create.
    pub old: Option<&'a Value>,
    /// The [`crate::Subresource::Part`] that is written, if any.
    pub part: Option<&'a str>,
    pub now: Timestamp,
    pub user: &'a str,
    pub uid: &'a str,
    pub groups: &'a [String],
    pub extra: &'a BTreeMap<String, Vec<String>>,
}

/// A column of `kubectl get`.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// An OpenAPI type, such as `string` or `integer`.
    pub kind: &'static str,
    pub format: &'static str,
    pub description: String,
    /// Above 0, the column is shown only with `-o wide`.
    pub priority: i32,
}

/// Where an object has what its Scale shows, as dotted paths such as `spec.replicas`.
#[derive(Clone, Copy)]
pub struct ScalePaths<'a> {
    pub desired: &'a str,
    pub actual: &'a str,
    pub selector: Option<&'a str>,
}

/// A kind's rules. Objects are in the version of the resource that holds the strategy, except that [`Self::prepare`],
/// [`Self::validate`] and [`Self::raises_generation`] of a [`crate::View`] are given the stored version.
pub trait Strategy: Send + Sync {
    /// The type of a kind that is not in the built-in table.
    fn own_type(&self) -> Option<Type<'_>> {
        None
    }

    /// Fills in what the writer left out.
    fn default(&self, _object: &mut Value) {}

    /// A merge patch of what [`Self::prepare`] will fill in, and yet counts as the writer's in `managedFields`.
    fn implied(&self, _object: &Value) -> Option<Value> {
        None
    }

    /// Sets and resets what the server owns, beyond the common rules for status.
    fn prepare(&self, _object: &mut Value, _write: &Write) {}

    /// Checks what is particular to the kind, after [`Self::metadata`].
    fn validate(&self, object: &Value, write: &Write, report: &mut Report);

    fn metadata(&self) -> Metadata {
        Metadata::named(name::dns_subdomain)
    }

    /// Whether the kind has a `metadata.generation`, and if so, whether going from `old` to `object` raises it. On create
    /// `old` is `null`.
    fn raises_generation(&self, _object: &Value, _old: &Value) -> Option<bool> {
        None
    }

    /// Whether a new object keeps the status that it came with, though the kind has the subresource.
    fn keeps_status_on_create(&self) -> bool {
        false
    }

    /// All columns, the name included.
    fn columns(&self) -> Vec<Column>;

    /// One cell for each of [`Self::columns`].
    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value>;

    /// What a field selector may name, besides `metadata.name` and `metadata.namespace`.
    fn selectable_fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// One value for each of [`Self::selectable_fields`], from an encoded object. None of them is in its metadata.
    fn field_values(&self, _json: &[u8]) -> Result<Vec<String>, coracle_api::Error> {
        Ok(Vec::new())
    }

    fn scale_paths(&self) -> ScalePaths<'_> {
        ScalePaths { desired: "spec.replicas", actual: "status.replicas", selector: Some("spec.selector") }
    }

    /// The seconds that a deleted object stays; `None` for a kind without graceful deletion.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Called when an object is first marked as being deleted.
    fn begin_deletion(&self, _object: &mut Value) {}

    /// Whether something other than `metadata.finalizers` keeps a deleted object.
    fn holds_deletion(&self, _object: &Value) -> bool {
        false
    }

    /// Whether a PUT of a missing object creates it.
    fn creates_on_update(&self) -> bool {
        false
    }

    /// Whether a PUT must name a resourceVersion.
    fn requires_version_on_update(&self) -> bool {
        false
    }

    /// Whether a DELETE answers with the object, where most kinds answer with a Status.
    fn returns_deleted_object(&self) -> bool {
        false
    }

    /// Whether a DELETE that names no propagation policy leaves the object's dependents behind.
    fn orphans_by_default(&self) -> bool {
        false
    }

    /// How long after its last write an object is removed.
    fn time_to_live(&self) -> Option<Duration> {
        None
    }

    /// A warning for every request that touches the kind.
    fn deprecation(&self) -> Option<&str> {
        None
    }
}

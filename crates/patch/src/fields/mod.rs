//! Field ownership: every write records who set what, and server-side apply merges by that record.

mod diff;
mod merge;
mod node;
mod owners;
mod set;
#[cfg(test)]
mod tests;
mod versions;

use coracle_api::schema::Type;
use serde_json::{Value, json};

use self::diff::{Diff, claimed, diff};
use self::node::Node;
use self::owners::{Operation, Owner, Owners};
use self::set::{FieldSet, member_step};
use crate::Error;

/// Where `kubectl apply` keeps its configuration when it applies on the client's side.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// The metadata that belongs to the server, and so has no owner.
const UNOWNED_METADATA: [&str; 8] = [
    "f:name",
    "f:namespace",
    "f:creationTimestamp",
    "f:selfLink",
    "f:uid",
    "f:generation",
    "f:managedFields",
    "f:resourceVersion",
];

/// Someone who writes an object.
#[derive(Clone, Copy)]
pub struct Manager<'a> {
    pub name: &'a str,
    pub ty: Type<'a>,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    /// The top-level fields that this write cannot change.
    pub ignored: &'a [&'a str],
    /// RFC 3339 in UTC, to the second.
    pub now: &'a str,
}

/// A field that an apply would change, though another manager owns it.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    pub owner: String,
    pub path: String,
}

impl Conflict {
    pub(crate) fn summary(conflicts: &[Self]) -> String {
        if let [Self { owner, path }] = conflicts {
            return format!("Apply failed with 1 conflict: conflict with {owner}: {path}");
        }
        let mut lines = Vec::new();
        for group in conflicts.chunk_by(|a, b| a.owner == b.owner) {
            lines.push(format!("conflicts with {}:", group[0].owner));
            lines.extend(group.iter().map(|conflict| format!("- {}", conflict.path)));
        }
        format!("Apply failed with {} conflicts: {}", conflicts.len(), lines.join("\n"))
    }
}

impl Manager<'_> {
    /// Records in `new` that this manager made it from `live` by any verb but apply. Both are normalized.
    pub fn update(&self, live: Option<&Value>, new: &mut Value) {
        let may_rewrite = self.subresource.is_empty();
        let resets = may_rewrite && new["metadata"]["managedFields"] == json!([{}]);
        let sent = if may_rewrite { Owners::read(new) } else { None };
        let mut owners = sent.or_else(|| Owners::read(live.filter(|_| !resets)?)).unwrap_or_default();
        // Once its record is cleared, an object is not tracked again until someone applies it.
        if live.is_none() || !owners.0.is_empty() {
            let Diff { changed, removed } = match live {
                Some(live) => self.diff(live, new),
                None => self.diff(&self.blank(), new),
            };
            owners.revoke(&changed);
            owners.revoke(&removed);
            if !changed.is_empty() {
                owners.grant(self.as_owner(Operation::Update), changed);
            }
        }
        owners.write(new);
    }

    /// Applies `config`, which fits the schema, to `live`. With `force`, it takes over what others own.
    pub fn apply(&self, live: Option<&Value>, config: &Value, force: bool) -> Result<Value, Error> {
        let root = Node::root(self.ty);
        let blank = self.blank();
        let live = live.unwrap_or(&blank);
        let mut adopts = false;
        let mut owners = Owners::read(live).unwrap_or_else(|| {
            let earlier = Owner { manager: "before-first-apply".into(), ..self.as_owner(Operation::Update) };
            let fields = self.diff(&blank, live).changed;
            adopts = !fields.is_empty();
            Owners(vec![(earlier, fields)])
        });
        let mut this = self.as_owner(Operation::Apply);
        let (earlier, applied) =
            owners.take(&this).map_or_else(Default::default, |(owner, fields)| (owner.time, fields));
        let claims =
            claimed(root, config).map_err(|path| Error::Untyped(format!("{path}: duplicate entries for key")))?;

        let mut new = live.clone();
        merge::merge(root, &mut new, config);
        let mut owned = claims.clone();
        owners.0.iter().for_each(|(_, fields)| owned.add(fields));
        merge::prune(root, &mut new, &applied, &owned);

        let Diff { changed, removed } = self.diff(live, &new);
        if !force {
            self.refuse_conflicts(&owners, live, changed.clone())?;
        }
        owners.revoke(&changed);
        owners.revoke(&removed);
        let claims = self.ownable(claims);
        if new == *live {
            if claims.is_empty() && applied.is_empty() && !adopts {
                return Ok(new);
            }
            this.time = earlier;
        }
        owners.grant(this, claims);
        owners.write(&mut new);
        if self.name == "kubectl" {
            follow_with_last_applied(&mut new, config);
        }
        Ok(new)
    }

    fn refuse_conflicts(&self, owners: &Owners, live: &Value, mut changed: FieldSet) -> Result<(), Error> {
        if self.name == "kubectl" {
            changed.subtract(&self.applied_by_client(live).unwrap_or_default());
        }
        let mut conflicts: Vec<_> = (owners.0.iter())
            .flat_map(|(owner, fields)| {
                fields.intersection(&changed).paths().into_iter().map(|path| Conflict { owner: owner.describe(), path })
            })
            .collect();
        conflicts.sort_by(|a, b| a.owner.cmp(&b.owner));
        if conflicts.is_empty() { Ok(()) } else { Err(Error::Conflicts(conflicts)) }
    }

    /// The fields that a client-side apply set and that nobody has changed since. kubectl may take them over.
    fn applied_by_client(&self, live: &Value) -> Option<FieldSet> {
        let text = live["metadata"]["annotations"][LAST_APPLIED].as_str()?;
        let config = coracle_api::json::parse(text.as_bytes()).ok()?.value;
        let mut fields = claimed(Node::root(self.ty), &config).ok()?;
        let Diff { changed, removed } = self.diff(&config, live);
        fields.subtract(&changed);
        fields.subtract(&removed);
        Some(fields)
    }

    fn diff(&self, old: &Value, new: &Value) -> Diff {
        let Diff { changed, removed } = diff(Node::root(self.ty), Some(old), Some(new));
        Diff { changed: self.ownable(changed), removed: self.ownable(removed) }
    }

    fn ownable(&self, mut fields: FieldSet) -> FieldSet {
        if fields.is_empty() {
            return fields;
        }
        let mut metadata = fields.take("f:metadata");
        (fields.here, metadata.here) = (false, false);
        for step in UNOWNED_METADATA {
            metadata.take(step);
        }
        fields.insert("f:metadata", metadata);
        for name in ["apiVersion", "kind"].iter().chain(self.ignored) {
            fields.take(&member_step(name));
        }
        fields
    }

    /// An object before anyone wrote to it. The structs that are always there belong to nobody.
    fn blank(&self) -> Value {
        let mut blank = json!({});
        // An empty object fits every kind.
        let _ = coracle_api::json::normalize(self.ty, &mut blank);
        blank
    }

    fn as_owner(&self, operation: Operation) -> Owner {
        Owner {
            operation,
            time: Some(self.now.into()),
            manager: self.name.into(),
            api_version: self.api_version.into(),
            subresource: self.subresource.into(),
        }
    }
}

/// Whether the object has a record of its fields' owners that cannot be read.
pub fn is_spoiled(object: &Value) -> bool {
    !object["metadata"]["managedFields"].is_null() && Owners::read(object).is_none()
}

/// If `new` differs from `old` only in the times of its entries, gives it the old ones, so that it is no change.
pub fn forgive_times(old: &Value, new: &mut Value) {
    let entries = |object: &Value| {
        let mut owners = Owners::read(object)?.0;
        owners.iter_mut().for_each(|(owner, _)| owner.time = None);
        owners.sort_by(|(a, _), (b, _)| a.cmp(b));
        Some(owners)
    };
    let same_but = |name: &str, a: &Value, b: &Value| {
        a.as_object().zip(b.as_object()).is_some_and(|(a, b)| {
            a.len() == b.len() && a.iter().all(|(key, value)| key == name || b.get(key) == Some(value))
        })
    };
    if same_but("metadata", old, new)
        && same_but("managedFields", &old["metadata"], &new["metadata"])
        && entries(old) == entries(new)
    {
        new.clone_from(old);
    }
}

/// Keeps the annotation current where there is one, so that the user can go back to client-side apply.
fn follow_with_last_applied(object: &mut Value, config: &Value) {
    let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") else { return };
    if annotations.remove(LAST_APPLIED).is_none() {
        return;
    }
    let mut config = config.clone();
    if let Some(Value::Object(own)) = config.pointer_mut("/metadata/annotations") {
        own.remove(LAST_APPLIED);
    }
    let text = format!("{config}\n");
    let used: usize = annotations.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    if used + LAST_APPLIED.len() + text.len() <= MAX_ANNOTATION_BYTES {
        annotations.insert(LAST_APPLIED.into(), text.into());
    }
}

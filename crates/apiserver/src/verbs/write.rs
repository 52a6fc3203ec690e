//! Create and update, and the steps that every write goes through.

use std::sync::Arc;

use coracle_api::json::{self, Parsed};
use coracle_api::schema::{Field, Type};
use coracle_kinds::{FieldError, Problem, Read};
use coracle_patch::fields;
use coracle_store::Change;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::{Call, ownership};
use crate::access::{self, Intent};
use crate::cache::Document;
use crate::catalog::Served;
use crate::error::Error;
use crate::{admission, metadata};

const NAME_SUFFIX: usize = 5;
/// A generated name must still fit a DNS label.
const MAX_NAME_PREFIX: usize = 63 - NAME_SUFFIX;
const NAME_ATTEMPTS: usize = 8;

/// The object as written, and whether that is `201 Created` or `200 OK`.
pub type Written = (StatusCode, Arc<Document>);

/// A request's body as an object of the call's kind.
pub fn decode(call: &Call, body: Parsed) -> Result<Value, Error> {
    let (resource, kind) = (call.resource(), &call.resource().kind);
    let missing = ["kind", "apiVersion"].into_iter().find(|field| body.value.text(field).is_empty());
    let object = match missing.filter(|_| call.served.family.is_some()) {
        Some(field) => Err(format!("its {field} is missing")),
        None => call.conform(body, call.served.ty(), &call.served.api_version, kind),
    };
    object.map_err(|why| {
        Error::bad_request(format!("{kind} in version {:?} cannot be handled as a {kind}: {why}", resource.version))
    })
}

/// Fills in the defaults, and records what the caller changed as the caller's.
pub fn attribute(call: &Call, live: Option<&Value>, new: Value) -> Result<Value, Error> {
    attribute_with(call, live, new, None)
}

/// `unstored` is a merge patch of what the caller also comes to own, though `new` does not hold it.
fn attribute_with(call: &Call, live: Option<&Value>, mut new: Value, unstored: Option<Value>) -> Result<Value, Error> {
    default(call, &mut new)?;
    let now = metadata::stamp(call.now());
    let extras: Vec<_> = unstored.into_iter().chain(call.resource().strategy.implied(&new)).collect();
    if extras.is_empty() {
        call.manager(&now).update(live, &mut new);
    } else {
        let mut whole = new.clone();
        extras.iter().for_each(|extra| coracle_patch::merge_patch(&mut whole, extra));
        call.manager(&now).update(live, &mut whole);
        metadata::set(&mut new, "managedFields", metadata::remove(&mut whole, "managedFields"));
    }
    Ok(new)
}

/// The lists that were sent as `[]` and are stored as null, such as a role's `rules`. Their creator owns them.
fn empty_lists(ty: Type, sent: &Value) -> Option<Value> {
    let within = |field: Field, value: &Value| match value {
        Value::Array(items) if items.is_empty() && !field.omits_empty() => Some(json!([])),
        Value::Object(_) => empty_lists(field.ty(), value),
        _ => None,
    };
    let members = sent.as_object()?.iter().filter(|(_, value)| value.is_array() || value.is_object());
    let found = members.filter_map(|(name, value)| within(ty.field(name)?, value).map(|lists| (name.clone(), lists)));
    let found = Map::from_iter(found);
    (!found.is_empty()).then(|| found.into())
}

pub fn default(call: &Call, object: &mut Value) -> Result<(), Error> {
    call.resource().default(object);
    json::normalize(call.served.ty(), object)?;
    Ok(())
}

pub async fn create(call: &Call<'_>, body: Parsed) -> Result<Written, Error> {
    let unstored = empty_lists(call.served.table_ty, &body.value);
    let mut object = decode(call, body)?;
    for name in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
        metadata::remove(&mut object, name);
    }
    let mut object = attribute_with(call, None, object, unstored)?;
    let called =
        ["name", "generateName"].map(|name| metadata::text(&object, name)).into_iter().find(|it| !it.is_empty());
    let called = called.unwrap_or_default().to_owned();
    complete(&Call { name: &called, ..*call }, None, &mut object).await?;

    let [given, prefix, version] =
        ["name", "generateName", "resourceVersion"].map(|name| metadata::text(&object, name).to_owned());
    let generates = given.is_empty() && !prefix.is_empty();
    let generate = || {
        prefix[..prefix.floor_char_boundary(MAX_NAME_PREFIX)].to_owned()
            + &call.server.config.random.suffix(NAME_SUFFIX)
    };
    let mut name = if generates { generate() } else { given };
    // For another round, which is rare. Text is far smaller than a clone, and hundreds may wait for one commit.
    let (spare, mut first) = (serde_json::to_vec(&object)?, Some(object));
    let (queue, mut turn, mut approved, mut collisions) = (&call.server.queue, None, None, 0);
    loop {
        let call = Call { name: &name, ..*call };
        let mut new = first.take().map_or_else(|| serde_json::from_slice(&spare), Ok)?;
        metadata::set(&mut new, "name", call.name);
        call.audit.inspect(|entry| entry.set("objectRef.name", format!("{name:.256}")));
        let taken = call.current().await?;
        let mut others = check(&call, None, &mut new)?;
        if admission::dynamic::may_apply(&call) && approved.as_ref() != Some(&new) {
            // A webhook may create something itself, and must not find the queue held by the request that waits for it.
            turn = None;
            admission::consult(&call, None, &new).await?;
            approved = Some(new.clone());
        }
        others.extend(admission::conditions(&call, None, &new)?);
        match taken {
            Some(_) if generates && collisions < NAME_ATTEMPTS => (name, collisions) = (generate(), collisions + 1),
            Some(taken) => {
                return Err(Error::already_exists(call.resource(), &name, metadata::is_deleting(&taken.value)));
            }
            None if !call.options.dry_run && version.parse::<u64>().is_ok_and(|version| version > 0) => {
                return Err(Error::internal("resourceVersion should not be set on objects to be created"));
            }
            None => match call.put(None, new, others).await? {
                // A dry run has no version of its own, and upstream echoes the one that it was sent.
                Some(document) if call.options.dry_run && !version.is_empty() => {
                    return Ok((StatusCode::CREATED, Arc::new(document.at(version))));
                }
                Some(document) => return Ok((StatusCode::CREATED, document)),
                // Of many that race for one quota only one wins each round, so the losers form a queue.
                None if turn.is_none() && !call.served.has_webhook() => turn = Some(queue.lock().await),
                None => {}
            },
        }
    }
}

pub async fn update(call: &Call<'_>, body: Parsed) -> Result<Written, Error> {
    let object = decode(call, body)?;
    let strategy = &call.resource().strategy;
    check_name(call, &object)?;
    modify(call, strategy.creates_on_update() && call.part.is_none(), &|live| {
        if let Some(live) = live {
            check_preconditions(call, live, metadata::text(&object, "uid"), "")?;
            if strategy.requires_version_on_update() && metadata::text(&object, "resourceVersion").is_empty() {
                let detail = "must be specified for an update";
                let error = FieldError::new("metadata.resourceVersion", Problem::Invalid, Some(0.into()), detail);
                return Err(Error::invalid(&call.resource().group, &call.resource().plural, call.name, &[error]));
            }
        }
        attribute(call, live, object.clone())
    })
    .await
}

/// Makes the new object from the live one, if there is one. It is called again whenever another write came between.
pub type Edit<'a> = dyn Fn(Option<&Value>) -> Result<Value, Error> + Sync + 'a;

/// The loop behind update and patch.
pub async fn modify(call: &Call<'_>, may_create: bool, edit: &Edit<'_>) -> Result<Written, Error> {
    loop {
        let old = call.current().await?;
        if old.is_none() && !may_create {
            return Err(call.not_found());
        }
        if old.is_none() {
            let (group, resource, namespace) = (&*call.resource().group, &*call.resource().plural, call.namespace);
            let intent = Intent { verb: "create", group, resource, namespace, name: call.name, ..Intent::default() };
            access::authorize(&call.server.cache, call.caller, &intent)?;
        }
        let live = old.as_ref().map(|old| &old.value);
        let mut new = match live.map(|live| (live, ownership::other_versions(call, live))) {
            Some((live, others)) if !others.is_empty() => Box::pin(edit_across(call, &others, live, edit)).await?,
            _ => edit(live)?,
        };
        check_name(call, &new)?;
        let uid = metadata::text(&new, "uid");
        if old.is_none() && !uid.is_empty() {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(Error::conflict(call.resource(), call.name, why));
        }
        complete(call, live, &mut new).await?;
        check_name(call, &new)?;
        let mut others = check(call, live, &mut new)?;
        admission::consult(call, live, &new).await?;
        others.extend(admission::conditions(call, live, &new)?);
        live.inspect(|live| fields::forgive_times(live, &mut new));
        let written = match &old {
            Some(old) if is_finalized(call, &old.value, &new) => {
                // The caller is answered with what it sent, though that is never stored.
                let preview = Call { options: super::Options { dry_run: true, ..call.options }, ..*call };
                let answer = preview.put(Some(old), new, others).await?;
                call.remove(old).await?.and(answer)
            }
            _ => call.put(old.as_ref(), new, others).await?,
        };
        if let Some(document) = written {
            return Ok((if old.is_some() { StatusCode::OK } else { StatusCode::CREATED }, document));
        }
    }
}

async fn edit_across(call: &Call<'_>, others: &[Arc<Served>], live: &Value, edit: &Edit<'_>) -> Result<Value, Error> {
    let mut new = edit(Some(ownership::recall(call, others, live).await.as_ref().unwrap_or(live)))?;
    ownership::dispossess(call, others, live, &mut new).await.map(|()| new)
}

/// Takes `new` from what the caller sent to what admission and the server make of it.
async fn complete(call: &Call<'_>, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
    set_namespace(call, new)?;
    admission::mutate(call, old, new).await?;
    set_namespace(call, new)?;
    set_system_metadata(call, old, new)
}

/// Prepares `new` for the store and judges it by the built-in rules. Returns the claims that must be committed with it.
fn check(call: &Call, old: Option<&Value>, new: &mut Value) -> Result<Vec<Change>, Error> {
    let (resource, write) = (call.resource(), call.circumstances(old));
    resource.prepare(new, &write).iter().for_each(|warning| call.warnings.add(warning));
    let claims = call.server.claims.allocate(call, old, new)?;
    json::normalize(call.served.ty(), new)?;
    let report = resource.validate(new, &write);
    if !report.errors.is_empty() {
        return Err(Error::invalid(&resource.group, &resource.kind, call.name, &report.errors));
    }
    report.warnings.iter().for_each(|warning| call.warnings.add(warning));
    admission::validate(call, old, new).map(|()| claims)
}

fn set_namespace(call: &Call, new: &mut Value) -> Result<(), Error> {
    let namespace = metadata::text(new, "namespace");
    if call.resource().namespaced && !namespace.is_empty() && namespace != call.namespace {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(Error::bad_request(message));
    }
    match call.namespace {
        "" => drop(metadata::remove(new, "namespace")),
        namespace => metadata::set(new, "namespace", namespace),
    }
    Ok(())
}

fn set_system_metadata(call: &Call, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
    metadata::remove(new, "selfLink");
    let Some(old) = old else {
        metadata::set(new, "uid", call.server.config.random.uid());
        metadata::set(new, "creationTimestamp", metadata::stamp(call.now()));
        metadata::remove(new, "deletionTimestamp");
        metadata::remove(new, "deletionGracePeriodSeconds");
        return Ok(());
    };
    if !["", "0", metadata::text(old, "resourceVersion")].contains(&metadata::text(new, "resourceVersion")) {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        return Err(Error::conflict(call.resource(), call.name, why));
    }
    // The first three are kept whatever was sent. For the others, validation refuses a different value.
    let kept = ["resourceVersion", "creationTimestamp", "deletionTimestamp"].map(|name| (name, true));
    for (name, always) in kept.into_iter().chain([("uid", false), ("deletionGracePeriodSeconds", false)]) {
        if let Some(value) = old["metadata"].get(name).filter(|_| always || new["metadata"][name].is_null()) {
            metadata::set(new, name, value.clone());
        }
    }
    Ok(())
}

/// Whether this write lets go of an object that was only waiting for that.
fn is_finalized(call: &Call, old: &Value, new: &Value) -> bool {
    metadata::is_deleting(old) && super::delete::is_free(call, new)
}

pub fn check_name(call: &Call, object: &Value) -> Result<(), Error> {
    let (found, expected) = (metadata::text(object, "name"), call.name);
    if found == expected {
        return Ok(());
    }
    Err(Error::bad_request(format!(
        "the name of the object ({found:.300}) does not match the name on the URL ({expected})"
    )))
}

/// An empty `uid` or `version` asks for nothing.
pub fn check_preconditions(call: &Call, live: &Value, uid: &str, version: &str) -> Result<(), Error> {
    for (name, label, expected) in [("uid", "UID", uid), ("resourceVersion", "ResourceVersion", version)] {
        let found = metadata::text(live, name);
        if !expected.is_empty() && expected != found {
            let why =
                format!("Precondition failed: {label} in precondition: {expected}, {label} in object meta: {found}");
            return Err(Error::conflict(call.resource(), call.name, why));
        }
    }
    Ok(())
}

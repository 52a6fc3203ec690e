//! Delete and delete collection: preconditions, grace periods, finalizers and propagation.

use std::sync::Arc;

use coracle_api::json;
use coracle_api::well_known::{FOREGROUND, ORPHAN};
use coracle_kinds::Problem;
use futures::stream::{self, StreamExt};
use http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::read::{ListOptions, select};
use super::{Call, Options, write};
use crate::cache::{Document, Field, Object};
use crate::catalog::builtin_type;
use crate::error::{Error, details};
use crate::http::body;
use crate::http::query::{Query, invalid_option, one_of};
use crate::http::reply::{self, Reply};
use crate::render::Renderer;
use crate::{admission, metadata};

/// How many objects of a collection are deleted at a time, so that they share commits.
const CONCURRENCY: usize = 64;

pub struct DeleteOptions {
    pub uid: String,
    pub version: String,
    grace_period: Option<i64>,
    /// `Orphan`, `Foreground`, `Background` or empty.
    policy: String,
    pub dry_run: bool,
    /// Set by `orphanDependents: false`, whose users expect 202 for an object that stays.
    reports_pending: bool,
    /// All of them, as admission is shown them.
    sent: Value,
}

impl DeleteOptions {
    /// They come in the body, or else in the query.
    pub fn decode(headers: &HeaderMap, query: &Query, bytes: &[u8]) -> Result<Self, Error> {
        Self::of(match bytes {
            [] => json!({
                "gracePeriodSeconds": query.parse::<i64>("gracePeriodSeconds")?,
                "propagationPolicy": query.all("propagationPolicy").next(),
                "orphanDependents": query.switch("orphanDependents"),
                "dryRun": query.all("dryRun").collect::<Value>(),
                "preconditions": (!query.text("uid").is_empty() || !query.text("resourceVersion").is_empty())
                    .then(|| json!({"uid": query.text("uid"), "resourceVersion": query.text("resourceVersion")})),
            }),
            _ => body::decode(headers, bytes)?.value,
        })
    }

    pub fn of(mut options: Value) -> Result<Self, Error> {
        const KIND: &str = "DeleteOptions";
        json::normalize(builtin_type("v1", KIND)?, &mut options).map_err(Error::bad_request)?;
        let text = |pointer| options.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let mut policy = text("/propagationPolicy");
        if options.get("propagationPolicy").is_some() {
            one_of(KIND, "propagationPolicy", &policy, &["Foreground", "Background", "Orphan"])?;
        }
        if let Some(orphans) = options["orphanDependents"].as_bool() {
            if !policy.is_empty() {
                let detail = "orphanDependents and deletionPropagation cannot be both set";
                return Err(invalid_option(KIND, "propagationPolicy", Problem::Invalid, detail));
            }
            policy = if orphans { "Orphan" } else { "Background" }.into();
        }
        let dry_run = options["dryRun"].as_array().map_or(&[][..], Vec::as_slice);
        dry_run.iter().filter_map(Value::as_str).try_for_each(|value| one_of(KIND, "dryRun", value, &["All"]))?;
        Ok(Self {
            uid: text("/preconditions/uid"),
            version: text("/preconditions/resourceVersion"),
            grace_period: options["gracePeriodSeconds"].as_i64().map(|seconds| if seconds < 0 { 1 } else { seconds }),
            policy,
            dry_run: !dry_run.is_empty(),
            reports_pending: options["orphanDependents"] == false,
            sent: options.clone(),
        })
    }
}

pub async fn delete(call: &Call<'_>, options: &DeleteOptions, render: &Renderer) -> Result<Reply, Error> {
    let (is_gone, document) = delete_one(call, options).await?;
    let resource = call.resource();
    if !is_gone || resource.strategy.returns_deleted_object() {
        let code = if !is_gone && options.reports_pending { StatusCode::ACCEPTED } else { StatusCode::OK };
        return render.object(code, &document);
    }
    let mut details = details(&resource.group, &resource.plural, call.name);
    details["uid"] = serde_json::from_slice::<Value>(document.metadata())?["uid"].take();
    let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
    reply::value(StatusCode::OK, render.media(), &status)
}

pub async fn delete_collection(
    call: &Call<'_>,
    options: &DeleteOptions,
    query: &Query,
    render: &Renderer,
) -> Result<Reply, Error> {
    let (metadata, objects) = select(call, &ListOptions::new(call, query)?).await?;
    delete_all(call, &objects, options).await?;
    render.list(&metadata, objects.iter().map(|object| object.document.clone()).collect())
}

/// One that is refused does not spare the others. The first refusal is the answer.
pub async fn delete_all(call: &Call<'_>, objects: &[Arc<Object>], options: &DeleteOptions) -> Result<(), Error> {
    let deletions = Vec::from_iter(objects.iter().map(|object| async {
        let [namespace, name] = [Field::Namespace, Field::Name].map(|field| object.field(field));
        delete_one(&Call { namespace, name, ..*call }, options).await.err()
    }));
    let (mut outcomes, mut first) = (stream::iter(deletions).buffered(CONCURRENCY), None);
    while let Some(failure) = outcomes.next().await {
        first = first.or(failure.filter(|error| error.code != StatusCode::NOT_FOUND));
    }
    first.map_or(Ok(()), Err)
}

/// Returns whether the object is gone, and its last state.
pub async fn delete_one(call: &Call<'_>, options: &DeleteOptions) -> Result<(bool, Arc<Document>), Error> {
    let call = Call { options: Options { dry_run: options.dry_run, ..call.options }, ..*call };
    loop {
        let old = call.existing().await?;
        write::check_preconditions(&call, &old.value, &options.uid, &options.version)?;
        admission::delete(&call, &old.value, &options.sent).await?;
        let mut marked = marked(&call, &old.value, options);
        json::normalize(call.served.ty(), &mut marked)?;
        let is_free = is_free(&call, &marked);
        // Watchers of a kind with grace periods see the object marked first, also when it may go at once.
        let is_graceful = call.resource().strategy.grace_period(&old.value, None).is_some();
        if is_free && (!is_graceful || marked == old.value) {
            if let Some(document) = call.remove(&old).await? {
                return Ok((true, document));
            }
        } else if let Some(document) = call.put(Some(&old), marked, Vec::new()).await? {
            if !is_free || options.dry_run {
                return Ok((is_free, document));
            }
            return Ok((true, finish(&call, metadata::text(&old.value, "uid")).await?.unwrap_or(document)));
        }
    }
}

/// Removes an object that was just marked, and that nothing keeps. `None` means that a watcher saw the mark and was faster.
async fn finish(call: &Call<'_>, uid: &str) -> Result<Option<Arc<Document>>, Error> {
    while let Some(old) = call.current().await?.filter(|old| metadata::text(&old.value, "uid") == uid) {
        if let Some(document) = call.remove(&old).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// Whether nothing keeps an object that is marked as deleted.
pub fn is_free(call: &Call, object: &Value) -> bool {
    metadata::grace_period(object) == 0
        && metadata::finalizers(object).is_empty()
        && !call.resource().strategy.holds_deletion(object)
}

/// The object marked as deleted. A second delete can only bring its deadline forward.
fn marked(call: &Call, old: &Value, options: &DeleteOptions) -> Value {
    let strategy = &call.resource().strategy;
    let mut new = old.clone();
    let (began, grace) = match metadata::text(old, "deletionTimestamp").parse::<Timestamp>() {
        Ok(deadline) => {
            let granted = metadata::grace_period(old);
            let grace = options.grace_period.map_or(granted, |asked| asked.min(granted));
            if grace == granted && granted > 0 {
                return new;
            }
            (shifted(deadline, -granted), grace)
        }
        Err(_) => {
            if let Some(generation) = old["metadata"]["generation"].as_i64() {
                metadata::set(&mut new, "generation", generation.saturating_add(1));
            }
            (call.now(), strategy.grace_period(old, options.grace_period).unwrap_or_default())
        }
    };
    metadata::set(&mut new, "deletionTimestamp", metadata::stamp(shifted(began, grace)));
    if !metadata::is_deleting(old) {
        strategy.begin_deletion(&mut new);
    }
    if !strategy.holds_deletion(old) {
        metadata::set(&mut new, "deletionGracePeriodSeconds", grace);
    }

    let mut finalizers = metadata::finalizers(&new).to_vec();
    let has = |finalizer: &str| finalizers.iter().any(|own| own == finalizer);
    let wanted = match &*options.policy {
        "Orphan" => Some(ORPHAN),
        "Foreground" => Some(FOREGROUND),
        "Background" => None,
        _ => {
            let by_default = strategy.orphans_by_default() && !metadata::is_deleting(old);
            [ORPHAN, FOREGROUND].into_iter().find(|name| has(name)).or(by_default.then_some(ORPHAN))
        }
    };
    let missing = wanted.filter(|wanted| !has(wanted));
    finalizers.retain(|own| own.as_str() == wanted || own != ORPHAN && own != FOREGROUND);
    finalizers.extend(missing.map(Value::from));
    metadata::set(&mut new, "finalizers", finalizers);
    new
}

fn shifted(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(time).max(Timestamp::UNIX_EPOCH)
}

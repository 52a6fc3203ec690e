//! Get and list.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_kinds::Problem;
use coracle_store::Revision;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Call;
use super::filter::Filter;
use crate::cache::{self, Cache, Compacted, HISTORY_AGE, Object, Span};
use crate::error::Error;
use crate::http::query::{Query, invalid_option, one_of};
use crate::http::reply::Reply;
use crate::render::Renderer;

/// How long a read waits for a version that the cache has not reached.
const VERSION_PATIENCE: Duration = Duration::from_secs(3);
pub const NOT_OLDER_THAN: &str = "NotOlderThan";

pub async fn get(call: &Call<'_>, query: &Query, render: &Renderer) -> Result<Reply, Error> {
    at_least(&call.server.cache, query.parse("resourceVersion")?).await?;
    let object = call.served.collection.get(&cache::key(call.namespace, call.name)).ok_or_else(|| call.not_found())?;
    render.object(StatusCode::OK, &call.served.show(&call.server.outbound, &object).await?.document)
}

pub async fn list(call: &Call<'_>, query: &Query, render: &Renderer) -> Result<Reply, Error> {
    let (metadata, objects) = select(call, &ListOptions::new(call, query)?).await?;
    render.list(&metadata, objects.iter().map(|object| object.document.clone()).collect())
}

/// Waits until the cache is at `version` or later; without one, until it is up to date. Returns where it is.
pub async fn at_least(cache: &Cache, version: Option<Revision>) -> Result<Revision, Error> {
    let Some(version) = version else { return cache.catch_up().await };
    tokio::time::timeout(VERSION_PATIENCE, cache.reach(version)).await.map_err(|_| {
        let error = Error::timeout(format!("Too large resource version: {version}, current: {}", cache.revision()));
        error.because("ResourceVersionTooLarge", "Too large resource version", "").retry_after(1)
    })?;
    Ok(cache.revision())
}

pub struct ListOptions {
    filter: Filter,
    version: Option<Revision>,
    is_exact: bool,
    limit: usize,
    cursor: Cursor,
}

/// Where a paged list goes on.
#[derive(Default, Deserialize, Serialize)]
struct Cursor {
    /// The snapshot; `None` for the latest.
    revision: Option<Revision>,
    after: Option<String>,
    /// How many objects were left, so that only the first page has to count them.
    remaining: Option<usize>,
    /// The Unix time at which the snapshot is given up, also if the history still reaches back to it.
    expires: Option<i64>,
}

impl Cursor {
    fn token(&self) -> Result<String, Error> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?))
    }

    fn from_token(token: &str) -> Result<Self, Error> {
        let cursor = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        cursor.ok_or_else(|| Error::bad_request("invalid continue token: it did not come from this server"))
    }
}

impl ListOptions {
    pub fn new(call: &Call, query: &Query) -> Result<Self, Error> {
        let filter = Filter::new(call, query)?;
        let version = query.parse::<Revision>("resourceVersion")?;
        let limit =
            query.parse::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|&limit| limit > 0);
        // It is checked, but a list is made at once and never waits for it.
        query.parse::<i64>("timeoutSeconds")?;
        let (matching, token) = (query.text("resourceVersionMatch"), query.text("continue"));

        one_of("ListOptions", "resourceVersionMatch", matching, &["", "Exact", NOT_OLDER_THAN])?;
        let forbid = |name, detail| Err(invalid_option("ListOptions", name, Problem::Forbidden, detail));
        match (matching, version) {
            _ if query.switch("sendInitialEvents").is_some() => forbid("sendInitialEvents", "it is for watches only"),
            ("", _) => Ok(()),
            (_, None) => forbid("resourceVersionMatch", "it is forbidden unless resourceVersion is provided"),
            _ if !token.is_empty() => forbid("resourceVersionMatch", "it is forbidden when continue is provided"),
            ("Exact", Some(0)) => forbid("resourceVersionMatch", "\"Exact\" is forbidden for resourceVersion \"0\""),
            _ => Ok(()),
        }?;

        if !token.is_empty() {
            if version.is_some_and(|version| version > 0) {
                return Err(Error::bad_request("specifying resource version is not allowed when using continue"));
            }
            let cursor = Cursor::from_token(token)?;
            let (version, limit) = (cursor.revision, limit.unwrap_or(usize::MAX));
            return Ok(Self { filter, version, is_exact: true, limit, cursor });
        }
        // Before resourceVersionMatch existed, a limit was what asked for an exact version. "0" is never paged.
        let limit = limit.filter(|_| version != Some(0));
        let is_exact = matching == "Exact" || matching.is_empty() && limit.is_some();
        Ok(Self { filter, version, is_exact, limit: limit.unwrap_or(usize::MAX), cursor: Cursor::default() })
    }
}

/// One page of the objects that `options` select, and the list's metadata.
pub async fn select(call: &Call<'_>, options: &ListOptions) -> Result<(Value, Vec<Arc<Object>>), Error> {
    let ListOptions { filter, version, is_exact, limit, cursor } = options;
    let reached = at_least(&call.server.cache, *version).await?;
    let revision = version.filter(|_| *is_exact).unwrap_or(reached);
    let expired = |Compacted { oldest }| {
        let error = Error::expired(format!("too old resource version: {revision} ({oldest})"));
        match cursor.after.clone().map(|after| Cursor { after: Some(after), ..Cursor::default() }.token()) {
            Some(Ok(token)) => error.continuing(token),
            _ => error,
        }
    };

    let now = call.now().as_second();
    if revision < reached && cursor.expires.is_some_and(|expires| expires < now) {
        return Err(expired(Compacted { oldest: reached }));
    }

    // The collection is read in growing batches, so that selectors run outside its lock and a page costs no more than it must.
    let counts = filter.is_everything() && cursor.remaining.is_none();
    let mut batch_size = if counts { usize::MAX } else { limit.saturating_add(1) };
    let mut after = cursor.after.as_deref().map(Arc::from);
    let mut objects = Vec::new();
    while objects.len() <= *limit {
        let span = Span { namespace: call.namespace, after: after.as_deref() };
        let batch = call.served.collection.read(revision, span, batch_size).map_err(expired)?;
        let is_last = batch.len() < batch_size;
        (after, batch_size) = (batch.last().map(|object| object.key.clone()), batch_size.saturating_mul(2));
        objects.extend(filter.select(call, batch).await?);
        if is_last {
            break;
        }
    }

    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if objects.len() > *limit {
        let remaining = cursor.remaining.or(counts.then_some(objects.len())).map(|left| left.saturating_sub(*limit));
        objects.truncate(*limit);
        let after = objects.last().map(|object| object.key.to_string());
        let expires = cursor.expires.or(now.checked_add_unsigned(HISTORY_AGE.as_secs()));
        metadata["continue"] = Cursor { revision: Some(revision), after, remaining, expires }.token()?.into();
        if let Some(remaining) = remaining {
            metadata["remainingItemCount"] = remaining.into();
        }
    }
    Ok((metadata, objects))
}

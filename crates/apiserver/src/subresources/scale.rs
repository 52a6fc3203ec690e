//! Scale: an object's replicas as an `autoscaling/v1` Scale, so that one client can scale every kind.

use coracle_api::json::{self, Parsed};
use coracle_api::selector::Selector;
use coracle_kinds::{FieldError, Problem, Read};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::catalog::builtin_type;
use crate::error::Error;
use crate::http::media::{self, Media};
use crate::http::reply::{self, Reply};
use crate::metadata;
use crate::verbs::patch::{self, Patch, Subject};
use crate::verbs::{Call, write};

pub fn subject() -> Result<Subject<'static>, Error> {
    let (api_version, kind) = ("autoscaling/v1", "Scale");
    Ok(Subject { ty: builtin_type(api_version, kind)?, api_version, kind })
}

/// The encoding, or `None` for a table.
pub fn negotiate(headers: &HeaderMap) -> Result<Option<Media>, Error> {
    media::negotiate(headers, |offer| match (offer.media()?, offer.conversion) {
        (Media::Json, ["meta.k8s.io", "v1", "Table"]) => Some(None),
        (media, ["", "", ""]) => Some(Some(media)),
        _ => None,
    })
}

pub fn render(call: &Call, media: Option<Media>, scale: Value) -> Result<Reply, Error> {
    if let Some(media) = media {
        return reply::value(StatusCode::OK, media, &scale);
    }
    let column = |name, kind| json!({"name": name, "type": kind, "format": "", "description": "", "priority": 0});
    let [desired, available] = ["spec", "status"].map(|part| scale[part]["replicas"].as_i64().unwrap_or_default());
    let age = coracle_kinds::age(metadata::text(&scale, "creationTimestamp").parse().ok(), call.now());
    let object =
        json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": scale["metadata"]});
    let columns = [("Name", "string"), ("Desired", "integer"), ("Available", "integer"), ("Age", "string")];
    let table = json!({
        "kind": "Table",
        "apiVersion": "meta.k8s.io/v1",
        "metadata": {"resourceVersion": metadata::text(&scale, "resourceVersion")},
        "columnDefinitions": columns.map(|(name, kind)| column(name, kind)),
        "rows": [{"cells": [call.name, desired, available, age], "object": object}],
    });
    Ok(reply::bytes(media::JSON, table.to_string()))
}

pub async fn get(call: &Call<'_>) -> Result<Value, Error> {
    let (object, desired) = (call.existing().await?.value, call.resource().strategy.scale_paths().desired);
    if call.served.family.is_some() && !object.has(desired) {
        return Err(Error::internal(format!("the spec replicas field \".{desired}\" does not exist")));
    }
    scale_of(call, &object)
}

pub async fn update(call: &Call<'_>, body: Parsed) -> Result<Value, Error> {
    let Subject { ty, api_version, kind } = subject()?;
    let scale = call.conform(body, ty, api_version, kind).map_err(Error::bad_request)?;
    edit(call, &|_| Ok(scale.clone())).await
}

pub async fn patch(call: &Call<'_>, patch: Patch) -> Result<Value, Error> {
    match patch {
        Patch::Edit(change) => edit(call, &|scale| change.apply(call, subject()?, scale)).await,
        Patch::Apply { config: scale, force } => {
            let mut config = json!({"metadata": {"name": scale["metadata"]["name"]}});
            for name in
                ["namespace", "resourceVersion"].into_iter().filter(|&name| !metadata::text(&scale, name).is_empty())
            {
                metadata::set(&mut config, name, metadata::text(&scale, name));
            }
            write::check_preconditions(call, &call.existing().await?.value, metadata::text(&scale, "uid"), "")?;
            if scale["spec"].get("replicas").is_some() {
                resize(call, &mut config, &scale)?;
            }
            scale_of(call, &patch::patch(call, Patch::Apply { config, force }).await?.1.parse()?)
        }
    }
}

async fn edit(call: &Call<'_>, change: &(dyn Fn(Value) -> Result<Value, Error> + Sync)) -> Result<Value, Error> {
    let (_, written) = write::modify(call, false, &|live| {
        let mut object = live.cloned().unwrap_or_default();
        let scale = change(scale_of(call, &object)?)?;
        write::check_name(call, &scale)?;
        write::check_preconditions(call, &object, metadata::text(&scale, "uid"), "")?;
        resize(call, &mut object, &scale)?;
        for name in ["namespace", "resourceVersion"] {
            metadata::set(&mut object, name, metadata::text(&scale, name));
        }
        write::attribute(call, live, object)
    })
    .await?;
    scale_of(call, &written.parse()?)
}

/// Gives `object` the size that `scale` asks for.
pub fn resize(call: &Call, object: &mut Value, scale: &Value) -> Result<(), Error> {
    let replicas = scale.int("spec.replicas");
    if replicas < 0 {
        let detail = "must be greater than or equal to 0";
        let error = FieldError::new("spec.replicas", Problem::Invalid, Some(replicas.into()), detail);
        return Err(Error::invalid("autoscaling", "Scale", call.name, &[error]));
    }
    let path = call.resource().strategy.scale_paths().desired;
    coracle_patch::merge_patch(object, &path.rsplit('.').fold(replicas.into(), |inner, name| json!({name: inner})));
    Ok(())
}

pub fn scale_of(call: &Call, object: &Value) -> Result<Value, Error> {
    let paths = call.resource().strategy.scale_paths();
    let selector = paths.selector.map_or(&Value::Null, |path| object.at(path));
    let spelled = |selector: &Value| Selector::from_json(selector).map(|it| it.to_string()).map_err(Error::internal);
    let selector = match selector {
        _ if call.served.family.is_some() => selector.text("").to_owned(),
        // A ReplicationController's selector is a plain map.
        Value::Object(members) if members.values().all(Value::is_string) => spelled(&json!({"matchLabels": selector}))?,
        _ => spelled(selector)?,
    };
    let metadata = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let Subject { ty, api_version, kind } = subject()?;
    let mut scale = json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata.into_iter().map(|name| (name, metadata::text(object, name))).collect::<Value>(),
        "spec": {"replicas": object.at(paths.desired)},
        "status": {"replicas": object.at(paths.actual), "selector": selector},
    });
    json::normalize(ty, &mut scale)?;
    Ok(scale)
}

//! A ServiceAccount's `token`: a TokenRequest, answered with a signed token.

use coracle_api::json::{self, Parsed};
use coracle_kinds::{Edit, FieldError, Problem, Read};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::access::account_user;
use crate::access::tokens::{Bound, Claims, ISSUER, Reference};
use crate::catalog::builtin_type;
use crate::error::Error;
use crate::verbs::Call;
use crate::{admission, metadata};

const GROUP: &str = "authentication.k8s.io";
const KIND: &str = "TokenRequest";
/// The seconds that a pod's own token is asked for. Many programs read that file only once, so such a token lasts a
/// year, while its node is told the time that it asked for and renews it by that. It still ends with its pod.
pub const RENEWED_BY_NODE: i64 = 3607;
const YEAR: i64 = 365 * 24 * 3600;

pub async fn issue(call: &Call<'_>, body: Parsed) -> Result<Value, Error> {
    let api_version = &format!("{GROUP}/v1");
    let ty = builtin_type(api_version, KIND)?;
    let mut request = call.conform(body, ty, api_version, KIND).map_err(Error::bad_request)?;
    let account = call.existing().await?.value;
    for field in ["name", "namespace", "uid"] {
        if !["", metadata::text(&account, field)].contains(&metadata::text(&request, field)) {
            let given = Some(request["metadata"][field].clone());
            let error = FieldError::new(
                format!("metadata.{field}"),
                Problem::Invalid,
                given,
                "must match the service account's",
            );
            return Err(Error::invalid(GROUP, KIND, call.name, &[error]));
        }
    }
    request.fill("spec.expirationSeconds", 3600);
    request.set("metadata.name", call.name);
    admission::dynamic::pass(call, &mut request).await?;
    let seconds = request.int("spec.expirationSeconds");
    if !(600..=1 << 32).contains(&seconds) {
        let detail = "may not specify a duration less than 10 minutes or larger than 2^32 seconds";
        let error = FieldError::new("spec.expirationSeconds", Problem::Invalid, Some(seconds.into()), detail);
        return Err(Error::invalid(GROUP, KIND, call.name, &[error]));
    }

    let mut bound = Bound { namespace: call.namespace.into(), serviceaccount: reference(&account), ..Bound::default() };
    let pod = bind(call, request.at("spec.boundObjectRef"), &mut bound).await?;
    admission::restrict_token(call, request.at("spec"), &pod)?;
    if request.list("spec.audiences").is_empty() {
        request.set("spec.audiences", json!([ISSUER]));
    }
    let (now, aud) = (call.now(), Vec::from_iter(request.texts("spec.audiences").map(String::from)));
    let is_extended = seconds == RENEWED_BY_NODE && bound.pod.is_some() && aud == [ISSUER];
    let iat = now.as_second();
    bound.warnafter = is_extended.then_some(iat + seconds);
    let claims = Claims {
        aud,
        exp: iat + if is_extended { YEAR } else { seconds },
        iat,
        iss: ISSUER.into(),
        jti: call.server.config.random.uid(),
        bound,
        nbf: iat,
        sub: account_user(call.namespace, call.name),
    };
    if let Some(entry) = call.audit {
        entry.annotate("authentication.kubernetes.io/issued-credential-id", &format!("JTI={}", claims.jti));
    }
    let token = match call.options.dry_run {
        true => String::new(),
        false => call.server.config.token_key.sign(&serde_json::to_vec(&claims)?).map_err(Error::internal)?,
    };
    let end = now.checked_add(SignedDuration::from_secs(seconds)).map_err(Error::internal)?;
    request["status"] = json!({"token": token, "expirationTimestamp": metadata::stamp(end)});
    request["metadata"] =
        json!({"name": call.name, "namespace": call.namespace, "creationTimestamp": metadata::stamp(now)});
    json::normalize(ty, &mut request)?;
    Ok(request)
}

fn reference(object: &Value) -> Reference {
    Reference { name: metadata::text(object, "name").into(), uid: metadata::text(object, "uid").into() }
}

/// Adds the object that `wanted` names to `bound`. Returns that object if it is a pod, and otherwise null.
async fn bind(call: &Call<'_>, wanted: &Value, bound: &mut Bound) -> Result<Value, Error> {
    let (plural, namespace, place) = match (wanted.text("apiVersion"), wanted.text("kind")) {
        _ if wanted.is_null() => return Ok(Value::Null),
        ("" | "v1", "Pod") => ("pods", call.namespace, &mut bound.pod),
        ("" | "v1", "Secret") => ("secrets", call.namespace, &mut bound.secret),
        ("" | "v1", "Node") => ("nodes", "", &mut bound.node),
        (_, kind) => return Err(Error::bad_request(format!("cannot bind token to object of type {kind:.100}"))),
    };
    let other =
        Call { served: call.server.catalog.find("", "v1", plural)?, namespace, name: wanted.text("name"), ..*call };
    let object = other.existing().await?.value;
    let found = place.insert(reference(&object));
    if !["", &found.uid].contains(&wanted.text("uid")) {
        let why =
            format!("the UID in the bound object reference ({}) does not match the UID in record", wanted.text("uid"));
        return Err(Error::conflict(other.resource(), other.name, why));
    }
    if plural != "pods" {
        return Ok(Value::Null);
    }
    let (own, its) = (call.name, object.text("spec.serviceAccountName"));
    if own != its {
        return Err(Error::bad_request(format!(
            "cannot bind token for serviceaccount {own:?} to pod running with different serviceaccount name {its:?}"
        )));
    }
    bound.node = object["spec"]["nodeName"].as_str().map(|name| {
        let uid = call.server.cache.get("nodes", "", name).map(|node| node.life().uid.clone());
        Reference { name: name.into(), uid: uid.unwrap_or_default() }
    });
    Ok(object)
}

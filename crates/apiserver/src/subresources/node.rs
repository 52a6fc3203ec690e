//! Logs, exec, attach and port-forward: checked here, and served by the pod's node.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use coracle_kinds::{FieldError, Problem, Read};
use futures::{StreamExt, TryStreamExt};
use http::header::HOST;
use http::{Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::error::Error;
use crate::http::query::Query;
use crate::http::reply::{self, Body, Payload, Reply};
use crate::verbs::Call;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FETCHED_BYTES: usize = 16 << 20;
const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub async fn log(call: &Call<'_>, query: &Query, head: &request::Parts) -> Result<Reply, Error> {
    check_log_options(call, query)?;
    let pod = call.existing().await?.value;
    let mut forwarded = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(
            ["follow", "previous", "timestamps"].into_iter().filter(|name| query.flag(name)).map(|name| (name, "true")),
        )
        .finish();
    for name in ["sinceSeconds", "sinceTime", "tailLines", "limitBytes"] {
        if let value @ [_, ..] = query.text(name).as_bytes() {
            forwarded.extend(["&", name, "="].into_iter().chain(form_urlencoded::byte_serialize(value)));
        }
    }
    let path = path(call, "containerLogs", Some(container(call, &pod, query)?), &forwarded);
    let Some(node) = pod["spec"]["nodeName"].as_str() else {
        return Ok(reply::new(StatusCode::NO_CONTENT, "text/plain", Payload::Whole(Default::default())));
    };

    let lines = get(call, node, &path).await?.into_data_stream().map_err(io::Error::other).boxed();
    Ok(match coracle_streams::send_log(head, lines) {
        Ok(accepted) => {
            let mut reply = Reply::new(Payload::Whole(Bytes::new()));
            (*reply.status_mut(), *reply.headers_mut()) = (StatusCode::SWITCHING_PROTOCOLS, accepted);
            reply
        }
        Err(lines) => reply::new(StatusCode::OK, "text/plain", Payload::Stream(lines)),
    })
}

pub async fn fetch(call: &Call<'_>, node: &str, path: &str) -> Result<Bytes, Error> {
    let body = Limited::new(get(call, node, path).await?, MAX_FETCHED_BYTES).collect().await;
    Ok(body.map_err(|error| Error::unavailable(format!("node {node} did not answer: {error}")))?.to_bytes())
}

async fn get(call: &Call<'_>, node: &str, path: &str) -> Result<Incoming, Error> {
    let request = Request::get(path).header(HOST, node).body(Body::default())?;
    let response = send(connect(call, node).await?, request).await;
    let (head, body) =
        response.map_err(|error| Error::unavailable(format!("node {node} did not answer: {error}")))?.into_parts();
    if !head.status.is_success() {
        let text = Limited::new(body, MAX_REFUSAL_BYTES).collect().await.map_err(Error::unavailable)?;
        return Err(refusal(head.status, &text.to_bytes()));
    }
    Ok(body)
}

/// One request on a connection of its own, which ends when the response is read or dropped.
pub async fn send(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

/// `request` carries the upgrade of the caller's connection.
pub async fn stream(call: &Call<'_>, action: &str, query: &Query, request: Request<()>) -> Result<Reply, Error> {
    let pod = call.existing().await?.value;
    let path = if action == "portforward" {
        let ports = query.all("ports").flat_map(|ports| ports.split(',')).map(|port| ("port", port));
        path(call, "portForward", None, &form_urlencoded::Serializer::new(String::new()).extend_pairs(ports).finish())
    } else {
        let streams = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];
        let streams = streams.into_iter().filter(|(ours, _)| query.flag(ours)).map(|(_, theirs)| (theirs, "1"));
        let pairs = query.all("command").map(|word| ("command", word)).chain(streams);
        let forwarded = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        path(call, action, Some(container(call, &pod, query)?), &forwarded)
    };
    let unassigned = || Error::bad_request(format!("pod {} does not have a host assigned", call.name));
    let node = pod["spec"]["nodeName"].as_str().ok_or_else(unassigned)?;
    let response =
        coracle_streams::forward(request, connect(call, node).await?, &path).await.map_err(|error| match error {
            coracle_streams::Error::NotAnUpgrade => Error::bad_request("Upgrade request required"),
            error => Error::unavailable(format!("node {node} did not answer: {error}")),
        })?;
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await;
    match head.status {
        StatusCode::SWITCHING_PROTOCOLS => Ok(Reply::from_parts(head, Payload::Whole(body.to_bytes()))),
        code => Err(refusal(code, &body.to_bytes())),
    }
}

fn check_log_options(call: &Call, query: &Query) -> Result<(), Error> {
    let mut errors = Vec::new();
    for (name, least) in [("tailLines", 0), ("limitBytes", 1), ("sinceSeconds", 1)] {
        if let Some(number) = query.parse::<i64>(name)?.filter(|&number| number < least) {
            let detail = format!("must be greater than or equal to {least}");
            errors.push(FieldError::new(name, Problem::Invalid, Some(number.into()), detail));
        }
    }
    if query.parse::<jiff::Timestamp>("sinceTime")?.is_some() && !query.text("sinceSeconds").is_empty() {
        let detail = "at most one of `sinceTime` or `sinceSeconds` may be specified";
        errors.push(FieldError::new("sinceTime", Problem::Forbidden, None, detail));
    }
    if errors.is_empty() { Ok(()) } else { Err(Error::invalid("", "PodLogOptions", call.name, &errors)) }
}

/// The container that the caller names, or the pod's only one.
fn container<'p>(call: &Call, pod: &'p Value, query: &Query) -> Result<&'p str, Error> {
    let names =
        |list: &str| pod["spec"][list].as_array().into_iter().flatten().filter_map(|each| each["name"].as_str());
    let mut all = ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(names);
    let (pod, main) = (call.name, names("containers").collect::<Vec<_>>());
    match (query.text("container"), &main[..]) {
        ("", &[only]) => Ok(only),
        ("", _) => {
            let all = all.collect::<Vec<_>>().join(" ");
            Err(format!("a container name must be specified for pod {pod}, choose one of: [{all}]"))
        }
        (named, _) => {
            all.find(|&own| own == named).ok_or_else(|| format!("container {named} is not valid for pod {pod}"))
        }
    }
    .map_err(Error::bad_request)
}

fn path(call: &Call, route: &str, container: Option<&str>, query: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let segments = [route, call.namespace, call.name].into_iter().chain(container);
    let path: String = segments.map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect();
    format!("{path}?{}", query.trim_start_matches('&'))
}

pub fn address(node: &Value) -> Option<&str> {
    let of_type = |kind| node.list("status.addresses").iter().find(|it| it["type"] == kind)?["address"].as_str();
    ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(of_type)
}

pub async fn connect(call: &Call<'_>, name: &str) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>, Error> {
    let nodes = call.server.catalog.find("", "v1", "nodes")?;
    let node = Call { served: nodes, namespace: "", name, ..*call }.existing().await?.value;
    if node["metadata"]["labels"].get(coracle_api::placement::SIMULATED).is_some() {
        return Err(Error::bad_request(format!(
            "node {name} is simulated: it runs no containers, and has no logs or streams"
        )));
    }
    let unreachable = |why: &dyn std::fmt::Display| Error::unavailable(format!("cannot reach node {name}: {why}"));
    let connector = call.server.config.nodes.as_ref().ok_or_else(|| unreachable(&"this server calls no nodes"))?;
    let port = node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64();
    let port = port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port > 0);
    let (host, port) = address(&node).zip(port).ok_or_else(|| unreachable(&"it reports no address and port"))?;
    // A kubelet's certificate has its address.
    let alias = node.text("status.nodeInfo.kubeletVersion").contains("+coracle").then(|| coracle_tls::node_alias(name));
    let connected = connector.connect_to(alias.as_deref().unwrap_or(host), host, port);
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connected).await;
    connected
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| unreachable(&format!("{host}:{port}: {error}")))
}

/// A node's refusal, in its own words. That it does not trust us is our fault, not the caller's.
fn refusal(code: StatusCode, text: &[u8]) -> Error {
    let text = String::from_utf8_lossy(text);
    match code {
        StatusCode::BAD_REQUEST => Error::bad_request(text.trim()),
        StatusCode::NOT_FOUND => Error::new(code, "NotFound", text.trim()),
        _ => Error::internal(format!("the node answered {code}: {}", text.trim())),
    }
}

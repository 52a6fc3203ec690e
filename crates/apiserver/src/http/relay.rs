//! Passing a request on to another server, and its answer back, upgrades included.

use std::io;

use bytes::Bytes;
use futures::StreamExt;
use http::header::{AUTHORIZATION, CONNECTION, HOST, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::reply::{Body, Payload, Reply};
use crate::error::Error;

const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-authorization", "te", "transfer-encoding", "upgrade"];

/// The caller's headers, without any that says who it is.
pub fn headers(head: &Parts) -> HeaderMap {
    let is_upgrade = head.headers.contains_key(UPGRADE);
    let is_kept = |name: &HeaderName| {
        let is_credential = [AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL].contains(name)
            || ["impersonate-", "x-remote-"].iter().any(|prefix| name.as_str().starts_with(prefix));
        !is_credential && (!HOP_BY_HOP.contains(&name.as_str()) || is_upgrade && [CONNECTION, UPGRADE].contains(name))
    };
    let kept = head.headers.iter().filter(|(name, _)| is_kept(name));
    let mut headers = HeaderMap::from_iter(kept.map(|(name, value)| (name.clone(), value.clone())));
    headers.extend(coracle_streams::protocols_without_token(&head.headers).map(|list| (SEC_WEBSOCKET_PROTOCOL, list)));
    let authority = head.uri.authority().and_then(|authority| authority.as_str().parse().ok());
    headers.entry(HOST).or_insert(authority.unwrap_or(HeaderValue::from_static("localhost")));
    headers.extend(head.uri.path().parse().map(|path| (HeaderName::from_static("x-forwarded-uri"), path)));
    headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
    headers
}

/// The other server's answer to `request`, sent on as it comes.
pub fn reply(request: &Parts, mut response: Response<Body>) -> Result<Reply, Error> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = request.extensions.get::<OnUpgrade>().cloned();
        let client = client.ok_or_else(|| Error::bad_request("this connection cannot be upgraded"))?;
        tokio::spawn(splice(client, hyper::upgrade::on(&mut response)));
        return Ok(response.map(|_| Payload::Whole(Bytes::new())));
    }
    HOP_BY_HOP.iter().for_each(|name| drop(response.headers_mut().remove(*name)));
    Ok(response.map(|body| Payload::Stream(body.into_data_stream().boxed())))
}

async fn splice(client: OnUpgrade, backend: OnUpgrade) -> io::Result<()> {
    let (client, backend) = tokio::try_join!(biased; client, backend).map_err(io::Error::other)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_credential_reaches_the_backend() {
        let request = http::Request::get("/x")
            .header("authorization", "Bearer secret")
            .header("impersonate-user", "secret")
            .header("x-remote-group", "secret")
            .header("sec-websocket-protocol", "chat, base64url.bearer.authorization.k8s.io.secret")
            .header("accept", "text/plain");
        let headers = headers(&request.body(()).unwrap().into_parts().0);
        assert!(!format!("{headers:?}").contains("secret"), "{headers:?}");
        assert_eq!([&headers["accept"], &headers["sec-websocket-protocol"]], ["text/plain", "chat"]);
    }
}

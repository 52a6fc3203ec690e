//! The `proxy` of a pod, a Service or a node: any HTTP request, passed on without the caller's credentials.

mod destination;

use std::io;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, UPGRADE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use self::destination::Destination;
use super::node;
use crate::error::Error;
use crate::http::relay;
use crate::http::reply::{self, Body, Payload, Reply};
use crate::outbound::whole;
use crate::verbs::Call;

/// A longer page, or one of unknown length, is passed on with its links as they are.
const MAX_REWRITTEN: u64 = 4 << 20;

/// `rest` is what follows `proxy` in the path, as it was sent.
pub async fn serve(call: &Call<'_>, head: &Parts, rest: &str, body: Body) -> Result<Reply, Error> {
    let (path, query) = (head.uri.path(), head.uri.query().map_or(String::new(), |query| format!("?{query}")));
    let (prefix, is_upgrade) = (path.strip_suffix(rest).unwrap_or(path), head.headers.contains_key(UPGRADE));
    let destination = destination::resolve(call).await?;
    // A page's relative links work only below the slash.
    if rest.is_empty() && !is_upgrade && matches!(head.method, Method::GET | Method::HEAD) {
        let mut reply = reply::new(StatusCode::MOVED_PERMANENTLY, "text/plain", Payload::Whole(Bytes::new()));
        reply.headers_mut().insert(LOCATION, format!("{path}/{query}").parse().map_err(Error::bad_request)?);
        return Ok(reply);
    }

    let uri = format!("{}{query}", if rest.is_empty() { "/" } else { rest });
    let mut request = Request::builder().method(&head.method).uri(uri).body(body)?;
    *request.headers_mut() = relay::headers(head);
    let (mut answer, body) = send(call, destination, request).await?.into_parts();
    let location = answer.headers.get(LOCATION).and_then(|it| it.to_str().ok()).filter(|it| is_rooted(it.as_bytes()));
    if let Some(Ok(location)) = location.map(|location| format!("{prefix}{location}").parse()) {
        answer.headers.insert(LOCATION, location);
    }
    let is_page = answer.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        && !answer.headers.contains_key(CONTENT_ENCODING)
        && body.size_hint().exact().is_some_and(|length| (1..=MAX_REWRITTEN).contains(&length));
    let body = if is_page {
        let page = rebased(&body.collect().await.map_err(Error::unavailable)?.to_bytes(), prefix);
        answer.headers.insert(CONTENT_LENGTH, page.len().into());
        whole(page)
    } else {
        body.map_err(io::Error::other).boxed_unsync()
    };
    relay::reply(head, Response::from_parts(answer, body))
}

async fn send(call: &Call<'_>, destination: Destination, request: Request<Body>) -> Result<Response<Incoming>, Error> {
    let unreachable =
        |error: &dyn std::fmt::Display| Error::unavailable(format!("error trying to reach service: {error}"));
    let sent = async {
        match destination {
            Destination::Node(name) => Ok(node::send(node::connect(call, &name).await?, request).await),
            _ if call.server.config.nodes.is_none() => Err(unreachable(&"this server calls nobody")),
            Destination::Plain(address, port) => {
                let socket = tokio::net::TcpStream::connect((address, port)).await;
                Ok(node::send(socket.map_err(|error| unreachable(&error))?, request).await)
            }
            Destination::Tls(address, port) => {
                let connector =
                    coracle_tls::Connector::unverified(call.server.config.clock).map_err(Error::internal)?;
                let socket = connector.connect(&address.to_string(), port).await;
                Ok(node::send(socket.map_err(|error| unreachable(&error))?, request).await)
            }
        }
    };
    sent.await?.map_err(|error| unreachable(&error))
}

/// Whether a link starts at the root of its own host.
fn is_rooted(link: &[u8]) -> bool {
    link.starts_with(b"/") && !link.starts_with(b"//")
}

/// The page with `prefix` before each link that starts at the root.
fn rebased(page: &[u8], prefix: &str) -> Vec<u8> {
    let prefix = prefix.replace('"', "%22").replace('\'', "%27");
    let (mut out, mut done) = (Vec::with_capacity(page.len()), 0);
    for piece in page.split_inclusive(|byte| matches!(byte, b'"' | b'\'')) {
        out.extend_from_slice(piece);
        done += piece.len();
        let before = &piece[..piece.len() - 1];
        if [" href=", " src=", " action="].iter().any(|it| before.ends_with(it.as_bytes())) && is_rooted(&page[done..])
        {
            out.extend_from_slice(prefix.as_bytes());
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_from_the_root_are_moved_below_the_proxy() {
        let page = br#"<a href="/a">"/b"</a><img src='/c'><a href="//other/d"><a href="e">"#;
        let expected = r#"<a href="/p/a">"/b"</a><img src='/p/c'><a href="//other/d"><a href="e">"#;
        assert_eq!(String::from_utf8(rebased(page, "/p")).unwrap(), expected);
    }
}

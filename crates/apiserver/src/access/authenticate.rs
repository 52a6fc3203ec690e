//! From a request's credentials to its caller.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_streams::TOKEN_PROTOCOL;
use coracle_tls::{Identity, Untrusted};
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;

use super::{ANONYMOUS, UNAUTHENTICATED, bootstrap_token, tokens};
use crate::Server;
use crate::error::Error;

static NOBODY: LazyLock<Arc<Identity>> = LazyLock::new(|| {
    Arc::new(Identity { user: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..Identity::default() })
});

/// The transport's word comes first: TLS vouches for a client certificate, the in-memory one for who was handed it.
/// Whoever brings a credential that does not work is refused, and not taken for anonymous.
pub async fn authenticate(server: &Server, request: &Parts) -> Result<Arc<Identity>, Error> {
    if let Some(caller) = request.extensions.get::<Arc<Identity>>() {
        return Ok(caller.clone());
    }
    let unauthorized = |why: &str| {
        Error::new(
            StatusCode::UNAUTHORIZED,
            "Unauthorized",
            if why == bootstrap_token::EXPIRED { why } else { "Unauthorized" },
        )
    };
    match bearer(request) {
        Some(token) => {
            server.cache.catch_up().await?;
            let found = by_token(server, &token, &[tokens::ISSUER]).inspect_err(|why| {
                tracing::debug!(why, "a token was refused");
            });
            found.map(|(caller, _)| caller).map_err(|why| unauthorized(&why))
        }
        None if request.extensions.get::<Untrusted>().is_some() => Err(unauthorized("")),
        None => Ok(NOBODY.clone()),
    }
}

/// Empty if what stands in a token's place is none.
fn bearer(request: &Parts) -> Option<Cow<'_, str>> {
    if let Some(header) = request.headers.get(AUTHORIZATION) {
        // `to_str` goes byte by byte, which for a token of 1 KiB is 3% of a GET.
        let words = str::from_utf8(header.as_bytes()).ok().and_then(|text| text.trim_ascii().split_once(' '));
        return Some(words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |it| it.1).into());
    }
    let mut protocols = coracle_streams::websocket_protocols(&request.headers);
    let encoded = protocols.find_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL))?;
    let token = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    Some(token.unwrap_or_default().into())
}

/// Whose the token is, and which of `audiences` it is meant for. An error never holds the token.
pub(super) fn by_token<'a>(
    server: &Server,
    token: &str,
    audiences: &[&'a str],
) -> Result<(Arc<Identity>, Vec<&'a str>), String> {
    let now = server.config.clock.now();
    match bootstrap_token::split(token).filter(|_| audiences.contains(&tokens::ISSUER)) {
        Some((id, secret)) => bootstrap_token::holder(&server.cache, id, secret, now)
            .map(|holder| (Arc::new(holder), vec![tokens::ISSUER]))
            .map_err(String::from),
        None => server.tokens.holder(server, token, audiences, now),
    }
}

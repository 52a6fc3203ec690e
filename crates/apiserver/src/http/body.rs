//! A request's body: read within a limit, and decoded by its media type.

use bytes::Bytes;
use coracle_api::json::{self, Parsed};
use coracle_api::{protobuf, yaml};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::media::{JSON, Media};
use super::reply::Body;
use crate::error::Error;

/// The largest body, and the largest object that is stored.
pub const MAX_BYTES: usize = 3 << 20;

pub async fn read(body: Body) -> Result<Bytes, Error> {
    match Limited::new(body, MAX_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Error::too_large(format!("limit is {MAX_BYTES}"))),
        Err(error) => Err(Error::bad_request(format!("the body could not be read: {error}"))),
    }
}

/// The media type without its parameters.
pub fn content_type(headers: &HeaderMap) -> &str {
    let header = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    header.and_then(|text| text.split(';').next()).map_or(JSON, str::trim)
}

pub fn unsupported(supported: &[&str]) -> Error {
    let supported = supported.join(", ");
    let message =
        format!("the body of the request was in an unknown format - accepted media types include: {supported}");
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
}

pub fn decode(headers: &HeaderMap, bytes: &[u8]) -> Result<Parsed, Error> {
    let parsed = match Media::named(content_type(headers)).ok_or_else(|| unsupported(&Media::NAMES))? {
        Media::Json | Media::PrettyJson => json::parse(bytes),
        Media::Yaml => yaml::parse(bytes),
        Media::Protobuf => protobuf::decode(bytes).map(|value| Parsed { value, duplicates: Vec::new() }),
    };
    parsed.map_err(|error| Error::bad_request(format!("the body cannot be decoded: {error}")))
}

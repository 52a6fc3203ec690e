//! Content negotiation.

use coracle_api::{json, protobuf, schema, yaml};
use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::error::Error;

pub const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Media {
    #[default]
    Json,
    /// Indented, for `?pretty=true`.
    PrettyJson,
    Yaml,
    Protobuf,
}

impl Media {
    pub const NAMES: [&str; 3] = [JSON, "application/yaml", protobuf::CONTENT_TYPE];

    pub fn named(name: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf].into_iter().find(|media| name.eq_ignore_ascii_case(media.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Json | Self::PrettyJson => Self::NAMES[0],
            Self::Yaml => Self::NAMES[1],
            Self::Protobuf => Self::NAMES[2],
        }
    }

    pub fn encode(self, value: &Value) -> Result<Vec<u8>, Error> {
        let text = |name| value[name].as_str().unwrap_or_default();
        Ok(match self {
            Self::Json => match schema::builtin(text("apiVersion"), text("kind")) {
                Some(ty) => json::encode(ty, value),
                None => serde_json::to_vec(value)?,
            },
            Self::PrettyJson => serde_json::to_vec_pretty(value)?,
            Self::Yaml => yaml::to_string(value)?.into_bytes(),
            Self::Protobuf => protobuf::encode(value)?,
        })
    }
}

/// One alternative of an `Accept` header.
#[derive(Debug, Default)]
pub struct Offer<'a> {
    pub name: &'a str,
    /// The group, version and kind that the reply is wanted as; all empty for its own.
    pub conversion: [&'a str; 3],
    quality: f32,
}

impl Offer<'_> {
    pub fn media(&self) -> Option<Media> {
        if matches!(self.name, "*/*" | "application/*") { Some(Media::Json) } else { Media::named(self.name) }
    }
}

/// What `choose` makes of the first alternative that it accepts, in the caller's order of preference.
pub fn negotiate<T>(headers: &HeaderMap, choose: impl FnMut(&Offer) -> Option<T>) -> Result<T, Error> {
    let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let mut offers: Vec<_> = accept.unwrap_or(JSON).split(',').map(offer).collect();
    offers.sort_by(|a, b| b.quality.total_cmp(&a.quality).then(a.name.contains('*').cmp(&b.name.contains('*'))));
    offers.iter().find_map(choose).ok_or_else(|| {
        let message = format!("only the following media types are accepted: {}", Media::NAMES.join(", "));
        Error::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    })
}

/// For a reply that has one form only.
pub fn plain(headers: &HeaderMap) -> Result<Media, Error> {
    negotiate(headers, |offer| offer.media().filter(|_| offer.conversion == [""; 3]))
}

fn offer(text: &str) -> Offer<'_> {
    let mut pieces = text.split(';').map(str::trim);
    let mut offer = Offer { name: pieces.next().unwrap_or_default(), quality: 1.0, ..Offer::default() };
    for (name, value) in pieces.filter_map(|piece| piece.split_once('=')) {
        match name {
            "g" => offer.conversion[0] = value,
            "v" => offer.conversion[1] = value,
            "as" => offer.conversion[2] = value,
            "q" => offer.quality = value.parse().unwrap_or_default(),
            _ => {}
        }
    }
    offer
}

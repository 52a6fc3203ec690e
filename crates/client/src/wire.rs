//! What replies look like on the wire. Everything above this module sees JSON alone.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use coracle_api::json::scan;
use coracle_api::protobuf;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::core::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{Error, Result};

pub(crate) const JSON: &str = "application/json";
/// Far above the largest object that a server stores.
const MAX_FRAME: usize = 64 << 20;
const MAX_QUOTED: usize = 1024;

/// The `Accept` header. `form` asks for the object in another form, such as its metadata alone.
pub(crate) fn accept(protobuf: bool, form: Option<&str>) -> String {
    match form {
        Some(form) => format!("{JSON};as={form};g=meta.k8s.io;v=v1,{JSON}"),
        None if protobuf => format!("{},{JSON}", protobuf::CONTENT_TYPE),
        None => JSON.to_owned(),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    // Checking the whole is much quicker than checking each string.
    serde_json::from_str(str::from_utf8(json).map_err(Error::decode)?).map_err(Error::decode)
}

/// Cuts out `metadata.managedFields`, which would take longer to decode than the rest of most objects.
pub(crate) fn unmanaged(json: &[u8]) -> Cow<'_, [u8]> {
    let cut = || {
        let rest = scan::seek(scan::seek(json, "metadata")?, "managedFields")?;
        Some([&json[..rest.as_ptr().addr() - json.as_ptr().addr()], b"null", &rest[scan::value_len(rest)?..]].concat())
    };
    cut().map_or(json.into(), Cow::Owned)
}

pub(crate) fn to_json(response: Response<Bytes>) -> Result<Bytes> {
    if is_protobuf(response.headers()) {
        return transcoded(protobuf::decode(response.body()));
    }
    Ok(response.into_body())
}

fn is_protobuf(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|sent| sent.as_bytes().starts_with(protobuf::CONTENT_TYPE.as_bytes()))
}

fn transcoded(decoded: Result<serde_json::Value, coracle_api::Error>) -> Result<Bytes> {
    Ok(decoded.map_err(Error::decode)?.to_string().into())
}

/// The error in a reply that is not a success.
pub(crate) fn refusal(response: Response<Bytes>) -> Error {
    let (code, body) = (response.status(), response.body().clone());
    let sent = to_json(response).and_then(|json| decode::<Status>(&json)).ok().filter(Status::is_failure);
    let status = sent.unwrap_or_else(|| {
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED)]);
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        Status::failure(format!("the server answered {code}: {}", text.trim()).trim_end_matches([':', ' ']), &reason)
    });
    Error::Api(status.with_code(code.as_u16()).boxed())
}

/// A page of a list, with its items still encoded.
pub(crate) struct RawList {
    pub api_version: String,
    pub kind: String,
    pub metadata: ListMeta,
    pub items: Vec<Bytes>,
}

impl RawList {
    pub fn parse(json: &Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<'a> {
            api_version: Option<String>,
            kind: Option<String>,
            metadata: ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let page: Page = serde_json::from_slice(json).map_err(Error::decode)?;
        Ok(Self {
            api_version: page.api_version.unwrap_or_default(),
            kind: page.kind.unwrap_or_default(),
            metadata: page.metadata,
            items: page.items.into_iter().flatten().map(|item| json.slice_ref(item.get().as_bytes())).collect(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// A watch event, with its object still encoded.
pub(crate) struct RawEvent {
    pub change: Change,
    pub object: Bytes,
}

impl RawEvent {
    /// An error event is returned as an error.
    fn parse(json: &Bytes) -> Result<Self> {
        let members =
            scan::members(json).ok_or_else(|| Error::Decode("a watch event is not one JSON object".into()))?;
        let member = |name: &str| {
            let found = members.iter().find(|(own, _)| *own == name.as_bytes());
            found.map(|(_, value)| *value).ok_or_else(|| Error::Decode(format!("a watch event has no {name}")))
        };
        let object = json.slice_ref(member("object")?);
        match decode(member("type")?)? {
            Change::Error => Err(Error::Api(decode(&object)?)),
            change => Ok(Self { change, object }),
        }
    }
}

/// The events of a watch. The stream ends after its first error.
pub(crate) fn events(response: Response<BoxStream<'static, Result<Bytes>>>) -> BoxStream<'static, Result<RawEvent>> {
    let protobuf = is_protobuf(response.headers());
    let frames = Frames { protobuf, chunks: response.into_body(), buffer: BytesMut::new(), searched: 0 };
    futures::stream::try_unfold(frames, |mut frames| async {
        let Some(frame) = frames.next().await? else { return Ok(None) };
        Ok(Some((RawEvent::parse(&frame)?, frames)))
    })
    .boxed()
}

/// Cuts a stream of chunks into frames of JSON.
struct Frames {
    protobuf: bool,
    chunks: BoxStream<'static, Result<Bytes>>,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no end of line.
    searched: usize,
}

impl Frames {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.split() {
                Some(frame) if self.protobuf => return transcoded(protobuf::decode_frame(&frame)).map(Some),
                Some(frame) if frame.trim_ascii().is_empty() => continue,
                Some(frame) => return Ok(Some(frame)),
                None if self.buffer.len() > MAX_FRAME => {
                    return Err(Error::Decode(format!("a watch event is larger than {} MiB", MAX_FRAME >> 20)));
                }
                // A quiet watch keeps no buffer.
                None if self.buffer.is_empty() => self.buffer = BytesMut::new(),
                None => {}
            }
            match self.chunks.try_next().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Error::transport("the watch ended in the middle of an event".into())),
            }
        }
    }

    fn split(&mut self) -> Option<Bytes> {
        if self.protobuf {
            let length = protobuf::frame_len(&self.buffer).filter(|length| *length <= self.buffer.len())?;
            return Some(self.buffer.split_to(length).freeze());
        }
        let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let length = std::mem::take(&mut self.searched) + offset + 1;
        Some(self.buffer.split_to(length).freeze())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    /// With the names that `unmanaged` looks for at any depth, and strings that look like JSON.
    fn object() -> impl Strategy<Value = Value> {
        let map = |values| {
            prop::collection::vec(("metadata|managedFields|data|spec", values), 0..5).prop_map(Value::from_iter)
        };
        let text = r#"("managedFields":|[é"\\{}\[\],]){0,3}"#.prop_map(Value::from);
        let nest = move |inner: BoxedStrategy<Value>| prop_oneof![1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), 3 => map(inner)];
        map(prop_oneof![Just(Value::Null), text].prop_recursive(3, 40, 4, nest).boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_objects_own_managed_fields_are_cut_out(object in object()) {
            let mut expected = object.clone();
            expected.pointer_mut("/metadata/managedFields").map(Value::take);
            for text in [format!("{object}"), format!("{object:#}")] {
                prop_assert_eq!(&decode::<Value>(&unmanaged(text.as_bytes())).unwrap(), &expected);
            }
        }
    }

    #[test]
    fn an_event_is_read_whatever_the_order_of_its_members() {
        for frame in [r#"{"type":"ADDED","object":{"a":1},"b":{}}"#, r#" { "object" : {"a":1} , "type" : "ADDED" }"#] {
            let event = RawEvent::parse(&frame.into()).unwrap();
            assert!(event.change == Change::Added);
            assert_eq!(decode::<Value>(&event.object).unwrap(), json!({"a": 1}));
        }
    }

    #[test]
    fn text_after_a_reply_or_an_event_is_an_error() {
        assert!(decode::<Value>(b"200 OK").is_err());
        let event = r#"{"type":"ADDED","object":{}}"#;
        for frame in ["<html>".into(), event.repeat(2)] {
            assert!(RawEvent::parse(&frame.into()).is_err());
        }
    }
}

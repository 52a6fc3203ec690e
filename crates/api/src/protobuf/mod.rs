//! Kubernetes' protobuf encoding of the built-in kinds, driven by the schema table.
//!
//! An object travels in an [`Envelope`] that names its kind. Inside a list it is *bare*: without the envelope.

mod decode;
mod encode;
mod wire;

use serde_json::{Value, json};

pub use decode::decode_bare;
pub use encode::encode_bare;
use wire::{Reader, Writer};

use crate::{
    error::{Error, Path},
    excerpt,
    schema::{self, Type},
};

pub const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";
pub const WATCH_CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf;stream=watch";

const MAGIC: &[u8] = b"k8s\0";

/// A bare object and the name of its type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub bare: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let message = bytes.strip_prefix(MAGIC).ok_or_else(|| Error("protobuf must start with \"k8s\\0\"".into()))?;
        let read = || {
            let type_meta = Reader(message).bytes_of(1)?;
            let (api_version, kind) = (Reader(type_meta).text_of(1)?, Reader(type_meta).text_of(2)?);
            Ok(Self { api_version, kind, bare: Reader(message).bytes_of(2)? })
        };
        read().map_err(|problem: wire::Malformed| Path::Root.error(problem))
    }
}

/// Encodes an object, a list or a Status that has its `apiVersion` and `kind`.
pub fn encode(object: &Value) -> Result<Vec<u8>, Error> {
    let [api_version, kind] = ["apiVersion", "kind"].map(|name| object[name].as_str().unwrap_or_default());
    Ok(envelope(api_version, kind, &encode_bare(type_of(api_version, kind)?, object)?))
}

/// Decodes an object, a list or a Status. As in JSON, the items of a list come without their kind.
pub fn decode(bytes: &[u8]) -> Result<Value, Error> {
    let Envelope { api_version, kind, bare } = Envelope::open(bytes)?;
    let mut object = decode_bare(type_of(api_version, kind)?, bare)?;
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    Ok(object)
}

/// Puts a bare object in its envelope.
pub fn envelope(api_version: &str, kind: &str, bare: &[u8]) -> Vec<u8> {
    enveloped(api_version, kind, bare.len(), |out| out.0.extend_from_slice(bare))
}

/// Assembles a list, in its envelope, from bare items.
pub fn list(api_version: &str, kind: &str, metadata: &Value, items: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
    let head = encode_bare(type_of(api_version, kind)?, &json!({"metadata": metadata}))?;
    let length = head.len() + items.iter().map(|item| wire::field_len(item.as_ref().len())).sum::<usize>();
    Ok(enveloped(api_version, kind, length, |out| {
        out.0.extend_from_slice(&head);
        items.iter().for_each(|item| out.bytes(2, item.as_ref()));
    }))
}

fn enveloped(api_version: &str, kind: &str, length: usize, write_bare: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut out = Writer(Vec::with_capacity(length + api_version.len() + kind.len() + 32));
    out.0.extend_from_slice(MAGIC);
    let type_meta = out.open(1);
    out.bytes(1, api_version.as_bytes());
    out.bytes(2, kind.as_bytes());
    out.close(type_meta);
    out.header(2, length);
    write_bare(&mut out);
    // Go always writes the content's encoding and type, which are empty for plain protobuf.
    out.bytes(3, b"");
    out.bytes(4, b"");
    out.0
}

/// One event of a watch: its length in four bytes, then its type and an object that is already in its envelope.
pub fn watch_frame(event_type: &str, object: &[u8]) -> Vec<u8> {
    let length = wire::field_len(event_type.len()) + wire::field_len(wire::field_len(object.len()));
    let mut out = Writer(Vec::with_capacity(4 + length));
    out.0.extend_from_slice(&(length as u32).to_be_bytes());
    out.bytes(1, event_type.as_bytes());
    out.header(2, wire::field_len(object.len()));
    out.bytes(1, object);
    out.0
}

/// The length of the frame that starts `buffered`, its four-byte prefix included, once that prefix has arrived.
pub fn frame_len(buffered: &[u8]) -> Option<usize> {
    Some((u32::from_be_bytes(*buffered.first_chunk()?) as usize).saturating_add(4))
}

/// Decodes a whole frame to the `{"type": ..., "object": ...}` that a watch in JSON would have sent.
pub fn decode_frame(frame: &[u8]) -> Result<Value, Error> {
    let read = || {
        let event = frame.get(4..).ok_or(wire::Malformed::Truncated)?;
        Ok((Reader(event).text_of(1)?, Reader(Reader(event).bytes_of(2)?).bytes_of(1)?))
    };
    let (event_type, object) = read().map_err(|problem: wire::Malformed| Path::Root.error(problem))?;
    Ok(Value::from_iter([("type", event_type.into()), ("object", decode(object)?)]))
}

fn type_of(api_version: &str, kind: &str) -> Result<Type<'static>, Error> {
    let ty = schema::builtin(api_version, kind).filter(|ty| ty.wire_fields().len() > 0);
    ty.ok_or_else(|| Error(format!("kind {:?} of {:?} has no protobuf encoding", excerpt(kind), excerpt(api_version))))
}

#[cfg(test)]
mod tests;

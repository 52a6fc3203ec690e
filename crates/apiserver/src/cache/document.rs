//! An object's bytes, ready to be sent.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use coracle_api::json::scan;
use coracle_api::protobuf;
use coracle_api::schema::Type;
use coracle_store::Revision;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Error;

const METADATA_KEY: &[u8] = br#""metadata":"#;

/// Canonical JSON: `kind`, `apiVersion` and `metadata` come first, and `resourceVersion` leads the metadata.
/// So the forms that readers ask for are slices of it.
pub struct Document {
    json: Bytes,
    metadata: Range<usize>,
    /// The `resourceVersion` member, which is not persisted.
    stamp: Range<usize>,
    protobuf: OnceLock<Bytes>,
}

impl Document {
    /// Adds a version, if there is one, to bytes as they are persisted.
    pub fn new(persisted: &[u8], revision: Option<Revision>) -> Result<Self, Error> {
        let start = metadata_start(persisted)?;
        let length = scan::value_len(&persisted[start..]).ok_or_else(|| Error::internal("an object is cut short"))?;
        let (head, tail) = persisted.split_at(start + 1);
        Ok(Self::join(head, revision.map(|revision| revision.to_string()), tail, length))
    }

    /// Also parses what `M` wants of the metadata, in the one pass that finds their end.
    pub fn with_metadata<M: DeserializeOwned>(persisted: &[u8], revision: Revision) -> Result<(Self, M), Error> {
        let start = metadata_start(persisted)?;
        let mut values = serde_json::Deserializer::from_slice(&persisted[start..]).into_iter();
        let metadata = values.next().ok_or_else(|| Error::internal("an object is cut short"))??;
        let (head, tail) = persisted.split_at(start + 1);
        Ok((Self::join(head, Some(revision.to_string()), tail, values.byte_offset()), metadata))
    }

    /// The same content at another version.
    pub fn at(&self, version: impl ToString) -> Self {
        let (head, tail) = self.persisted();
        Self::join(head, Some(version.to_string()), tail, self.metadata.len() - self.stamp.len())
    }

    fn join(head: &[u8], version: Option<String>, tail: &[u8], metadata_length: usize) -> Self {
        let comma = if tail.starts_with(b"}") { "" } else { "," };
        let stamp =
            version.map(|version| format!(r#""resourceVersion":{}{comma}"#, Value::from(version))).unwrap_or_default();
        let start = head.len() - 1;
        Self {
            json: [head, stamp.as_bytes(), tail].concat().into(),
            metadata: start..start + metadata_length + stamp.len(),
            stamp: head.len()..head.len() + stamp.len(),
            protobuf: OnceLock::new(),
        }
    }

    fn persisted(&self) -> (&[u8], &[u8]) {
        (&self.json[..self.stamp.start], &self.json[self.stamp.end..])
    }

    pub fn to_persisted(&self) -> Vec<u8> {
        <[_; 2]>::from(self.persisted()).concat()
    }

    pub fn is_persisted_as(&self, bytes: &[u8]) -> bool {
        bytes.split_at_checked(self.stamp.start) == Some(self.persisted())
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub fn metadata(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    /// Everything after `kind` and `apiVersion`, which the items of a list leave out.
    pub fn without_type(&self) -> &[u8] {
        &self.json[self.metadata.start - METADATA_KEY.len()..]
    }

    /// The object with empty metadata, which spares a reader of the rest half of the bytes.
    pub fn without_metadata(&self) -> Vec<u8> {
        [&self.json[..self.metadata.start], b"{}", &self.json[self.metadata.end..]].concat()
    }

    pub fn parse(&self) -> Result<Value, Error> {
        Ok(serde_json::from_slice(&self.json)?)
    }

    /// The protobuf message without its envelope, made when it is first asked for.
    pub fn protobuf(&self, ty: Type) -> Result<Bytes, Error> {
        if let Some(message) = self.protobuf.get() {
            return Ok(message.clone());
        }
        let message = protobuf::encode_bare(ty, &self.parse()?)?;
        Ok(self.protobuf.get_or_init(|| message.into_boxed_slice().into()).clone())
    }
}

fn metadata_start(persisted: &[u8]) -> Result<usize, Error> {
    let key = persisted.windows(METADATA_KEY.len()).position(|window| window == METADATA_KEY);
    Ok(key.ok_or_else(|| Error::internal("an object has no metadata"))? + METADATA_KEY.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_goes_in_and_comes_out_without_disturbing_the_rest() {
        let persisted =
            br#"{"kind":"K","apiVersion":"v1","metadata":{"name":"}\"metadata\":"},"spec":{"metadata":{}}}"#;
        let document = Document::new(persisted, Some(9)).unwrap().at(10);
        assert_eq!(document.metadata(), br#"{"resourceVersion":"10","name":"}\"metadata\":"}"#);
        assert!(document.without_type().starts_with(br#""metadata":{"resourceVersion""#));
        assert_eq!(document.parse().unwrap()["spec"].to_string(), r#"{"metadata":{}}"#);
        assert!(document.is_persisted_as(persisted));
        assert!(!document.is_persisted_as(&persisted[..persisted.len() - 1]));
    }
}

//! Turns documents into the form that the caller negotiated: one object, a list or a watch event.

use std::iter;
use std::sync::Arc;

use bytes::Bytes;
use coracle_ambient::Clock;
use coracle_api::protobuf;
use coracle_kinds::Edit;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::cache::Document;
use crate::catalog::{Served, builtin_type};
use crate::error::Error;
use crate::http::media::{Media, negotiate};
use crate::http::query::Query;
use crate::http::reply::{self, CHUNK_BYTES, Payload, Reply};

const META: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Object,
    Metadata,
    Table(Row),
}

/// What a table's row carries besides its cells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Row {
    Nothing,
    Metadata,
    Object,
}

#[derive(Clone)]
pub struct Renderer {
    served: Arc<Served>,
    media: Media,
    form: Form,
    clock: Clock,
}

impl Renderer {
    pub fn new(
        served: &Arc<Served>,
        verb: &str,
        headers: &HeaderMap,
        query: &Query,
        clock: Clock,
    ) -> Result<Self, Error> {
        let row = match query.text("includeObject") {
            "None" => Row::Nothing,
            "" | "Metadata" => Row::Metadata,
            "Object" => Row::Object,
            other => return Err(Error::bad_request(format!("unrecognized includeObject value: {other:?}"))),
        };
        let is_list = matches!(verb, "list" | "deletecollection");
        let (media, form) = negotiate(headers, |offer| {
            let media = offer.media().filter(|&media| verb != "watch" || media != Media::Yaml)?;
            if media == Media::Protobuf && !served.is_in_table && offer.conversion == ["", "", ""] {
                return None;
            }
            let form = match offer.conversion {
                ["", "", ""] => Form::Object,
                ["meta.k8s.io", "v1", "Table"] if media != Media::Protobuf => Form::Table(row),
                ["meta.k8s.io", "v1", "PartialObjectMetadata"] if !is_list => Form::Metadata,
                ["meta.k8s.io", "v1", "PartialObjectMetadataList"] if is_list => Form::Metadata,
                _ => return None,
            };
            Some((media, form))
        })?;
        let is_pretty = media == Media::Json && verb != "watch" && query.flag("pretty");
        Ok(Self { served: served.clone(), media: if is_pretty { Media::PrettyJson } else { media }, form, clock })
    }

    pub fn media(&self) -> Media {
        self.media
    }

    pub fn is_table(&self) -> bool {
        matches!(self.form, Form::Table(_))
    }

    pub fn object(&self, code: StatusCode, document: &Document) -> Result<Reply, Error> {
        let bytes = match (self.media, self.form) {
            (Media::Json, Form::Object) => document.json().clone(),
            (Media::Protobuf, _) => self.enveloped(document)?.into(),
            _ => {
                let mut out = Vec::new();
                self.write_object(&mut out, document, true)?;
                self.transcode(out)?
            }
        };
        Ok(reply::new(code, self.media.name(), Payload::Whole(bytes)))
    }

    pub fn list(&self, metadata: &Value, documents: Vec<Arc<Document>>) -> Result<Reply, Error> {
        let (api_version, kind) = self.item_type();
        let kind =
            if self.form == Form::Metadata { format!("{kind}List") } else { self.served.resource.list_kind.clone() };
        if self.media == Media::Protobuf {
            let items = documents.iter().map(|document| self.message(document)).collect::<Result<Vec<_>, _>>()?;
            return Ok(reply::bytes(self.media.name(), protobuf::list(api_version, &kind, metadata, &items)?));
        }
        let mut metadata = metadata.clone();
        if self.form == Form::Object && self.served.family.is_some() {
            metadata.fill("continue", "");
        }
        let mut out = match self.form {
            Form::Table(_) => self.table_head(&metadata, true),
            _ => format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":{metadata},"items":["#),
        }
        .into_bytes();
        let (this, mut documents) = (self.clone(), documents.into_iter().peekable());
        // Fills `out` up to `limit`, and says whether the list is complete.
        let mut fill = move |out: &mut Vec<u8>, limit: usize| -> Result<bool, Error> {
            while let Some(document) = documents.next_if(|_| out.len() < limit) {
                this.write_item(out, &document)?;
                out.extend(documents.peek().map(|_| b','));
            }
            let is_complete = documents.peek().is_none();
            out.extend_from_slice(if is_complete { b"]}\n" } else { b"" });
            Ok(is_complete)
        };
        if fill(&mut out, if self.media == Media::Json { CHUNK_BYTES } else { usize::MAX })? {
            return Ok(reply::bytes(self.media.name(), self.transcode(out)?));
        }
        let mut is_complete = false;
        let rest = iter::from_fn(move || {
            let mut out = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
            let filled = (!is_complete).then(|| fill(&mut out, CHUNK_BYTES))?;
            is_complete = !matches!(filled, Ok(false));
            Some(filled.map(|_| out.into()))
        });
        let chunks = Box::new(iter::once(Ok(out.into())).chain(rest));
        Ok(reply::new(StatusCode::OK, self.media.name(), Payload::Chunks(chunks)))
    }

    pub fn watch_content_type(&self) -> &'static str {
        if self.media == Media::Protobuf { protobuf::WATCH_CONTENT_TYPE } else { self.media.name() }
    }

    /// Only the first event of a watch needs a table's columns.
    pub fn write_event(&self, out: &mut Vec<u8>, kind: &str, document: &Document, is_first: bool) -> Result<(), Error> {
        self.frame(out, kind, |out| match self.media {
            Media::Protobuf => self.enveloped(document).map(|message| out.extend(message)),
            _ => self.write_object(out, document, is_first),
        })
    }

    pub fn write_error(&self, out: &mut Vec<u8>, error: &Error) -> Result<(), Error> {
        self.frame(out, "ERROR", |out| self.media.encode(&error.status()).map(|status| out.extend(status)))
    }

    fn frame(
        &self,
        out: &mut Vec<u8>,
        kind: &str,
        object: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.media == Media::Protobuf {
            let mut message = Vec::new();
            object(&mut message)?;
            out.extend(protobuf::watch_frame(kind, &message));
        } else {
            write(out, [br#"{"type":""#, kind.as_bytes(), br#"","object":"#]);
            object(out)?;
            write(out, [b"}\n"]);
        }
        Ok(())
    }

    fn item_type(&self) -> (&str, &str) {
        if self.form == Form::Metadata {
            (META, PARTIAL)
        } else {
            (&self.served.api_version, &self.served.resource.kind)
        }
    }

    fn message(&self, document: &Document) -> Result<Bytes, Error> {
        if self.form != Form::Metadata {
            return document.protobuf(self.served.ty());
        }
        let mut partial = Vec::new();
        write_partial(&mut partial, document);
        Ok(protobuf::encode_bare(builtin_type(META, PARTIAL)?, &serde_json::from_slice(&partial)?)?.into())
    }

    fn enveloped(&self, document: &Document) -> Result<Vec<u8>, Error> {
        let (api_version, kind) = self.item_type();
        Ok(protobuf::envelope(api_version, kind, &self.message(document)?))
    }

    fn transcode(&self, json: Vec<u8>) -> Result<Bytes, Error> {
        Ok(if self.media == Media::Json { json } else { self.media.encode(&serde_json::from_slice(&json)?)? }.into())
    }

    fn write_object(&self, out: &mut Vec<u8>, document: &Document, with_columns: bool) -> Result<(), Error> {
        match self.form {
            Form::Object => out.extend_from_slice(document.json()),
            Form::Metadata => write_partial(out, document),
            Form::Table(_) => {
                let version = serde_json::from_slice::<Value>(document.metadata())?["resourceVersion"].take();
                out.extend(self.table_head(&json!({"resourceVersion": version}), with_columns).bytes());
                self.write_item(out, document)?;
                write(out, [b"]}"]);
            }
        }
        Ok(())
    }

    fn write_item(&self, out: &mut Vec<u8>, document: &Document) -> Result<(), Error> {
        match self.form {
            Form::Object if self.served.family.is_some() => out.extend_from_slice(document.json()),
            Form::Object => write(out, [b"{", document.without_type()]),
            Form::Metadata => write_partial(out, document),
            Form::Table(row) => {
                let cells = self.served.resource.strategy.cells(&document.parse()?, self.clock.now());
                write(out, [br#"{"cells":"#, &serde_json::to_vec(&cells)?, br#","object":"#]);
                match row {
                    Row::Nothing => write(out, [b"null"]),
                    Row::Metadata => write_partial(out, document),
                    Row::Object => out.extend_from_slice(document.json()),
                }
                out.push(b'}');
            }
        }
        Ok(())
    }

    fn table_head(&self, metadata: &Value, with_columns: bool) -> String {
        let define = |column: coracle_kinds::Column| {
            let coracle_kinds::Column { name, kind, format, description, priority } = column;
            json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority})
        };
        let columns = with_columns.then(|| self.served.resource.strategy.columns().into_iter().map(define).collect());
        let columns: Value = columns.unwrap_or_default();
        format!(
            r#"{{"kind":"Table","apiVersion":"{META}","metadata":{metadata},"columnDefinitions":{columns},"rows":["#
        )
    }
}

fn write_partial(out: &mut Vec<u8>, document: &Document) {
    write(
        out,
        [br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#, document.metadata(), b"}"],
    );
}

fn write<const N: usize>(out: &mut Vec<u8>, pieces: [&[u8]; N]) {
    pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
}

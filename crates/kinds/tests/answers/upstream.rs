//! A real API server, behind `kubectl proxy` on a Unix socket.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::Duration,
};

use coracle_kinds::Resource;
use serde_json::{Value, json};

use crate::{Reply, Request, Server};

pub struct Upstream(pub PathBuf);

impl Server for Upstream {
    fn settled(&mut self, definitions: &Resource, name: &str) -> Value {
        thread::sleep(Duration::from_secs(1));
        self.send(definitions, Request::Get { name }).body
    }

    fn send(&mut self, resource: &Resource, request: Request) -> Reply {
        let query = |dry_run| if dry_run { "?fieldValidation=Strict&dryRun=All" } else { "?fieldValidation=Strict" };
        let (method, rest, body) = match request {
            Request::Create { object, dry_run } => ("POST", query(dry_run).to_owned(), object),
            Request::Update { object, part, dry_run } => {
                let part = part.map(|part| format!("/{part}")).unwrap_or_default();
                (
                    "PUT",
                    format!("/{}{part}{}", object["metadata"]["name"].as_str().unwrap_or("none"), query(dry_run)),
                    object,
                )
            }
            Request::Get { name } | Request::Table { name } => ("GET", format!("/{name}"), &Value::Null),
            Request::Delete { name } => {
                ("DELETE", format!("/{name}"), &json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"}))
            }
        };
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let scope = if resource.namespaced { "/namespaces/default" } else { "" };
        let form = if matches!(request, Request::Table { .. }) { ";as=Table;g=meta.k8s.io;v=v1" } else { "" };
        let (api_version, plural, body) = (resource.api_version(), &resource.plural, body.to_string());
        let head = format!(
            "Host: localhost\r\nAccept: application/json{form}\r\nContent-Type: application/json\r\nContent-Length: {}",
            body.len()
        );

        let (mut stream, mut reply) = (UnixStream::connect(&self.0).unwrap(), String::new());
        stream
            .write_all(
                format!("{method} /{root}/{api_version}{scope}/{plural}{rest} HTTP/1.0\r\n{head}\r\n\r\n{body}")
                    .as_bytes(),
            )
            .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        if method == "DELETE" && resource.kind == "CustomResourceDefinition" {
            // It stays until a controller has removed its objects.
            thread::sleep(Duration::from_secs(7));
        }
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply {
            body: serde_json::from_str(body).unwrap_or(json!({"status": "Failure", "code": 500})),
            warned: head.contains("\r\nWarning:"),
        }
    }
}

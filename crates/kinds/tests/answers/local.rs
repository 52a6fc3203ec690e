//! The steps that the API server takes with a kind, around a store that is a map.

use std::collections::BTreeMap;

use coracle_api::{json, schema};
use coracle_kinds::{Read, Resource, Write, custom};
use serde_json::{Value, json};

use crate::{Reply, Request, Server};

const NOW: &str = "2025-01-01T00:00:00Z";

#[derive(Default)]
pub struct Local {
    /// By plural and name.
    stored: BTreeMap<(String, String), Value>,
}

fn failure(code: u16, causes: Vec<Value>) -> Reply {
    Reply {
        body: json!({"kind": "Status", "status": "Failure", "code": code, "details": {"causes": causes}}),
        warned: false,
    }
}

impl Server for Local {
    fn settled(&mut self, definitions: &Resource, name: &str) -> Value {
        let key = (definitions.plural.clone(), name.to_owned());
        let mut definition = self.stored.remove(&key).unwrap();
        let rivals = self.stored.values().filter(|other| other.at("spec.group") == definition.at("spec.group"));
        let rivals: Vec<_> = rivals.map(|other| other.at("status.acceptedNames").clone()).collect();
        definition["status"] = custom::status(&definition, &rivals, NOW.parse().unwrap());
        assert_eq!(custom::status(&definition, &rivals, jiff::Timestamp::MAX), definition["status"]);
        self.stored.entry(key).or_insert(definition).clone()
    }

    fn send(&mut self, resource: &Resource, request: Request) -> Reply {
        let strategy = &resource.strategy;
        let name = match request {
            Request::Create { object, .. } | Request::Update { object, .. } => object.text("metadata.name"),
            Request::Get { name } | Request::Table { name } | Request::Delete { name } => name,
        };
        let key = (resource.plural.clone(), name.to_owned());
        let body = match (request, self.stored.get(&key)) {
            (Request::Create { object, dry_run }, _) => return self.write(resource, object, None, None, dry_run),
            (Request::Update { object, dry_run, .. }, None) if strategy.creates_on_update() => {
                return self.write(resource, object, None, None, dry_run);
            }
            (_, None) => return failure(404, Vec::new()),
            (Request::Update { object, .. }, _)
                if object["metadata"]["resourceVersion"] == "" && strategy.requires_version_on_update() =>
            {
                return failure(422, Vec::new());
            }
            (Request::Update { object, part, dry_run }, old) => {
                return self.write(resource, object, old.cloned(), part, dry_run);
            }
            (Request::Get { .. }, Some(stored)) => stored.clone(),
            (Request::Table { .. }, Some(stored)) => {
                let columns = strategy.columns().into_iter();
                let columns = columns
                    .map(|c| json!({"name": c.name, "type": c.kind, "format": c.format, "priority": c.priority}));
                json!({"columnDefinitions": columns.collect::<Value>(), "rows": [{"cells": strategy.cells(stored, NOW.parse().unwrap())}]})
            }
            (Request::Delete { .. }, _) => self
                .stored
                .remove(&key)
                .filter(|_| strategy.returns_deleted_object())
                .unwrap_or(json!({"kind": "Status"})),
        };
        Reply { body, warned: false }
    }
}

impl Local {
    fn write(
        &mut self,
        resource: &Resource,
        object: &Value,
        old: Option<Value>,
        part: Option<&str>,
        dry_run: bool,
    ) -> Reply {
        let (ty, mut object) = (
            resource.strategy.own_type().or(schema::builtin(&resource.api_version(), &resource.kind)).unwrap(),
            object.clone(),
        );
        if json::normalize(ty, &mut object) != Ok(Vec::new()) {
            return failure(400, Vec::new());
        }
        resource.default(&mut object);
        (object["metadata"]["uid"], object["metadata"]["creationTimestamp"]) = ("a-uid".into(), NOW.into());
        if resource.namespaced {
            object["metadata"]["namespace"] = "default".into();
        }
        let write = Write {
            old: old.as_ref(),
            part,
            now: NOW.parse().unwrap(),
            user: "someone",
            uid: "",
            groups: &[],
            extra: &Default::default(),
        };
        let mut warnings = resource.prepare(&mut object, &write);
        if resource.kind == "Service" && object["spec"]["type"] != "ExternalName" {
            allocate(&mut object["spec"]);
        }
        assert_eq!(json::normalize(ty, &mut object), Ok(Vec::new()));

        let report = resource.validate(&object, &write);
        if !report.errors.is_empty() {
            return failure(
                422,
                report
                    .errors
                    .iter()
                    .map(|error| json!({"field": error.field, "reason": error.problem.reason(), "message": error.message()}))
                    .collect(),
            );
        }
        if let Some(view) = resource.view {
            object = (view.from_stored)((view.to_stored)(object));
        }
        if !dry_run {
            self.stored.insert((resource.plural.clone(), object.text("metadata.name").to_owned()), object.clone());
        }
        warnings.extend(report.warnings);
        // A warning that names Coracle is about what it does not do, and so has no counterpart upstream.
        let warned =
            resource.strategy.deprecation().is_some() || warnings.iter().any(|warning| !warning.contains("Coracle"));
        Reply { body: object, warned }
    }
}

/// Gives out what upstream gives out in a dry run.
fn allocate(spec: &mut Value) {
    if spec.get("clusterIP").is_none() && spec.get("clusterIPs").is_none() && spec["ipFamilies"][0] == "IPv4" {
        (spec["clusterIP"], spec["clusterIPs"]) = (json!("10.96.0.0"), json!(["10.96.0.0"]));
    }
    let is_balanced = spec["type"] == "LoadBalancer";
    if is_balanced && spec["externalTrafficPolicy"] == "Local" && spec.get("healthCheckNodePort").is_none() {
        spec["healthCheckNodePort"] = 30000.into();
    }
    if spec["type"] == "NodePort" || is_balanced && spec["allocateLoadBalancerNodePorts"] == true {
        for port in spec["ports"].as_array_mut().into_iter().flatten().filter(|port| port.get("nodePort").is_none()) {
            port["nodePort"] = 30000.into();
        }
    }
}

//! Discovery, in its legacy form of one document per group and version, and aggregated.

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::Server;
use crate::catalog::{Group, Served};
use crate::error::Error;
use crate::http::media::{self, Media};
use crate::http::reply::{self, Reply};
use crate::subresources::describe;

const AGGREGATED: [&str; 3] = ["apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList"];
const AGGREGATED_TYPE: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub fn serve(server: &Server, path: &[&str], headers: &HeaderMap) -> Result<Reply, Error> {
    let (core, named): (Vec<_>, Vec<_>) = server.catalog.groups().into_iter().partition(|(name, _)| name.is_empty());
    let chosen = media::negotiate(headers, |offer| match (offer.media()?, offer.conversion) {
        (Media::Json, AGGREGATED) if matches!(path, ["api" | "apis"]) => Some(None),
        (media, ["", "", ""]) => Some(Some(media)),
        _ => None,
    })?;
    let Some(media) = chosen else {
        let items: Value = if path == ["api"] { core } else { named }.iter().map(aggregated).collect();
        let list =
            json!({"kind": AGGREGATED[2], "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
        return Ok(reply::bytes(AGGREGATED_TYPE, list.to_string()));
    };
    let find = |name: &str| core.iter().chain(&named).find(|(own, _)| *own == name).ok_or_else(Error::no_route);
    let (kind, mut document) = match *path {
        [""] => return reply::value(StatusCode::OK, Media::PrettyJson, &json!({"paths": paths(&named)})),
        ["api"] => {
            let address = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": server.config.advertised().to_string()});
            ("APIVersions", json!({"versions": ["v1"], "serverAddressByClientCIDRs": [address]}))
        }
        ["apis"] => ("APIGroupList", json!({"groups": named.iter().map(group).collect::<Value>()})),
        ["apis", name] => ("APIGroup", group(find(name)?)),
        ["api", version] => ("APIResourceList", resources(find("")?, version)?),
        ["apis", name, version] => ("APIResourceList", resources(find(name)?, version)?),
        _ => return Err(Error::no_route()),
    };
    (document["kind"], document["apiVersion"]) = (kind.into(), "v1".into());
    reply::value(StatusCode::OK, media, &document)
}

fn paths(groups: &[Group]) -> Vec<String> {
    let fixed = "/.well-known/openid-configuration /api /api/v1 /apis /healthz /livez /metrics /openapi/v2 /openapi/v3 \
                 /openid/v1/jwks /readyz /version";
    let mut paths: Vec<_> = fixed.split(' ').map(String::from).collect();
    for (name, versions) in groups {
        paths.push(format!("/apis/{name}"));
        paths.extend(versions.iter().map(|(version, _)| format!("/apis/{name}/{version}")));
    }
    paths.sort();
    paths
}

fn group((name, versions): &Group) -> Value {
    let describe = |(version, _): &(&str, _)| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions: Value = versions.iter().map(describe).collect();
    json!({"name": name, "preferredVersion": versions[0], "versions": versions})
}

fn resources((_, versions): &Group, version: &str) -> Result<Value, Error> {
    let (_, all) = versions.iter().find(|(own, _)| *own == version).ok_or_else(Error::no_route)?;
    let mut entries = Vec::new();
    for served @ Served { resource, .. } in all {
        let entry = |name: &str, singular: &str, kind: &str| json!({"name": name, "singularName": singular, "namespaced": resource.namespaced, "kind": kind});
        entries.push(with_names_and_verbs(served, entry(&resource.plural, &resource.singular, &resource.kind)));
        for subresource in resource.subresources.iter().map(|&subresource| describe(resource, subresource)) {
            let mut entry = entry(&format!("{}/{}", resource.plural, subresource.name), "", subresource.kind);
            entry["verbs"] = subresource.verbs.into();
            if let Some((group, version)) = subresource.group_version {
                (entry["group"], entry["version"]) = (group.into(), version.into());
            }
            entries.push(entry);
        }
    }
    entries.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    Ok(json!({"groupVersion": all.first().map(|served| &served.api_version), "resources": entries}))
}

fn aggregated((name, versions): &Group) -> Value {
    let resource = |served: &&Served| {
        let resource = &served.resource;
        let response = |group_version: Option<(&str, &str)>, kind: &str| {
            let (group, version) = group_version.unwrap_or((&resource.group, &resource.version));
            json!({"group": group, "version": version, "kind": kind})
        };
        let mut entry = json!({
            "resource": resource.plural,
            "responseKind": response(None, &resource.kind),
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "singularResource": resource.singular,
        });
        let subresources = resource.subresources.iter().map(|&own| describe(resource, own)).map(|own| {
            json!({"subresource": own.name, "responseKind": response(own.group_version, own.kind), "verbs": own.verbs})
        });
        if !resource.subresources.is_empty() {
            entry["subresources"] = subresources.collect();
        }
        with_names_and_verbs(served, entry)
    };
    let version = |(version, all): &(&str, Vec<&Served>)| json!({"version": version, "resources": all.iter().map(resource).collect::<Value>(), "freshness": "Current"});
    let metadata = if name.is_empty() { json!({}) } else { json!({"name": name}) };
    json!({"metadata": metadata, "versions": versions.iter().map(version).collect::<Value>()})
}

fn with_names_and_verbs(Served { resource, .. }: &Served, mut entry: Value) -> Value {
    entry["verbs"] = resource.verbs.iter().map(|verb| verb.name()).collect();
    for (member, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        if !names.is_empty() {
            entry[member] = names[..].into();
        }
    }
    entry
}

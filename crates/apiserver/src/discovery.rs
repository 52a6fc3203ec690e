//! Discovery, in its legacy form of one document per group and version, and aggregated.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_kinds::custom::version_rank;
use coracle_kinds::{Edit, Read};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::Server;
use crate::aggregation::{Api, Description, registration};
use crate::catalog::Served;
use crate::error::Error;
use crate::http::media::{self, Media};
use crate::http::reply::{self, Reply};
use crate::subresources::describe;

const AGGREGATED: [&str; 3] = ["apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList"];
const AGGREGATED_TYPE: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Its name, and its versions, the preferred one first.
type Group = (String, Vec<Version>);

struct Version {
    name: String,
    /// Of its group, and of itself within that. The higher comes first.
    priorities: (i64, i64),
    source: Source,
}

enum Source {
    Local(Vec<Arc<Served>>),
    /// `None` while it does not answer.
    Remote(Option<Arc<Description>>),
}

pub fn serve(server: &Server, path: &[&str], headers: &HeaderMap) -> Result<Reply, Error> {
    let is_wanted = |group: &str| match path {
        ["api", ..] => group.is_empty(),
        ["apis", name, ..] => group == *name,
        _ => true,
    };
    let (core, named): (Vec<_>, Vec<_>) = groups(server, &is_wanted).into_iter().partition(|(name, _)| name.is_empty());
    let chosen = media::negotiate(headers, |offer| match (offer.media()?, offer.conversion) {
        (Media::Json, AGGREGATED) if matches!(path, ["api" | "apis"]) => Some(None),
        (media, ["", "", ""]) => Some(Some(media)),
        _ => None,
    })?;
    let Some(media) = chosen else {
        let mut list = json!({"kind": AGGREGATED[2], "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}});
        list["items"] = if path == ["api"] { core } else { named }.iter().map(aggregated).collect();
        return Ok(reply::bytes(AGGREGATED_TYPE, list.to_string()));
    };
    let find = |name: &str| core.iter().chain(&named).find(|(own, _)| own == name).ok_or_else(Error::no_route);
    let resources = |group: &str, version: &str| {
        let found = find(group)?.1.iter().find(|own| own.name == version).and_then(Version::resources);
        let name = format!("{group}/{version}");
        Ok::<_, Error>(
            json!({"groupVersion": name.trim_start_matches('/'), "resources": found.ok_or_else(Error::no_route)?}),
        )
    };
    let (kind, mut document) = match *path {
        [""] => return reply::value(StatusCode::OK, Media::PrettyJson, &json!({"paths": paths(&named)})),
        ["api"] => {
            let address = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": server.config.advertised().to_string()});
            ("APIVersions", json!({"versions": ["v1"], "serverAddressByClientCIDRs": [address]}))
        }
        ["apis"] => ("APIGroupList", json!({"groups": named.iter().map(group).collect::<Value>()})),
        ["apis", name] => ("APIGroup", group(find(name)?)),
        ["api", version] => ("APIResourceList", resources("", version)?),
        ["apis", name, version] => ("APIResourceList", resources(name, version)?),
        _ => return Err(Error::no_route()),
    };
    (document["kind"], document["apiVersion"]) = (kind.into(), "v1".into());
    reply::value(StatusCode::OK, media, &document)
}

fn groups(server: &Server, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Group> {
    let mut local = BTreeMap::<_, Vec<_>>::new();
    for served in server.catalog.everything(&server.cache).into_iter().filter(|it| is_wanted(&it.resource.group)) {
        local.entry((served.resource.group.clone(), served.resource.version.clone())).or_default().push(served);
    }
    let mut versions = BTreeMap::new();
    for ((group, name), all) in local {
        let built_in = registration::BUILT_IN.iter().find(|row| (row.0, row.1) == (&*group, &*name));
        let priorities = built_in.map_or(registration::CUSTOM, |row| row.2);
        versions.insert((group, name.clone()), Version { name, priorities, source: Source::Local(all) });
    }
    for api in Api::all(server).into_iter().filter(|api| is_wanted(api.group())) {
        let (key, name) = ((api.group().to_owned(), api.version().to_owned()), api.version().to_owned());
        let priorities = (api.object.int("spec.groupPriorityMinimum"), api.object.int("spec.versionPriority"));
        if api.is_remote() {
            versions.insert(key, Version { name, priorities, source: Source::Remote(api.description(server)) });
        } else if let Some(version) = versions.get_mut(&key) {
            version.priorities = priorities;
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    versions.into_iter().for_each(|((group, _), version)| groups.entry(group).or_default().push(version));
    for all in groups.values_mut() {
        all.sort_by(|a, b| (b.priorities.1, version_rank(&b.name)).cmp(&(a.priorities.1, version_rank(&a.name))));
    }
    // Equals stay in the order of their names.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, versions)| Reverse(versions.iter().map(|version| version.priorities.0).max()));
    groups
}

fn paths(groups: &[Group]) -> Vec<String> {
    let fixed = "/.well-known/openid-configuration /api /api/v1 /apis /healthz /livez /metrics /openapi/v2 /openapi/v3 \
                 /openid/v1/jwks /readyz /version";
    let mut paths: Vec<_> = fixed.split(' ').map(String::from).collect();
    for (name, versions) in groups {
        paths.push(format!("/apis/{name}"));
        paths.extend(versions.iter().map(|version| format!("/apis/{name}/{}", version.name)));
    }
    paths.sort();
    paths
}

fn group((name, versions): &Group) -> Value {
    let describe = |it: &Version| json!({"groupVersion": format!("{name}/{}", it.name), "version": it.name});
    let versions: Value = versions.iter().map(describe).collect();
    json!({"name": name, "preferredVersion": versions[0], "versions": versions})
}

impl Version {
    /// As an APIResourceList has them, each subresource after its resource.
    fn resources(&self) -> Option<Vec<Value>> {
        let mut entries: Vec<_> = match &self.source {
            Source::Local(all) => all.iter().flat_map(|served| entries(served)).collect(),
            Source::Remote(description) => description.as_ref()?.resources.list("").to_vec(),
        };
        entries.sort_by(|a, b| a.text("name").split('/').cmp(b.text("name").split('/')));
        Some(entries)
    }
}

fn entries(Served { resource, .. }: &Served) -> Vec<Value> {
    let entry = |name: &str, singular: &str, kind: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": resource.namespaced, "kind": kind, "verbs": verbs});
    let verbs = Vec::from_iter(resource.verbs.iter().map(|verb| verb.name()));
    let mut own = entry(&resource.plural, &resource.singular, &resource.kind, &verbs);
    for (member, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        own.set(member, (!names.is_empty()).then_some(&names[..]));
    }
    let subresources = resource.subresources.iter().map(|&subresource| describe(resource, subresource)).map(|it| {
        let mut entry = entry(&format!("{}/{}", resource.plural, it.name), "", it.kind, it.verbs);
        if let Some((group, version)) = it.group_version {
            (entry["group"], entry["version"]) = (group.into(), version.into());
        }
        entry
    });
    [own].into_iter().chain(subresources).collect()
}

fn aggregated((name, versions): &Group) -> Value {
    let version = |version: &Version| {
        let Some(entries) = version.resources() else { return json!({"version": version.name, "freshness": "Stale"}) };
        let mut described = json!({"version": version.name, "freshness": "Current"});
        let families = entries.chunk_by(|a, b| parent(a) == parent(b));
        described["resources"] = families.map(|family| nested(name, &version.name, family)).collect();
        described
    };
    let mut group = json!({"metadata": if name.is_empty() { json!({}) } else { json!({"name": name}) }});
    group["versions"] = versions.iter().map(version).collect();
    group
}

fn parent(entry: &Value) -> &str {
    entry.text("name").split('/').next().unwrap_or_default()
}

/// A resource with its subresources. The APIs for metrics have subresources without their resource.
fn nested(group: &str, version: &str, entries: &[Value]) -> Value {
    let response = |entry: &Value| {
        let (group, version) = entry["version"].as_str().map_or((group, version), |own| (entry.text("group"), own));
        json!({"group": group, "version": version, "kind": entry.text("kind")})
    };
    let mut resource = json!({
        "resource": parent(&entries[0]),
        "responseKind": {"group": "", "version": "", "kind": ""},
        "scope": if entries[0].flag("namespaced") { "Namespaced" } else { "Cluster" },
        "singularResource": entries[0].text("singularName"),
        "verbs": [],
    });
    let mut subresources = Vec::new();
    for entry in entries {
        if let Some((_, name)) = entry.text("name").split_once('/') {
            subresources
                .push(json!({"subresource": name, "responseKind": response(entry), "verbs": entry.list("verbs")}));
        } else {
            (resource["responseKind"], resource["verbs"]) = (response(entry), entry.list("verbs").into());
            ["shortNames", "categories"].iter().for_each(|names| resource.copy(names, entry));
        }
    }
    resource.set("subresources", (!subresources.is_empty()).then_some(subresources));
    resource
}

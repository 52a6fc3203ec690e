//! Applying manifests, as `kubectl apply --server-side` would.

use std::path::{Path, PathBuf};
use std::{fs, io};

use coracle_client::{ApplyOptions, Clientset, DynamicObject, Error, InformerFactory, Key};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

/// Why manifests were not all applied. Those before the bad one stay.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    /// The text is not YAML or JSON.
    #[error("{0}")]
    Syntax(String),
    /// An object was not accepted.
    #[error("{object}: {error}")]
    Refused {
        /// Its kind and name.
        object: String,
        /// What the server said.
        error: Error,
    },
    /// A file or folder cannot be read.
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    /// The error is in this file.
    #[error("{0:?}: {1}")]
    InFile(PathBuf, Box<ApplyError>),
}

/// Tests mostly see it through `unwrap`.
impl std::fmt::Debug for ApplyError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self}")
    }
}

pub async fn apply_path(client: &Clientset, path: &Path) -> Result<Vec<DynamicObject>, ApplyError> {
    let mut applied = Vec::new();
    for file in files(path).map_err(|error| ApplyError::InFile(path.into(), Box::new(error.into())))? {
        let objects = async { apply(client, &fs::read(&file)?).await }.await;
        applied.extend(objects.map_err(|error| ApplyError::InFile(file, error.into()))?);
    }
    Ok(applied)
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml" || ending == "json"));
    files.sort();
    Ok(files)
}

pub async fn apply(client: &Clientset, text: &[u8]) -> Result<Vec<DynamicObject>, ApplyError> {
    let documents = coracle_api::yaml::parse_all(text).map_err(|error| ApplyError::Syntax(error.to_string()))?;
    let objects = documents.iter().flat_map(|document| match document.value["items"].as_array() {
        Some(items) if document.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => &items[..],
        _ => std::slice::from_ref(&document.value),
    });
    let mut applied = Vec::new();
    for (number, object) in (1..).zip(Vec::from_iter(objects)) {
        let known_as = object["kind"].as_str().zip(object["metadata"]["name"].as_str());
        let known_as = known_as.map_or(format!("object {number}"), |(kind, name)| format!("{kind} {name:?}"));
        applied.push(apply_one(client, object).await.map_err(|error| ApplyError::Refused { object: known_as, error })?);
    }
    Ok(applied)
}

async fn apply_one(client: &Clientset, object: &Value) -> Result<DynamicObject, Error> {
    let required = |pointer: &str| {
        let missing = || Error::Request(format!("it has no {}", pointer[1..].replace('/', ".")));
        object.pointer(pointer).and_then(Value::as_str).ok_or_else(missing)
    };
    let (api_version, kind, name) = (required("/apiVersion")?, required("/kind")?, required("/metadata/name")?);
    let resource = client.discovery().resolve_kind(api_version, kind).await?;
    let namespace = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
    let objects = client.dynamic(&resource.gvr, if resource.namespaced { namespace } else { "" }).strict();
    let applied = objects.apply(name, object, &ApplyOptions::new("coracle-testing").force()).await?;
    if (api_version, kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition") {
        established(client, name).await?;
        client.discovery().refresh().await?;
    }
    Ok(applied)
}

async fn established(client: &Clientset, name: &str) -> Result<(), Error> {
    let verdict = |definition: &CustomResourceDefinition| {
        definition.status.as_ref()?.conditions.iter().flatten().find_map(|it| match (&*it.type_, &*it.status) {
            ("NamesAccepted", "False") => Some(Err(Error::Request(it.message.clone().unwrap_or_default()))),
            ("Established", "True") => Some(Ok(())),
            _ => None,
        })
    };
    let own = InformerFactory::new(client).fields(&format!("metadata.name={name}")).informer();
    own.wait_for_sync().await?;
    let judged = own.wait_until(&Key::new("", name), |found| found.is_none_or(|found| verdict(found).is_some())).await;
    judged.and_then(|definition| verdict(&definition)).unwrap_or(Ok(()))
}

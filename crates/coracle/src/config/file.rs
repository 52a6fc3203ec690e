//! The config file: YAML whose keys are the names of flags.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use coracle_api::{excerpt, yaml};
use serde_json::Value;

use super::{Given, Setting};

const LIMIT: u64 = 64 << 10;
/// Each is consent to one act. As a standing `server: true`, one would put the cluster's keys behind every join token.
const CONSENTS: [&str; 3] = ["server", "replace", "yes"];
/// What k3s has in its file of the same name, and ours for it.
const FROM_K3S: [(&str, &str); 4] = [
    ("cluster-cidr", "pod-cidr"),
    ("write-kubeconfig", "kubeconfig"),
    ("https-listen-port", "port"),
    ("datastore-endpoint", "etcd"),
];

pub fn read(path: &Path, known: &[String]) -> Result<Vec<Setting>> {
    let read = || {
        let mut text = String::new();
        File::open(path)?.take(LIMIT + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= LIMIT, "it is larger than {} KiB", LIMIT >> 10);
        parse(&text, known)
    };
    let settings = read().with_context(|| format!("cannot use the config file {path:?}"))?;
    Ok(settings.into_iter().map(|(name, value)| Setting { name, value, origin: format!("{path:?}") }).collect())
}

fn parse(text: &str, known: &[String]) -> Result<Vec<(String, Given)>> {
    let documents = yaml::parse_all(text.as_bytes())?;
    let document = match &documents[..] {
        [] => return Ok(Vec::new()),
        [only] => only,
        _ => bail!("it has several YAML documents; remove the --- between them"),
    };
    let fields = document.value.as_object().context("expected lines such as `port: 6443`")?;
    if let Some(key) = document.duplicates.first() {
        bail!("{:?} is given twice", excerpt(key));
    }
    let mut settings = Vec::new();
    for (key, value) in fields {
        ensure!(key != "server" || !value.is_string(), "a server's URL is given as join, not as server");
        ensure!(!CONSENTS.contains(&&**key), "{key} would hold for every run; give --{key} to the one that needs it");
        ensure!(known.contains(key), "no flag is named {:?}; {}", excerpt(key), hint(key, known));
        let given = given(value, &lines_of(key, text)).with_context(|| key.clone())?;
        settings.extend(given.map(|given| (key.clone(), given)));
    }
    Ok(settings)
}

fn hint(key: &str, known: &[String]) -> String {
    let key = excerpt(key).trim_start_matches('-').to_lowercase();
    let likeness = known.iter().map(|name| (strsim::jaro(&key, name), name));
    let nearest = likeness.filter(|(likeness, _)| *likeness > 0.8).max_by(|one, other| one.0.total_cmp(&other.0));
    let ours = FROM_K3S.iter().find(|(theirs, _)| *theirs == key).map(|(_, ours)| *ours);
    match ours.or(nearest.map(|(_, name)| name.as_str())) {
        Some(name) => format!("did you mean {name}?"),
        None => "`coracle up --help` lists most of them".into(),
    }
}

/// From the line that starts with `key` up to the next key's. The whole text if no line does, as in JSON, or for an alias.
fn lines_of(key: &str, text: &str) -> String {
    let mut lines = text.lines().skip_while(|line| !line.starts_with(&format!("{key}:")));
    let Some(first) = lines.next().filter(|line| !line.contains(": *")) else { return text.into() };
    Vec::from_iter([first].into_iter().chain(lines.take_while(|line| !line.starts_with(char::is_alphabetic))))
        .join("\n")
}

/// A map stands for a list of `KEY=VALUE`. `None` if the value is left out.
fn given(value: &Value, text: &str) -> Result<Option<Given>> {
    let each = |value: &Value| match value {
        Value::Array(items) => items.iter().map(|item| scalar(item, text)).collect(),
        value => scalar(value, text).map(|only| vec![only]),
    };
    Ok(Some(match value {
        Value::Null => return Ok(None),
        Value::Array(_) => Given::List(each(value)?),
        Value::Object(fields) => {
            let pairs = |(key, value)| Ok(Vec::from_iter(each(value)?.iter().map(|value| format!("{key}={value}"))));
            Given::List(fields.iter().map(pairs).collect::<Result<Vec<_>>>()?.concat())
        }
        Value::Bool(on) => Given::Switch(*on),
        value => Given::One(scalar(value, text)?.into()),
    }))
}

fn scalar(value: &Value, text: &str) -> Result<String> {
    match value {
        Value::String(path) if path.starts_with("~/") => bail!("only a shell knows ~; give the whole path"),
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => {
            // YAML reads 010 as 8, 1.10 as 1.1 and no as false.
            let read = value.to_string();
            let is_as_written = text.split(|it: char| it.is_whitespace() || ",:[]{}".contains(it)).any(|it| it == read);
            ensure!(is_as_written, "YAML reads a value here as {read}; put it in quotes");
            Ok(read)
        }
        _ => bail!("expected a value, a list of values, or a map of those"),
    }
}

//! Which entries of a user's kubeconfigs change. Pure.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::kubeconfig::{CLUSTER, USER, entries};

const AUTHORITY: &str = "certificate-authority-data";

/// The cluster, its administrator and their context, under the names that they are to have.
pub struct Entries([Entry; 3]);

struct Entry {
    /// The key of its fields. That of its list is the plural.
    kind: &'static str,
    name: String,
    fields: Value,
}

pub struct Outcome {
    /// The place in the list of the file that has the user.
    pub user_is_in: usize,
    pub is_current: bool,
}

impl Entries {
    /// `source` is the kubeconfig that a server has written.
    pub fn of(source: &Value, name: &str) -> Result<Self> {
        let take = |kind: &'static str, own: &str, name: String| {
            let found = entries(source, &format!("{kind}s")).iter().find(|entry| entry["name"] == own);
            let fields = found.map(|entry| entry[kind].clone()).filter(Value::is_object);
            anyhow::Ok(Entry { kind, name, fields: fields.with_context(|| format!("it has no {kind} {own}"))? })
        };
        let (cluster, user) = (take("cluster", CLUSTER, name.into())?, take("user", USER, format!("{name}-admin"))?);
        let context = Entry { kind: "context", name: name.into(), fields: json!({"cluster": name, "user": user.name}) };
        Ok(Self([cluster, user, context]))
    }

    /// As with kubectl, the first file that has a name counts. What none has goes into `files[default]`.
    pub fn merge(&self, files: &mut [Value], default: usize, replace: bool) -> Result<Outcome> {
        let [cluster, user, context] = &self.0;
        let found = self.0.each_ref().map(|entry| entry.find(files));
        let [old_cluster, _, old_context] = found.map(|found| found.map(|(_, entry)| entry));
        let mut contexts = files.iter().flat_map(|file| entries(file, "contexts")).map(|entry| &entry["context"]);
        // Only the authority tells a cluster from another: its address may have changed, or be a tunnel's.
        let is_our_cluster = old_cluster.is_some_and(|old| old["cluster"][AUTHORITY] == cluster.fields[AUTHORITY]);
        let is_our_context = old_context.is_some_and(|old| old["context"]["cluster"] == cluster.name)
            && (is_our_cluster || old_cluster.is_none());
        let is_shared = contexts.any(|other| other["user"] == user.name && other["cluster"] != cluster.name);
        ensure!(!is_shared, "a context of another cluster has the user {}; give another --name", user.name);
        let is_ours = [is_our_cluster, is_our_cluster || is_our_context, is_our_context];
        let places = found.map(|found| found.map(|(place, _)| place));

        for ((entry, place), is_ours) in self.0.iter().zip(places).zip(is_ours) {
            if place.is_some() && !is_ours && !replace {
                let Entry { kind, name, .. } = entry;
                bail!(
                    "there is another {kind} named {name}; give another --name, or --replace if it is of no more use"
                );
            }
            entry.put(&mut files[place.unwrap_or(default)], is_ours)?;
        }
        let current = files.iter().find_map(|file| file["current-context"].as_str().filter(|name| !name.is_empty()));
        let is_current = current.is_none_or(|current| current == context.name);
        if current.is_none() {
            files[default]["current-context"] = context.name.as_str().into();
        }
        Ok(Outcome { user_is_in: places[1].unwrap_or(default), is_current })
    }
}

impl Entry {
    fn list(&self) -> String {
        format!("{}s", self.kind)
    }

    fn find<'a>(&self, files: &'a [Value]) -> Option<(usize, &'a Value)> {
        let within = |file: &'a Value| entries(file, &self.list()).iter().find(|entry| entry["name"] == self.name);
        files.iter().enumerate().find_map(|(place, file)| Some((place, within(file)?)))
    }

    /// An entry that `is_ours` keeps what the user has added, such as a namespace.
    fn put(&self, file: &mut Value, is_ours: bool) -> Result<()> {
        let list = &mut file[self.list()];
        if list.is_null() {
            *list = json!([]);
        }
        let list = list.as_array_mut().with_context(|| format!("{} is not a list", self.list()))?;
        let Some(entry) = list.iter_mut().find(|entry| entry["name"] == self.name) else {
            list.push(json!({"name": self.name, self.kind: self.fields}));
            return Ok(());
        };
        let Some(kept) = entry[self.kind].as_object_mut().filter(|_| is_ours) else {
            entry[self.kind] = self.fields.clone();
            return Ok(());
        };
        for (key, value) in self.fields.as_object().into_iter().flatten() {
            // kubectl refuses an entry that has both a file and its content.
            key.strip_suffix("-data").and_then(|file| kept.remove(file));
            kept.insert(key.clone(), value.clone());
        }
        Ok(())
    }
}

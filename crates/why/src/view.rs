//! All that has been read from the cluster, and the questions that are still open. Nothing is read twice.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use coracle_api::pod::Resources;
use jiff::Timestamp;
use serde_json::Value;

use crate::fields::{Fields, happened, unqualified};
use crate::{veil, words};

/// A kind is written as [`Fields::kind`] gives it. An empty namespace stands for none, or for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Get { kind: String, namespace: String, name: String },
    List { kind: String, namespace: String },
    Log { namespace: String, pod: String, container: String, previous: bool },
    SecretValues { namespace: String },
}

#[derive(Clone, Debug)]
pub enum Failure {
    Forbidden,
    Failed(String),
}

/// Why a question has no answer.
#[derive(Clone, Debug)]
pub struct Unseen {
    pub is_forbidden: bool,
    pub sentence: String,
}

/// A kind that the server has.
#[derive(Clone, Debug)]
pub struct Served {
    pub kind: String,
    pub is_namespaced: bool,
    /// Its objects are stored, and so can be owned or stuck. Metrics and reviews are not.
    pub is_stored: bool,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub objects: Vec<Value>,
    /// A log's lines, or the texts that would give a Secret's values away.
    pub texts: Vec<String>,
    /// Positions by an owner's uid, by the uid that an event is about, and by `label=value`.
    index: OnceCell<HashMap<String, Vec<usize>>>,
}

impl Answer {
    pub fn of(objects: Vec<Value>) -> Self {
        Self { objects, ..Self::default() }
    }

    /// A Secret keeps its keys alone, so no judge can print a value by mistake.
    pub fn of_one(mut object: Value) -> Self {
        let texts = if object.kind() == "Secret" { veil::take_values(&mut object, true) } else { Vec::new() };
        Self { texts, ..Self::of(vec![object]) }
    }

    pub fn of_secrets(secrets: Vec<Value>) -> Self {
        Self::of_texts(secrets.into_iter().flat_map(|mut it| veil::take_values(&mut it, false)).collect())
    }

    pub fn of_texts(texts: Vec<String>) -> Self {
        Self { texts, ..Self::default() }
    }

    fn under(&self, key: &str) -> Vec<&Value> {
        let index = self.index.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for (position, object) in self.objects.iter().enumerate() {
                let references = object.items("metadata.ownerReferences").iter().chain(object.get("involvedObject"));
                let labels = object.map("metadata.labels").into_iter().map(|(key, value)| format!("{key}={value}"));
                for key in references.map(|it| it.text("uid").to_owned()).chain(labels) {
                    index.entry(key).or_default().push(position);
                }
            }
            index
        });
        index.get(key).into_iter().flatten().map(|&position| &self.objects[position]).collect()
    }

    pub fn owned_by(&self, owner: &Value) -> Vec<&Value> {
        self.under(owner.uid())
    }

    /// Those that have all of these labels, of which there must be one at least.
    pub fn labelled(&self, labels: &BTreeMap<&str, &str>) -> Vec<&Value> {
        let by_each = labels.iter().map(|(key, value)| self.under(&format!("{key}={value}")));
        let mut found = by_each.min_by_key(Vec::len).unwrap_or_default();
        found.retain(|it| labels.iter().all(|(key, value)| it.at("metadata.labels")[key] == *value));
        found
    }
}

pub struct View {
    pub now: Timestamp,
    pub served: Vec<Served>,
    /// What the pods on each node request. It is summed once, however many pods wait for room.
    pub requested: OnceCell<BTreeMap<String, Resources>>,
    answers: BTreeMap<Question, Result<Answer, Failure>>,
    open: RefCell<BTreeSet<Question>>,
    gaps: RefCell<BTreeSet<String>>,
}

impl View {
    pub fn new(served: Vec<Served>, now: Timestamp) -> Self {
        let (requested, answers, open, gaps) = Default::default();
        Self { now, served, requested, answers, open, gaps }
    }

    /// What was asked and has no answer yet. A judgement counts only if this is empty after it.
    pub fn take_questions(&self) -> BTreeSet<Question> {
        self.open.take()
    }

    /// What the judges wanted to see since the last call, and could not.
    pub fn take_gaps(&self) -> Vec<String> {
        self.gaps.take().into_iter().collect()
    }

    pub fn learn(&mut self, answers: impl IntoIterator<Item = (Question, Result<Answer, Failure>)>) {
        self.answers.extend(answers);
    }

    fn ask(&self, question: Question) -> Result<&Answer, Unseen> {
        let failure = match self.answers.get(&question) {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(failure)) => failure,
            None => {
                self.open.borrow_mut().insert(question);
                return Err(Unseen { is_forbidden: false, sentence: String::new() });
            }
        };
        let (deed, namespace) = match &question {
            Question::Get { kind, namespace, name } => (format!("get {} {name:?}", unqualified(kind)), namespace),
            Question::List { kind, namespace } => (format!("list {}", words::plural(kind)), namespace),
            Question::Log { namespace, .. } => ("read the log (pods/log)".into(), namespace),
            Question::SecretValues { namespace } => ("list secrets".into(), namespace),
        };
        let deed = if namespace.is_empty() { deed } else { format!("{deed} in namespace {namespace}") };
        let unseen = match failure {
            Failure::Forbidden => Unseen { is_forbidden: true, sentence: format!("You are forbidden to {deed}.") },
            Failure::Failed(why) => {
                Unseen { is_forbidden: false, sentence: format!("Could not {deed}: {}.", words::quote(why)) }
            }
        };
        self.gaps.borrow_mut().insert(unseen.sentence.clone());
        Err(unseen)
    }

    /// For reads whose failure is not worth a word.
    pub fn quietly<T>(&self, read: impl FnOnce() -> T) -> T {
        let before = self.gaps.take();
        let outcome = read();
        self.gaps.replace(before);
        outcome
    }

    pub fn find(&self, kind: &str) -> Option<&Served> {
        self.served.iter().find(|it| it.kind == kind)
    }

    fn scope(&self, kind: &str, namespace: &str) -> String {
        if self.find(kind).is_some_and(|it| !it.is_namespaced) { String::new() } else { namespace.into() }
    }

    pub fn one(&self, kind: &str, namespace: &str, name: &str) -> Result<&Answer, Unseen> {
        self.ask(Question::Get { kind: kind.into(), namespace: self.scope(kind, namespace), name: name.into() })
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<&Value>, Unseen> {
        Ok(self.one(kind, namespace, name)?.objects.first())
    }

    /// Secrets and ConfigMaps are listed without their data.
    pub fn list(&self, kind: &str, namespace: &str) -> Result<&Answer, Unseen> {
        self.ask(Question::List { kind: kind.into(), namespace: self.scope(kind, namespace) })
    }

    /// Those that can be read, for a hint.
    pub fn any(&self, kind: &str, namespace: &str) -> &[Value] {
        self.quietly(|| self.list(kind, namespace)).map_or(&[], |answer| &answer.objects)
    }

    /// The lists of every stored kind in a namespace, or with none in the whole cluster.
    pub fn everything(&self, namespace: &str) -> Vec<&Answer> {
        let is_wanted = |it: &&Served| {
            let is_event = matches!(&*it.kind, "Event" | "Event.events.k8s.io");
            it.is_stored && !is_event && (it.is_namespaced || namespace.is_empty())
        };
        let (mut lists, mut forbidden, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for Served { kind, .. } in self.served.iter().filter(is_wanted) {
            match self.quietly(|| self.ask(Question::List { kind: kind.clone(), namespace: namespace.into() })) {
                Ok(list) => lists.push(list),
                Err(unseen) if unseen.is_forbidden => forbidden.push(words::plural(kind)),
                Err(_) => failed.push(words::plural(kind)),
            }
        }
        for (kinds, lead) in [(forbidden, "You are forbidden to"), (failed, "Could not")] {
            if !kinds.is_empty() {
                self.gaps.borrow_mut().insert(format!("{lead} list {}.", words::some(kinds)));
            }
        }
        lists
    }

    /// The events about an object, the latest first. They expire, so none proves nothing.
    pub fn events(&self, object: &Value) -> Vec<&Value> {
        let namespace = if object.namespace().is_empty() { "default" } else { object.namespace() };
        // A node knows its static pods by uids of its own.
        let uid = object.annotation("kubernetes.io/config.mirror").unwrap_or(object.uid());
        let mut events = self.list("Event", namespace).map(|all| all.under(uid)).unwrap_or_default();
        events.sort_by_cached_key(|event| happened(event));
        events.reverse();
        events
    }

    /// The latest event with one of these reasons.
    pub fn event(&self, object: &Value, reasons: &[&str]) -> Option<&Value> {
        self.events(object).into_iter().find(|event| reasons.contains(&event.text("reason")))
    }

    pub fn log(&self, pod: &Value, container: &str, previous: bool) -> Result<&[String], Unseen> {
        let (namespace, pod) = (pod.namespace().into(), pod.name().into());
        Ok(&self.ask(Question::Log { namespace, pod, container: container.into(), previous })?.texts)
    }

    /// What would give away the Secrets of one namespace, if they can be listed.
    pub fn secret_values(&self, namespace: &str) -> &[String] {
        let ask = || self.ask(Question::SecretValues { namespace: namespace.into() }).ok();
        (!namespace.is_empty()).then(|| self.quietly(ask)).flatten().map_or(&[], |answer| &answer.texts)
    }

    /// Seconds since then, or 0 if that is not known.
    pub fn since(&self, time: Option<Timestamp>) -> i64 {
        time.map_or(0, |time| self.now.as_second() - time.as_second())
    }
}

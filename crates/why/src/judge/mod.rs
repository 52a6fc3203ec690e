//! From objects, events and the time to findings, with one file for each kind of subject. Nothing here does I/O.
//!
//! A judge rests on the fields, conditions and reasons that upstream has. Since events expire, it works a cause out
//! from the objects where it can.

mod autoscaler;
mod claim;
mod container;
mod cron_job;
mod daemon_set;
mod deletion;
mod deployment;
mod ingress;
mod job;
mod namespace;
mod node;
mod other;
mod pod;
mod pods;
mod probe;
pub mod references;
mod refusal;
mod replica_set;
mod scheduling;
mod service;
mod stateful_set;

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Deref;

use jiff::Timestamp;
use serde_json::Value;

use crate::fields::{Fields, unqualified};
use crate::finding::{Cause, Finding};
use crate::report::{Body, Report};
use crate::veil::Veil;
use crate::view::View;
use crate::words;

type Judge = fn(&Case, &Value) -> Finding;

/// Any other kind is judged by its conditions, and by what it owns.
const JUDGES: [(&str, Judge); 14] = [
    ("Deployment.apps", deployment::judge),
    ("StatefulSet.apps", stateful_set::judge),
    ("DaemonSet.apps", daemon_set::judge),
    ("ReplicaSet.apps", replica_set::judge),
    ("ReplicationController", replica_set::judge),
    ("CronJob.batch", cron_job::judge),
    ("Job.batch", job::judge),
    ("Pod", pod::judge),
    ("PersistentVolumeClaim", claim::judge),
    ("Service", service::judge),
    ("Ingress.networking.k8s.io", ingress::judge),
    ("HorizontalPodAutoscaler.autoscaling", autoscaler::judge),
    ("PersistentVolume", claim::judge_volume),
    ("Node", node::judge),
];

const DEPTH: usize = 12;
/// The most children of one finding.
const BREADTH: usize = 5;
/// After this many seconds, what has no reason to wait is no longer said to be starting.
const PATIENCE: i64 = 300;

/// The inquiry into one subject.
pub struct Case<'a> {
    view: &'a View,
    /// A list shows no logs, so it reads none.
    wants_logs: bool,
    /// The uids from the subject down to the object at hand.
    path: RefCell<Vec<String>>,
    /// Those that were reached as dependents. Owners can form any graph, and each is followed once.
    followed: RefCell<HashSet<String>>,
}

impl Deref for Case<'_> {
    type Target = View;

    fn deref(&self) -> &View {
        self.view
    }
}

/// Judges the object of this kind and name, or with none the whole namespace.
pub fn report(view: &View, namespace: &str, subject: Option<(&str, &str)>) -> Report {
    let body = match subject {
        None => namespace::survey(view, namespace),
        Some((kind, name)) => match view.get(kind, namespace, name) {
            Ok(Some(object)) => Body::One(Case::new(view, true).judge(object).into()),
            Ok(None) => Body::Failure(format!("{} {}", unqualified(kind), absence(view, kind, namespace, name))),
            Err(unseen) => Body::Failure(unseen.sentence),
        },
    };
    Report { body, gaps: view.take_gaps() }
}

/// `"wbe" does not exist in namespace shop. Did you mean "web"?`
fn absence(view: &View, kind: &str, namespace: &str, name: &str) -> String {
    let is_namespaced = view.find(kind).is_none_or(|it| it.is_namespaced);
    let place = if is_namespaced { format!(" in namespace {namespace}") } else { String::new() };
    let near = words::suggest(name, view.any(kind, namespace).iter().map(Fields::name));
    format!("{name:?} does not exist{place}.{near}")
}

impl<'a> Case<'a> {
    fn new(view: &'a View, wants_logs: bool) -> Self {
        Self { view, wants_logs, path: RefCell::default(), followed: RefCell::default() }
    }

    fn is_above(&self, object: &Value) -> bool {
        self.path.borrow().iter().any(|uid| uid == object.uid())
    }

    fn judge(&self, object: &Value) -> Finding {
        if self.is_above(object) {
            return Finding::of(object, "see above");
        }
        if self.path.borrow().len() == DEPTH {
            let sentence = format!("The chain goes on below {}, deeper than it is followed.", object.title());
            return Finding::of(object, "not followed").because(Cause::unknown(sentence, object));
        }
        let kind = object.kind();
        let own = JUDGES.iter().find(|(own, _)| *own == kind).map_or(other::judge as Judge, |(_, judge)| *judge);
        self.path.borrow_mut().push(object.uid().into());
        let finding = if object.is_deleting() { deletion::judge(self, object) } else { own(self, object) };
        self.path.borrow_mut().pop();
        finding
    }

    /// The unhealthy among objects of any kinds, with those that have the same cause as one.
    fn unhealthy(&self, objects: Vec<&Value>) -> Vec<Finding> {
        let (mut pods, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(|it| it.kind() == "Pod");
        let is_new = |it: &&Value| self.followed.borrow_mut().insert(it.uid().into());
        let mut findings = Vec::from_iter(others.into_iter().filter(is_new).map(|it| self.judge(it)));
        pods.retain(is_new);
        findings.extend(pods::judge(self, pods));
        pods::condense(findings)
    }

    /// What a controller or a webhook wrote about the object, as part of a sentence.
    fn quote(&self, object: &Value, text: &str) -> String {
        Veil::around(self, object).quote(text)
    }

    /// `Ready is False (Reason): message`
    fn describe(&self, object: &Value, condition: &Value) -> String {
        let mut text = format!("{} is {}", condition.text("type"), condition.text("status"));
        text.extend(condition["reason"].as_str().filter(|it| !it.is_empty()).map(|reason| format!(" ({reason})")));
        text.extend(condition["message"].as_str().filter(|it| !it.is_empty()).map(|message| format!(": {message}")));
        self.quote(object, &text)
    }

    /// The object that `user` refers to, or else the finding that it is missing or cannot be read.
    fn need(&self, user: &str, kind: &str, namespace: &str, name: &str) -> Result<&'a Value, Box<Finding>> {
        let short = unqualified(kind);
        let finding = |state| Finding::new(format!("{}/{name}", short.to_lowercase()), state);
        match self.view.get(kind, namespace, name) {
            Ok(Some(object)) => Ok(object),
            Err(unseen) => Err(finding("could not be read").because(unseen).into()),
            Ok(None) => {
                let article = if short.starts_with(['A', 'E', 'I', 'O']) { "an" } else { "a" };
                let sentence = format!("{user} needs {article} {short}, and {}", absence(self, kind, namespace, name));
                let advice = format!("Create the {short} {name:?}, or correct the name that refers to it.");
                Err(finding("not found").because(Cause::broken("MissingObject", sentence, advice)).into())
            }
        }
    }

    /// The finding that the object is missing, if that is certain.
    fn lack(&self, user: &str, kind: &str, namespace: &str, name: &str) -> Option<Finding> {
        self.need(user, kind, namespace, name).err().map(|finding| *finding).filter(Finding::is_broken)
    }

    /// For an object that has waited for `what` since then, with nothing to say why.
    fn waits(&self, object: &Value, since: Option<Timestamp>, what: &str) -> Cause {
        let (kind, waited) = (object.text("kind"), self.since(since));
        if waited < PATIENCE {
            return Cause::waiting(format!("The {kind} waits for {what}."));
        }
        Cause::unknown(
            format!("The {kind} has waited {} for {what}, and nothing says why.", words::span(waited)),
            object,
        )
    }

    /// For a workload that is short of its goal although nothing is wrong with its pods.
    fn lags(&self, workload: &Value) -> Cause {
        let (kind, seconds) = (workload.text("kind"), workload.number("spec.minReadySeconds"));
        let is_untouched = !workload.has("status.observedGeneration") && !workload.has("status.startTime");
        if is_untouched && self.since(workload.created()) > 60 {
            let sentence = format!("No controller has acted on the {kind} since it was made.");
            return Cause::broken("NoController", sentence, "Check that the cluster's controller manager runs.");
        }
        Cause::waiting(match (workload.is_unobserved() && kind != "Job", seconds) {
            (true, _) => format!("The {kind} waits for its controller to act on its latest change."),
            (false, 0) => format!("The {kind} waits for its controller's next step."),
            (false, _) => format!("The {kind} waits for its pods to stay ready for minReadySeconds, {seconds}s."),
        })
    }
}

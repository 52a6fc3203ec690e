//! Empties a namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_client::{
    ApiResource, DeleteOptions, Event, GroupVersionResource, Key, Lister, Metadata, Propagation, ResourceExt, WorkQueue,
};
use k8s_openapi::api::core::v1::{Namespace, NamespaceCondition, Pod};

use crate::engine::{Action, Context, Controller, Engine, Expectation, Operation, Plan, Target};
use crate::inventory::{Inventory, Listener};
use crate::object::{Meta, stamp, truth};

const FINALIZER: &str = "kubernetes";

pub fn start(engine: &mut Engine, inventory: &Inventory) -> Arc<dyn Listener> {
    let namespaces = engine.informers.informer::<Namespace>();
    let mut controller = Controller::new("namespace-controller");
    controller.reads(inventory);
    controller.watch(&namespaces, crate::engine::itself);
    let listener = Terminating { namespaces: namespaces.lister().clone(), queue: controller.queue.clone() };
    let inventory = inventory.clone();
    engine.run(controller, move |key, context| {
        let Some(namespace) = namespaces.lister().get(key).filter(|it| it.is_deleting()) else {
            return Plan::default();
        };
        let kinds = inventory.kinds();
        let deletable =
            kinds.all.iter().filter(|it| it.api.namespaced && it.api.supports("list") && it.api.supports("delete"));
        let contents = deletable.map(|kind| Content {
            resource: kind.api.gvr.clone(),
            objects: (kind.cached.as_ref().filter(|cached| cached.informer.has_synced()))
                .map(|cached| cached.informer.lister().list(key.name())),
        });
        let contents = Vec::from_iter(contents);
        // Objects of a kind that is not known yet would be left behind.
        if !inventory.is_current(&kinds) && contents.iter().all(|content| content.cached().is_empty()) {
            return Plan::default();
        }
        plan(&namespace, &contents, &kinds.unavailable, context)
    });
    Arc::new(listener)
}

struct Terminating {
    namespaces: Lister<Namespace>,
    queue: WorkQueue<Key>,
}

impl Listener for Terminating {
    fn object_changed(&self, _: &ApiResource, event: &Event<Metadata>) {
        let key = Key::new("", event.object().home());
        if self.namespaces.get(&key).is_some_and(|namespace| namespace.is_deleting()) {
            self.queue.add(key);
        }
    }

    fn kinds_changed(&self) {
        self.namespaces.list("").iter().filter(|it| it.is_deleting()).for_each(|it| self.queue.add(Key::of(&**it)));
    }
}

/// What a namespace holds of one resource.
struct Content {
    resource: GroupVersionResource,
    /// `None` if the resource is not cached.
    objects: Option<Vec<Arc<Metadata>>>,
}

impl Content {
    fn cached(&self) -> &[Arc<Metadata>] {
        self.objects.as_deref().unwrap_or_default()
    }
}

fn plan(namespace: &Namespace, contents: &[Content], unavailable: &[String], context: &Context) -> Plan {
    let finalizers = namespace.spec.iter().flat_map(|spec| spec.finalizers.iter().flatten());
    if !finalizers.clone().any(|name| name == FINALIZER) {
        return Plan::default();
    }
    let remaining: Vec<_> = contents.iter().filter(|content| !content.cached().is_empty()).collect();
    if remaining.is_empty() && unavailable.is_empty() {
        let everything = |content: &Content| Target::all_in(&content.resource, namespace.name());
        let mut released = namespace.clone();
        released.spec.get_or_insert_default().finalizers =
            Some(finalizers.filter(|it| *it != FINALIZER).cloned().collect());
        let plan =
            Plan::of(contents.iter().filter(|it| it.objects.is_none()).map(|it| everything(it).to(Action::DeleteAll)))
                .then(contents.iter().map(|content| everything(content).to(Action::Expect(Expectation::NoneLeft))))
                .then([Operation::replace_part("finalize", &released)]);
        return Plan { status: context.refusal.as_ref().and_then(|_| report(namespace, &[], &[], context)), ..plan };
    }

    // Pods end first, while the policies that confine them and the secrets that they mount are still there.
    let pods = remaining.iter().position(|content| content.resource == GroupVersionResource::of::<Pod>());
    let due = pods.map_or(&remaining[..], |pods| &remaining[pods..=pods]);
    let delete = Action::Delete(DeleteOptions::default().propagation(Propagation::Background));
    let plan = Plan::of(due.iter().flat_map(|content| {
        let living = content.cached().iter().filter(|object| !object.is_deleting());
        living.map(|object| Target::new(&content.resource, &**object).to(delete.clone()))
    }));
    let is_waiting = plan.steps.is_empty() || context.refusal.is_some();
    let status = if is_waiting { report(namespace, &remaining, unavailable, context) } else { None };
    Plan { status, ..plan }.resting_after(remaining.iter().map(|content| content.cached().len()).sum())
}

/// The write of the conditions that say what the namespace waits for, if they have changed.
fn report(
    namespace: &Namespace,
    remaining: &[&Content],
    unavailable: &[String],
    context: &Context,
) -> Option<Operation> {
    let mut finalizers = BTreeMap::<&str, usize>::new();
    for name in remaining.iter().flat_map(|content| content.cached()).flat_map(|object| object.finalizers()) {
        *finalizers.entry(name).or_default() += 1;
    }
    let finalizers = finalizers.iter().map(|(name, count)| format!("{name} in {count} resource instances"));
    let resources = remaining.iter().map(|content| {
        let GroupVersionResource { resource, group, .. } = &content.resource;
        format!("{resource}.{group} has {} resource instances", content.cached().len())
    });
    // Each is the type, the reason and message when all is well, the same when it is not, and the details.
    let findings: [(_, _, _, Vec<String>); 5] = [
        (
            "NamespaceDeletionDiscoveryFailure",
            ("ResourcesDiscovered", "All resources successfully discovered"),
            ("DiscoveryFailed", "Discovery failed for some groups"),
            unavailable.to_vec(),
        ),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
            // A group whose answer cannot be read counts as unavailable.
            ("", ""),
            Vec::new(),
        ),
        (
            "NamespaceDeletionContentFailure",
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
            ("ContentDeletionFailed", "Failed to delete all resource types"),
            Vec::from_iter(context.refusal.clone()),
        ),
        (
            "NamespaceContentRemaining",
            ("ContentRemoved", "All content successfully removed"),
            ("SomeResourcesRemain", "Some resources are remaining"),
            resources.collect(),
        ),
        (
            "NamespaceFinalizersRemaining",
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
            ("SomeFinalizersRemain", "Some content in the namespace has finalizers remaining"),
            finalizers.collect(),
        ),
    ];

    let mut reported = namespace.clone();
    let conditions = reported.status.get_or_insert_default().conditions.get_or_insert_default();
    for (type_, well, unwell, mut details) in findings {
        details.sort();
        let (reason, message) = match details.is_empty() {
            true => (well.0, well.1.to_owned()),
            false => (unwell.0, format!("{}: {}", unwell.1, details.join(", "))),
        };
        let position = conditions.iter().position(|old| old.type_ == type_).unwrap_or_else(|| {
            conditions.push(NamespaceCondition { type_: type_.to_owned(), ..NamespaceCondition::default() });
            conditions.len() - 1
        });
        let (condition, status) = (&mut conditions[position], truth(!details.is_empty()));
        if condition.status != status {
            (condition.status, condition.last_transition_time) = (status.to_owned(), stamp(context.now));
        }
        (condition.reason, condition.message) = (Some(reason.to_owned()), Some(message));
    }
    (reported != *namespace).then(|| Operation::replace_part("status", &reported))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::world::{body, object, outline};

    fn namespace() -> Arc<Namespace> {
        object(json!({"metadata": {"name": "ns"}, "spec": {"finalizers": ["kubernetes", "example.com/other"]}}))
    }

    fn contents(pods: &[Value], secrets: &[Value]) -> [Content; 3] {
        let content = |resource, objects: Option<&[Value]>| Content {
            resource: GroupVersionResource::new("", "v1", resource),
            objects: objects.map(|all| all.iter().map(|metadata| object(json!({"metadata": metadata}))).collect()),
        };
        [content("events", None), content("secrets", Some(secrets)), content("pods", Some(pods))]
    }

    fn next(contents: &[Content]) -> Plan {
        plan(&namespace(), contents, &[], &Context::default())
    }

    #[test]
    fn pods_go_before_anything_else() {
        let secrets = [json!({"name": "key"})];
        assert_eq!(outline(&next(&contents(&[json!({"name": "web"})], &secrets))), ["Delete web"]);
        assert_eq!(outline(&next(&contents(&[], &secrets))), ["Delete key"]);
    }

    #[test]
    fn it_is_finalized_only_when_the_server_agrees_that_it_is_empty() {
        let plan = next(&contents(&[], &[]));
        let checks = ["ExpectNoneLeft events", "ExpectNoneLeft secrets", "ExpectNoneLeft pods"];
        assert_eq!(outline(&plan), [&["DeleteAll events"][..], &checks, &["Replace ns"]].concat());
        assert_eq!(body(&plan.steps[2][0])["spec"]["finalizers"], json!(["example.com/other"]));
    }

    #[test]
    fn it_says_once_what_it_waits_for() {
        let held = contents(
            &[],
            &[json!({"name": "key", "deletionTimestamp": "1970-01-01T00:00:00Z", "finalizers": ["a.b/c"]})],
        );
        let reported = body(&next(&held).status.unwrap());
        let message = |position: usize| reported["status"]["conditions"][position]["message"].as_str().unwrap();
        assert_eq!(message(3), "Some resources are remaining: secrets. has 1 resource instances");
        assert_eq!(message(4), "Some content in the namespace has finalizers remaining: a.b/c in 1 resource instances");
        assert!(plan(&object(reported), &held, &[], &Context::default()).status.is_none());
    }

    #[test]
    fn a_group_that_does_not_answer_holds_it() {
        let plan = plan(&namespace(), &contents(&[], &[]), &["metrics.k8s.io/v1beta1".into()], &Context::default());
        assert!(plan.steps.is_empty());
        assert_eq!(body(&plan.status.unwrap())["status"]["conditions"][0]["reason"], "DiscoveryFailed");
    }
}

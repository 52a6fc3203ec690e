//! A pod without a node. The nodes are narrowed down rule by rule, and the rule that leaves none is the cause.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::placement::{self, Host, KEEPS_OFF};
use coracle_api::pod::{Resources, requests, resources};
use coracle_api::quantity::Quantity;
use coracle_api::selector::Selector;
use k8s_openapi::api::core::v1::{PodSpec, Taint};
use serde_json::Value;

use super::Case;
use crate::fields::{Fields, containers, has_ended, is_ready, typed};
use crate::finding::{Cause, Finding};
use crate::words;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn judge(case: &Case, pod: &Value) -> Finding {
    let (finding, spec) = (Finding::of(pod, "pending, not scheduled"), pod.at("spec"));
    if let gates @ [_, ..] = spec.items("schedulingGates") {
        let gates = words::some(gates.iter().map(|gate| gate.text("name")));
        let sentence = format!("The pod is kept from the scheduler by its scheduling gate {gates}.");
        let advice = "Check the controller that is to lift the gate, or remove it from spec.schedulingGates.";
        return finding.because(Cause::broken("SchedulingGate", sentence, advice));
    }
    let finding = finding.with(claims(case, pod));
    let Some(refusal) = pod.condition("PodScheduled", "False") else {
        let (name, age) = (spec["schedulerName"].as_str().unwrap_or("default-scheduler"), case.since(pod.created()));
        let sentence = format!("The scheduler {name:?} has not taken the pod up.");
        let advice = "If that lasts, check that a scheduler of this name runs, or correct spec.schedulerName.";
        let is_overdue = age >= if name == "default-scheduler" { 120 } else { 15 };
        let unscheduled = Cause::broken("NoScheduler", sentence, advice).once(is_overdue);
        return if finding.is_broken() || !is_overdue && !finding.is_healthy() {
            finding
        } else {
            finding.because(unscheduled)
        };
    };
    // What follows is the same again, for preemption.
    let said = refusal.text("message").split(" preemption: ").next().unwrap_or_default();
    let said = words::quote(said.trim_end_matches(" no new claims to deallocate,"));
    let finding = finding.noting([format!("scheduler: {said}")]);
    if finding.is_broken() {
        return finding;
    }
    if let Some(node) = pod.at("status.nominatedNodeName").as_str().filter(|node| !node.is_empty()) {
        return finding
            .because(Cause::waiting(format!("The pod waits for pods of lower priority to leave node {node}.")));
    }
    let narrowed = case.list("Node", "").map(|nodes| {
        // A pod that is too large for every node has that as its cause, whichever nodes it selects.
        Nodes::new(case, spec, &nodes.objects)?.large_enough()?;
        let mut nodes = Nodes::new(case, spec, &nodes.objects)?;
        nodes.selected()?;
        nodes.large_enough()?;
        nodes.open()?;
        nodes.with_free_ports(&said)?;
        nodes.with_room(&said)
    });
    match narrowed {
        Ok(Err(obstacle)) => finding.with([*obstacle]),
        _ if !finding.is_healthy() && said.contains("PersistentVolumeClaim") => finding,
        _ => finding.because(by_message(spec, &said)),
    }
}

/// Why no node takes pods of this template, whatever runs there.
pub fn nowhere(case: &Case, spec: &Value) -> Option<Finding> {
    let nodes = Nodes::new(case, spec, &case.list("Node", "").ok()?.objects);
    nodes.and_then(|mut nodes| nodes.selected().and_then(|()| nodes.open())).err().map(|obstacle| *obstacle)
}

/// The pod's claims that are missing or not bound.
pub fn claims(case: &Case, pod: &Value) -> Vec<Finding> {
    let of_volume = |volume: &Value| {
        let user = format!("Volume {:?}", volume.text("name"));
        if volume.has("ephemeral") {
            let name = format!("{}-{}", pod.name(), volume.text("name"));
            return case.get("PersistentVolumeClaim", pod.namespace(), &name).ok()?.map(|claim| case.judge(claim));
        }
        let name = volume.at("persistentVolumeClaim.claimName").as_str()?;
        match case.need(&user, "PersistentVolumeClaim", pod.namespace(), name) {
            Ok(claim) if claim.is_deleting() => {
                let sentence = format!("{user} needs the claim {name:?}, which is being deleted.");
                let cause = Cause::broken("ClaimDeleted", sentence, "Let the claim go, and create it again.");
                Some(Finding::of(claim, "being deleted").because(cause))
            }
            Ok(claim) => Some(case.judge(claim)),
            Err(finding) => finding.is_broken().then_some(*finding),
        }
    };
    pod.items("spec.volumes").iter().filter_map(of_volume).filter(|finding| !finding.is_healthy()).collect()
}

type Narrowed<T = ()> = Result<T, Box<Finding>>;

/// The nodes that are still in question. There is always one at least.
struct Nodes<'a> {
    case: &'a Case<'a>,
    spec: &'a Value,
    typed: PodSpec,
    left: Vec<&'a Value>,
    total: usize,
}

impl<'a> Nodes<'a> {
    fn new(case: &'a Case, spec: &'a Value, all: &'a [Value]) -> Narrowed<Self> {
        if all.is_empty() {
            let cause = Cause::broken("NoNodes", "The cluster has no nodes.", "Add a node.");
            return Err(Finding::new("nodes", "none").because(cause).into());
        }
        Ok(Self { case, spec, typed: typed(spec), left: all.iter().collect(), total: all.len() })
    }

    /// Keeps those that pass. If none would, it keeps all and returns false.
    fn narrow(&mut self, passes: impl Fn(&PodSpec, &Value) -> bool) -> bool {
        let left = Vec::from_iter(self.left.iter().copied().filter(|node| passes(&self.typed, node)));
        let is_any = !left.is_empty();
        if is_any {
            self.left = left;
        }
        is_any
    }

    /// `node`, as in "no node" and "every node".
    fn which(&self) -> &'static str {
        if self.left.len() == self.total { "node" } else { "node that it could use" }
    }

    fn obstacle(&self, state: impl Into<String>, cause: Cause) -> Finding {
        let object = if let [only] = self.left[..] { only.title() } else { format!("{} nodes", self.left.len()) };
        Finding::new(object, state).because(cause)
    }

    fn selected(&mut self) -> Narrowed {
        for (key, value) in self.spec.map("nodeSelector") {
            if !self.narrow(|_, node| node.at("metadata.labels")[key] == value) {
                let labels = Vec::from_iter(self.left.iter().map(|node| node.map("metadata.labels")));
                let values = BTreeSet::from_iter(labels.iter().filter_map(|labels| labels.get(key).copied()));
                let hint = match values.is_empty() {
                    true => words::suggest(key, BTreeSet::from_iter(labels.iter().flat_map(|it| it.keys().copied()))),
                    false => format!(" There, {key} is {}.", words::some(values)),
                };
                let sentence = format!(
                    "The pod's nodeSelector asks for the label {key}={value}, which no {} has.{hint}",
                    self.which()
                );
                let advice = format!("Correct the nodeSelector, or: kubectl label node NODE {key}={value}");
                return Err(self
                    .obstacle(format!("no label {key}={value}"), Cause::broken("NodeSelector", sentence, advice))
                    .into());
            }
        }
        if self.narrow(|spec, node| Host { name: node.name(), labels: &typed(node.at("metadata.labels")) }.suits(spec))
        {
            return Ok(());
        }
        let terms = node_terms(&self.spec.at("affinity.nodeAffinity")[REQUIRED]);
        let sentence = format!("The pod's node affinity requires {terms}, which no {} meets.", self.which());
        let cause = Cause::broken("NodeAffinity", sentence, "Correct the affinity, or label a node to meet it.");
        Err(self.obstacle("does not meet the node affinity", cause).into())
    }

    fn open(&mut self) -> Narrowed {
        fn barring(spec: &PodSpec, node: &Value) -> Vec<Taint> {
            let mut taints: Vec<Taint> = typed(node.at("spec.taints"));
            if node.is("spec.unschedulable") {
                let key = "node.kubernetes.io/unschedulable".into();
                taints.push(Taint { key, effect: "NoSchedule".into(), ..Taint::default() });
            }
            placement::untolerated(spec, &taints, KEEPS_OFF).cloned().collect()
        }
        if self.narrow(|spec, node| barring(spec, node).is_empty()) {
            return Ok(());
        }
        // Such taints only mirror a node's state, and a node that has no others would do if it were well.
        let is_state = |taint: &Taint| taint.key.starts_with("node.kubernetes.io/");
        let ailing = self.left.iter().find(|node| barring(&self.typed, node).iter().all(is_state));
        if let Some(node) = ailing {
            let finding = self.case.judge(node);
            let settling = || Cause::waiting(format!("The pod waits for node {} to lose its taints.", node.name()));
            if !finding.is_healthy() || is_ready(node) && self.case.since(node.created()) < 60 {
                return Err(finding.or_because(settling).into());
            }
        }
        let name = |it: Taint| match it.value.filter(|value| !value.is_empty()) {
            Some(value) => format!("{}={value}:{}", it.key, it.effect),
            None => format!("{}:{}", it.key, it.effect),
        };
        let taints =
            words::some(BTreeSet::from_iter(self.left.iter().flat_map(|it| barring(&self.typed, it)).map(name)));
        let sentence = format!("Every {} has a taint that the pod does not tolerate: {taints}.", self.which());
        let advice = "Add a toleration to the pod, or remove the taint: kubectl taint node NODE KEY-";
        Err(self.obstacle(format!("tainted {taints}"), Cause::broken("Taint", sentence, advice)).into())
    }

    fn large_enough(&mut self) -> Narrowed {
        for (name, wanted) in requests(&self.typed) {
            if !self.narrow(|_, node| allocatable(node, &name) >= wanted) {
                let most = self.left.iter().map(|node| allocatable(node, &name)).max().unwrap_or_default();
                let (wanted, most) = (amount(&name, wanted), amount(&name, most));
                let sentence = format!(
                    "The pod requests {wanted} of {name}, and the most that any {} has is {most}.",
                    self.which()
                );
                let advice = format!("Lower resources.requests for {name}, or add a node that has enough.");
                return Err(self
                    .obstacle(format!("at most {most} of {name}"), Cause::broken("TooLarge", sentence, advice))
                    .into());
            }
        }
        Ok(())
    }

    /// Every pod of the cluster, which is read only if the scheduler's words point there.
    fn placed(&self, is_needed: bool) -> Option<impl Iterator<Item = &'a Value> + Clone + use<'a>> {
        let pods = is_needed.then(|| self.case.view.list("Pod", "").ok()).flatten()?;
        Some(pods.objects.iter().filter(|pod| pod.has("spec.nodeName") && !has_ended(pod)))
    }

    fn with_free_ports(&mut self, said: &str) -> Narrowed {
        let Some(placed) = self.placed(said.contains("free ports")) else { return Ok(()) };
        for port in host_ports(self.spec) {
            let holders = placed.clone().filter(|pod| host_ports(pod.at("spec")).any(|held| held == port));
            let holders = BTreeMap::from_iter(holders.map(|pod| (pod.text("spec.nodeName"), pod)));
            if !self.narrow(|_, node| !holders.contains_key(node.name())) {
                let (holder, port) = (holders[self.left[0].name()], port.0);
                let sentence = format!(
                    "The pod needs host port {port}, which is taken on every {}, as by pod {}/{}.",
                    self.which(),
                    holder.namespace(),
                    holder.name()
                );
                let advice =
                    "Use a Service in place of hostPort, choose another port, or run one such pod for each node.";
                return Err(self
                    .obstacle(format!("host port {port} is taken"), Cause::broken("HostPort", sentence, advice))
                    .into());
            }
        }
        Ok(())
    }

    fn with_room(&mut self, said: &str) -> Narrowed {
        let Some(placed) = self.placed(said.contains("Insufficient") || said.contains("Too many pods")) else {
            return Ok(());
        };
        let needs = |spec: &PodSpec| requests(spec).into_iter().chain([("pods".to_owned(), Quantity::from_value(1))]);
        let requested = self.case.view.requested.get_or_init(|| {
            let mut sums = BTreeMap::<String, Resources>::new();
            for pod in placed {
                let sum = sums.entry(pod.text("spec.nodeName").into()).or_default();
                needs(&typed(pod.at("spec"))).for_each(|(name, amount)| *sum.entry(name).or_default() += amount);
            }
            sums
        });
        for (name, wanted) in Vec::from_iter(needs(&self.typed)) {
            let used = |node: &Value| requested.get(node.name()).and_then(|sum| sum.get(&name)).copied();
            let free = |node: &Value| (allocatable(node, &name) - used(node).unwrap_or_default()).max(Quantity::ZERO);
            if !self.narrow(|_, node| free(node) >= wanted) {
                let best = self.left.iter().copied().max_by_key(|node| free(node)).unwrap_or(self.left[0]);
                let [wanted, free, all] = [wanted, free(best), allocatable(best, &name)].map(|it| amount(&name, it));
                let sentence = match &*name {
                    "pods" => format!("Every {} already runs all the pods that it may, {all}.", self.which()),
                    _ => format!(
                        "The pod requests {wanted} of {name}, and the most that other pods leave on any {} is \
                         {free} of {all}.",
                        self.which()
                    ),
                };
                let advice = "Lower its requests or those of other pods, run fewer pods, or add a node.";
                return Err(self
                    .obstacle(format!("insufficient {name}"), Cause::broken("NoRoom", sentence, advice))
                    .into());
            }
        }
        Ok(())
    }
}

fn allocatable(node: &Value, name: &str) -> Quantity {
    resources(&typed(node.at("status.allocatable"))).remove(name).unwrap_or_default()
}

/// Nodes count their bytes in Ki, which nobody can hold against a request at a glance.
fn amount(name: &str, amount: Quantity) -> String {
    let (exact, gibibytes) = (amount.to_string(), amount.value() as f64 / f64::from(1 << 30));
    let is_bytes = name == "memory" || name == "ephemeral-storage";
    if is_bytes && exact.len() > 6 { format!("{exact} ({gibibytes:.1}Gi)") } else { exact }
}

fn host_ports(spec: &Value) -> impl Iterator<Item = (i64, &str)> {
    let ports = containers(spec).flat_map(|container| container.items("ports"));
    ports.map(|it| (it.number("hostPort"), it["protocol"].as_str().unwrap_or("TCP"))).filter(|(port, _)| *port != 0)
}

fn node_terms(selector: &Value) -> String {
    let requirement = |it: &Value| {
        let values = Vec::from_iter(it.items("values").iter().filter_map(Value::as_str));
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
        format!("{} {}{values}", it.text("key"), it.text("operator"))
    };
    let term = |it: &Value| {
        Vec::from_iter(it.items("matchExpressions").iter().chain(it.items("matchFields")).map(requirement))
            .join(" and ")
    };
    words::quote(&Vec::from_iter(selector.items("nodeSelectorTerms").iter().map(term)).join(", or "))
}

/// For the rules about other pods and volumes, and for whoever may not list nodes.
fn by_message(spec: &Value, said: &str) -> Cause {
    let terms = |terms: &[Value]| {
        let pods =
            |term: &Value| Selector::from_json(&term["labelSelector"]).map(|it| it.to_string()).unwrap_or_default();
        words::some(terms.iter().map(|term| format!("pods with {} by {}", pods(term), term.text("topologyKey"))))
    };
    let affinity = |kind: &str| terms(spec["affinity"][kind].items(REQUIRED));
    let (reason, why, advice) = if said.contains("match pod anti-affinity") {
        let why =
            format!("its anti-affinity keeps it away from {}, and they are everywhere", affinity("podAntiAffinity"));
        ("PodAntiAffinity", why, "Add a node, run fewer replicas, or make the rule a preferred one.")
    } else if said.contains("match pod affinity") {
        let why = format!("its pod affinity requires it to be beside {}, and there are none", affinity("podAffinity"));
        ("PodAffinity", why, "Start those pods, or correct the rule.")
    } else if said.contains("existing pods anti-affinity") {
        let why = "the anti-affinity of pods that already run keeps it away".into();
        ("PodAntiAffinity", why, "Add a node, or change its labels or their rule.")
    } else if said.contains("topology spread") {
        let lack = if said.contains("missing required label") { ", and the nodes lack that label" } else { "" };
        let why = format!(
            "its topology spread constraint must spread {}{lack}",
            terms(spec.items("topologySpreadConstraints"))
        );
        ("TopologySpread", why, "Add or label nodes, or set whenUnsatisfiable to ScheduleAnyway.")
    } else if said.contains("Insufficient") {
        let wanted = requests(&typed(spec)).into_iter().map(|(name, amount)| format!("{amount} of {name}"));
        ("NoRoom", format!("it requests {}, and {said}", words::some(wanted)), "Lower its requests, or add a node.")
    } else if said.to_lowercase().contains("volume") {
        ("VolumeConflict", said.into(), "Let the pod run where its volumes are and are free, or give it other ones.")
    } else {
        ("Unschedulable", said.into(), "Change the pod or the nodes so that one of them fits.")
    };
    Cause::broken(reason, format!("No node can take the pod: {why}."), advice)
}

//! Questions about a pod that the scheduler, the controllers and the node must all answer alike.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Container, Pod, PodCondition, PodSpec, ResourceRequirements, Taint, Toleration},
    apimachinery::pkg::{api::resource::Quantity as Text, util::intstr::IntOrString},
};

use crate::quantity::Quantity;

/// Amounts by the name of the resource.
pub type Resources = BTreeMap<String, Quantity>;

type ResourceList = Option<BTreeMap<String, Text>>;

/// Reads a list of resources, such as a node's `allocatable`.
pub fn resources(list: &ResourceList) -> Resources {
    list.iter().flatten().map(|(name, amount)| (name.clone(), Quantity::of(amount))).collect()
}

/// What a node must set aside for the pod: the most that its containers request at any one time, plus its overhead.
/// A request for the pod as a whole takes the place of its containers'.
pub fn requests(spec: &PodSpec) -> Resources {
    let mut total = without_overhead(spec, |resources| &resources.requests);
    add(&mut total, &resources(&spec.overhead));
    total
}

/// Like [`requests`], for limits. Overhead counts only towards resources that have a limit.
pub fn limits(spec: &PodSpec) -> Resources {
    let mut total = without_overhead(spec, |resources| &resources.limits);
    let mut overhead = resources(&spec.overhead);
    overhead.retain(|name, _| total.contains_key(name));
    add(&mut total, &overhead);
    total
}

fn without_overhead(spec: &PodSpec, side: fn(&ResourceRequirements) -> &ResourceList) -> Resources {
    let amounts = |of: &Option<ResourceRequirements>| of.as_ref().map(side).map(resources).unwrap_or_default();
    let init = spec.init_containers.iter().flatten().map(|c| (amounts(&c.resources), is_sidecar(c)));
    let mut total = peak(init, spec.containers.iter().map(|container| amounts(&container.resources)));
    total.extend(amounts(&spec.resources));
    total
}

/// The most that is needed at one time by init containers, each with whether it is a sidecar, and main containers.
pub fn peak(init: impl Iterator<Item = (Resources, bool)>, main: impl Iterator<Item = Resources>) -> Resources {
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for (amounts, is_sidecar) in init {
        if is_sidecar {
            add(&mut running, &amounts);
            continue;
        }
        // An init container runs beside the sidecars that came before it.
        for (name, amount) in amounts {
            let needed = amount + running.get(&name).copied().unwrap_or_default();
            raise(&mut peak, name, needed);
        }
    }
    main.for_each(|amounts| add(&mut running, &amounts));
    peak.into_iter().for_each(|(name, amount)| raise(&mut running, name, amount));
    running
}

fn add(total: &mut Resources, more: &Resources) {
    more.iter().for_each(|(name, amount)| *total.entry(name.clone()).or_default() += *amount);
}

fn raise(most: &mut Resources, name: String, amount: Quantity) {
    most.entry(name).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
}

/// Whether an init container keeps running beside the pod's main containers.
pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

pub fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// When the pod has been ready for `min_ready_seconds`, or will have been if it stays so.
pub fn available_at(pod: &Pod, min_ready_seconds: i32) -> Option<Timestamp> {
    let ready = condition(pod, "Ready").filter(|ready| ready.status == "True")?;
    if min_ready_seconds == 0 {
        return Some(Timestamp::MIN);
    }
    ready.last_transition_time.as_ref()?.0.checked_add(SignedDuration::from_secs(min_ready_seconds.into())).ok()
}

pub fn is_available(pod: &Pod, min_ready_seconds: i32, now: Timestamp) -> bool {
    available_at(pod, min_ready_seconds).is_some_and(|time| time <= now)
}

/// Whether the pod has succeeded or failed, and so will never run again.
pub fn is_terminal(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Whether any of the pod's tolerations covers `taint`.
pub fn tolerates(spec: &PodSpec, taint: &Taint) -> bool {
    spec.tolerations.iter().flatten().any(|toleration| covers(toleration, taint))
}

/// Whether one toleration covers `taint`. An empty key or effect stands for all.
pub fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let value_fits = match text(&toleration.operator) {
        "" | "Equal" => text(&toleration.value) == text(&taint.value),
        operator => operator == "Exists",
    };
    value_fits
        && ["", &taint.key].contains(&text(&toleration.key))
        && ["", &taint.effect].contains(&text(&toleration.effect))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Down,
    Up,
}

/// A count, or a percentage of `total`, such as `maxSurge`. `None` if it is a string but no percentage.
pub fn scaled(amount: &IntOrString, total: i32, round: Round) -> Option<i32> {
    let percent: i32 = match amount {
        IntOrString::Int(count) => return Some(*count),
        IntOrString::String(text) => text.strip_suffix('%')?.parse().ok()?,
    };
    let hundredths = i64::from(percent) * i64::from(total) + if round == Round::Up { 99 } else { 0 };
    Some(hundredths.div_euclid(100).clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

/// The number of a Service's `targetPort` on this pod. A name is looked up in its containers, then in its sidecars.
pub fn find_port(spec: &PodSpec, port: &IntOrString, protocol: &str) -> Option<i32> {
    let name = match port {
        IntOrString::Int(number) => return Some(*number),
        IntOrString::String(name) => name,
    };
    let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    let mut ports = spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten());
    let port =
        ports.find(|port| port.name.as_ref() == Some(name) && port.protocol.as_deref().unwrap_or("TCP") == protocol);
    port.map(|port| port.container_port)
}

/// Drops what only a node reads and nearly every pod has: projected volumes, such as the token's, and mounts. Decoded,
/// they are half of a pod. What is left must not be written back whole.
pub fn lighten(pod: &mut Pod) {
    let Some(spec) = &mut pod.spec else { return };
    spec.volumes.iter_mut().for_each(|volumes| volumes.retain(|volume| volume.projected.is_none()));
    spec.containers.iter_mut().for_each(|container| container.volume_mounts = None);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu(amount: &str, restart_policy: Option<&str>) -> Value {
        json!({"name": "c", "restartPolicy": restart_policy, "resources": {"requests": {"cpu": amount}}})
    }

    #[test]
    fn requests_are_the_peak_over_the_pods_life_plus_overhead() {
        let requested = |spec: Value| requests(&from_value(spec).unwrap())["cpu"].to_string();
        let (main, sidecar, init) = (cpu("1", None), cpu("2", Some("Always")), cpu("4", None));
        assert_eq!(requested(json!({"containers": [main, main], "overhead": {"cpu": "100m"}})), "2100m");
        assert_eq!(requested(json!({"containers": [main], "initContainers": [sidecar]})), "3");
        assert_eq!(requested(json!({"containers": [main], "initContainers": [init, sidecar]})), "4");
        assert_eq!(requested(json!({"containers": [main], "initContainers": [sidecar, init]})), "6");
        assert_eq!(requested(json!({"containers": [main], "resources": {"requests": {"cpu": "8"}}})), "8");
    }

    #[test]
    fn a_pod_is_available_once_it_has_been_ready_long_enough() {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:00:10Z"});
        let pod = from_value(json!({"metadata": {}, "status": {"conditions": [ready]}})).unwrap();
        let at = |second| is_available(&pod, 5, Timestamp::from_second(second).unwrap());
        assert_eq!((at(14), at(15)), (false, true));
        assert!(!is_available(&Pod::default(), 0, Timestamp::MAX));
    }

    #[test]
    fn empty_parts_of_a_toleration_are_wildcards() {
        let taint = from_value(json!({"key": "k", "value": "v", "effect": "NoSchedule"})).unwrap();
        let covered = |toleration| covers(&from_value(toleration).unwrap(), &taint);
        assert!(covered(json!({"operator": "Exists"})) && covered(json!({"key": "k", "value": "v"})));
        assert!(!covered(json!({"key": "k"})) && !covered(json!({"operator": "Exists", "effect": "NoExecute"})));
    }

    #[test]
    fn percentages_round_as_asked() {
        let quarter = IntOrString::String("25%".into());
        assert_eq!((scaled(&quarter, 10, Round::Down), scaled(&quarter, 10, Round::Up)), (Some(2), Some(3)));
        assert_eq!(scaled(&IntOrString::String("25".into()), 10, Round::Up), None);
    }

    #[test]
    fn a_named_port_must_also_have_the_protocol() {
        let spec = from_value(json!({"containers": [{"name": "c", "ports": [{"name": "web", "containerPort": 80}]}]}));
        let (spec, web) = (spec.unwrap(), IntOrString::String("web".into()));
        assert_eq!((find_port(&spec, &web, "TCP"), find_port(&spec, &web, "UDP")), (Some(80), None));
    }
}

//! Nodes, and what they do to their pods.

use super::*;

#[test]
fn the_nodes_are_narrowed_to_the_rule_that_leaves_none() {
    let nodes = "{kind: Node, name: big, metadata: {labels: {disk: ssd}}, status: {allocatable: {cpu: '8', pods: '9'}},
            spec: {taints: [{key: gpu, effect: NoSchedule}]}},
        {kind: Node, name: small, metadata: {labels: {pool: b}}, status: {allocatable: {cpu: '2', pods: '9'}}},
        {kind: Pod, name: hog, spec: {nodeName: small, containers: [{name: a, resources: {requests: {cpu: 1500m}}}]}}";
    let pending = |cpu: &str, more: &str| {
        world(&format!(
            "{{kind: Pod, name: p,
              spec: {{containers: [{{name: a, resources: {{requests: {{cpu: '{cpu}'}}}}}}], {more}}},
              status: {{conditions: [{{type: PodScheduled, status: 'False', message: 1 Insufficient cpu}}]}}}}, {nodes}"
        ))
    };
    pending("9", "").says(1, &["requests 9 of cpu, and the most that any node has is 8."]);
    pending("4", "").says(1, &["does not tolerate", "gpu:NoSchedule"]);
    pending("4", "nodeSelector: {pool: b}").says(1, &["requests 4 of cpu", "any node that it could use has is 2."]);
    pending("1", "").says(1, &["leave on any node that it could use is 500m of 2"]);
    pending("1", "nodeSelector: {disk: hdd}").says(1, &["disk=hdd", "There, disk is ssd."]);
    World { forbidden: &["Node"], ..pending("9", "") }.says(1, &["requests 9 of cpu", "forbidden to list nodes"]);
}

#[test]
fn a_silent_node_is_the_cause_for_its_pods_and_their_deletion() {
    let node = "{kind: Node, name: two, status: {conditions: [{type: Ready, status: Unknown}]}}";
    let pod = pod("", "ready: true, state: {running: {}}").replace("one", "two");
    world(&format!("{pod}, {node}")).says(1, &["Cause: Node two is not ready"]);
    let deleted =
        pod.replace("metadata: {", "metadata: {deletionTimestamp: HOUR_AGO, deletionGracePeriodSeconds: 30, ");
    world(&format!("{deleted}, {node}")).says(1, &["terminating", "Cause: Node two is not ready", "--force"]);
}

#[test]
fn an_eviction_is_named_and_one_that_was_made_up_for_is_not() {
    let evicted = "{kind: Pod, name: old, owners: [web], metadata: {creationTimestamp: NOW},
        status: {phase: Failed, reason: Evicted, message: 'The node was low on resource: memory. '}}";
    world(evicted).says(1, &["Cause: The pod was evicted: The node was low on resource: memory."]);
    let ready = "{kind: Pod, name: new, owners: [web], status: {conditions: [{type: Ready, status: 'True'}]}}";
    let set = format!("{{kind: ReplicaSet, name: web, status: {{availableReplicas: 1}}}}, {ready}, {evicted}");
    world(&set).says(0, &[]);
    world(&format!("{set}, {}", evicted.replace("old", "older"))).says(1, &["evicted"]);
}

const PRESSED: &str = "{kind: Node, name: two, metadata: {labels: {pool: b}},
    spec: {taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]},
    status: {conditions: [{type: Ready, status: 'True'}, {type: DiskPressure, status: 'True'}]}}";

#[test]
fn pressure_or_a_cordon_is_the_cause_for_a_node_and_for_pods_that_wait_for_it() {
    let cordoned = "{kind: Node, name: two, metadata: {labels: {pool: b}}, spec: {unschedulable: true},
        status: {conditions: [{type: Ready, status: 'True'}, {type: DiskPressure, status: 'False'}]}}";
    let pending = "{kind: Pod, name: p, spec: {nodeSelector: {pool: b}},
        status: {conditions: [{type: PodScheduled, status: 'False'}]}}";
    let running = "{kind: Pod, name: p, spec: {nodeName: two},
        status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}}";
    for (node, cause) in [(PRESSED, "Cause: Node two is short of disk"), (cordoned, "Cause: Node two is cordoned")] {
        world(node).says(1, &[cause]);
        world(&format!("{pending}, {node}")).says(1, &[cause]);
        world(&format!("{running}, {node}")).says(0, &[]);
    }
}

#[test]
fn a_pod_that_its_node_ended_gets_the_advice_that_fits() {
    let failed = |reason: &str, message: &str| {
        world(&format!(
            "{{kind: Pod, name: p, spec: {{nodeName: two}},
              status: {{phase: Failed, reason: {reason}, message: '{message}'}}}}, {PRESSED}"
        ))
    };
    failed("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ")
        .says(1, &["Also: Node two is short of disk", "Cause: The pod was evicted", "Free that resource"]);
    let own = failed("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.");
    assert!(!own.says(1, &["Raise that limit"]).contains("node/two"));
    failed("Terminated", "Pod was terminated in response to imminent node shutdown.")
        .says(1, &["stopped from outside", "node shutdown", "Create it again"]);
}

#[test]
fn replicas_that_were_evicted_together_and_replaced_are_not_blamed() {
    let pair = |name: &str| {
        format!(
            "{{kind: Pod, name: {name}, owners: [web], status: {{conditions: [{{type: Ready, status: 'True'}}]}}}},
             {{kind: Pod, name: old-{name}, owners: [web], metadata: {{creationTimestamp: NOW}},
              status: {{phase: Failed, reason: Evicted}}}}"
        )
    };
    let set = "{kind: ReplicaSet, name: web, spec: {replicas: 2}, status: {availableReplicas: 2}}";
    world(&format!("{set}, {}, {}", pair("a"), pair("b"))).says(0, &[]);
}

#[test]
fn a_static_pods_events_are_found() {
    let pod = pod("", "state: {waiting: {reason: ContainerCreating}}").replace("Running", "Pending");
    let pod = pod.replace("metadata: {", "metadata: {annotations: {kubernetes.io/config.mirror: hash}, ");
    world(&format!("{pod}, {{kind: Event, about: hash, reason: FailedMount, message: no volume}}"))
        .says(1, &["cannot mount a volume"]);
}

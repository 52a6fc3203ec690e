//! The user of the simulation, who keeps to one workload in each run, and also mistreats its pods and the nodes.

use std::ops::Range;
use std::time::Duration;

use coracle_client::{Clientset, DeleteOptions, Key, Propagation, Random};
use coracle_testing::{Fate, NodeShape, SimulatedNodes, TestCluster};
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::history::{Object, State};
use super::invariants::FLOOR;

const NAMESPACE: &str = "default";
const NODES: [&str; 2] = ["a", "b"];
/// The one pod that outranks all others.
pub const URGENT: &str = "urgent";

/// Where the objects of a kind are.
pub fn path(kind: &str) -> String {
    let group = match kind {
        "Node" => return "/api/v1/nodes".to_owned(),
        "PersistentVolume" => return "/api/v1/persistentvolumes".to_owned(),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "ControllerRevision" => "apis/apps",
        "Job" | "CronJob" => "apis/batch",
        "PodDisruptionBudget" => "apis/policy",
        _ => "api",
    };
    format!("/{group}/v1/namespaces/{NAMESPACE}/{}s", kind.to_lowercase())
}

pub struct User<'a> {
    client: Clientset,
    nodes: &'a SimulatedNodes,
    random: Random,
    kind: &'static str,
    /// The workload is only ever rolled out or evicted from, so its pods have a floor.
    is_steady: bool,
    has_claims: bool,
    pause: Duration,
}

impl<'a> User<'a> {
    pub async fn arrive(cluster: &'a TestCluster, random: &Random) -> Self {
        let dice = random.clone();
        let fate = move |pod: &Pod| match pod.spec.as_ref().unwrap().containers[0].image.as_deref() {
            Some("broken") => Fate::Stall,
            Some("work") => Fate::Exit(Duration::from_millis(dice.below(4000)), i32::from(dice.below(4) == 0)),
            _ => Fate::Serve,
        };
        let (client, nodes) = (cluster.client(), cluster.nodes());
        nodes.choose_fates(move |pod| Some(fate(pod)));
        let mut user = Self {
            client: client.clone(),
            nodes,
            random: random.clone(),
            kind: "",
            is_steady: false,
            has_claims: false,
            pause: Duration::ZERO,
        };
        for name in NODES {
            user.add_node(name).await;
        }
        let steady = ["Deployment", "StatefulSet", "DaemonSet", "PodDisruptionBudget"].map(|kind| (kind, true));
        let others =
            ["Deployment", "StatefulSet", "DaemonSet", "ReplicationController", "Job", "Job", "CronJob", "ConfigMap"];
        (user.kind, user.is_steady) = user.pick(&[&steady[..], &others.map(|kind| (kind, false))].concat());
        match user.kind {
            "ReplicationController" if user.either() => {
                user.create("ResourceQuota", "quota", json!({"hard": {"count/pods": "3"}})).await
            }
            "StatefulSet" if user.either() => {
                let mode = user.pick(&["Immediate", "WaitForFirstConsumer"]);
                let class = json!({"metadata": {"name": "disk"}, "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": mode});
                user.send(Method::POST, "/apis/storage.k8s.io/v1/storageclasses".to_owned(), class).await;
                user.has_claims = true;
                user.add_volumes(0..2).await;
            }
            "PodDisruptionBudget" => {
                let limit = user.pick(&[("minAvailable", 2), ("maxUnavailable", 1)]);
                user.create(user.kind, "budget", json!({"selector": {}, limit.0: limit.1})).await;
                user.kind = "ReplicaSet";
            }
            _ => {}
        }
        user
    }

    fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as u64) as usize].clone()
    }

    fn either(&self) -> bool {
        self.pick(&[true, false])
    }

    /// How long the last change needs at least to have its effect.
    pub fn pause(&mut self) -> Duration {
        std::mem::take(&mut self.pause)
    }

    async fn add_node(&self, name: &str) {
        self.nodes.add(name, &NodeShape::default().resource("cpu", "2").resource("memory", "1Gi")).await.unwrap();
    }

    async fn add_volumes(&self, numbers: Range<u32>) {
        for name in numbers.map(|number| format!("v{number}")) {
            let spec = json!({
                "storageClassName": "disk",
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1"},
                "hostPath": {"path": format!("/{name}")},
            });
            self.create("PersistentVolume", &name, spec).await;
        }
    }

    /// The object may have gone since the user last looked, or the change may not be allowed in its present state.
    async fn send(&self, method: Method, path: String, body: Value) {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        if let Err(error) = self.client.rest().request(method, path).body(content_type, body.to_string()).bytes().await
        {
            assert!(error.is_not_found() || error.is_already_exists(), "{error}");
        }
    }

    async fn create(&self, kind: &str, name: &str, spec: Value) {
        self.send(Method::POST, path(kind), json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    async fn change(&self, kind: &str, name: &str, spec: Value) -> String {
        self.send(Method::PATCH, format!("{}/{name}", path(kind)), json!({"spec": spec})).await;
        format!("change {kind} {name}: {spec}")
    }

    async fn delete(&self, object: &Object) -> String {
        let policy =
            format!("{:?}", self.pick(&[Propagation::Background, Propagation::Foreground, Propagation::Orphan]));
        let options = if object.kind == "Pod" { json!({}) } else { json!({"propagationPolicy": policy}) };
        self.send(Method::DELETE, format!("{}/{}", path(&object.kind), object.metadata.name), options.clone()).await;
        format!("delete {object}: {options}")
    }

    fn containers(&self, image: &str) -> Value {
        let cpu = if self.kind == "ReplicationController" { "1" } else { "0" };
        json!([{"name": "c", "image": image, "resources": {"requests": {"cpu": cpu}}}])
    }

    fn workload(&self) -> Value {
        let replicas = if self.kind == "ReplicaSet" { 3 } else { 2 };
        let (surge, unavailable) = self.pick(&[(1, 0), (0, 1), (1, 1)][..if self.kind == "DaemonSet" { 2 } else { 3 }]);
        let limits = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let floor = replicas - if matches!(self.kind, "Deployment" | "DaemonSet") { unavailable } else { 1 };
        let selector = json!({"app": "w"});
        let labels = if self.is_steady { json!({"app": "w", FLOOR: floor.to_string()}) } else { selector.clone() };
        // Soon enough to happen within a run.
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
        let mut pod = json!({"containers": self.containers("v0"), "automountServiceAccountToken": false, "tolerations": [toleration]});
        let mut spec = json!({"selector": {"matchLabels": selector}, "replicas": replicas, "revisionHistoryLimit": 1});
        match self.kind {
            "Deployment" if !self.is_steady && self.random.below(4) == 0 => {
                spec["strategy"] = json!({"type": "Recreate"})
            }
            "Deployment" => spec["strategy"] = limits,
            "DaemonSet" => {
                spec = json!({"selector": spec["selector"], "updateStrategy": limits, "revisionHistoryLimit": 1})
            }
            "StatefulSet" if !self.is_steady && self.either() => spec["podManagementPolicy"] = "Parallel".into(),
            "ReplicaSet" => spec = json!({"selector": spec["selector"], "replicas": replicas}),
            "ReplicationController" => spec = json!({"replicas": self.pick(&[2, 5])}),
            "Job" | "CronJob" => {
                (pod["containers"], pod["restartPolicy"]) =
                    (self.containers("work"), self.pick(&["Never", "Never", "OnFailure"]).into());
                spec = json!({
                    "completions": if self.kind == "Job" { 3 } else { 1 },
                    "parallelism": 2,
                    "backoffLimit": 2,
                    "completionMode": self.pick(&["Indexed", "NonIndexed"]),
                    "podReplacementPolicy": self.pick(&["Failed", "TerminatingOrFailed"]),
                });
                if spec["completionMode"] == "Indexed" && pod["restartPolicy"] == "Never" && self.either() {
                    spec["backoffLimitPerIndex"] = 1.into();
                }
            }
            _ => {}
        }
        if self.has_claims {
            let size = json!({"requests": {"storage": "1"}});
            let claim = json!({"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": size});
            spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
            spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": self.pick(&["Retain", "Delete"])});
        }
        spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod});
        if self.kind == "CronJob" {
            let policy = self.pick(&["Allow", "Forbid", "Replace"]);
            return json!({"schedule": "* * * * *", "concurrencyPolicy": policy, "successfulJobsHistoryLimit": self.pick(&[0, 1]), "jobTemplate": {"spec": spec}});
        }
        spec
    }

    /// Makes one change, and says which.
    pub async fn act(&mut self, state: &State) -> String {
        if self.kind == "ConfigMap" {
            return self.tangle(state).await;
        }
        let Some(workload) = state.all(self.kind).next() else {
            let spec = self.workload();
            self.create(self.kind, "w", spec.clone()).await;
            self.pause = Duration::from_secs(if self.kind == "CronJob" { 58 } else { 5 * u64::from(self.is_steady) });
            return format!("create {}: {spec}", self.kind);
        };
        let pods: Vec<_> = state.all("Pod").filter(|pod| pod.is_active()).collect();
        let pod = (!pods.is_empty()).then(|| self.pick(&pods));
        match (if self.is_steady { 0 } else { self.random.below(10) }, pod) {
            (_, Some(pod)) if self.kind == "ReplicaSet" => {
                let outcome =
                    self.client.core_v1().pods(NAMESPACE).evict(&pod.metadata.name, &DeleteOptions::default()).await;
                format!("evict {pod}: {:?}", outcome.map_err(|error| error.to_string()))
            }
            (4, Some(_)) if self.kind == "ReplicationController" && state.all("ResourceQuota").next().is_none() => {
                let whole_node = json!([{"name": "c", "image": "v0", "resources": {"requests": {"cpu": "2"}}}]);
                let spec = json!({"containers": whole_node, "priorityClassName": "system-cluster-critical"});
                self.create("Pod", URGENT, spec).await;
                "create a pod that needs a whole node, and may preempt".to_owned()
            }
            (5, Some(pod)) => self.delete(pod).await,
            (6, Some(pod)) => {
                self.nodes.crash(&Key::new(NAMESPACE, &pod.metadata.name));
                format!("crash {pod}")
            }
            (7, _) => self.trouble_a_node().await,
            (8, _) => self.delete(workload).await,
            (9, _) => {
                let parts: Vec<_> =
                    state.everything().filter(|it| it.controller().is_some()).chain([workload]).collect();
                self.delete(self.pick(&parts)).await
            }
            _ => {
                let wish = self.wish(workload);
                self.change(self.kind, "w", wish).await
            }
        }
    }

    fn wish(&mut self, workload: &Object) -> Value {
        let can_stall = matches!(self.kind, "Deployment" | "DaemonSet");
        let image = self.pick(&["v0", "v1", "v2", "broken"][..3 + usize::from(can_stall)]);
        let rollout = json!({"template": {"spec": {"containers": self.containers(image)}}});
        let toggle = |field: &str| json!({field: workload.spec[field] != true});
        match (self.kind, self.random.below(5)) {
            ("ReplicaSet", _) => json!({}),
            ("DaemonSet", _) => rollout,
            _ if self.is_steady => rollout,
            ("CronJob", _) => {
                self.pause = Duration::from_secs(40);
                json!({"startingDeadlineSeconds": self.pick(&[1, 100])})
            }
            ("Job", 0..3) => toggle("suspend"),
            ("Job", _) => json!({"parallelism": 1 + self.random.below(3)}),
            ("Deployment", 0) => toggle("paused"),
            ("Deployment" | "StatefulSet", 0..3) => rollout,
            ("ReplicationController", _) => json!({"replicas": self.random.below(6)}),
            _ => json!({"replicas": self.random.below(4)}),
        }
    }

    async fn trouble_a_node(&mut self) -> String {
        let name = self.pick(&NODES);
        match self.random.below(4) {
            0 => {
                self.nodes.remove(name).await.unwrap();
                tokio::time::sleep(Duration::from_secs(60)).await;
                self.add_node(name).await;
                format!("remove node {name} for a minute")
            }
            1 => self.change("Node", name, json!({"taints": [{"key": "out", "effect": "NoExecute"}]})).await,
            _ => {
                self.nodes.set_in_touch(name, false);
                self.pause = Duration::from_secs(self.pick(&[55, 70]));
                format!("cut off node {name}")
            }
        }
    }

    /// Makes ConfigMaps own each other in any way, cycles included, and deletes some.
    async fn tangle(&self, state: &State) -> String {
        let own = |it: &&Object| it.metadata.name.len() == 1;
        let existing: Vec<_> = state.all("ConfigMap").filter(own).collect();
        if existing.len() > 2 && self.either() {
            return self.delete(self.pick(&existing)).await;
        }
        let maps = self.client.core_v1().config_maps(NAMESPACE);
        let mut all: Vec<_> = existing.iter().map(|it| (it.metadata.name.clone(), it.metadata.uid.clone())).collect();
        for _ in 0..3 {
            let mut owners: Vec<_> = all.iter().filter(|_| self.random.below(3) == 0).collect();
            let name = self.pick(&["p", "q", "r", "s", "t"]);
            owners.retain(|(owner, _)| owner != name);
            let reference = |(name, uid): &(String, String)| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": self.either()});
            let map = json!({"metadata": {"name": name, "ownerReferences": Vec::from_iter(owners.into_iter().map(reference))}});
            match maps.create(&serde_json::from_value(map.clone()).unwrap()).await {
                Ok(created) => all.push((name.to_owned(), created.metadata.uid.unwrap())),
                Err(_) => self.send(Method::PATCH, format!("{}/{name}", path("ConfigMap")), map).await,
            }
        }
        "entangle some ConfigMaps".to_owned()
    }

    /// Undoes whatever would keep the workload from its goal for good.
    pub async fn leave(&self, state: &State) {
        for node in state.all("Node") {
            self.nodes.set_in_touch(&node.metadata.name, true);
            if node.spec["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == "out") {
                self.change("Node", &node.metadata.name, json!({"taints": null})).await;
            }
        }
        if self.has_claims {
            self.add_volumes(2..7).await;
        }
        let Some(workload) = state.all(self.kind).next() else { return };
        let mut spec = match self.kind {
            "Deployment" => json!({"paused": false}),
            "Job" | "CronJob" => json!({"suspend": self.kind == "CronJob"}),
            _ => json!({}),
        };
        if workload.spec["template"]["spec"]["containers"][0]["image"] == "broken" {
            spec["template"]["spec"]["containers"] = self.containers("v1");
        }
        self.change(self.kind, &workload.metadata.name, spec).await;
    }
}

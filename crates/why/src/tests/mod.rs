//! The judges on clusters written as YAML, for what real containers cannot show quickly.

mod creation;
mod custom;
mod deletion;
mod jobs;
mod nodes;
mod secrets;
mod serving;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fields::Fields;
use crate::view::{Answer, Failure, Question, Served, View};
use crate::{Report, Subject, judge, words};

const NOW: &str = "2030-01-01T12:00:00Z";
const HOUR_AGO: &str = "2030-01-01T11:00:00Z";
const KINDS: &str = "v1/Pod v1/Event v1/Secret v1/ConfigMap v1/Service v1/ServiceAccount v1/ResourceQuota v1/Node \
    v1/Namespace v1/PersistentVolumeClaim apps/v1/Deployment apps/v1/ReplicaSet apps/v1/StatefulSet batch/v1/Job \
    batch/v1/CronJob autoscaling/v2/HorizontalPodAutoscaler example.com/v1/Widget v1/PersistentVolume \
    storage.k8s.io/v1/StorageClass apiextensions.k8s.io/v1/CustomResourceDefinition \
    apiregistration.k8s.io/v1/APIService admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration";
const GLOBAL: [&str; 7] = [
    "Node",
    "Namespace",
    "PersistentVolume",
    "StorageClass",
    "CustomResourceDefinition",
    "APIService",
    "ValidatingWebhookConfiguration",
];

#[derive(Default)]
struct World {
    objects: Vec<Value>,
    log: &'static str,
    /// Kinds, or `log`.
    forbidden: &'static [&'static str],
}

/// An object's uid is its name. `name`, `owners` and `about` at its top stand for the longer fields.
fn complete(mut object: Value) -> Value {
    let kind = object.text("kind").to_owned();
    let version = KINDS.split(' ').find_map(|it| it.strip_suffix(&format!("/{kind}"))).unwrap();
    let owners =
        Vec::from_iter(object.items("owners").iter().map(|uid| json!({"uid": uid, "blockOwnerDeletion": true})));
    let namespace = if GLOBAL.contains(&&*kind) { "" } else { "shop" };
    let name = &object["name"];
    let defaults = json!({"name": name, "uid": name, "namespace": namespace,
        "ownerReferences": owners, "creationTimestamp": HOUR_AGO});
    for (key, value) in defaults.as_object().unwrap() {
        if object["metadata"][key].is_null() {
            object["metadata"][key] = value.clone();
        }
    }
    object["apiVersion"] = version.into();
    if kind == "Event" {
        object["involvedObject"] = json!({"uid": object["about"], "fieldPath": "spec.containers{app}"});
    }
    object
}

fn world(yaml: &str) -> World {
    let yaml = yaml.replace("HOUR_AGO", &format!("'{HOUR_AGO}'")).replace("NOW", &format!("'{NOW}'"));
    let node = "{kind: Node, name: one, status: {conditions: [{type: Ready, status: 'True'}]}}";
    let parsed = coracle_api::yaml::parse(format!("[{yaml}, {node}, {{kind: Namespace, name: shop}}]").as_bytes());
    World {
        objects: parsed.unwrap().value.as_array().unwrap().iter().cloned().map(complete).collect(),
        ..World::default()
    }
}

impl World {
    fn answer(&self, question: &Question) -> Result<Answer, Failure> {
        let of = |kind: &str| match self.forbidden.contains(&kind) {
            true => Err(Failure::Forbidden),
            false => Ok(Vec::from_iter(self.objects.iter().filter(|it| it.kind() == kind).cloned())),
        };
        Ok(match question {
            Question::List { kind, .. } => Answer::of(of(kind)?),
            Question::Get { kind, name, .. } => {
                of(kind)?.into_iter().find(|it| it.name() == name).map(Answer::of_one).unwrap_or_default()
            }
            Question::SecretValues { .. } => Answer::of_secrets(of("Secret")?),
            Question::Log { .. } => of("log").map(|_| Answer::of_texts(self.log.lines().map(Into::into).collect()))?,
        })
    }

    /// The report, and how many reads it took.
    fn inquire(&self, subject: Option<(&str, &str)>) -> (Report, usize) {
        let served = KINDS.split(' ').filter_map(|it| it.rsplit_once('/')).map(|(version, kind)| Served {
            kind: json!({"apiVersion": version, "kind": kind}).kind(),
            is_namespaced: !GLOBAL.contains(&kind),
            is_stored: true,
        });
        let (mut view, mut reads) = (View::new(served.collect(), NOW.parse::<Timestamp>().unwrap()), 0);
        loop {
            let (report, questions) = (judge::report(&view, "shop", subject), view.take_questions());
            if questions.is_empty() {
                return (report, reads);
            }
            reads += questions.len();
            view.learn(questions.into_iter().map(|question| (question.clone(), self.answer(&question))));
        }
    }

    /// Asks about the first object, and returns the text and the JSON together.
    #[track_caller]
    fn says(&self, code: u8, phrases: &[&str]) -> String {
        let (report, _) = self.inquire(Some((&self.objects[0].kind(), self.objects[0].name())));
        let text = report.text();
        assert!(
            report.exit_code() == code && phrases.iter().all(|it| text.contains(it)),
            "{}\n{text}",
            report.exit_code()
        );
        text + &report.json()
    }

    fn lists(&self) -> String {
        self.inquire(None).0.text()
    }
}

/// A pod on node `one`, whose container `app` has these further fields and this status.
fn pod(container: &str, status: &str) -> String {
    format!(
        "{{kind: Pod, name: web-1, owners: [web], metadata: {{labels: {{app: web}}}},
          spec: {{nodeName: one, restartPolicy: Always, containers: [{{name: app, image: 'web:1', {container}}}]}},
          status: {{phase: Running, containerStatuses: [{{name: app, {status}}}]}}}}"
    )
}

const CRASHING: &str = "restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, \
    lastState: {terminated: {exitCode: 3, reason: Error}}";
const USES_SECRET: &str = "envFrom: [{secretRef: {name: db}}]";

#[test]
fn a_crash_is_drawn_as_a_chain_that_ends_in_a_cause_and_advice() {
    let objects = format!(
        "{{kind: Deployment, name: top, spec: {{replicas: 1}}, status: {{replicas: 1, updatedReplicas: 1}}}},
         {{kind: ReplicaSet, name: web, owners: [top]}}, {}",
        pod("", CRASHING)
    );
    let expected = "\
deployment/top: 0/1 ready
└─ replicaset/web: 0/1 ready
   └─ pod/web-1: not ready, 4 restarts
      └─ container app: CrashLoopBackOff, after exit code 3 (Error)
            log: no database

Cause: Container \"app\" keeps crashing with exit code 3.
What to do: Mend what its log complains of. All of it: kubectl logs pod/web-1 -n shop -c app --previous
";
    assert!(World { log: "no database", ..world(&objects) }.says(1, &[]).starts_with(expected));
}

#[test]
fn a_missing_right_is_named_and_decides_the_exit_code_only_without_a_cause() {
    let objects = format!("{{kind: ReplicaSet, name: web}}, {}", pod("", CRASHING));
    World { forbidden: &["Pod"], ..world(&objects) }
        .says(2, &["Cannot tell: You are forbidden to list pods in namespace shop."]);
    World { forbidden: &["log"], ..world(&objects) }.says(1, &["exit code 3", "forbidden to read the log"]);
    World { forbidden: &["ReplicaSet.apps"], ..world(&objects) }.says(2, &["forbidden to get ReplicaSet \"web\""]);
    let (survey, _) = World { forbidden: &["Pod"], ..world("{kind: ConfigMap, name: a}") }.inquire(None);
    assert_eq!(survey.exit_code(), 2, "{}", survey.text());
}

#[test]
fn thousands_of_pods_with_one_cause_are_one_line_and_a_few_reads() {
    let mut world = world(&format!("{{kind: ReplicaSet, name: web, spec: {{replicas: 3000}}}}, {}", pod("", CRASHING)));
    for number in 2..=3000 {
        let mut pod = world.objects[1].clone();
        (pod["metadata"]["name"], pod["metadata"]["uid"]) =
            (format!("web-{number}").into(), format!("{number}").into());
        pod["status"]["containerStatuses"][0]["restartCount"] = number.into();
        world.objects.push(pod);
    }
    let (report, reads) = world.inquire(Some(("ReplicaSet.apps", "web")));
    assert!(report.text().contains("pod/web-1 (and 2999 more like it)") && report.text().lines().count() < 10);
    assert!(reads < 10, "{reads}");
}

#[test]
fn owners_in_cycles_are_each_followed_once() {
    let names = Vec::from_iter((0..40).map(|number| format!("w{number}")));
    let widgets = names.iter().map(|name| format!("{{kind: Widget, name: {name}, owners: [{}]}}", names.join(",")));
    let broken = "{kind: Widget, name: last, owners: [w0],
        status: {conditions: [{type: Ready, status: 'False', message: no licence}]}}";
    let world = world(&format!("{}, {broken}", Vec::from_iter(widgets).join(",")));
    assert!(world.says(1, &["no licence"]).lines().take_while(|line| !line.is_empty()).count() < 40);
    assert!(world.lists().contains("no licence"));
}

#[test]
fn what_is_still_starting_is_awaited_and_not_blamed() {
    let probe = "readinessProbe: {httpGet: {path: /ok, port: 80}}";
    let since = |time| pod(probe, &format!("state: {{running: {{startedAt: {time}}}}}"));
    assert!(!world(&since("NOW")).says(1, &["Waiting:", "HTTP GET /ok on port 80"]).contains("Cause"));
    world(&since("HOUR_AGO")).says(1, &["Cause:", "readiness probe (HTTP GET /ok on port 80) fails"]);

    let creating = pod("", "state: {waiting: {reason: ContainerCreating}}").replace("Running", "Pending");
    world(&creating.replace("metadata: {", "metadata: {creationTimestamp: NOW, ")).says(1, &["Waiting:", "its images"]);
    world(&creating).says(1, &["Cause unknown:", "has waited 60m"]);
    let pulling = "{kind: Event, about: web-1, reason: FailedMount, message: a volume},
        {kind: Event, about: web-1, reason: Pulling, message: Pulling image web, lastTimestamp: NOW}";
    world(&format!("{creating}, {pulling}")).says(1, &["Waiting:", "Pulling image web"]);
}

#[test]
fn a_complaint_about_what_now_exists_is_not_repeated() {
    let status = "state: {waiting: {reason: CreateContainerConfigError, message: 'secret \"db\" not found'}}";
    let pod = pod(USES_SECRET, status);
    world(&format!("{pod}, {{kind: Secret, name: db}}")).says(1, &["Waiting:"]);
    world(&format!("{pod}, {{kind: Secret, name: dbs}}")).says(1, &["Cause:", "Did you mean \"dbs\"?"]);
    World { forbidden: &["Secret"], ..world(&pod) }.says(1, &["Cause:", "secret \"db\" not found"]);
}

#[test]
fn what_went_missing_since_the_last_run_gets_its_near_match() {
    let status = CRASHING.replace("CrashLoopBackOff", "CreateContainerConfigError");
    world(&format!("{}, {{kind: Secret, name: dbs}}", pod(USES_SECRET, &status))).says(1, &["Did you mean \"dbs\"?"]);
}

#[test]
fn a_hook_that_hangs_is_what_the_pod_waits_for() {
    let pod = pod("lifecycle: {postStart: {}}", "state: {waiting: {reason: ContainerCreating}}");
    world(&format!("{}, {{kind: Event, about: web-1, reason: Started}}", pod.replace("Running", "Pending")))
        .says(1, &["a postStart hook to return"]);
}

#[test]
fn a_container_that_is_ready_between_crashes_is_healthy_only_once_it_outlasts_them() {
    let ready_since = |time: &str| {
        let last = "exitCode: 1, startedAt: '2030-01-01T10:00:00Z', finishedAt: '2030-01-01T10:00:30Z'";
        let status = format!(
            "ready: true, restartCount: 5, state: {{running: {{startedAt: {time}}}}},
             lastState: {{terminated: {{{last}}}}}"
        );
        world(&pod("", &status).replace("phase:", "conditions: [{type: Ready, status: 'True'}], phase:"))
    };
    ready_since("NOW").says(1, &["keeps crashing with exit code 1"]);
    ready_since("HOUR_AGO").says(0, &["5 restarts", "is healthy"]);
}

#[test]
fn causes_are_worked_out_after_their_events_have_expired() {
    let set = "{kind: StatefulSet, name: db, spec: {template: {spec: {serviceAccountName: db,
        containers: [{name: db, resources: {requests: {cpu: '2'}}}]}}}}";
    world(set).says(1, &["ServiceAccount", "\"db\" does not exist"]);
    let quota = "{kind: ResourceQuota, name: team, status: {hard: {requests.cpu: '3'}, used: {requests.cpu: 1500m}}}";
    world(&format!("{set}, {quota}, {{kind: ServiceAccount, name: db}}"))
        .says(1, &["ResourceQuota \"team\"", "requests.cpu=3"]);

    let killed = CRASHING.replace("exitCode: 3", "exitCode: 137, startedAt: HOUR_AGO, finishedAt: NOW");
    world(&pod("livenessProbe: {tcpSocket: {port: 81}}", &killed))
        .says(1, &["probably because its liveness probe (TCP to port 81)"]);
}

#[test]
fn a_stateful_set_whose_template_was_mended_names_the_pod_to_delete() {
    let set = format!("{{kind: StatefulSet, name: web, status: {{updateRevision: new}}}}, {}", pod("", CRASHING));
    let revision = |it: &str| world(&set.replace("app: web", &format!("controller-revision-hash: {it}")));
    revision("old").says(1, &["Cause: The template has changed", "kubectl delete pod/web-1 -n shop"]);
    revision("new").says(1, &["Cause: Container \"app\" keeps crashing"]);
}

#[test]
fn a_subject_is_one_word_or_two() {
    assert_eq!(Subject::parse("deploy/web", None), Subject::parse("deploy", Some("web")));
    for (first, second) in [("deploy", None), ("deploy/", None), ("/web", None), ("deploy/web", Some("api"))] {
        assert!(Subject::parse(first, second).is_err(), "{first}");
    }
}

#[test]
fn a_near_match_is_a_slip_or_a_part_and_never_just_any_name() {
    let names = ["app-config", "DATABASE_URL", "db", "tls"];
    let near = |wanted| words::nearest(wanted, names);
    assert_eq!(["app-cnofig", "database-url", "config"].map(near), [names[0], names[1], names[0]].map(Some));
    assert_eq!(["redis", "ui", "tls"].map(near), [None; 3]);
}

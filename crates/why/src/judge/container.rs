//! One container of a pod: its image, its configuration, its start and how it ended.

use serde_json::Value;

use super::{Case, references};
use crate::fields::{Fields, happened, has_ended};
use crate::finding::{Cause, Finding};
use crate::veil::Veil;
use crate::words;

/// A run of this many seconds is no part of a crash loop. Nodes forget their back-off then, too.
const STABLE: i64 = 600;

pub struct Container<'a> {
    pub case: &'a Case<'a>,
    pub pod: &'a Value,
    pub spec: &'a Value,
    pub status: &'a Value,
}

/// Whether it runs again after a short run, and has yet to outlast that. Between crashes it can even be ready.
pub fn has_just_restarted(case: &Case, status: &Value) -> bool {
    let (last, started) = (status.at("lastState.terminated"), status.time("state.running.startedAt"));
    let lasted = case.since(last.time("startedAt")) - case.since(last.time("finishedAt"));
    // Times come in whole seconds.
    started.is_some() && !last.is_null() && lasted < STABLE && case.since(started) <= lasted + 2
}

impl Container<'_> {
    /// `None` if it is well, or if it waits for something that is not its own.
    pub fn judge(&self) -> Option<Finding> {
        let (state, last) = (self.status.at("state"), self.status.at("lastState.terminated"));
        if self.is_sidecar() && self.is_work_over() {
            return None;
        }
        if state.has("terminated") {
            let is_done = state.number("terminated.exitCode") == 0 && !self.must_keep_running();
            // A pod that has ended gives up on the containers that never started.
            let is_collateral = has_ended(self.pod) && state.text("terminated.reason") == "ContainerStatusUnknown";
            return (!is_done && !is_collateral).then(|| self.ended(state.at("terminated"), false));
        }
        if state.has("running") {
            let is_telling = || {
                self.status.number("restartCount") > 1 || last["reason"] == "OOMKilled" || self.killer(last).is_some()
            };
            let is_looping = has_just_restarted(self.case, self.status) && is_telling();
            return if is_looping { Some(self.ended(last, true)) } else { self.running() };
        }
        let (reason, message) = (state.text("waiting.reason"), state.text("waiting.message"));
        let finding = self.finding(reason);
        Some(match reason {
            "" | "ContainerCreating" | "PodInitializing" => return None,
            "CrashLoopBackOff" if !last.is_null() => self.ended(last, true),
            "CreateContainerConfigError" => finding.because(self.misconfigured(message)),
            "PostStartHookError" => finding.because(self.hook_failed(message)),
            _ if reason.contains("Image") || reason == "RegistryUnavailable" => self.unpulled(reason, message),
            _ => finding.because(self.unstartable(message)),
        })
    }

    pub fn veil(&self) -> Veil<'_> {
        Veil::of(self.case, self.pod)
    }

    fn is_init(&self) -> bool {
        self.pod.items("spec.initContainers").iter().any(|it| it["name"] == self.spec["name"])
    }

    fn is_sidecar(&self) -> bool {
        self.is_init() && self.spec["restartPolicy"] == "Always"
    }

    /// Whether the pod stops its sidecars. Its phase follows only once they have ended.
    fn is_work_over(&self) -> bool {
        let statuses = self.pod.items("status.containerStatuses");
        let have_all_ended = !statuses.is_empty() && statuses.iter().all(|it| it.has("state.terminated"));
        has_ended(self.pod) || have_all_ended && self.pod.text("spec.restartPolicy") != "Always"
    }

    fn must_keep_running(&self) -> bool {
        let inherited = if self.is_init() { "" } else { self.pod.text("spec.restartPolicy") };
        self.spec["restartPolicy"].as_str().unwrap_or(inherited) == "Always"
    }

    /// The subject of a sentence.
    pub fn who(&self) -> String {
        format!("{} {:?}", if self.is_init() { "Init container" } else { "Container" }, self.spec.text("name"))
    }

    pub fn finding(&self, state: impl Into<String>) -> Finding {
        let role = if self.is_init() { "init container" } else { "container" };
        Finding::new(format!("{role} {}", self.spec.text("name")), state)
    }

    /// Its latest event with this reason whose message has this text.
    pub fn event(&self, reason: &str, text: &str) -> Option<&Value> {
        let path = format!("{{{}}}", self.spec.text("name"));
        self.case.events(self.pod).into_iter().find(|event| {
            let is_own = event.text("involvedObject.fieldPath").ends_with(&path);
            is_own && event["reason"] == reason && event.text("message").contains(text)
        })
    }

    pub fn with_log(&self, mut finding: Finding, previous: bool) -> Finding {
        if !self.case.wants_logs {
            return finding;
        }
        if let Some(why) = self.veil().objection() {
            return finding.noting([format!("its log is {why}")]);
        }
        let read = |previous| self.case.log(self.pod, self.spec.text("name"), previous);
        // A container that has ended may have been restarted, or cleared away, since its status was read.
        let is_of_an_end = previous || self.status.has("state.terminated");
        let other = || is_of_an_end.then(|| self.case.quietly(|| read(!previous)).ok()).flatten();
        let lines = read(previous).ok().filter(|lines| !lines.is_empty()).or_else(other);
        let veil = self.veil();
        finding.log = lines.unwrap_or_default().iter().map(|line| veil.quote(line)).collect();
        finding
    }

    fn running(&self) -> Option<Finding> {
        if self.is_init() && !self.is_sidecar() {
            let age = words::span(self.case.since(self.status.time("state.running.startedAt")));
            let sentence = format!("The pod waits for init container {:?} to finish.", self.spec.text("name"));
            let advice = format!("If that takes too long, see what it waits for: {}", self.log_command(false));
            let cause = Cause { advice, ..Cause::waiting(sentence) };
            return Some(self.with_log(self.finding(format!("running for {age}")).because(cause), false));
        }
        if self.status.is("ready") { None } else { self.unready() }
    }

    pub fn log_command(&self, previous: bool) -> String {
        let previous = if previous { " --previous" } else { "" };
        format!("kubectl logs {} -c {}{previous}", self.pod.arguments(), self.spec.text("name"))
    }

    fn ended(&self, end: &Value, previous: bool) -> Finding {
        let (who, code, reason, message) =
            (self.who(), end.number("exitCode"), end.text("reason"), end.text("message"));
        let state = match self.status.text("state.waiting.reason") {
            "" => format!("exit code {code} ({reason})"),
            waiting => format!("{waiting}, after exit code {code} ({reason})"),
        };
        let finding = self.finding(state);
        if matches!(reason, "StartError" | "ContainerCannotRun") {
            return finding.because(self.unstartable(message));
        }
        let limit =
            self.spec.at("resources.limits.memory").as_str().or(self.pod.at("spec.resources.limits.memory").as_str());
        let more_memory = "Raise resources.limits.memory, or have the program use less.";
        let hook = self.spec.has("lifecycle.postStart").then(|| self.event("FailedPostStartHook", "")).flatten();
        let read_log = format!("Mend what its log complains of. All of it: {}", self.log_command(previous));
        let cause = if reason == "OOMKilled" {
            let bound = limit.map_or("it has no limit, so the node ran out".into(), |it| format!("its limit is {it}"));
            let sentence = format!("{who} ran out of memory and was killed (OOMKilled, exit code {code}): {bound}.");
            Cause::broken("OutOfMemory", sentence, more_memory)
        } else if let Some(cause) = self.killer(end) {
            cause
        } else if let Some(event) = hook.filter(|it| was_signalled(end) || happened(it) >= end.time("startedAt")) {
            self.hook_failed(event.text("message"))
        } else if let (137, Some(limit)) = (code, limit) {
            let sentence =
                format!("{who} was killed (exit code 137), probably for passing its memory limit of {limit}.");
            Cause::broken("OutOfMemory", sentence, more_memory)
        } else if code == 0 {
            let sentence =
                format!("{who} ends with exit code 0, and is restarted because it is meant to keep running.");
            Cause::broken("Exits", sentence, "Have its command stay in the foreground, or run it as a Job.")
        } else {
            let meaning = match code {
                126 => ", which a shell gives for a file that it cannot execute",
                127 => ", which a shell gives for a command that is not found",
                134 => " (it aborted)",
                137 => " (it was killed)",
                139 => " (a segmentation fault)",
                143 => " (it was told to stop)",
                _ => "",
            };
            let verb = if self.status.number("restartCount") > 0 { "keeps crashing" } else { "failed" };
            Cause::broken("Crashes", format!("{who} {verb} with exit code {code}{meaning}."), read_log)
        };
        let note = (!message.is_empty()).then(|| format!("termination message: {}", self.veil().output(message)));
        self.with_log(finding.because(cause).noting(note), previous)
    }

    fn hook_failed(&self, message: &str) -> Cause {
        let sentence =
            format!("{} is killed because its postStart hook fails: {}.", self.who(), self.veil().output(message));
        Cause::broken("HookFailed", sentence, "Correct lifecycle.postStart, or remove it.")
    }

    fn unstartable(&self, message: &str) -> Cause {
        // The runtime's layers each put their name before the one clause that matters.
        let clause = message.rsplit_once("container process: ").map_or(message, |(_, clause)| clause);
        let said = self.veil().output(clause.trim_end_matches(": unknown"));
        if clause.contains("exec: ") || clause.contains("no command specified") {
            let program = self.spec.items("command").first().and_then(Value::as_str);
            let program = program.map(|it| format!(" {:?}", self.veil().quote(it))).unwrap_or_default();
            let sentence = format!("{} cannot run its command{program}: {said}.", self.who());
            let advice = format!("Name a program that the image {} has and can execute.", self.spec.text("image"));
            return Cause::broken("BadCommand", sentence, advice);
        }
        let sentence = format!("{} cannot be started: {said}.", self.who());
        Cause::broken("CannotStart", sentence, "Correct the setting that this names in the container's spec.")
    }

    fn misconfigured(&self, message: &str) -> Cause {
        // The pod's name and uid follow.
        let (who, said) = (self.who(), self.veil().quote(message.split(" (pod: ").next().unwrap_or_default()));
        if message.contains("runAsNonRoot") || message.contains("non-root") {
            let advice = "Set securityContext.runAsUser to a number other than 0, or use an image with such a user.";
            return Cause::broken("RunsAsRoot", format!("{who} may not start under runAsNonRoot: {said}."), advice);
        }
        let sentence = format!("{who} cannot be configured: {said}.");
        if references::is_mended(self.case, self.pod, message) {
            let sentence = format!("{who} waits for its node to find what it lacked before.");
            return Cause { reason: "BadConfig", ..Cause::waiting(sentence) };
        }
        Cause::broken("BadConfig", sentence, "Provide what this names, or correct the container's spec.")
    }

    fn unpulled(&self, reason: &str, message: &str) -> Finding {
        let (who, image, finding) = (self.who(), self.spec.text("image"), self.finding(reason));
        if reason == "ErrImageNeverPull" {
            let sentence = format!("{who} has imagePullPolicy Never, and its image {image:?} is not on the node.");
            let advice = "Load the image onto the node, correct its name, or set imagePullPolicy to IfNotPresent.";
            return finding.because(Cause::broken("ImageAbsent", sentence, advice));
        }
        if reason == "InvalidImageName" {
            let sentence = format!("{who} names the image {image:?}, which is not a valid name.");
            let advice = "Write it as [REGISTRY/]NAME[:TAG], with the name in lower case.";
            return finding.because(Cause::broken("BadImageName", sentence, advice));
        }
        // An older node's back-off does not repeat the error.
        let event = (!message.contains("\": ")).then(|| self.event("Failed", "Failed to pull")).flatten();
        let said = event.map_or(message, |event| event.text("message"));
        let lower = said.replace(image, "").to_lowercase();
        let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
        let (why, advice) = if says(&["no match for platform"]) {
            ("it is not built for the node's platform", "Build it for that platform, or select other nodes.")
        } else if says(&["unauthorized", "denied", "forbidden", "authorization failed", "no basic auth"]) {
            ("the registry denies access, or has no such repository", "Check the name, and the pod's imagePullSecrets.")
        } else if says(&["toomanyrequests", "too many requests"]) {
            ("the registry limits the rate of pulls", "Wait, log in through imagePullSecrets, or use a mirror.")
        } else if says(&["not found", "manifest unknown"]) {
            ("the registry has no such image or tag", "Correct the name or the tag, or push the image.")
        } else if says(&["x509", "tls:", "http response to https"]) {
            ("the node does not trust the registry's TLS", "Give the node the registry's certificate authority.")
        } else if says(&["dial ", "no such host", "timeout", "connection re", "deadline exceeded"]) {
            ("the node cannot reach the registry", "Check the registry's name, and the node's DNS and network.")
        } else {
            ("the pull fails", "Check the image's name, and that the node can pull it.")
        };
        let cause = Cause::broken("PullFailed", format!("{who} cannot pull the image {image:?}: {why}."), advice);
        let secrets = self.pod.items("spec.imagePullSecrets").iter();
        let missing =
            secrets.filter_map(|it| self.case.lack("The pull", "Secret", self.pod.namespace(), it.text("name")));
        finding.because(cause).noting([self.veil().quote(said)]).with(missing)
    }
}

/// Whether the run may have been ended by its node. A program that handles the signal exits with 0.
pub fn was_signalled(end: &Value) -> bool {
    matches!(end.number("exitCode"), 0 | 137 | 143)
}

//! A container's probes: those that keep it from being ready, and those that have it killed.

use serde_json::Value;

use super::container::{Container, was_signalled};
use crate::fields::{Fields, happened};
use crate::finding::{Cause, Finding};
use crate::words;

/// Programs need a while to listen, however impatient their readiness probe is.
const WARM_UP: i64 = 20;

/// The seconds after a container's start by which the probe has had all its tries.
fn allowance(probe: &Value) -> i64 {
    probe.number("initialDelaySeconds") + probe.number_or("periodSeconds", 10) * probe.number_or("failureThreshold", 3)
}

impl Container<'_> {
    /// `kind` is `startup`, `liveness` or `readiness`.
    fn probe(&self, kind: &str) -> &Value {
        &self.spec[format!("{kind}Probe")]
    }

    /// `its liveness probe (HTTP GET /healthz on port 80)`. Headers can hold credentials, and are left out.
    fn name_probe(&self, kind: &str) -> String {
        let probe = self.probe(kind);
        let target = if probe.has("httpGet") {
            format!("HTTP GET {} on port {}", probe.text("httpGet.path"), probe.scalar("httpGet.port"))
        } else if probe.has("tcpSocket") {
            format!("TCP to port {}", probe.scalar("tcpSocket.port"))
        } else if probe.has("grpc") {
            format!("gRPC on port {}", probe.scalar("grpc.port"))
        } else {
            format!("exec {}", Vec::from_iter(probe.items("exec.command").iter().filter_map(Value::as_str)).join(" "))
        };
        format!("its {kind} probe ({})", self.veil().quote(&target))
    }

    /// What the probe last found, to append to a sentence.
    fn probe_result(&self, kind: &str) -> Option<String> {
        let message = self.event("Unhealthy", &format!("{} probe ", &kind[1..]))?.text("message");
        let result = message.split_once(": ").map_or("", |(_, result)| result).trim();
        // The address differs from pod to pod.
        let result = match self.pod.text("status.podIP") {
            _ if result.is_empty() => return Some(String::new()),
            _ if self.probe(kind).has("exec") => self.veil().output(result),
            "" => self.veil().quote(result),
            address => self.veil().quote(result).replace(address, "POD"),
        };
        Some(format!(": {result}"))
    }

    fn probe_advice(&self, kind: &str) -> String {
        let probe = self.probe(kind);
        let port = ["httpGet.port", "tcpSocket.port", "grpc.port"].map(|path| probe.scalar(path)).concat();
        let ports = self.spec.items("ports");
        // A number works whether it is declared or not.
        let is_named = !port.is_empty() && port.parse::<u16>().is_err();
        if (is_named || !port.is_empty() && !ports.is_empty())
            && !ports.iter().any(|it| it.scalar("containerPort") == port || it["name"] == port)
        {
            let declared = words::some(ports.iter().map(super::service::name_port));
            return format!("The container has no port {port} (it declares {declared}): correct {kind}Probe.");
        }
        format!("Point {kind}Probe at something that the program answers, or give it more time if it is only slow.")
    }

    /// The probe that ended this run, if one did.
    pub fn killer(&self, end: &Value) -> Option<Cause> {
        let kinds = ["liveness", "startup"].into_iter().filter(|kind| !self.probe(kind).is_null());
        let witnessed = kinds.clone().find(|kind| {
            // A node stops reporting what repeats, so the event may be of an earlier run.
            let event = self.event("Killing", &format!("failed {kind} probe"));
            event.is_some_and(|event| was_signalled(end) || happened(event) > end.time("startedAt"))
        });
        // Without events, the signs are a signal, and a run that was long enough for the probe to give up.
        let lasted = self.case.since(end.time("startedAt")) - self.case.since(end.time("finishedAt"));
        let fits =
            |kind: &&str| lasted >= allowance(self.probe(kind)) - self.probe(kind).number_or("periodSeconds", 10);
        let was_killed = |kind: &&str| match end.number("exitCode") {
            137 | 143 => end["reason"] != "OOMKilled",
            // It may have handled the signal, if it ended just when that would come.
            0 => lasted <= allowance(self.probe(kind)) + 2 && self.case.events(self.pod).is_empty(),
            _ => false,
        };
        let kind = witnessed.or_else(|| kinds.clone().filter(fits).find(was_killed))?;
        let sentence = format!(
            "{} is killed and restarted, {}because {} fails{}.",
            self.who(),
            if witnessed.is_some() { "" } else { "probably " },
            self.name_probe(kind),
            self.probe_result(kind).unwrap_or_default(),
        );
        let reason = if kind == "liveness" { "LivenessProbe" } else { "StartupProbe" };
        Some(Cause::broken(reason, sentence, self.probe_advice(kind)))
    }

    /// It runs, and is not ready.
    pub fn unready(&self) -> Option<Finding> {
        let is_starting = self.spec.has("startupProbe") && !self.status.is("started");
        let kind = if is_starting { "startup" } else { "readiness" };
        let probe = Some(self.probe(kind)).filter(|probe| !probe.is_null())?;
        let age = self.case.since(self.status.time("state.running.startedAt"));
        let (who, name, result) = (self.who(), self.name_probe(kind), self.probe_result(kind));
        let delay = probe.number("initialDelaySeconds");
        let cause = if age < delay {
            Cause::waiting(format!("{who} waits for {name}, which begins {delay}s after its start."))
        } else if is_starting || age < allowance(probe).max(delay + WARM_UP) {
            let so_far = result.map(|result| format!(", which so far fails{result}")).unwrap_or_default();
            let advice = format!("Ask again in a moment. If it stays so: {}", self.probe_advice(kind));
            Cause { advice, ..Cause::waiting(format!("{who} is not ready yet: it waits for {name}{so_far}.")) }
        } else {
            let sentence = format!("{who} runs but is not ready, because {name} fails{}.", result.unwrap_or_default());
            Cause::broken("ReadinessProbe", sentence, self.probe_advice(kind))
        };
        Some(self.with_log(self.finding(format!("running for {}, not ready", words::span(age))).because(cause), false))
    }
}

//! The answer, as text and as JSON. All text leaves through `words::harmless`.

use serde_json::{Value, json};

use crate::finding::{Cause, Finding, Verdict};
use crate::words::{self, harmless};

const OTHER_CAUSES: usize = 4;
/// The most rows of a list, as text.
const ROWS: usize = 100;

#[derive(Debug)]
pub struct Report {
    pub(crate) body: Body,
    /// What could not be read.
    pub(crate) gaps: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum Body {
    One(Box<Finding>),
    /// What is unhealthy, and whether all the main kinds could be read.
    Namespace {
        name: String,
        unhealthy: Vec<Finding>,
        is_complete: bool,
    },
    Failure(String),
}

impl Report {
    /// It could not look at all.
    pub fn failure(why: String) -> Self {
        Self { body: Body::Failure(why), gaps: Vec::new() }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.body, Body::Failure(_))
    }

    fn verdict(&self) -> Verdict {
        let verdict = match &self.body {
            Body::One(finding) => finding.verdict(),
            Body::Namespace { unhealthy, is_complete, .. } => {
                let otherwise = if *is_complete { Verdict::Healthy } else { Verdict::Unseen };
                unhealthy.iter().map(Finding::verdict).fold(otherwise, Verdict::max)
            }
            Body::Failure(_) => Verdict::Unseen,
        };
        if verdict == Verdict::Unknown && !self.gaps.is_empty() { Verdict::Unseen } else { verdict }
    }

    /// 0 if it is healthy, 1 if it is not, and 2 if what would tell could not be read.
    pub fn exit_code(&self) -> u8 {
        match self.verdict() {
            Verdict::Healthy => 0,
            Verdict::Waiting | Verdict::Unknown | Verdict::Broken => 1,
            Verdict::Unseen => 2,
        }
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        let gaps = |but: Option<&Cause>| {
            let gaps = self.gaps.iter().filter(|gap| but.is_none_or(|cause| cause.sentence != **gap));
            Vec::from_iter(gaps.take(OTHER_CAUSES).map(|gap| format!("Not seen: {gap}")))
        };
        match &self.body {
            Body::Failure(why) => lines.push(why.clone()),
            Body::One(finding) => {
                draw(finding, "", "", &mut lines);
                lines.push(String::new());
                lines.extend(gaps(finding.root_cause()));
                conclude(finding, &mut lines);
            }
            Body::Namespace { name, unhealthy, is_complete } => {
                for finding in unhealthy.iter().take(ROWS) {
                    lines.push(heading(finding));
                    lines.extend(finding.root_cause().map(|it| format!("   {}: {}", label(it), it.sentence)));
                }
                lines.extend((unhealthy.len() > ROWS).then(|| format!("and {} more", unhealthy.len() - ROWS)));
                lines.extend((!lines.is_empty()).then(String::new));
                lines.extend(gaps(None));
                lines.push(match (unhealthy.is_empty(), is_complete) {
                    (true, true) => format!("Everything in namespace {name} is healthy."),
                    (true, false) => format!("Cannot tell: not all of namespace {name} could be read."),
                    (false, _) => format!("For the chain and what to do: coracle why KIND/NAME -n {name}"),
                });
            }
        }
        lines.iter().map(|line| harmless(line) + "\n").collect()
    }

    pub fn json(&self) -> String {
        let mut report = match &self.body {
            Body::Failure(why) => json!({"error": why}),
            Body::One(finding) => json!({"object": finding.object, "cause": finding.root_cause(), "tree": finding}),
            Body::Namespace { name, unhealthy, .. } => {
                let row = |finding: &Finding| {
                    let Finding { object, state, alike, .. } = finding;
                    json!({"object": object, "state": state, "alike": alike, "cause": finding.root_cause()})
                };
                json!({"namespace": name, "unhealthy": Vec::from_iter(unhealthy.iter().map(row))})
            }
        };
        report["verdict"] = json!(self.verdict());
        report["healthy"] = (self.exit_code() == 0).into();
        report["unseen"] = json!(self.gaps);
        // JSON's own escapes would be undone by whatever prints a field.
        disarm(&mut report);
        format!("{report:#}\n")
    }
}

fn disarm(value: &mut Value) {
    match value {
        Value::String(text) => *text = harmless(text),
        Value::Array(items) => items.iter_mut().for_each(disarm),
        Value::Object(fields) => fields.values_mut().for_each(disarm),
        _ => {}
    }
}

fn heading(finding: &Finding) -> String {
    let alike = if finding.alike == 0 { String::new() } else { format!(" (and {} more like it)", finding.alike) };
    format!("{}{alike}: {}", finding.object, words::quote(&finding.state))
}

fn draw(finding: &Finding, lead: &str, indent: &str, lines: &mut Vec<String>) {
    lines.push(format!("{lead}{}", heading(finding)));
    let stem = if finding.children.is_empty() { "   " } else { "│  " };
    lines.extend(finding.notes.iter().map(|note| format!("{indent}{stem}{note}")));
    lines.extend(finding.log.iter().map(|line| format!("{indent}{stem}log: {line}")));
    for (position, child) in finding.children.iter().enumerate() {
        let (branch, below) =
            if position + 1 == finding.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(child, &format!("{indent}{branch}"), &format!("{indent}{below}"), lines);
    }
}

fn label(cause: &Cause) -> &'static str {
    match cause.verdict {
        Verdict::Broken => "Cause",
        Verdict::Waiting | Verdict::Healthy => "Waiting",
        Verdict::Unknown => "Cause unknown",
        Verdict::Unseen => "Cannot tell",
    }
}

fn conclude(finding: &Finding, lines: &mut Vec<String>) {
    let Some(root) = finding.root_cause() else {
        return lines.push(format!("{} is healthy.", finding.object));
    };
    let mut said = vec![&root.sentence];
    for cause in finding.causes().into_iter().filter(|cause| cause.verdict == Verdict::Broken) {
        if said.len() <= OTHER_CAUSES && !said.contains(&&cause.sentence) {
            said.push(&cause.sentence);
            lines.push(format!("Also: {}", cause.sentence));
        }
    }
    lines.push(format!("{}: {}", label(root), root.sentence));
    lines.push(format!("What to do: {}", root.advice));
}

//! `coracle doctor`: whether `coracle up` with the same flags would work on this host, and the cure for each fault.
//!
//! `facts` looks, with `up`'s own checks where it has them, and changes nothing. The other modules judge, and are pure.

mod facts;
mod firewall;
mod host;
mod kernel;
mod ranges;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use coracle_ambient::Clock;

use self::facts::Facts;
use crate::cli::Up;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// Looking takes root, or the host does not tell.
    Unknown,
    Warning,
    Fault,
}

/// The text has the cause, and then the cure.
#[derive(Clone, Debug, PartialEq)]
struct Finding(Verdict, String);

fn unknown(text: impl Display) -> Finding {
    Finding(Verdict::Unknown, format!("{text:#}"))
}

fn warning(text: impl Display) -> Finding {
    Finding(Verdict::Warning, format!("{text:#}"))
}

fn fault(text: impl Display) -> Finding {
    Finding(Verdict::Fault, format!("{text:#}"))
}

type Topic = (&'static str, Vec<Finding>);

pub async fn run(flags: Up) -> Result<()> {
    let topics = judge(&Facts::gather(flags, Clock::system())?);
    io::stdout().write_all(report(&topics).as_bytes())?;
    let faults = topics.iter().flat_map(|(_, findings)| findings).filter(|it| it.0 == Verdict::Fault).count();
    ensure!(faults == 0, "this host has {faults} {}", if faults == 1 { "fault" } else { "faults" });
    Ok(())
}

fn judge(facts: &Facts) -> Vec<Topic> {
    let mut topics = vec![("settings", facts.settings.clone())];
    if let Some(node) = &facts.node {
        topics.extend([
            ("programs", node.programs.judge()),
            ("cgroups", judged(&node.cgroups, kernel::Cgroups::judge)),
            ("kernel", node.kernel.judge()),
            ("ranges", judged(&node.ranges, ranges::Ranges::judge)),
            ("firewall", judged(&node.firewall, firewall::Firewall::judge)),
        ]);
    }
    topics.extend([
        ("ports", once_each(facts.ports.iter().filter_map(host::Port::judge))),
        ("disk", judged(&facts.disk, host::Disk::judge)),
        ("clock", facts.time.judge()),
        ("certificates", facts.certificates.iter().filter_map(|it| it.judge(facts.time.now)).collect()),
    ]);
    topics
}

/// A wrong address refuses every port in the same words.
fn once_each(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut seen = BTreeSet::new();
    findings.filter(|Finding(_, text)| seen.insert(text.clone())).collect()
}

fn judged<T>(fact: &Result<T, Finding>, judge: fn(&T) -> Vec<Finding>) -> Vec<Finding> {
    fact.as_ref().map_or_else(|why| vec![why.clone()], judge)
}

fn report(topics: &[Topic]) -> String {
    let mut report = String::new();
    for (topic, findings) in topics {
        if findings.is_empty() {
            report += &format!("ok       {topic}\n");
        }
        for Finding(verdict, text) in findings {
            let verdict = match verdict {
                Verdict::Unknown => "unknown",
                Verdict::Warning => "warning",
                Verdict::Fault => "FAULT",
            };
            report += &format!("{verdict:8} {topic}: {text}\n");
        }
    }
    report
}

/// Asserts that the findings are exactly these, each by its verdict and a phrase.
#[cfg(test)]
#[track_caller]
fn assert_found(findings: impl IntoIterator<Item = Finding>, expected: &[(Verdict, &str)]) {
    let findings = Vec::from_iter(findings);
    let is_as = |(Finding(verdict, text), wanted): (&Finding, &(Verdict, &str))| {
        *verdict == wanted.0 && text.contains(wanted.1)
    };
    assert!(findings.len() == expected.len() && findings.iter().zip(expected).all(is_as), "{findings:#?}");
}

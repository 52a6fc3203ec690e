//! Writes the linker script that keeps together the code that an idle Coracle has run.
//!
//! It names functions by the beginnings of their symbols, so it outlasts most changes. One that is out of date costs
//! memory, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::host::{Hosts, Job, output};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/coracle/hot.ld");
/// A start, what its user does first, and a few renewals of the node's lease. It prints the functions that ran.
const IDLE: &str = r#"
    valgrind --tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file=/run/calls --log-file=/run/log \
        coracle up --kubeconfig /run/kubeconfig >/run/ready &
    until grep -q ^ready /run/ready; do kill -0 $!; sleep 1; done
    export KUBECONFIG=/run/kubeconfig
    { kubectl get nodes; kubectl wait --for=condition=Ready node --all; curl -sk --http1.1 https://127.0.0.1:6443/version; } >&2
    sleep 35; kill $!; wait
    sed -n "s/^fn=\([^']*\).*/\1/p" /run/calls"#;

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
}

/// The instances of one generic function.
struct Family<'a> {
    name: &'a str,
    bytes: u64,
    has_run: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let hosts = Hosts::prepare(Some(&options.coracle), &["valgrind"])?;
    let ran = output(&mut hosts.command(&Job::Idle)?)?;
    let symbols = output(Command::new("nm").args(["--format=posix", "--radix=d"]).arg(&options.coracle))?;
    Ok(fs::write(SCRIPT, script(&symbols, &ran))?)
}

pub fn on_host() -> Result<()> {
    output(Command::new("sh").args(["-ec", IDLE])).map(|ran| println!("{ran}"))
}

/// Without the hash that ends it.
fn family_of(symbol: &str) -> &str {
    symbol.rfind("17h").filter(|_| symbol.starts_with("_ZN")).map_or(symbol, |hash| &symbol[..hash + 3])
}

fn script(symbols: &str, ran: &str) -> String {
    let (ran, mut sizes) = (BTreeSet::from_iter(ran.lines().map(family_of)), BTreeMap::new());
    for line in symbols.lines() {
        if let [symbol, "t" | "T", _, bytes] = Vec::from_iter(line.split(' '))[..] {
            *sizes.entry(family_of(symbol)).or_default() += bytes.parse().unwrap_or(0);
        }
    }
    // The standard library is small, and its symbols change with the compiler.
    let own = sizes.into_iter().filter(|(name, _)| !name.starts_with("_R"));
    let families = Vec::from_iter(own.map(|(name, bytes)| Family { name, bytes, has_run: ran.contains(name) }));
    let patterns = String::from_iter(cover(&families, 0).into_iter().map(|prefix| format!(".text.{prefix}*\n")));
    format!(
        "/* Written by `cargo xtask order`; do not edit. */\n\
         SECTIONS {{ .text.hot : {{ *(\n.text\n.text.unlikely.*\n.text._R*\n{patterns}) }} }} INSERT BEFORE .text;\n"
    )
}

/// Prefixes that take in all that has run, and little else. `families` are sorted, and agree in `length` bytes.
fn cover<'a>(families: &[Family<'a>], length: usize) -> Vec<&'a str> {
    let bytes = |has_run| families.iter().filter(|it| it.has_run == has_run).map(|it| it.bytes).sum::<u64>();
    if !families.iter().any(|family| family.has_run) {
        return Vec::new();
    }
    if bytes(false) <= 512 + bytes(true) / 8 || families[0].has_run && families[0].name.len() == length {
        return vec![&families[0].name[..length]];
    }
    let groups = families.chunk_by(|a, b| a.name.as_bytes().get(length) == b.name.as_bytes().get(length));
    groups.flat_map(|group| cover(group, length + 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_run_is_named_as_briefly_as_keeps_the_rest_out() {
        let symbols = "_ZN1a3hot17h01E t 0 900\n_ZN1a4warm17h02E t 0 10\n_ZN1b3hot17h03E T 0 50\n_ZN1b4cold17h04E t 0 9000\n\
                       open t 0 10\nopen_all t 0 9000\ndata d 0 10";
        let script = script(symbols, "_ZN1a3hot17hffE\n_ZN1b3hot17h03E\nopen\ndata");
        let named = Vec::from_iter(script.lines().skip(5).filter_map(|line| line.strip_prefix(".text.")));
        assert_eq!(named, ["_ZN1a*", "_ZN1b3*", "open*"]);
    }
}

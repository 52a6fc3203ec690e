//! Measures upstream Kubernetes and Coracle on the same work, one after the other, each time on an empty host.

mod api;
mod load;
mod node;
mod pods;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::cluster::System;
use crate::host::{Hosts, Job, output};

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "node,api,pods")]
    scenarios: Vec<Scenario>,
    /// Measure one system alone
    #[arg(long)]
    only: Option<Side>,
    /// Keep Coracle's state in etcd, which then counts as part of it
    #[arg(long)]
    etcd: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Upstream,
    Coracle,
}

#[derive(Clone, Copy, Deserialize, Serialize, ValueEnum)]
pub enum Scenario {
    /// One node: its start, its cost when idle, and real containers
    Node,
    /// The control plane alone: its start, watches, reads and writes
    Api,
    /// 5,000 pods, on 200 nodes that exist only as objects
    Pods,
}

/// Each has a name that ends in its unit.
type Figures = Vec<(&'static str, f64)>;

pub fn run(options: &Options) -> Result<()> {
    let (has_upstream, has_coracle) = (options.only != Some(Side::Coracle), options.only != Some(Side::Upstream));
    let has_etcd = has_upstream || options.etcd;
    let parts = [("load", true), ("etcd", options.etcd), ("upstream", has_upstream)];
    let parts = Vec::from_iter(parts.into_iter().filter_map(|(part, is_needed)| is_needed.then_some(part)));
    let hosts = Hosts::prepare(has_coracle.then_some(options.coracle.as_path()), &parts)?;
    for (program, is_used) in [("kubelet", has_upstream), ("etcd", has_etcd), ("containerd", true)] {
        if is_used {
            println!("{}", output(hosts.program(program).arg("--version"))?.lines().next().unwrap_or_default());
        }
    }

    let coracle = if options.etcd { System::CoracleOnEtcd } else { System::Coracle };
    let title = if options.etcd { "Coracle on etcd" } else { "Coracle" };
    println!("\n{:52}{:>10}{title:>17}{:>14}", "", "upstream", "times better");
    for &scenario in &options.scenarios {
        let measure = |system, is_wanted: bool| -> Result<Vec<(String, f64)>> {
            if !is_wanted {
                return Ok(Vec::new());
            }
            Ok(serde_json::from_str(&output(&mut hosts.command(&Job::Compare(system, scenario))?)?)?)
        };
        let (theirs, ours) = (measure(System::Upstream, has_upstream)?, measure(coracle, has_coracle)?);
        for (row, (name, _)) in (if has_upstream { &theirs } else { &ours }).iter().enumerate() {
            let [theirs, ours] = [&theirs, &ours].map(|figures| figures.get(row).map(|figure| figure.1));
            let advantage = theirs.zip(ours).map(|(theirs, ours)| advantage(name, theirs, ours));
            let [theirs, ours, advantage] = [theirs, ours, advantage].map(|it| it.map(rounded).unwrap_or_default());
            println!("{}", format!("{name:52}{theirs:>10}{ours:>17}{advantage:>14}").trim_end());
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn on_host(system: System, scenario: Scenario) -> Result<()> {
    let figures = match scenario {
        Scenario::Node => node::measure(system).await?,
        Scenario::Api => api::measure(system).await?,
        Scenario::Pods => pods::measure(system).await?,
    };
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

/// Above 1, Coracle is ahead.
fn advantage(name: &str, theirs: f64, ours: f64) -> f64 {
    if name.ends_with("per s") { ours / theirs } else { theirs / ours }
}

/// To three digits, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_rate_and_a_lower_cost_are_better() {
        assert_eq!(rounded(advantage("GET Deployment, per s", 2000.0, 25_000.0)), "12.5");
        assert_eq!(rounded(advantage("idle memory, MiB", 570.0, 30.0)), "19.0");
        assert_eq!([0.031_49, 25_000.4].map(rounded), ["0.0315", "25000"]);
    }
}

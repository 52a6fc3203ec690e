//! Which of the nodes that fit is best.

use crate::cluster::{Cluster, NodeInfo, PodInfo};

/// Rates each of the nodes from 0 to 1. It sees them together, so it can rate them against each other.
type Score = fn(&PodInfo, &Cluster, &[NodeInfo]) -> Vec<f64>;

/// Each score with its weight.
const SCORES: &[(Score, f64)] = &[(least_allocated, 1.0)];

/// The nodes that share the highest total.
pub fn best<'a>(pod: &PodInfo, cluster: &Cluster, nodes: Vec<NodeInfo<'a>>) -> Vec<NodeInfo<'a>> {
    let mut totals = vec![0.0; nodes.len()];
    for (score, weight) in SCORES {
        totals.iter_mut().zip(score(pod, cluster, &nodes)).for_each(|(total, rating)| *total += weight * rating);
    }
    let highest = totals.iter().copied().fold(0.0, f64::max);
    nodes.into_iter().zip(totals).filter(|(_, total)| *total >= highest).map(|(node, _)| node).collect()
}

/// The mean share of CPU and memory that would be left.
fn least_allocated(pod: &PodInfo, _: &Cluster, nodes: &[NodeInfo]) -> Vec<f64> {
    let left = |used: i128, all: i128| (all - used).max(0) as f64 / all.max(1) as f64;
    let rate = |node: &NodeInfo| {
        let (used, all) = (&node.load.weight, &node.traits.allocatable);
        let cpu = left(used.milli_cpu + pod.weight.milli_cpu, all.milli_cpu);
        cpu.midpoint(left(used.memory + pod.weight.memory, all.memory))
    };
    nodes.iter().map(rate).collect()
}

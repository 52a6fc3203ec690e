//! One attempt to find a pod's node.

use coracle_ambient::Random;
use coracle_api::pod;
use coracle_api::well_known::DISRUPTION_TARGET;

use crate::cluster::{Cluster, NodeId, PodInfo, Serial};
use crate::filters::{Filters, Objection, Reasons, none_available};
use crate::preemption::{self, Preemption};
use crate::scores;
use crate::volumes::Reservation;

pub const PREEMPTED: &str = "PreemptionByScheduler";

/// The node on which room is being made for a pod.
#[derive(Clone)]
pub struct Nomination {
    pub node: NodeId,
    /// Known here before any cache shows that they are going.
    pub victims: Vec<Serial>,
}

pub struct Fit {
    pub node: NodeId,
    /// `Some` if the pod must wait for claims to be bound.
    pub reservations: Option<Vec<Reservation>>,
}

pub struct Unfit {
    pub why: String,
    pub hurdles: Hurdles,
    pub remedy: Remedy,
}

pub enum Remedy {
    None,
    /// The victims of an earlier preemption are still going.
    Patience,
    Preempt(Preemption),
}

/// What kept a pod off some node, where a change away from that node could help.
#[derive(Clone, Copy, Default)]
pub struct Hurdles {
    pub neighbours: bool,
    pub storage: bool,
}

impl Hurdles {
    pub fn add(&mut self, objection: Objection) {
        self.neighbours |= objection.is_about_neighbours();
        self.storage |= objection.is_about_storage();
    }
}

pub struct Search {
    pub random: Random,
    /// Where the last search stopped, so that every node of a large cluster gets its turn.
    position: usize,
}

impl Search {
    pub fn new(random: Random) -> Self {
        Self { random, position: 0 }
    }

    pub fn run(&mut self, pod: &PodInfo, nomination: Option<&Nomination>, cluster: &mut Cluster) -> Result<Fit, Unfit> {
        let total = cluster.order().len();
        if total == 0 {
            let why = "no nodes available to schedule pods".to_owned();
            return Err(Unfit { why, hurdles: Hurdles::default(), remedy: Remedy::None });
        }
        let filters = Filters::new(pod, cluster).map_err(|why| {
            let futile = none_available(total, &format!("{total} {}", preemption::NOT_HELPFUL));
            let why = format!("{} preemption: {futile}", none_available(total, &why));
            Unfit { why, hurdles: Hurdles { storage: true, neighbours: false }, remedy: Remedy::None }
        })?;
        let nominated = nomination.map(|it| it.node).filter(|&node| cluster.node(node).exists);
        let fitting = match nominated.filter(|&node| filters.check(cluster, node).is_ok()) {
            Some(node) => vec![node],
            None => self.fitting(&filters, cluster).map_err(|all| unfit(&filters, nomination, cluster, &all))?,
        };
        let best = scores::best(pod, cluster, fitting);
        let node = best[self.random.below(best.len() as u64) as usize];
        Ok(Fit { node, reservations: filters.claims.reservations(cluster, cluster.node(node)) })
    }

    /// Enough of the nodes that fit, or else every node's objection.
    fn fitting(&mut self, filters: &Filters, cluster: &mut Cluster) -> Result<Vec<NodeId>, Vec<(NodeId, Objection)>> {
        let mut fitting: Vec<_> = filters.named.iter().flatten().filter_map(|name| cluster.find(name)).collect();
        fitting.retain(|&node| filters.check(cluster, node).is_ok());
        if !fitting.is_empty() {
            return Ok(fitting);
        }
        let total = cluster.order().len();
        let (enough, mut objections) = (enough_to_choose_from(total), Vec::new());
        while fitting.len() < enough && fitting.len() + objections.len() < total {
            self.position = if self.position + 1 < total { self.position + 1 } else { 0 };
            let node = cluster.order()[self.position];
            match filters.check(cluster, node) {
                Ok(()) => fitting.push(node),
                Err(objection) => objections.push((node, objection)),
            }
        }
        if fitting.is_empty() { Err(objections) } else { Ok(fitting) }
    }
}

/// In a large cluster the best of a sample is as good as the best of all: from half of it down to a twentieth.
fn enough_to_choose_from(nodes: usize) -> usize {
    (nodes * 50_usize.saturating_sub(nodes / 125).max(5) / 100).max(100)
}

fn unfit(
    filters: &Filters,
    nomination: Option<&Nomination>,
    cluster: &mut Cluster,
    objections: &[(NodeId, Objection)],
) -> Unfit {
    let (pod, mut reasons, mut hurdles) = (filters.pod, Reasons::default(), Hurdles::default());
    for &(_, objection) in objections {
        reasons.add_objection(objection, pod);
        hurdles.add(objection);
    }
    let is_pending = |nomination: &Nomination| {
        objections.iter().any(|&(node, objection)| node == nomination.node && objection.yields_to_preemption())
            && (cluster.node(nomination.node).pods_below(pod.priority))
                .any(|other| nomination.victims.contains(&other.serial) || is_being_preempted(other))
    };
    let (remedy, remark) = if !pod.may_preempt() {
        (Remedy::None, Some("not eligible due to preemptionPolicy=Never.".to_owned()))
    } else if nomination.is_some_and(is_pending) {
        (Remedy::Patience, Some("not eligible due to a terminating pod on the nominated node.".to_owned()))
    } else {
        match preemption::plan(filters, cluster, objections) {
            Ok(preemption) => (Remedy::Preempt(preemption), None),
            Err(why_not) => (Remedy::None, Some(why_not)),
        }
    };
    let remark = remark.map(|remark| format!(" preemption: {remark}")).unwrap_or_default();
    Unfit { why: reasons.sentence(objections.len()) + &remark, hurdles, remedy }
}

fn is_being_preempted(pod: &PodInfo) -> bool {
    pod.is_terminating()
        && pod::condition(&pod.pod, DISRUPTION_TARGET)
            .is_some_and(|condition| condition.reason.as_deref() == Some(PREEMPTED))
}

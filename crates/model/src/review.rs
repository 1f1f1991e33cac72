//! The question of which nodes should go, and its answer. Every node index points into the review's snapshot.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Charges, Demand, Name, Plan, Price, Resources, Shape, Snapshot, Surplus};

/// Why a node is removed by choice. Budgets are set for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Empty,
    Drifted,
    Underutilized,
}

impl Reason {
    pub const ALL: [Self; 3] = [Self::Empty, Self::Drifted, Self::Underutilized];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Drifted => "Drifted",
            Self::Underutilized => "Underutilized",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A pod that needs a place elsewhere if its node goes.
#[derive(Clone, Debug, Default)]
pub struct Tenant {
    /// Its position among the node's residents.
    pub resident: usize,
    /// What it comes back as, if that is not what it is now.
    pub resized: Option<Arc<Shape>>,
    pub workload: Name,
    /// How much its eviction weighs, from 0 to 10. An ordinary pod weighs 1.
    pub cost: f64,
    /// Whether its successor can be bound to a planned node.
    pub is_steered: bool,
    pub interruption: Interruption,
}

/// What an eviction does to the pod's work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Interruption {
    /// Other replicas go on.
    #[default]
    None,
    /// It is the only replica, and runs until its successor is Ready.
    Surge,
    /// It is the only replica, and stops before its successor starts.
    Outage,
    /// A Job's pod starts over. This is the time that it has run, over the time that it is expected to run on.
    Restart(f64),
}

impl Tenant {
    /// What needs a place.
    pub fn shape<'s>(&'s self, node: &'s crate::Node) -> &'s Arc<Shape> {
        self.resized.as_ref().unwrap_or(&node.residents[self.resident].shape)
    }
}

/// A node that nothing forbids removing.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: usize,
    pub pool: Name,
    pub reason: Reason,
    /// Zero if it is not known, which only an empty or a drifted node may be.
    pub price: Price,
    pub charges: Charges,
    pub tenants: Vec<Tenant>,
    /// The budgets and workloads of pods that no drain evicts. Nodes that share one leave one at a time.
    pub ending_groups: Vec<Name>,
    /// The share of its life that is left before it expires.
    pub life_left: f64,
    /// False while its pods have only just changed. It may then be marked for a later move, but is in none yet.
    pub is_ready: bool,
}

/// The nodes that one plan launched, while their pods and the prices are as they were then.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cohort {
    pub id: Name,
    /// In seconds, on the scale of [`Standing::room_since`].
    pub planned: i64,
}

/// What a move must know of a node, whether or not it is a candidate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Standing {
    pub cohort: Option<Cohort>,
    /// When it last gained room, by starting or by losing a pod.
    pub room_since: i64,
    /// Whether the scheduler may be kept off it for a moment.
    pub can_be_held: bool,
    /// It has a pod that another could preempt, and would if all free room were held.
    pub is_exposed: bool,
    /// Some of its room is a buffer's, which looks free to the scheduler.
    pub keeps_buffer: bool,
    pub price: Price,
    pub surplus: Option<Surplus>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolTerms {
    /// How many more nodes may leave now, by [`Reason`].
    pub allowed: [usize; 3],
    /// For the `Balanced` policy: the price of all the pool's nodes, and the weight of disturbing them all.
    pub balance: Option<(Price, f64)>,
    /// What evicting an ordinary pod must save, as a share of what that pod's room costs.
    pub least_saving: f64,
    /// What it must save besides, since a saving does not last in a pool whose pods come and go.
    pub eviction_price: Price,
    pub headroom: Vec<Headroom>,
    /// Whether pods may be moved to a node that has just got others.
    pub takes_pods_at_once: bool,
}

/// Pods that a pool expects. A move that takes their room is charged for it.
#[derive(Clone, Debug)]
pub struct Headroom {
    pub requests: Resources,
    pub count: u32,
    /// Of the room for one.
    pub price: Price,
}

#[derive(Clone, Copy, Debug)]
pub struct SavingsPolicy {
    /// As in [`PoolTerms`], at the default level of consolidation.
    pub least_saving: f64,
    pub spot_to_spot: bool,
}

impl Default for SavingsPolicy {
    fn default() -> Self {
        Self { least_saving: 0.04, spot_to_spot: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Review {
    /// Without demands.
    pub snapshot: Snapshot,
    /// For each of the snapshot's nodes.
    pub standings: Vec<Standing>,
    /// Drifted ones go in this order.
    pub candidates: Vec<Candidate>,
    pub pools: BTreeMap<Name, PoolTerms>,
    pub savings: SavingsPolicy,
    /// Whether nodes may be held and pods bound at all.
    pub steers: bool,
    /// In seconds, on the scale of [`Standing::room_since`].
    pub now: i64,
    /// A fingerprint of the pools and their prices.
    pub market: String,
    /// One review tries only so many nodes one by one. The next starts at [`ReviewOutcome::resume_at`].
    pub resume_at: usize,
}

/// Some nodes out, some nodes in, and a place for every pod. It is worth making by itself.
#[derive(Clone, Debug)]
pub struct Move {
    pub reason: Reason,
    /// Positions among the candidates.
    pub removed: Vec<usize>,
    pub demands: Vec<Demand>,
    /// For each demand, its pods as a candidate and a position among that one's tenants.
    pub tenants: Vec<Vec<(usize, usize)>>,
    pub plan: Plan,
    /// The running nodes to hold while the pods move. `None` leaves them to the scheduler, and holds no new node.
    pub held: Option<Vec<usize>>,
    /// What the bill falls by, in dollars an hour. Negative if it rises.
    pub saving: f64,
    /// The least saving that makes it worth its evictions.
    pub disturbance: Price,
    /// For each `Balanced` pool: its share of price saved over its share of pods disturbed.
    pub scores: Vec<(Name, f64)>,
}

/// Why a candidate is in no move.
#[derive(Clone, Debug, PartialEq)]
pub enum Stay {
    /// No more nodes may leave its pool now, or fewer than a saving takes.
    Budget,
    AsPlanned,
    /// A fresh plan would pay this much for its pods.
    WellPacked(Price),
    Unplaceable {
        workload: Name,
        reason: String,
    },
    /// The nodes that its pods would need cost this much.
    NoCheaper(Price),
    /// Commitments pay for it, so the bill would not fall.
    Committed,
    /// Too little of a pool or a workload would be off spot.
    OnDemandShare,
    TooSmall {
        saving: Price,
        disturbance: Price,
    },
    Unbalanced(f64),
    SpotToSpot,
    FewSpotTypes {
        found: usize,
        needed: usize,
    },
    /// A workload's only replica would go to a spot type that is reclaimed more often.
    RiskierSpot,
    FewFallbacks,
    /// The scheduler, placing its pods its own way, could leave one without room.
    TooTight,
    /// Its pods have no place that keeps their workloads on two nodes and in two zones.
    Spread,
    TakesPods,
    Unsettled,
    Untried,
}

#[derive(Clone, Debug, Default)]
pub struct ReviewOutcome {
    pub moves: Vec<Move>,
    /// By candidate.
    pub stays: BTreeMap<usize, Stay>,
    /// The nodes that should go in later moves.
    pub to_remove: Vec<usize>,
    /// Zero once every node has had its try.
    pub resume_at: usize,
    /// When a trial is due again that was skipped for having failed before, on the scale of [`Review::now`].
    pub retry_at: Option<i64>,
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget => write!(f, "Its NodePool's disruption budget lets too few nodes leave at once."),
            Self::AsPlanned => write!(f, "Its pods and the prices are as they were when it was planned."),
            Self::WellPacked(worth) => write!(f, "It is well packed: a fresh plan pays {worth} an hour for its pods."),
            Self::Unplaceable { workload, reason } => write!(f, "{workload} has nowhere else to go. {reason}"),
            Self::NoCheaper(price) => write!(f, "It is no dearer than the {price} an hour that would replace it."),
            Self::Committed => write!(f, "A commitment pays for it, so removing it would not lower the bill."),
            Self::OnDemandShare => write!(f, "Without it, too little would be on demand for least-on-demand."),
            Self::TooSmall { saving, disturbance } => {
                write!(f, "Moving its pods saves {saving} an hour, and evicting them is worth {disturbance}.")
            }
            Self::Unbalanced(score) => {
                write!(f, "It saves too little of its pool's price for the Balanced policy: {score:.2} of 0.5.")
            }
            Self::SpotToSpot => write!(f, "A cheaper spot node needs the feature gate SpotToSpotConsolidation."),
            Self::FewSpotTypes { found, needed } => {
                write!(f, "Replacing one spot node with another takes {needed} cheaper types, and there are {found}.")
            }
            Self::RiskierSpot => write!(f, "A workload's only replica would move to a riskier spot type."),
            Self::FewFallbacks => write!(f, "Too few cheaper types hold its pods to meet its pool's minValues."),
            Self::TooTight => write!(f, "Its pods cannot be steered, and the scheduler could leave one without room."),
            Self::Spread => write!(f, "Without it, a workload's replicas would all be on one node or in one zone."),
            Self::TakesPods => write!(f, "It takes pods from a node that goes."),
            Self::Unsettled => write!(f, "Its pods changed a moment ago."),
            Self::Untried => write!(f, "Other nodes promise more, and were tried first."),
        }
    }
}

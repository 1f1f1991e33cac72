//! The solver's answer. Every index points into the snapshot that was solved.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{CapacityType, InstanceType, Labels, MinValues, Name, Offer, Price, Resources, Shape};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub new_nodes: Vec<NewNode>,
    /// In an order in which the scheduler accepts each pod, once all the new nodes are up.
    pub placements: Vec<Placement>,
    pub unplaced: Vec<Unplaced>,
    /// The nodes whose planned pods fit only once they have preempted daemons.
    pub preemptions: Vec<Preemption>,
    /// No plan that places the same pods, and preempts no other DaemonSets, has cheaper new nodes.
    pub lower_bound: Price,
    /// Nor does one add less to the bill. `None` if that has not been worked out.
    pub bill_bound: Option<Price>,
}

impl Plan {
    /// The price of the new nodes.
    pub fn price(&self) -> Price {
        self.new_nodes.iter().map(|node| node.launch.price).sum()
    }

    /// Leaves out the demands from `first` on, and the new nodes that are only theirs. The rest keep room for them.
    pub fn drop_demands(&mut self, first: usize) {
        self.placements.retain(|placement| placement.demand < first);
        let (planned, mut kept) = (std::mem::take(&mut self.new_nodes), BTreeMap::new());
        for placement in &mut self.placements {
            let Target::New(at) = &mut placement.target else { continue };
            *at = *kept.entry(*at).or_insert_with(|| {
                self.new_nodes.push(planned[*at].clone());
                self.new_nodes.len() - 1
            });
        }
    }

    /// Adds a plan that saw this one's new nodes as existing, after the `nodes` that really do.
    pub fn append(&mut self, later: Self, first_demand: usize, nodes: usize) {
        let first_new = self.new_nodes.len();
        let shifted = |target: Target| match target {
            Target::Existing(node) => node.checked_sub(nodes).map_or(target, Target::New),
            Target::New(node) => Target::New(first_new + node),
        };
        self.placements.extend(later.placements.iter().map(|placement| Placement {
            demand: first_demand + placement.demand,
            target: shifted(placement.target),
            count: placement.count,
        }));
        self.preemptions.extend(
            later.preemptions.iter().map(|preemption| Preemption { target: shifted(preemption.target), ..*preemption }),
        );
        self.bill_bound = self.bill_bound.filter(|_| later.placements.is_empty());
        self.new_nodes.extend(later.new_nodes);
    }
}

/// One machine as it would be bought.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub instance_type: Name,
    pub zone: Name,
    pub capacity_type: CapacityType,
    pub price: Price,
    /// The ID of the reservation that it takes a machine from.
    pub reservation: Option<Name>,
}

impl Launch {
    pub fn of(kind: &InstanceType, offer: &Offer) -> Self {
        Self {
            instance_type: kind.name.clone(),
            zone: offer.zone.clone(),
            capacity_type: offer.capacity_type,
            price: offer.price,
            reservation: offer.reservation_id().cloned(),
        }
    }

    /// The type's offer in the same zone, capacity type and reservation.
    pub fn offer_among<'a>(&self, kind: &'a InstanceType) -> Option<&'a Offer> {
        let wanted = (&self.zone, self.capacity_type, self.reservation.as_ref());
        kind.offers.iter().find(|offer| (&offer.zone, offer.capacity_type, offer.reservation_id()) == wanted)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewNode {
    pub pool: usize,
    pub launch: Launch,
    /// The values chosen for the pool's custom keys.
    pub custom_labels: Labels,
    /// Positions in the pool's catalog of the types that would serve, cheapest first, the planned one among them.
    pub instance_types: Arc<[u32]>,
    /// The zones in which any of those types would serve, the planned one first.
    pub zones: Vec<Name>,
    /// The pool's `minValues`, each lowered to what the types offer where the policy allows that.
    pub min_values: Vec<MinValues>,
    /// What its pods and daemons ask for together.
    pub requests: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Existing(usize),
    New(usize),
}

impl Target {
    /// In a list of the existing nodes followed by the new ones.
    pub fn position(self, first_new: usize) -> usize {
        match self {
            Self::Existing(node) => node,
            Self::New(node) => first_new + node,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub demand: usize,
    pub target: Target,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub target: Target,
    /// The node's daemons of this priority or lower are not counted.
    pub priority: i32,
}

impl Preemption {
    pub fn evicts(&self, pod: &Shape) -> bool {
        pod.is_daemon && pod.priority <= self.priority
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub demand: usize,
    pub count: u32,
    pub blocker: Blocker,
    /// One sentence: the nearest pool, what blocks it, and the smallest fix.
    pub reason: String,
}

/// The kind of thing that keeps a pod pending, from farthest from a node to nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    NoPool,
    EmptyPool,
    NodeRule,
    Taint,
    Volume,
    /// The pool has no devices of the class that it claims.
    DeviceClass,
    Devices,
    TooLarge,
    Daemon,
    StockOut,
    MinValues,
    Limit,
    PodRule,
}

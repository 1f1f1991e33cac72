//! Holds a packing to the caps that keep each workload on two nodes and in two zones.

use super::tuning::Spreading;
use crate::problem::Problem;

#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    None,
    Nodes,
    NodesAndZones,
}

pub struct ReplicaCaps {
    spreading: Spreading,
    /// By class. Empty if no class has a cap.
    held: Vec<Held>,
    /// By class and then zone.
    in_zone: Vec<u32>,
}

impl ReplicaCaps {
    pub fn new(problem: &Problem, spreading: Spreading) -> Self {
        let exposed = if spreading == Spreading::Off { &[] } else { &problem.replicas.exposed[..] };
        let held = exposed.iter().map(|workloads| if workloads.is_empty() { Held::None } else { Held::NodesAndZones });
        Self { spreading, held: held.collect(), in_zone: vec![0; exposed.len() * problem.replicas.zones] }
    }

    fn held(&self, class: usize) -> Held {
        self.held.get(class).copied().unwrap_or(Held::None)
    }

    pub fn holds(&self, class: usize) -> bool {
        self.held(class) != Held::None
    }

    /// For pods that are placed on a node of this site, or taken off it.
    pub fn shift(&mut self, Problem { replicas, sites, .. }: &Problem, class: usize, site: usize, by: i64) {
        if !self.in_zone.is_empty() {
            let count = &mut self.in_zone[class * replicas.zones + replicas.zone_of(sites, site) as usize];
            *count = (i64::from(*count) + by) as u32;
        }
    }

    /// `on_node` gives the node and how many of the class's pods it has, unless it is yet to be opened.
    pub fn allowance(
        &self,
        Problem { replicas, sites, .. }: &Problem,
        class: usize,
        site: usize,
        on_node: impl FnOnce() -> Option<(usize, u32)>,
    ) -> u32 {
        if !self.holds(class) {
            return u32::MAX;
        }
        let ([for_node, for_zone], node) = (&replicas.caps[class], on_node());
        let most = for_node.of(node.map(|(bin, _)| bin as u32)).saturating_sub(node.map_or(0, |(_, count)| count));
        if self.held(class) == Held::Nodes {
            return most;
        }
        let zone = replicas.zone_of(sites, site);
        most.min(for_zone.of(Some(zone)).saturating_sub(self.in_zone[class * replicas.zones + zone as usize]))
    }

    pub fn give_up_zones(&mut self, class: usize) {
        if self.spreading == Spreading::Preferred && self.held(class) == Held::NodesAndZones {
            self.held[class] = Held::Nodes;
        }
    }

    /// Gives up one cap of each of these classes, if caps are only preferred. Returns whether there was any.
    pub fn relax(&mut self, classes: &[usize]) -> bool {
        let mut has_relaxed = false;
        for &class in classes {
            if self.spreading == Spreading::Preferred && self.holds(class) {
                self.held[class] = if self.held[class] == Held::Nodes { Held::None } else { Held::Nodes };
                has_relaxed = true;
            }
        }
        has_relaxed
    }

    /// Gives up all caps, and returns them for [`Self::restore`].
    pub fn lift(&mut self) -> Vec<Held> {
        std::mem::take(&mut self.held)
    }

    pub fn restore(&mut self, held: Vec<Held>) {
        self.held = held;
    }
}

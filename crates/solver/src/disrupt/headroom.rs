//! What a move pays for taking the room of pods that its pool expects.

use itertools::Itertools;
use tonnage_model::{Headroom, Name, Price, Reason, Resources, Snapshot, Target};

use super::Reviewer;
use super::trial::Trial;

/// Room that is bought again comes on a small node, with a wait for its pods and evictions when it goes.
const MARKUP: f64 = 1.5;

/// How many such pods fit into the free room.
fn fitting(pod: &Resources, free: impl Fn(&str) -> i64) -> u32 {
    let each = pod.iter().filter(|(_, asked)| *asked > 0).map(|(name, asked)| free(name).max(0) / asked);
    each.min().map_or(0, |count| count.min(u16::MAX.into()) as u32)
}

/// On the pool's nodes that stay, once they have taken what `added` gives for each.
fn room(snapshot: &Snapshot, pool: &Name, pod: &Resources, added: impl Fn(usize, &str) -> i64) -> u32 {
    let nodes = snapshot.nodes.iter().enumerate().filter(|(_, node)| !node.departing && node.pool() == Some(pool));
    let each = nodes.map(|(at, node)| {
        fitting(pod, |name| node.allocatable.get(name) - node.residents.requested().get(name) - added(at, name))
    });
    each.sum()
}

impl Reviewer<'_> {
    pub fn lost_headroom(&self, trial: &Trial) -> Price {
        let pools = trial.removed.iter().map(|&at| &self.review.candidates[at].pool).unique();
        let pools = pools.filter(|_| trial.reason == Reason::Underutilized);
        let each = pools.filter_map(|pool| {
            self.review.pools.get(pool)?.headroom.iter().map(|expected| self.charge(trial, pool, expected)).max()
        });
        each.sum()
    }

    fn charge(&self, Trial { snapshot, plan, .. }: &Trial, pool: &Name, expected: &Headroom) -> Price {
        let mut added = vec![Resources::default(); snapshot.nodes.len()];
        for placement in &plan.placements {
            if let Target::Existing(node) = placement.target {
                added[node].add_all(&snapshot.demands[placement.demand].shape.requests, placement.count.into());
            }
        }
        let on_new = plan.new_nodes.iter().filter(|new| snapshot.pools[new.pool].name == *pool).filter_map(|new| {
            let kind =
                snapshot.pools[new.pool].catalog.types.iter().find(|kind| kind.name == new.launch.instance_type)?;
            Some(fitting(&expected.requests, |name| kind.allocatable.get(name) - new.requests.get(name)))
        });
        let after = room(snapshot, pool, &expected.requests, |node, name| added[node].get(name)) + on_new.sum::<u32>();
        if after >= expected.count {
            return Price::default();
        }
        let before = room(&self.snapshot, pool, &expected.requests, |_, _| 0).min(expected.count);
        Price::from_dollars(expected.price.dollars() * f64::from(before.saturating_sub(after)) * MARKUP)
    }
}

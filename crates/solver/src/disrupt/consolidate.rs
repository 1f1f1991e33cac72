//! Chooses the nodes to consolidate: first all that should go in the end, then those that go now.
//!
//! Pods are moved only to nodes that will stay, so none is evicted twice on the way.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tonnage_model::{Price, Reason, Stay, keys};

use super::trial::Trial;
use super::{MOVES_IN_A_REVIEW, Reviewer, move_size};

/// The nodes marked for later moves, beyond those that may leave now. Each may have to be held while pods move.
const MOST_TO_REMOVE: usize = 128;
/// Up to this many nodes, a set is also tried without each of them.
const FEW_NODES: usize = 10;
/// Up to this many candidates, each gets a try of its own whatever it promises.
const FEW_CANDIDATES: usize = 64;
/// Groups compared for one move, times the nodes of the cluster.
const GROUP_WORK: usize = 2000;
const MOST_GROUPS: usize = 12;
const SIZES: [&str; 2] = [keys::CPU, keys::MEMORY];
/// What a node would be worth if it were full is a guess, which may be off by this share of its price.
const DEAR_BY: f64 = 0.05;

/// How many groups may fail. After each failure a smaller group is tried.
const MOST_FAILURES: usize = 5;

/// The nodes that should go in the end, and the one move that would remove them all.
struct Target {
    to_remove: Vec<usize>,
    /// Those that should follow them, and so take no pods either.
    dear: Vec<usize>,
    whole: Option<Trial>,
}

impl Reviewer<'_> {
    pub(super) fn consolidate(&mut self) {
        let open = self.open(Reason::Underutilized).collect_vec();
        if !open.iter().any(|&at| self.may_leave(at)) {
            return;
        }
        if self.nothing_has_changed(&open) && !self.has_idle_commitment() {
            return self.stays.extend(open.iter().map(|&at| (at, Stay::AsPlanned)));
        }
        if self.worth.is_empty() {
            self.shorten_pools();
            self.estimate_worth(&open);
            self.weigh_waste(&open);
        }
        let is_allowed = |at: &usize| {
            self.review
                .pools
                .get(&self.review.candidates[*at].pool)
                .is_some_and(|pool| pool.allowed[Reason::Underutilized as usize] > 0)
        };
        let rated = open.into_iter().filter(is_allowed).map(|at| (at, self.efficiency(at)));
        let worst_first = rated.sorted_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at).collect_vec();
        for &at in worst_first.iter().filter(|&&at| !self.is_wasteful(at)).collect_vec() {
            let is_free = self.price(at) < self.review.candidates[at].price.dollars() / 2.0;
            let stay = if is_free { Stay::Committed } else { Stay::WellPacked(Price::from_dollars(self.worth[at])) };
            self.stays.entry(at).or_insert(stay);
        }

        let before = self.moves.len();
        // Without the gate, a spot node's pods can only go to room that exists.
        let (spot, others): (Vec<_>, Vec<_>) =
            worst_first.iter().partition(|&&at| !self.review.savings.spot_to_spot && self.is_spot(at));
        let mut too_many = Vec::new();
        let dear = self.dear(&others);
        for (set, dear) in [(others, dear), (spot, Vec::new())] {
            if let Some(target) = self.target(&set, dear) {
                too_many.extend(self.approach(target));
            }
        }
        if self.moves.len() == before {
            // A busy pool would repeat those tries all day.
            let is_at_rest = self.review.pools.values().all(|terms| terms.eviction_price == Price::default());
            let is_few = worst_first.len() <= FEW_CANDIDATES && is_at_rest;
            let promising = self.promising(worst_first, is_few);
            self.try_each(&promising, &[]);
            self.stays.extend(too_many.into_iter().map(|at| (at, Stay::Budget)));
        }
    }

    /// Whether all candidates were launched by one plan, and no other node has gained room since.
    fn nothing_has_changed(&self, open: &[usize]) -> bool {
        let Some(cohort) = &self.standings[self.review.candidates[open[0]].node].cohort else { return false };
        let is_member = |node: usize| self.standings[node].cohort.as_ref().is_some_and(|other| other.id == cohort.id);
        open.iter().all(|&at| is_member(self.review.candidates[at].node))
            && (0..self.standings.len())
                .all(|node| is_member(node) || self.standings[node].room_since <= cohort.planned)
    }

    fn price(&self, at: usize) -> f64 {
        self.costs[at]
    }

    fn efficiency(&self, at: usize) -> f64 {
        self.worth[at] / self.price(at).max(1e-12)
    }

    fn is_wasteful(&self, at: usize) -> bool {
        self.price(at) - self.worth[at] > self.disturbance(at).dollars()
    }

    /// Those that would be worth replacing even if they were full.
    fn dear(&self, candidates: &[usize]) -> Vec<usize> {
        let used = |at: usize| SIZES.map(|name| self.node_of(at).residents.requested().get(name) as f64);
        let [cpu, memory] = [0, 1].map(|size| candidates.iter().map(|&at| used(at)[size]).sum::<f64>().max(1.0));
        let all_worth: f64 = candidates.iter().map(|&at| self.worth[at]).sum();
        let is_dear = |&at: &usize| {
            let (node, worth) = (self.node_of(at), self.worth[at]);
            let free = |name: &str| (node.allocatable.get(name) - node.residents.requested().get(name)) as f64;
            let shares = node.residents.requested().iter().map(|(name, asked)| (asked, node.allocatable.get(name)));
            let filled = shares.map(|(asked, all)| asked as f64 / all.max(1) as f64).fold(0.01, f64::max);
            // It could be filled with more of its own pods, or with the mix of all.
            let full =
                (worth / filled).max(worth + all_worth * (free(keys::CPU) / cpu).min(free(keys::MEMORY) / memory));
            self.price(at) * (1.0 - DEAR_BY) - full > self.disturbance(at).dollars() / filled
        };
        // While a commitment makes its type cheap, a fresh plan would launch such a node again.
        let is_discounted = |at: usize| {
            self.snapshot.billing.discount(&self.review.candidates[at].charges.usage, &self.memory.rates) > 0.0
        };
        candidates.iter().copied().filter(is_dear).filter(|&at| !is_discounted(at)).collect()
    }

    /// The wasteful ones, and those whose largest pod would fit on some other node.
    fn promising(&self, mut candidates: Vec<usize>, keeps_all: bool) -> Vec<usize> {
        let free =
            |node: &tonnage_model::Node, name: &str| node.allocatable.get(name) - node.residents.requested().get(name);
        let open = self
            .snapshot
            .nodes
            .iter()
            .enumerate()
            .filter(|(at, node)| !node.departing && !self.snapshot.closed.contains(at));
        let open = open.map(|(_, node)| node).collect_vec();
        let roomiest = [keys::CPU, keys::MEMORY].map(|name| open.iter().k_largest_by_key(8, |node| free(node, name)));
        let roomiest = roomiest.into_iter().flatten().collect_vec();
        let all_free = SIZES.map(|name| open.iter().map(|node| free(node, name).max(0)).sum::<i64>());
        candidates.retain(|&at| {
            let (node, tenants) = (self.node_of(at), &self.review.candidates[at].tenants);
            let has_room = |tenant: &tonnage_model::Tenant| {
                let requests = &tenant.shape(node).requests;
                roomiest.iter().any(|other| other.name != node.name && other.has_room_for(requests))
            };
            let may_pay = || self.price(at) > self.disturbance(at).dollars();
            let needed = |name: &str| tenants.iter().map(|tenant| tenant.shape(node).requests.get(name)).sum::<i64>();
            let fits = || SIZES.iter().zip(all_free).all(|(name, all)| needed(name) <= all);
            keeps_all || self.is_wasteful(at) || (may_pay() && fits() && tenants.iter().all(has_room))
        });
        candidates
    }

    /// The best set of these to remove, budgets aside.
    ///
    /// At one end, the worst nodes are emptied into the gaps of the rest. At the other, every wasteful node is
    /// replaced, which packs better and evicts more.
    fn target(&self, worst_first: &[usize], dear: Vec<usize>) -> Option<Target> {
        let wasteful = worst_first.iter().copied().filter(|&at| self.is_wasteful(at)).collect_vec();
        let most = wasteful.len().min(self.within_budget(wasteful.clone(), usize::MAX).len() + MOST_TO_REMOVE);
        let closed: FxHashSet<usize> = dear.iter().copied().collect();
        let gap = |at: usize| if closed.contains(&at) { 0.0 } else { self.price(at) - self.worth[at] };
        let mut gaps: f64 = wasteful.iter().map(|&at| gap(at)).sum();
        let fit_in_gaps = wasteful.iter().take_while(|&&at| {
            gaps -= gap(at) + self.worth[at];
            gaps >= 0.0
        });
        let least = fit_in_gaps.count().min(most);
        // The rest have gaps enough for all that can be marked now, so there is nothing to choose.
        if least == most && most > MOST_TO_REMOVE {
            return Some(Target { to_remove: wasteful[..most].to_vec(), dear, whole: None });
        }
        let sizes = [most, (least + most) / 2, least].into_iter().dedup();
        let wider = self.with_complements(worst_first, &wasteful[..most]);
        let best = self.best_of(sizes.map(|size| &wasteful[..size]).chain(wider.iter().map(Vec::as_slice)), &dear);
        // One of the nodes may have pods that cannot move, or there may be too little room for all their pods.
        let smaller = std::iter::successors(Some(least.max(most.min(4)) * 3 / 4), |size| Some(size / 2));
        let best = best.or_else(|| {
            smaller
                .take_while(|size| *size > 1)
                .take(4)
                .find_map(|size| self.best_of([&wasteful[..size]].into_iter(), &dear))
        })?;
        Some(Target { to_remove: best.removed.clone(), dear, whole: Some(best) })
    }

    /// Wider sets, with nodes that are full in one resource. Their pods may complement those of the wasteful ones.
    fn with_complements(&self, all: &[usize], wasteful: &[usize]) -> Vec<Vec<usize>> {
        let unused = |at: usize| {
            let node = self.node_of(at);
            let used = SIZES
                .map(|name| node.residents.requested().get(name) as f64 / node.allocatable.get(name).max(1) as f64);
            self.price(at) * (1.0 - used[0].min(used[1]))
        };
        let promise =
            |at: usize| (self.price(at) - self.worth[at] + unused(at) / 2.0) / self.disturbance(at).dollars().max(1e-9);
        let ranked = all.iter().copied().sorted_by(|a, b| promise(*b).total_cmp(&promise(*a))).collect_vec();
        let may_gain = |set: &Vec<usize>| {
            let waste: f64 = all.iter().map(|&at| self.price(at) - self.worth[at]).sum();
            waste > set.iter().map(|&at| self.disturbance(at).dollars()).sum()
        };
        let sizes =
            [4, 2, 1].map(|parts| ranked.len().div_ceil(parts)).into_iter().chain([3 * ranked.len() / 4]).unique();
        let sets = sizes.filter(|size| (2..=MOST_TO_REMOVE).contains(size)).map(|size| ranked[..size].to_vec());
        sets.filter(|set| set.iter().any(|at| !wasteful.contains(at)) && may_gain(set)).collect()
    }

    fn best_of<'s>(&self, sets: impl Iterator<Item = &'s [usize]>, closed: &[usize]) -> Option<Trial> {
        let trials =
            sets.filter_map(|set| self.attempt_most(set, closed)).sorted_by(|a, b| b.gain().total_cmp(&a.gain()));
        trials.map(|trial| self.pruned(trial, closed)).find(|trial| self.validate(trial).is_ok())
    }

    /// Leaves out the nodes of a workload that cannot be placed.
    fn attempt_most(&self, set: &[usize], closed: &[usize]) -> Option<Trial> {
        let mut set = set.to_vec();
        for _ in 0..3 {
            match (!set.is_empty()).then(|| self.attempt(&set, closed))? {
                Err(Stay::Unplaceable { workload, .. }) => {
                    set.retain(|&at| self.review.candidates[at].tenants.iter().all(|t| t.workload != workload));
                }
                outcome => return outcome.ok(),
            }
        }
        None
    }

    /// Drops each node from the trial whose removal adds nothing to its gain.
    fn pruned(&self, mut trial: Trial, closed: &[usize]) -> Trial {
        if trial.removed.len() <= FEW_NODES {
            for kept in trial.removed.clone().into_iter().rev() {
                let rest = trial.removed.iter().copied().filter(|&at| at != kept).collect_vec();
                let other = (!rest.is_empty()).then(|| self.attempt(&rest, closed).ok()).flatten();
                trial = other.filter(|other| other.gain() >= trial.gain()).unwrap_or(trial);
            }
        }
        trial
    }

    /// Makes the moves towards the target that the budgets allow. If they allow none, returns its nodes.
    fn approach(&mut self, Target { to_remove, dear, whole }: Target) -> Vec<usize> {
        let closed = to_remove.iter().copied().chain(dear).unique().collect_vec();
        self.to_remove.extend(&closed);
        let allowed = self.within_budget(to_remove.clone(), usize::MAX).len();
        let (mut size, before) = (move_size(allowed), self.moves.len());
        if size == to_remove.len() && whole.is_some_and(|whole| self.commit(whole, &closed).is_ok()) {
            return Vec::new();
        }
        let mut failures = 0;
        while size > 0 && self.moves.len() < before + MOVES_IN_A_REVIEW && failures < MOST_FAILURES {
            let left = to_remove.iter().copied().filter(|&at| self.may_leave(at)).collect_vec();
            // The few nodes that the budget still allows would pack badly, so they wait for the next wave.
            if self.moves.len() > before && 2 * self.within_budget(left.clone(), size).len() <= size {
                break;
            }
            if self.best_group(&left, size, &closed).is_none_or(|trial| !self.commit_wave(trial, &left, &closed)) {
                // Pods that cannot be steered need more slack than a large move leaves.
                (size, failures) = (size / if size > FEW_NODES { 4 } else { 2 }, failures + 1);
            }
        }
        let is_held_back = allowed < to_remove.iter().filter(|&&at| self.review.candidates[at].is_ready).count();
        if self.moves.len() == before && is_held_back { to_remove } else { Vec::new() }
    }

    /// Each group is a cross-section of the nodes, so that its pods complement each other as the whole set's do.
    fn best_group(&self, left: &[usize], size: usize, to_remove: &[usize]) -> Option<Trial> {
        let memory_per_cpu = |at: &usize| {
            let requested = self.node_of(*at).residents.requested();
            requested.get(keys::MEMORY) / requested.get(keys::CPU).max(1)
        };
        let sorted = left.iter().copied().sorted_by_key(memory_per_cpu).collect_vec();
        let groups = sorted.len().div_ceil(size);
        let tries = (GROUP_WORK / self.snapshot.nodes.len()).clamp(1, MOST_GROUPS).min(groups);
        let trials = (0..tries).filter_map(|first| {
            let group = self.within_budget(sorted[first..].iter().copied().step_by(groups).collect(), size);
            (!group.is_empty()).then(|| self.attempt(&group, to_remove).ok()).flatten()
        });
        // What is launched now stays, so the group that packs best goes first. Later ones can fill its gaps.
        let overpaid = |trial: &Trial| {
            (trial.added.total() + trial.added.covered).dollars()
                / trial.removed.iter().map(|&at| self.worth[at]).sum::<f64>().max(1e-12)
        };
        trials.filter(|trial| self.validate(trial).is_ok()).min_by(|a, b| overpaid(a).total_cmp(&overpaid(b)))
    }
}

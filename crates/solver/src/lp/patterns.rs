//! Column generation: the cheapest mix of ways to fill a node, where a way may be used a fraction of a time.

use rustc_hash::FxHashSet;

use super::pricing::Pricer;
use super::{Container, Covering, Item, Pattern, how_many};

/// Value for cost below which a sweep stops looking.
const WORTH_TRYING: f64 = 0.98;
/// How far new fills are sought from the best values so far, rather than from the LP's own, which swing widely.
const SMOOTHING: f64 = 0.7;

pub struct Solution {
    /// Each pattern in use with its number of nodes, the most used first.
    pub mix: Vec<(Pattern, f64)>,
    /// What one more pod of each kind would cost.
    pub values: Vec<f64>,
}

struct Master<'a> {
    lp: Covering,
    containers: &'a [Container],
    patterns: Vec<Pattern>,
    known: FxHashSet<Pattern>,
}

impl Master<'_> {
    fn add(&mut self, pattern: Pattern) {
        if !pattern.pods.is_empty() && self.known.insert(pattern.clone()) {
            let entries = pattern.pods.iter().map(|&(kind, count)| (kind, f64::from(count))).collect();
            self.lp.add_column(self.containers[pattern.container].cost, entries);
            self.patterns.push(pattern);
        }
    }
}

/// `kinds` hold the demand and each value as last known, or zero. `start` are patterns that served before.
/// The search stops once the mix is within `slack` of the cheapest, as a share of that and what is `spent`.
pub fn cheapest_patterns(
    kinds: &[Item],
    containers: &[Container],
    start: Vec<Pattern>,
    sweeps: usize,
    slack: f64,
    spent: f64,
) -> Solution {
    let is_cold = start.is_empty();
    let dearest = containers.iter().map(|container| container.cost).fold(0.0, f64::max);
    let rows: Vec<_> = kinds.iter().map(|kind| (f64::from(kind.count), 2.0 * dearest)).collect();
    let mut master = Master { lp: Covering::new(&rows), containers, patterns: Vec::new(), known: FxHashSet::default() };
    for pattern in start {
        master.add(trimmed(pattern, kinds, containers));
    }
    for pattern in (0..kinds.len()).filter_map(|kind| best_alone(kinds, containers, kind)) {
        master.add(pattern);
    }

    let pivots = 20 * kinds.len() + 50;
    let priced =
        |values: &[f64]| kinds.iter().zip(values).map(|(kind, value)| f64::from(kind.count) * value).sum::<f64>();
    let mut pricer = Pricer::new(kinds, containers);
    let mut center = pooled_values(kinds, containers);
    let (mut bound, mut smoothing) = (priced(&center), 1.0);
    let mut first = kinds.iter().map(|kind| kind.value).collect::<Vec<_>>();
    if is_cold {
        // Even poor patterns are a better start than those of one kind alone.
        let shares: Vec<_> =
            kinds.iter().enumerate().map(|(index, kind)| share_of_cost(kind, index, containers)).collect();
        for pattern in pricer.sweep(&shares, 0.0).0 {
            master.add(pattern);
        }
        first.clone_from(&center);
    }
    master.lp.optimize(pivots);
    for sweep in 0..sweeps {
        if master.lp.objective() <= bound + slack * (bound + spent) {
            break;
        }
        let duals = master.lp.duals();
        let near = if sweep == 0 { &first } else { &center };
        let values: Vec<f64> = near.iter().zip(&duals).map(|(c, d)| smoothing * c + (1.0 - smoothing) * d).collect();
        let (patterns, best_return) = pricer.sweep(&values, WORTH_TRYING);
        let mut improved = false;
        for pattern in patterns {
            let worth: f64 = pattern.pods.iter().map(|&(kind, count)| duals[kind] * f64::from(count)).sum();
            improved |= worth > containers[pattern.container].cost * 1.000_001;
            master.add(pattern);
        }
        // Scaled so that no fill found is worth more than its node, the values price the whole demand from below.
        let total = priced(&values) / best_return;
        if total > bound {
            (bound, center) = (total, values.iter().map(|value| value / best_return).collect());
        }
        master.lp.optimize(pivots);
        if !improved && smoothing == 0.0 {
            break;
        }
        smoothing = if improved { SMOOTHING } else { (smoothing - 0.35).max(0.0) };
    }

    let mut mix: Vec<_> =
        master.lp.solution().map(|(column, level)| (master.patterns[column].clone(), level)).collect();
    mix.sort_by(|a, b| b.1.total_cmp(&a.1));
    Solution { mix, values: center }
}

/// Each kind's value if all nodes' resources were one pool. No node holds more of this value than it costs.
fn pooled_values(kinds: &[Item], containers: &[Container]) -> Vec<f64> {
    let usable = || containers.iter().filter(|container| container.most.iter().any(|most| *most > 0));
    let asked = |at: usize| kinds.iter().map(|kind| kind.size[at] as f64 * f64::from(kind.count)).sum::<f64>().max(1.0);
    let demand: Vec<f64> = (0..kinds.first().map_or(0, |kind| kind.size.len())).map(asked).collect();
    let pods: f64 = kinds.iter().map(|kind| f64::from(kind.count)).sum();
    let dearest = usable().map(|container| container.cost).fold(0.0, f64::max);
    // Each row is scaled to the number of pods, so that bytes and cores weigh alike.
    let mut lp = Covering::new(&vec![(pods, 2.0 * dearest); demand.len()]);
    for container in usable() {
        let shares = container.room.iter().zip(&demand).map(|(&room, all)| (room as f64).min(*all) / all * pods);
        lp.add_column(container.cost, shares.enumerate().collect());
    }
    lp.optimize(20 * demand.len());
    let prices: Vec<f64> = lp.duals().iter().zip(&demand).map(|(dual, all)| dual * pods / all).collect();
    kinds.iter().map(|kind| kind.size.iter().zip(&prices).map(|(&size, price)| size as f64 * price).sum()).collect()
}

/// What is left of an earlier pattern, now that there are fewer pods.
fn trimmed(pattern: Pattern, kinds: &[Item], containers: &[Container]) -> Pattern {
    let container = &containers[pattern.container];
    let (mut room, mut pods) = (container.room.clone(), Vec::<(usize, u32)>::new());
    for (kind, count) in pattern.pods {
        let count = how_many(kinds[kind].size, &room, count.min(container.most[kind]));
        if count > 0 && pods.iter().all(|(taken, _)| *taken != kind) {
            for (room, size) in room.iter_mut().zip(kinds[kind].size) {
                *room -= size * i64::from(count);
            }
            pods.push((kind, count));
        }
    }
    Pattern { pods, ..pattern }
}

/// A first guess at a kind's value: its largest share of the node where that costs least.
fn share_of_cost(kind: &Item, index: usize, containers: &[Container]) -> f64 {
    let takers = containers.iter().filter(|container| how_many(kind.size, &container.room, container.most[index]) > 0);
    let costs = takers.map(|container| {
        let shares = kind.size.iter().zip(&container.room).map(|(&size, &room)| size as f64 / room.max(1) as f64);
        container.cost * shares.fold(0.0, f64::max)
    });
    costs.min_by(f64::total_cmp).unwrap_or(0.0)
}

/// The cheapest way to hold pods of one kind and nothing else.
fn best_alone(kinds: &[Item], containers: &[Container], kind: usize) -> Option<Pattern> {
    let counts = containers.iter().enumerate().filter_map(|(index, container)| {
        let count = how_many(kinds[kind].size, &container.room, container.most[kind]);
        (count > 0).then_some((index, count, container.cost / f64::from(count)))
    });
    let (container, count, _) = counts.min_by(|a, b| a.2.total_cmp(&b.2))?;
    Some(Pattern { container, pods: vec![(kind, count)] })
}

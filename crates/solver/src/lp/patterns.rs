//! Column generation: the cheapest mix of ways to fill a node, where a way may be used a fraction of a time.

use rustc_hash::FxHashSet;

use super::{Covering, Item, best_fill, how_many};

/// Stop once the mix is proven to be this close to the best one.
const CLOSE_ENOUGH: f64 = 1.001;
/// How far new fills are sought from the best values so far, rather than from the LP's own, which swing widely.
const SMOOTHING: f64 = 0.7;

/// A type of node, as the LP sees it.
pub struct Container {
    pub cost: f64,
    pub room: Vec<i64>,
    /// The most pods of each kind that it may take. Zero where the kind may not use it.
    pub most: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub container: usize,
    /// Kinds with their counts.
    pub pods: Vec<(usize, u32)>,
}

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
pub fn cheapest_patterns(kinds: &[Item], containers: &[Container], start: Vec<Pattern>, rounds: usize) -> Solution {
    let dearest = containers.iter().map(|container| container.cost).fold(0.0, f64::max);
    let rows: Vec<_> = kinds.iter().map(|kind| (f64::from(kind.count), 2.0 * dearest)).collect();
    let mut master = Master { lp: Covering::new(&rows), containers, patterns: Vec::new(), known: FxHashSet::default() };
    start.into_iter().for_each(|pattern| master.add(trimmed(pattern, kinds, containers)));
    (0..kinds.len()).filter_map(|kind| best_alone(kinds, containers, kind)).for_each(|pattern| master.add(pattern));

    let pivots = 20 * kinds.len() + 50;
    let guess = |(index, kind): (usize, &Item)| {
        if kind.value > 0.0 { kind.value } else { share_of_cost(kind, index, containers) }
    };
    let mut center: Vec<f64> = kinds.iter().enumerate().map(guess).collect();
    let (mut bound, mut smoothing) = (0.0, 1.0);
    master.lp.optimize(pivots);
    for _ in 0..rounds {
        let duals = master.lp.duals();
        let values: Vec<f64> = center.iter().zip(&duals).map(|(c, d)| smoothing * c + (1.0 - smoothing) * d).collect();
        let (mut best_return, mut improved) = (1e-12_f64, false);
        for (index, container) in containers.iter().enumerate() {
            let offered = kinds.iter().zip(&values).zip(&container.most);
            let items: Vec<_> =
                offered.map(|((kind, &value), &count)| Item { size: kind.size, value, count }).collect();
            let fill = best_fill(&items, &container.room, container.cost * 0.98 * best_return.min(1.0));
            best_return = best_return.max(fill.value / container.cost);
            let pods: Vec<_> = fill.counts.into_iter().enumerate().filter(|(_, count)| *count > 0).collect();
            if pods.iter().map(|&(kind, count)| duals[kind] * f64::from(count)).sum::<f64>()
                > container.cost * 1.000_001
            {
                improved = true;
                master.add(Pattern { container: index, pods });
            }
        }
        // Scaled so that no fill found is worth more than its node, the values price the whole demand from below.
        let total =
            kinds.iter().zip(&values).map(|(kind, value)| f64::from(kind.count) * value).sum::<f64>() / best_return;
        if total > bound {
            (bound, center) = (total, values.iter().map(|value| value / best_return).collect());
        }
        master.lp.optimize(pivots);
        if master.lp.objective() <= bound * CLOSE_ENOUGH || (!improved && smoothing == 0.0) {
            break;
        }
        smoothing = if improved { SMOOTHING } else { (smoothing - 0.35).max(0.0) };
    }

    let mut mix: Vec<_> =
        master.lp.solution().map(|(column, level)| (master.patterns[column].clone(), level)).collect();
    mix.sort_by(|a, b| b.1.total_cmp(&a.1));
    let values = center.iter().zip(master.lp.duals()).map(|(c, d)| if bound > 0.0 { *c } else { d }).collect();
    Solution { mix, values }
}

/// What is left of an earlier pattern, now that there are fewer pods.
fn trimmed(pattern: Pattern, kinds: &[Item], containers: &[Container]) -> Pattern {
    let container = &containers[pattern.container];
    let (mut room, mut pods) = (container.room.clone(), Vec::<(usize, u32)>::new());
    for (kind, count) in pattern.pods {
        let count = how_many(kinds[kind].size, &room, count.min(container.most[kind]));
        if count > 0 && pods.iter().all(|(taken, _)| *taken != kind) {
            room.iter_mut().zip(kinds[kind].size).for_each(|(room, size)| *room -= size * i64::from(count));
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

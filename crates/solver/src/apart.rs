//! Settles which of a class's pods are whose, so that each workload gets two nodes and two zones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::pack::{Packing, Step};
use crate::problem::{Beside, Exposed};

/// How many places each bin has, most first.
type Bins = BinaryHeap<(u32, Reverse<usize>)>;

/// The places of one class that are still free. By zone: how many there are, and on which bins.
#[derive(Default)]
struct Places(BTreeMap<u32, (u32, Bins)>);

impl Places {
    /// From where most are left, since that leaves the later workloads the most choice. Returns its zone and bin.
    fn take(&mut self, not_in_zone: Option<u32>, not_on_bin: Option<usize>) -> Option<(u32, usize)> {
        let best_first =
            self.0.iter_mut().sorted_by_key(|(zone, (left, _))| (Some(**zone) == not_in_zone, Reverse(*left)));
        for (zone, (left, bins)) in best_first {
            let passed = bins.peek().is_some_and(|(_, bin)| Some(bin.0) == not_on_bin).then(|| bins.pop()).flatten();
            let found = bins.pop();
            bins.extend(passed);
            if let Some((count, bin)) = found {
                bins.extend((count > 1).then_some((count - 1, bin)));
                *left -= 1;
                return Some((*zone, bin.0));
            }
        }
        None
    }
}

/// By class and bin, the demands that must have one pod there. Those pods are taken off `waiting`.
pub fn replicas_apart(packing: &Packing, steps: &[Step], waiting: &mut [u32]) -> FxHashMap<(usize, usize), Vec<usize>> {
    let (problem, mut reserved) = (packing.problem, FxHashMap::<_, Vec<usize>>::default());
    let replicas = &problem.replicas;
    let is_shared = |class: usize| problem.classes[class].demands.len() > 1 && !replicas.exposed[class].is_empty();
    let steps = steps.iter().filter(|step| !replicas.is_empty() && is_shared(step.class));
    let mut counts: BTreeMap<(usize, usize), u32> = BTreeMap::new();
    for step in steps {
        *counts.entry((step.class, step.bin)).or_default() += step.count;
    }
    for (class, bins) in &counts.into_iter().chunk_by(|((class, _), _)| *class) {
        let mut places = Places::default();
        for ((_, bin), count) in bins {
            let (left, in_zone) = places.0.entry(replicas.zone_of(&problem.sites, packing.bins[bin].site)).or_default();
            *left += count;
            in_zone.push((count, Reverse(bin)));
        }
        // One that has running replicas has less choice.
        let is_new = |workload: &&Exposed| workload.node == Beside::Nowhere || workload.zone == Beside::Nowhere;
        for workload in replicas.exposed[class].iter().sorted_by_key(is_new) {
            let only = |beside| if let Beside::Only(domain) = beside { Some(domain) } else { None };
            let mut avoided = (only(workload.zone), only(workload.node).map(|node| node as usize));
            for _ in 0..1 + usize::from(is_new(&workload)) {
                let Some(&demand) = workload.demands.iter().find(|&&demand| waiting[demand] > 0) else { break };
                let Some((zone, bin)) = places.take(avoided.0, avoided.1) else { break };
                waiting[demand] -= 1;
                reserved.entry((class, bin)).or_default().push(demand);
                avoided = (Some(zone), Some(bin));
            }
        }
    }
    reserved
}

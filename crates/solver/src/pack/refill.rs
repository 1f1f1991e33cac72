//! Fills existing nodes with pods that would be moved there.
//!
//! Pending pods take the first room that they find, as the scheduler would give it. A move chooses its own nodes, so it
//! fills one node at a time, with the pods that best match the shape of the room left.

use itertools::Itertools;
use tonnage_model::keys;

use super::Packing;
use super::fitting::Terms;
use crate::problem::{Dimension, fits};

/// How much more a pod's shape counts than its size.
const SHAPE_OVER_SIZE: i32 = 12;

/// The waiting classes whose pods ask for the same, each with the preferred rules that it holds to.
struct Size<'p> {
    request: &'p [i64],
    classes: Vec<(usize, Vec<usize>)>,
}

impl Packing<'_, '_> {
    /// A pod gives up a preference here only if it would on a new node too.
    pub fn refill_existing(&mut self, classes: &[usize]) {
        self.take_aim(classes, false);
        let every = classes.iter().map(|&class| (class, self.every_soft_rule(class))).collect_vec();
        let lowered = every.iter().filter_map(|(class, soft)| {
            let held = self.aims[*class].as_ref().map(|aim| aim.soft.clone()).unwrap_or_default();
            (held.len() < soft.len()).then_some((*class, held))
        });
        for classes in [every.clone(), lowered.collect()] {
            let all = &self.problem.classes;
            let by_size = classes
                .into_iter()
                .sorted_by_key(|(class, _)| &all[*class].request)
                .chunk_by(|(class, _)| &all[*class].request);
            let mut sizes = by_size
                .into_iter()
                .map(|(request, classes)| Size { request, classes: classes.collect() })
                .collect_vec();
            // A spread opens up as pods arrive elsewhere.
            loop {
                let before = self.mark();
                for node in 0..self.problem.snapshot.nodes.len() {
                    self.refill(node, &mut sizes);
                }
                if self.mark() == before {
                    break;
                }
            }
        }
    }

    fn refill(&mut self, node: usize, sizes: &mut Vec<Size>) {
        let all = &self.problem.classes;
        // Each with the position of its first class that has not been refused here.
        let mut open =
            sizes.iter().filter(|size| fits(size.request, &self.bins[node].free)).map(|size| (size, 0)).collect_vec();
        if open.is_empty() || self.problem.snapshot.closed.contains(&node) {
            return;
        }
        let (host, before) = (&self.problem.snapshot.nodes[node], self.mark());
        let scales = self.problem.dimensions.iter().map(|dimension| match dimension {
            Dimension::Resource(name) if name != keys::PODS => 1.0 / host.allocatable.get(name).max(1) as f64,
            _ => 0.0,
        });
        let scales = scales.collect_vec();
        loop {
            let scores = open.iter().map(|(size, _)| -likeness(size.request, &self.bins[node].free, &scales));
            let Some(best) = scores.position_min_by(f64::total_cmp) else { break };
            let (size, next) = &mut open[best];
            let placed = size.classes[*next..].iter().position(|(class, soft)| {
                self.remaining[*class] > 0
                    && all[*class].access.liked.contains(node)
                    && self.put(node, Terms { class: *class, within: &all[*class].accepts, soft }, 1) > 0
            });
            match placed {
                Some(skipped) => *next += skipped,
                None => {
                    open.remove(best);
                }
            }
            open.retain(|(size, _)| fits(size.request, &self.bins[node].free));
        }
        if self.mark() > before {
            for size in sizes.iter_mut() {
                size.classes.retain(|(class, _)| self.remaining[*class] > 0);
            }
            sizes.retain(|size| !size.classes.is_empty());
        }
    }
}

/// The pod's size, scaled down by the angle between its shape and the room's.
fn likeness(request: &[i64], free: &[i64], scales: &[f64]) -> f64 {
    let (mut both, mut of_pod, mut room) = (0.0, 1e-18, 1e-18);
    for ((&asked, &free), scale) in request.iter().zip(free).zip(scales) {
        let (asked, free) = (asked as f64 * scale, free.max(0) as f64 * scale);
        (both, of_pod, room) = (both + asked * free, of_pod + asked * asked, room + free * free);
    }
    of_pod.sqrt() * (both / (of_pod * room).sqrt()).powi(SHAPE_OVER_SIZE)
}

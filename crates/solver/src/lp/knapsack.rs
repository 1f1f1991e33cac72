//! Fills one node with as much value as a short search finds.
//!
//! The relaxed optimum settles the bulk of a large node, and a depth-first search chooses the last few pods.

use std::cmp::Reverse;

use super::items::{Item, how_many};
use super::relaxed::relax;

/// Items looked at by one search. Enough to be exact when a node holds only a few pods.
const SEARCH_STEPS: usize = 3000;
/// The share of the relaxed optimum at which a fill is not worth improving.
const GOOD_ENOUGH: f64 = 0.999;
/// Pods of each kind that the search may take back from the relaxed optimum.
const GIVE_BACK: f64 = 1.0;

pub struct Fill {
    pub counts: Vec<u32>,
    /// If the search was skipped, a bound on what it could have found.
    pub value: f64,
    /// The worth of one unit of each resource.
    pub prices: Vec<f64>,
}

/// The best fill found. It skips the search, and takes nothing, if even split pods are worth no more than `worthwhile`.
pub fn best_fill(items: &[Item], room: &[i64], worthwhile: f64) -> Fill {
    let bounds: Vec<u32> =
        items.iter().map(|item| if item.value > 0.0 { how_many(item.size, room, item.count) } else { 0 }).collect();
    let relaxed = relax(items, &bounds, room);
    if relaxed.value <= worthwhile {
        return Fill { counts: Vec::new(), value: relaxed.value, prices: relaxed.prices };
    }
    let worth = |size: &[i64]| size.iter().zip(&relaxed.prices).map(|(&size, price)| size as f64 * price).sum::<f64>();
    let candidates = (0..items.len()).filter(|&item| bounds[item] > 0);
    let mut order: Vec<_> = candidates.map(|item| (item, worth(items[item].size).max(1e-18))).collect();
    // Among equally good items the large go first, and the small fill the gaps.
    order.sort_by_cached_key(|&(item, worth)| {
        Reverse(((items[item].value / worth * 1e4 + 0.5) as u64, worth.to_bits()))
    });

    let mut search = Search {
        items,
        bounds: &bounds,
        order: &order,
        room: Vec::new(),
        counts: Vec::new(),
        steps: 0,
        best: Fill { counts: Vec::new(), value: 0.0, prices: Vec::new() },
    };
    for give_back in [0.0, GIVE_BACK] {
        if search.best.value >= relaxed.value * GOOD_ENOUGH {
            break;
        }
        (search.room, search.counts, search.steps) = (room.to_vec(), vec![0; items.len()], SEARCH_STEPS / 2);
        let mut value = 0.0;
        for &(item, _) in &order {
            let settled = (relaxed.counts[item] + 1e-6 - give_back).max(0.0) as u32;
            let count = how_many(items[item].size, &search.room, settled.min(bounds[item]));
            search.take(item, count.into());
            value += items[item].value * f64::from(count);
        }
        search.descend(0, value, worth(&search.room));
    }
    Fill { prices: relaxed.prices.clone(), ..search.best }
}

struct Search<'a> {
    items: &'a [Item<'a>],
    bounds: &'a [u32],
    /// Items with the worth of their resources, by falling value for that worth.
    order: &'a [(usize, f64)],
    room: Vec<i64>,
    counts: Vec<u32>,
    steps: usize,
    best: Fill,
}

impl Search<'_> {
    fn take(&mut self, item: usize, count: i64) {
        for (room, size) in self.room.iter_mut().zip(self.items[item].size) {
            *room -= size * count;
        }
        self.counts[item] = (i64::from(self.counts[item]) + count) as u32;
    }

    fn descend(&mut self, from: usize, value: f64, room_worth: f64) {
        if value > self.best.value {
            self.best.value = value;
            self.best.counts.clone_from(&self.counts);
        }
        for (at, &(item, worth)) in self.order.iter().enumerate().skip(from) {
            let each = self.items[item].value;
            let uses_priced_room = worth > 1e-15;
            if self.steps == 0 || (uses_priced_room && value + each / worth * room_worth <= self.best.value * 1.0001) {
                return;
            }
            self.steps -= 1;
            let most = how_many(self.items[item].size, &self.room, self.bounds[item] - self.counts[item]);
            for count in (1..=most).rev().take(3) {
                self.take(item, count.into());
                self.descend(at + 1, value + each * f64::from(count), room_worth - worth * f64::from(count));
                self.take(item, -i64::from(count));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn fills_fit_and_come_close_to_the_best() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut found, mut possible) = (0.0, 0.0);
        for _ in 0..300 {
            let sizes = (0..4).map(|_| [random.i64(1..9), random.i64(0..9), 1]).collect_vec();
            let items =
                sizes.iter().map(|size| Item { size, value: random.f64(), count: random.u32(0..4) }).collect_vec();
            let room = [random.i64(0..30), random.i64(0..30), 6];
            let fits = |counts: &Vec<u32>| {
                (0..3)
                    .all(|d| sizes.iter().zip(counts).map(|(size, &n)| size[d] * i64::from(n)).sum::<i64>() <= room[d])
            };
            let value =
                |counts: Vec<u32>| items.iter().zip(counts).map(|(item, n)| item.value * f64::from(n)).sum::<f64>();
            let every_fill = items.iter().map(|item| 0..=item.count).multi_cartesian_product();
            let best = every_fill.filter(fits).map(value).fold(0.0, f64::max);

            let fill = best_fill(&items, &room, 0.0);
            assert!(fits(&fill.counts) && fill.counts.iter().zip(&items).all(|(n, item)| *n <= item.count));
            assert!(
                !best_fill(&items, &room, best - 1e-9).counts.is_empty() || best == 0.0,
                "a worthwhile fill was skipped"
            );
            (found, possible) = (found + fill.value, possible + best);
        }
        assert!(found > 0.99 * possible, "{found} of {possible}");
    }
}

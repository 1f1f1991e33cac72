//! What a namespace's LimitRanges and quotas allow a pod of CPU and memory.

use tonnage_model::Quantity;

use super::{RESOURCES, amount, quantity};
use crate::resources::{LimitRanges, Side};

/// For one resource, in millicores or bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    pub min: Option<i64>,
    pub max: Option<i64>,
    /// Of limit to request, in thousandths.
    pub most_ratio: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pub limit_ranges: LimitRanges,
    pub(super) container: [Bounds; 2],
    pub(super) pod: [Bounds; 2],
    /// For each resource, the most that quotas leave the pod's requests and its limits, in billionths.
    pub(super) quota: [[Option<i128>; 2]; 2],
}

/// Whole millicores or bytes, rounded down.
pub(super) fn floor(resource: usize, exact: Quantity) -> i64 {
    let up = amount(resource, exact);
    up - i64::from(quantity(resource, up) > exact)
}

impl Ranges {
    pub fn new(limit_ranges: LimitRanges) -> Self {
        let (mut container, mut pod): ([Bounds; 2], [Bounds; 2]) = Default::default();
        for item in &limit_ranges.items {
            let bounds = if item.is_for_pod { &mut pod } else { &mut container };
            for ((at, resource), Bounds { min, max, most_ratio }) in RESOURCES.into_iter().enumerate().zip(bounds) {
                *min = (*min).max(item.min.get(resource).map(|least| amount(at, least)));
                *max = (*max).into_iter().chain(item.max.get(resource).map(|most| floor(at, most))).min();
                let ratio = item.ratio.get(resource).map(Quantity::millis).filter(|ratio| *ratio > 0);
                *most_ratio = (*most_ratio).into_iter().chain(ratio).min();
            }
        }
        Self { limit_ranges, container, pod, quota: Default::default() }
    }

    pub fn add_quota(&mut self, resource: usize, side: Side, room: i128) {
        let left = &mut self.quota[resource][side as usize];
        *left = Some(left.map_or(room, |known| known.min(room)));
    }
}

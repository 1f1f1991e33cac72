//! Applies a recommendation to a pod. The webhook, the updater and every plan use this one answer.

use tonnage_model::Quantity;

use super::{Ask, Autoscaler, Boost, CPU, ContainerSize, Policy, RESOURCES, Sizing, amount, quantity};
use crate::objects::{Amounts, LimitRange};

/// For one resource.
#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    least_request: Option<i64>,
    most_limit: Option<i64>,
    /// Of limit to request, in thousandths.
    most_ratio: Option<i64>,
}

/// A namespace's LimitRanges, together.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    container: [Bounds; 2],
    pod: [Bounds; 2],
    default_limits: [Option<Quantity>; 2],
}

impl Ranges {
    pub fn new<'r>(all: impl Iterator<Item = &'r LimitRange>) -> Self {
        let mut ranges = Self::default();
        for limit in all.flat_map(|range| range.spec.limits.iter().flatten()) {
            let bounds = match limit.r#type.as_str() {
                "Container" => &mut ranges.container,
                "Pod" => &mut ranges.pod,
                _ => continue,
            };
            for (at, Bounds { least_request: min, most_limit: max, most_ratio }) in bounds.iter_mut().enumerate() {
                let stated = |amounts: &Amounts| amounts.get(RESOURCES[at])?.0.parse::<Quantity>().ok();
                *min = (*min).max(stated(&limit.min).map(|least| amount(at, least)));
                *max = (*max).into_iter().chain(stated(&limit.max).map(|most| floor(at, most))).min();
                let ratio = stated(&limit.max_limit_request_ratio).map(Quantity::millis).filter(|ratio| *ratio > 0);
                *most_ratio = (*most_ratio).into_iter().chain(ratio).min();
                ranges.default_limits[at] =
                    stated(&limit.default).filter(|_| limit.r#type == "Container").or(ranges.default_limits[at]);
            }
        }
        ranges
    }
}

pub struct Resized {
    /// For each container.
    pub asks: Vec<Ask>,
    /// False if a LimitRange would turn such a pod away, as it may once the autoscaler's own bounds have had their say.
    pub is_admissible: bool,
}

/// Whole millicores or bytes, rounded down.
fn floor(resource: usize, exact: Quantity) -> i64 {
    let up = amount(resource, exact);
    up - i64::from(quantity(resource, up) > exact)
}

/// `value × over / under`, rounded down.
fn scaled(value: i64, over: i128, under: i128) -> i64 {
    let exact = i128::from(value).checked_mul(over).and_then(|product| product.checked_div(under));
    exact.map_or((value as f64 * (over as f64 / under as f64)) as i64, |exact| exact.try_into().unwrap_or(i64::MAX))
}

/// One resource of one container.
struct Slot<'p> {
    policy: &'p Policy,
    resource: usize,
    request: Option<Quantity>,
    limit: Option<Quantity>,
    /// `None` if it stays as it is.
    new: Option<i64>,
}

impl Slot<'_> {
    /// The limit and the request, if the one follows the other.
    fn ratio(&self) -> Option<(i128, i128)> {
        let limit = self.limit.filter(|limit| !self.policy.keeps_limits && *limit > Quantity::ZERO)?;
        Some((limit.nanos(), self.request.filter(|request| *request > Quantity::ZERO).unwrap_or(limit).nanos()))
    }

    fn new_request(&self) -> Option<Quantity> {
        let new = self.new.map(|new| quantity(self.resource, new));
        // A request that rounding has taken just off its limit would change the pod's class of service.
        let is_at_limit = self.request == self.limit
            && self.ratio().is_none()
            && self.new == self.limit.map(|own| floor(self.resource, own));
        if is_at_limit { self.request } else { new.or(self.request) }
    }

    fn new_limit(&self) -> Option<Quantity> {
        // One that rounding took down to its request would change the class of service too.
        let moved = self.new.zip(self.ratio()).map(|(new, (limit, request))| {
            scaled(new, limit, request).max(new.saturating_add((limit > request).into()))
        });
        moved.map(|limit| quantity(self.resource, limit)).or(self.limit)
    }

    /// The highest request whose limit is within this.
    fn most_under(&self, max: i64) -> i64 {
        self.ratio().map_or(max, |(limit, request)| scaled(max, request, limit))
    }

    fn cap(&mut self, most: Option<i64>) {
        self.new = self.new.map(|new| new.min(most.unwrap_or(i64::MAX)).max(1));
    }

    fn cap_at_kept_limit(&mut self) {
        self.cap(self.limit.filter(|_| self.policy.keeps_limits).map(|limit| floor(self.resource, limit)));
    }

    fn keep_near_kept_limit(&mut self, most_ratio: Option<i64>) {
        if let Some((limit, ratio)) = self.limit.filter(|_| self.policy.keeps_limits).zip(most_ratio) {
            let least = (i128::from(amount(self.resource, limit)) * 1000 + i128::from(ratio) - 1) / i128::from(ratio);
            self.new = self.new.map(|new| new.max(least.try_into().unwrap_or(i64::MAX)));
        }
    }

    fn boost(&mut self, boost: Boost, max: Option<i64>, most: Option<i64>) {
        let base = self.new.or(self.request.map(|request| amount(CPU, request))).unwrap_or(0);
        let mut boosted = base.saturating_mul(boost.factor).saturating_add(boost.millicores);
        // Reaching a limit that stays would make the pod Guaranteed, and it could then not be resized back.
        let kept = self.limit.filter(|_| self.policy.keeps_limits).map(|limit| floor(CPU, limit) - 1);
        for bound in [most, kept, max.map(|max| self.most_under(max))].into_iter().flatten() {
            boosted = boosted.min(bound);
        }
        self.new = Some(boosted).filter(|boosted| *boosted > base && base > 0).or(self.new);
    }
}

fn sum<'p>(slots: &[Slot<'p>], of: impl Fn(&Slot<'p>) -> Option<Quantity>, is_changed: bool) -> i128 {
    let those = slots.iter().filter(|slot| slot.new.is_some() == is_changed);
    those.filter_map(|slot| Some(i128::from(amount(slot.resource, of(slot)?)))).sum()
}

/// Scales the changed containers alike, into what the others leave of the range.
fn fit_pod(slots: &mut [Slot], Bounds { least_request: min, most_limit: max, .. }: Bounds, beside: i64) {
    let (requested, rest) = (sum(slots, Slot::new_request, true), sum(slots, Slot::new_request, false));
    if let Some(wanted) =
        min.map(|min| i128::from(min) - rest - i128::from(beside)).filter(|wanted| *wanted > requested)
    {
        let up = |new: i64| {
            (i128::from(new) * wanted + requested - 1)
                .checked_div(requested)
                .unwrap_or(0)
                .try_into()
                .unwrap_or(i64::MAX)
        };
        return slots.iter_mut().for_each(|slot| slot.new = slot.new.map(up));
    }
    let counted = |slot: &Slot| slot.ratio().and(slot.new_limit()).or(slot.new_request());
    let (taken, rest) = (sum(slots, counted, true), sum(slots, |slot| slot.limit.or(slot.request), false));
    if let Some(left) =
        max.map(|max| i128::from(max) - rest - i128::from(beside)).filter(|left| (1..taken).contains(left))
    {
        slots.iter_mut().for_each(|slot| slot.new = slot.new.map(|new| scaled(new, left, taken).max(1)));
    }
}

fn is_within(slots: &[Slot], bounds: Bounds, beside: i64) -> bool {
    let total = |of: fn(&Slot) -> Option<Quantity>| sum(slots, of, true) + sum(slots, of, false) + i128::from(beside);
    let (request, limit) = (total(|slot| slot.new_request()), total(|slot| slot.new_limit().or(slot.new_request())));
    bounds.least_request.is_none_or(|least| request >= least.into())
        && bounds.most_limit.is_none_or(|most| limit <= most.into())
        && bounds.most_ratio.is_none_or(|ratio| limit * 1000 <= request.saturating_mul(ratio.into()))
}

impl Autoscaler {
    /// The pod at its recommendation, whatever the mode.
    pub fn resize(&self, sizing: &Sizing, ranges: &Ranges) -> Resized {
        self.apply(sizing, ranges, true, None)
    }

    /// The pod as its mode would have it once it has started.
    pub fn settle(&self, sizing: &Sizing, ranges: &Ranges) -> Resized {
        self.apply(sizing, ranges, self.mode != super::Mode::Off, None)
    }

    /// The pod as the webhook admits it. `most_boost` is in millicores.
    pub fn admit(&self, sizing: &Sizing, ranges: &Ranges, most_boost: Option<i64>) -> Resized {
        self.apply(sizing, ranges, self.mode != super::Mode::Off, Some(most_boost))
    }

    fn apply(&self, sizing: &Sizing, ranges: &Ranges, is_advised: bool, boosts: Option<Option<i64>>) -> Resized {
        let mut resized = Resized { asks: sizing.asks().copied().collect(), is_admissible: true };
        for resource in 0..2 {
            let slot = |own: &ContainerSize| {
                let (policy, ask) =
                    (self.policy(&own.name), own.unboosted.filter(|_| resource == CPU).unwrap_or(own.ask));
                let new = self
                    .advice_for(&own.name, resource)
                    .filter(|_| is_advised && own.is_observed && ask.limits[resource] != Some(Quantity::ZERO))
                    .map(|advice| advice.target);
                let limit = ask.limits[resource]
                    .or(ranges.default_limits[resource].filter(|_| new.is_some() && !policy.keeps_limits));
                Slot { policy, resource, request: ask.requests[resource], limit, new }
            };
            let (mut slots, each): (Vec<_>, _) =
                (sizing.containers.iter().map(slot).collect(), ranges.container[resource]);
            let (max, mut is_overruled) = (each.most_limit, false);
            fit_pod(&mut slots, ranges.pod[resource], sizing.beside[resource]);
            for slot in &mut slots {
                slot.cap(max.map(|max| slot.most_under(max)));
                slot.keep_near_kept_limit(each.most_ratio);
                let within = slot.new.map(|new| new.max(each.least_request.unwrap_or(0)));
                slot.new = within.map(|new| slot.policy.clamp(resource, new));
                is_overruled |= slot.new != within;
                slot.cap_at_kept_limit();
            }
            let unboosted: Vec<_> = slots.iter().map(|slot| slot.new).collect();
            for (slot, _) in
                slots.iter_mut().zip(&sizing.containers).filter(|(_, own)| resource == CPU && own.is_observed)
            {
                slot.policy.boost.zip(boosts).into_iter().for_each(|(boost, most)| slot.boost(boost, max, most));
            }
            // No boost is worth a pod that is turned away.
            if !is_within(&slots, ranges.pod[resource], sizing.beside[resource]) {
                slots.iter_mut().zip(unboosted).for_each(|(slot, new)| slot.new = new);
            }
            let is_admissible = |slots: &[Slot]| {
                is_within(slots, ranges.pod[resource], sizing.beside[resource])
                    && slots.chunks(1).all(|slot| slot[0].new.is_none() || is_within(slot, each, 0))
            };
            // Nor is a recommendation, unless the autoscaler's own bounds ask for it.
            if !is_overruled && !is_admissible(&slots) {
                slots.iter_mut().for_each(|slot| slot.new = None);
            }
            resized.is_admissible &= is_admissible(&slots);
            for (ask, slot) in resized.asks.iter_mut().zip(slots) {
                (ask.requests[resource], ask.limits[resource]) = (slot.new_request(), slot.new_limit());
            }
        }
        resized
    }
}

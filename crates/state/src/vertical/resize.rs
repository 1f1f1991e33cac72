//! Applies a recommendation to a pod. The webhook, the updater and every plan use this one answer.

use tonnage_model::Quantity;

use super::ranges::{Bounds, floor};
use super::{Ask, Autoscaler, Boost, CPU, ContainerSize, MEMORY, Policy, RESOURCES, Ranges, Sizing, amount, quantity};
use crate::resources::Side;

pub struct Resized {
    /// For each container.
    pub asks: Vec<Ask>,
    /// False if a LimitRange would refuse such a pod, as it then would the unchanged one.
    pub is_admissible: bool,
}

/// `value × over / under`, rounded down.
fn scaled(value: i64, over: i128, under: i128) -> i64 {
    let exact = i128::from(value).checked_mul(over).and_then(|product| product.checked_div(under));
    exact.map_or((value as f64 * (over as f64 / under as f64)) as i64, |exact| exact.try_into().unwrap_or(i64::MAX))
}

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Unchanged,
    Target,
    /// A new pod starts at this, so that it gets a node on which it can stay.
    Lasting,
}

/// One resource of one container.
struct Slot<'p> {
    policy: &'p Policy,
    resource: usize,
    request: Option<Quantity>,
    limit: Option<Quantity>,
    keeps_limit: bool,
    /// `None` if it stays as it is.
    new: Option<i64>,
    /// Nothing takes its request under this.
    least: i64,
}

impl Slot<'_> {
    /// The limit and the request, if the one follows the other.
    fn ratio(&self) -> Option<(i128, i128)> {
        let limit = self.limit.filter(|limit| !self.keeps_limit && *limit > Quantity::ZERO)?;
        Some((limit.nanos(), self.request.filter(|request| *request > Quantity::ZERO).unwrap_or(limit).nanos()))
    }

    /// The request that lowers neither its request nor its limit.
    fn present(&self) -> i64 {
        let request = self.request.filter(|request| *request > Quantity::ZERO);
        request.or(self.ratio().and(self.limit)).map_or(0, |quantity| amount(self.resource, quantity))
    }

    fn new_request(&self) -> Option<Quantity> {
        let new = self.new.map(|new| quantity(self.resource, new));
        // A request that rounding has taken just off its limit would change the pod's class of service.
        let is_at_limit = self.request == self.limit
            && self.ratio().is_none()
            && self.new == self.limit.map(|limit| floor(self.resource, limit));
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

    fn kept_limit(&self) -> Option<Quantity> {
        self.limit.filter(|_| self.keeps_limit)
    }

    /// The highest request that a container's range and a limit that stays allow.
    fn most(&self, each: Bounds) -> i64 {
        let kept = self.kept_limit().map(|limit| floor(self.resource, limit));
        each.max.map(|max| self.most_under(max)).into_iter().chain(kept).min().unwrap_or(i64::MAX).max(1)
    }

    /// Takes the target through the autoscaler's policy, and then through the container's range.
    fn bound(&mut self, each: Bounds) {
        let near_limit = self.kept_limit().zip(each.most_ratio).map_or(0, |(limit, ratio)| {
            let least = (i128::from(amount(self.resource, limit)) * 1000 + i128::from(ratio) - 1) / i128::from(ratio);
            least.try_into().unwrap_or(i64::MAX)
        });
        self.least = self.least.max(near_limit).max(each.min.unwrap_or(1));
        self.new = self.new.map(|new| self.policy.clamp(self.resource, new).max(self.least).min(self.most(each)));
    }

    fn boost(&mut self, boost: Boost, max: Option<i64>, most: Option<i64>) {
        let base = self.new.or(self.request.map(|request| amount(CPU, request))).unwrap_or(0);
        let mut boosted = base.saturating_mul(boost.factor).saturating_add(boost.millicores);
        // Reaching a limit that stays would make the pod Guaranteed, and it could then not be resized back.
        let kept = self.kept_limit().map(|limit| floor(CPU, limit) - 1);
        for bound in [most, kept, max.map(|max| self.most_under(max))].into_iter().flatten() {
            boosted = boosted.min(bound);
        }
        self.new = Some(boosted).filter(|boosted| *boosted > base && base > 0).or(self.new);
    }
}

/// What the containers request together, and their limits, in billionths.
fn sums(slots: &[Slot]) -> [i128; 2] {
    let nanos = |quantity: Option<Quantity>| quantity.unwrap_or_default().nanos();
    [slots.iter().map(|slot| nanos(slot.new_request())).sum(), slots.iter().map(|slot| nanos(slot.new_limit())).sum()]
}

/// The most for each of [`sums`].
#[derive(Clone, Copy)]
struct Room([Option<i128>; 2]);

impl Room {
    fn holds(self, slots: &[Slot]) -> bool {
        self.0 == [None; 2]
            || self.0.into_iter().zip(sums(slots)).all(|(most, sum)| most.is_none_or(|most| sum <= most))
    }
}

/// Gives each changed container the same share of the way from its floor to its new request, the largest that fits.
/// If none does, it leaves them at their floors and returns false.
fn shrink(slots: &mut [Slot], rooms: &[Room], floors: &[i64]) -> bool {
    let fits = |slots: &[Slot]| rooms.iter().all(|room| room.holds(slots));
    if fits(slots) {
        return true;
    }
    let spans: Vec<_> =
        slots.iter().zip(floors).map(|(slot, floor)| slot.new.map(|new| (new.min(*floor), new))).collect();
    let steps = spans.iter().flatten().map(|(from, to)| to - from).max().unwrap_or(0).max(1);
    let mut fits_at = |step: i64| {
        for (slot, span) in slots.iter_mut().zip(&spans) {
            slot.new = span.map(|(from, to)| from + scaled(to - from, step.into(), steps.into()));
        }
        fits(slots)
    };
    let (mut low, mut high) = (0, steps);
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        *(if fits_at(middle) { &mut low } else { &mut high }) = middle;
    }
    fits_at(low)
}

/// Growth gives way first, and then `minAllowed`. No container loses what it has so that another can grow.
fn limit_growth(slots: &mut [Slot], room: Room) -> bool {
    [true, false].into_iter().any(|keeps_min_allowed| {
        let floor = |slot: &Slot| {
            let allowed = slot.policy.min[slot.resource].filter(|_| keeps_min_allowed);
            slot.least.max(slot.present()).max(allowed.unwrap_or(0))
        };
        let floors: Vec<_> = slots.iter().map(floor).collect();
        shrink(slots, &[room], &floors)
    })
}

fn fit_pod_maximum(slots: &mut [Slot], room: Room) {
    let (wanted, floors): (Vec<_>, Vec<_>) = slots.iter().map(|slot| (slot.new, slot.least)).unzip();
    // A pod that is too large as it stands can only be admitted smaller.
    if !limit_growth(slots, room) && !shrink(slots, &[room], &floors) {
        for (slot, new) in slots.iter_mut().zip(wanted) {
            slot.new = new;
        }
    }
}

/// Scales the changed containers alike until all request this much.
fn reach_pod_minimum(slots: &mut [Slot], min: i64, each: Bounds) {
    // Each round takes one more container to its maximum, or is the last.
    for _ in 0..slots.len() {
        let requested = |slot: &Slot| slot.new_request().map_or(0, |request| i128::from(floor(slot.resource, request)));
        let can_grow = |slot: &Slot| slot.new.is_some_and(|new| new < slot.most(each));
        let lacking = i128::from(min) - slots.iter().map(requested).sum::<i128>();
        let growing: i128 = slots.iter().filter(|slot| can_grow(slot)).map(requested).sum();
        if lacking <= 0 || growing == 0 {
            return;
        }
        for slot in slots.iter_mut().filter(|slot| can_grow(slot)) {
            let up = (requested(slot).saturating_mul(growing + lacking).saturating_add(growing - 1)) / growing;
            slot.new = Some(up.try_into().unwrap_or(i64::MAX).min(slot.most(each)));
        }
    }
}

/// Requests that all reach their limits would make the pod Guaranteed, which no resize in place can do or undo.
fn keep_burstable(sizing: &Sizing, asks: &mut [Ask]) {
    if sizing.resources.pod_level.is_some() || !asks.iter().all(Ask::is_fixed) {
        return;
    }
    let mut slots = (0..2).flat_map(|at| (0..asks.len()).map(move |container| (container, at)));
    let was_under = |old: Ask, at: usize| old.requests[at].is_some() && old.requests[at] < old.limits[at];
    if let Some((container, at)) = slots.find(|(container, at)| was_under(sizing.containers[*container].ask, *at)) {
        asks[container].requests[at] = Some(quantity(at, (asks[container].request(at) - 1).max(1)));
    }
}

impl Autoscaler {
    /// The pod at its recommendation, whatever the mode.
    pub fn resize(&self, sizing: &Sizing, ranges: &Ranges) -> Resized {
        self.apply(sizing, ranges, Aim::Lasting, None)
    }

    fn aim(&self, aim: Aim) -> Aim {
        if self.mode == super::Mode::Off { Aim::Unchanged } else { aim }
    }

    /// Words, if it leaves such a pod as it is whatever it recommends.
    pub fn why_spared(&self, sizing: &Sizing) -> Option<&'static str> {
        let why = match sizing.resources.pod_level {
            Some(_) => "Its pods are Guaranteed by spec.resources, which a new request would undo",
            None if self.is_generated => "Its pods are Guaranteed, and only a VPA of your own lowers a limit",
            None => return None,
        };
        sizing.is_guaranteed().then_some(why)
    }

    /// The pod as its mode would have it once it has started.
    pub fn settle(&self, sizing: &Sizing, ranges: &Ranges) -> Resized {
        self.apply(sizing, ranges, self.aim(Aim::Target), None)
    }

    /// The pod as the webhook admits it. `most_boost` is in millicores.
    pub fn admit(&self, sizing: &Sizing, ranges: &Ranges, most_boost: Option<i64>) -> Resized {
        self.apply(sizing, ranges, self.aim(Aim::Lasting), Some(most_boost))
    }

    fn may_change(&self, container: &ContainerSize, resource: usize) -> bool {
        container.is_observed && !self.leaves_to_horizontal(&container.name, resource)
    }

    fn slot(&self, sizing: &Sizing, container: &ContainerSize, resource: usize, ranges: &Ranges, aim: Aim) -> Slot<'_> {
        let (policy, ask) =
            (self.policy(&container.name), container.unboosted.filter(|_| resource == CPU).unwrap_or(container.ask));
        let wanted = match aim {
            Aim::Unchanged => None,
            Aim::Target => self.advice_for(&container.name, resource).map(|advice| advice.target),
            Aim::Lasting => self.lasting(&container.name, resource),
        };
        let new =
            wanted.filter(|_| self.may_change(container, resource) && ask.limits[resource] != Some(Quantity::ZERO));
        // No container's limit may pass that of its pod.
        let keeps_limit = policy.keeps_limits || sizing.resources.pod_level.is_some();
        let default = ranges.limit_ranges.defaults.limits.get(RESOURCES[resource]);
        let limit = ask.limits[resource].or(default.filter(|_| new.is_some() && !keeps_limit));
        let mut slot = Slot { policy, resource, request: ask.requests[resource], limit, keeps_limit, new, least: 0 };
        // Nobody has asked for this workload's first, hasty estimate.
        if self.has_short_history && (self.is_generated || self.wants_adaptive) {
            slot.least = slot.present();
        }
        // The recommendation may be another recommender's, or older than the pod's template.
        if resource == MEMORY {
            slot.least =
                slot.present().min(if self.has_short_history { i64::MAX } else { container.memory_for_heap() });
        }
        slot.bound(ranges.container[resource]);
        slot
    }

    fn apply(&self, sizing: &Sizing, ranges: &Ranges, aim: Aim, boosts: Option<Option<i64>>) -> Resized {
        let is_spared = self.why_spared(sizing).is_some();
        let (aim, boosts) = if is_spared { (Aim::Unchanged, None) } else { (aim, boosts) };
        let mut asks: Vec<Ask> = sizing.asks().copied().collect();
        for (resource, name) in RESOURCES.into_iter().enumerate() {
            let mut slots: Vec<_> =
                sizing.containers.iter().map(|container| self.slot(sizing, container, resource, ranges, aim)).collect();
            // A container with no request of its own lives on what the pod's leaves over. And a short history
            // keeps only the containers' requests from falling, not the pod's.
            let has_own = |slot: &Slot| slot.new_request() > Some(Quantity::ZERO);
            if sizing.pod_level(Side::Requests, resource).is_some()
                && (self.has_short_history || !slots.iter().all(has_own))
            {
                continue;
            }
            let (each, whole) = (ranges.container[resource], ranges.pod[resource]);
            let overhead = sizing.resources.overhead.get(name).unwrap_or_default().nanos();
            let most = whole.max.map(|max| quantity(resource, max).nanos());
            let own_limit = sizing.pod_level(Side::Limits, resource).map(Quantity::nanos);
            let range = Room([most.into_iter().chain(own_limit).min(), most]);
            let quota = Room(ranges.quota[resource].map(|most| most.map(|most| most.saturating_sub(overhead))));
            if let Some(min) = whole.min {
                reach_pod_minimum(&mut slots, min, each);
            }
            fit_pod_maximum(&mut slots, range);
            limit_growth(&mut slots, quota);

            let unboosted: Vec<_> = slots.iter().map(|slot| slot.new).collect();
            if let Some(most) = boosts.filter(|_| resource == CPU && self.boosts()) {
                let floors: Vec<_> = slots.iter().map(|slot| slot.new.unwrap_or(slot.present())).collect();
                for (slot, _) in
                    slots.iter_mut().zip(&sizing.containers).filter(|(_, container)| self.may_change(container, CPU))
                {
                    if let Some(boost) = slot.policy.boost {
                        slot.boost(boost, each.max, most);
                    }
                }
                let node = Room([self.boost_room.map(|room| quantity(CPU, room).nanos() - overhead), None]);
                shrink(&mut slots, &[range, quota, node], &floors);
            }
            // A boost or recommendation that would get the pod refused is dropped.
            let wanted: Vec<_> = slots.iter().map(|slot| slot.new).collect();
            let mut is_admitted_with = |news: &[Option<i64>]| {
                for ((slot, ask), new) in slots.iter_mut().zip(&mut asks).zip(news) {
                    slot.new = *new;
                    (ask.requests[resource], ask.limits[resource]) = (slot.new_request(), slot.new_limit());
                }
                ranges.limit_ranges.items.is_empty()
                    || ranges.limit_ranges.refusal_for(&sizing.resources_with(&asks), name).is_none()
            };
            if ![&wanted, &unboosted, &vec![None; wanted.len()]].into_iter().any(|news| is_admitted_with(news)) {
                is_admitted_with(&wanted);
            }
        }
        keep_burstable(sizing, &mut asks);
        let is_admissible = ranges.limit_ranges.items.is_empty() || {
            let mut pod = sizing.resources_with(&asks);
            ranges.limit_ranges.add_defaults(&mut pod);
            ranges.limit_ranges.refusal(&pod).is_none()
        };
        Resized { asks, is_admissible }
    }
}

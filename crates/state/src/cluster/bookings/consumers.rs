//! Gives each consumer its nomination, and says what a booking still needs room for.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Demand, Shape};

use super::{Booking, PodSet};
use crate::cluster::{ClusterState, Host, Key, PodRecord};

/// What a booking has no room for.
#[derive(Default)]
pub struct Need {
    pub demands: Vec<Demand>,
    /// For each demand: the consumers that wait, or none if it is for nominations.
    pub pods: Vec<Vec<Key>>,
    pub sets: Vec<usize>,
    /// Whether one of those consumers asks for more than its template.
    pub is_oversized: bool,
}

impl Need {
    pub fn has_consumers(&self) -> bool {
        self.pods.iter().any(|pods| !pods.is_empty())
    }
}

fn covers(set: &PodSet, pod: &Shape) -> bool {
    pod.requests.iter().all(|(name, amount)| amount <= set.shape.requests.get(name))
}

impl Booking {
    /// Nothing on a pod names its set, so it goes to the one that it is most like.
    fn set_of(&self, pod: &PodRecord) -> usize {
        let shape = pod.shape();
        let likeness = |set: &PodSet| {
            let has_labels = set.shape.labels.iter().all(|(key, value)| shape.labels.get(key) == Some(value));
            let has_rules =
                set.shape.node_rules.selector.0.iter().all(|rule| shape.node_rules.selector.0.contains(rule));
            let shares = set.shape.requests.iter().map(|(name, amount)| {
                let asked = shape.requests.get(name);
                (1e3 * amount.abs_diff(asked) as f64 / amount.max(asked).max(1) as f64).ceil() as u64
            });
            let (theirs, ours) = (&set.shape.node_rules, &shape.node_rules);
            let is_placed_alike =
                theirs.terms == ours.terms && theirs.tolerations.iter().all(|one| ours.tolerations.contains(one));
            (has_labels, has_rules, is_placed_alike, Reverse(shares.sum::<u64>()), covers(set, shape), set.to_come > 0)
        };
        let best = || self.sets.iter().position_min_by_key(|set| Reverse(likeness(set))).unwrap_or(0);
        self.arrived.get(&pod.uid).copied().unwrap_or_else(best)
    }

    /// Returns the set that the consumer counts against.
    fn note_arrival(&mut self, pod: &PodRecord) -> usize {
        let set = self.set_of(pod);
        self.arrived.insert(pod.uid.clone(), set);
        self.sets[set].to_come = self.sets[set].to_come.saturating_sub(1);
        set
    }
}

impl ClusterState {
    pub fn consumers_of(&self, request: &Key) -> impl Iterator<Item = (&Key, &PodRecord)> {
        let listed = self.bookings.consumers.get(request).into_iter().flatten();
        listed.filter_map(|key| self.pods.all.get_key_value(key)).filter(|(_, pod)| pod.deleted.is_none())
    }

    /// The consumers that the scheduler has failed, and for which no room is kept.
    pub fn stranded_consumers(&self, request: &Key) -> impl Iterator<Item = (&Key, &PodRecord)> {
        let backed_off = self.backed_off(self.now);
        let waiting = self.consumers_of(request).filter(|(_, pod)| pod.is_waiting() && pod.nominated.is_none());
        waiting.filter(move |(key, _)| !backed_off.contains_key(key))
    }

    /// Uses up a nomination for each consumer that has been bound, and nominates each that the scheduler could not place.
    pub fn match_consumers(&mut self) {
        for request in std::mem::take(&mut self.bookings.changed) {
            let Some(booking) = self.bookings.all.get(&request) else { continue };
            let new = self.consumers_of(&request).filter(|(_, pod)| {
                !booking.arrived.contains_key(&pod.uid) && (pod.node.is_some() || (booking.is_open && pod.is_waiting()))
            });
            let new = new.sorted_by_key(|(_, pod)| pod.node.is_none()).map(|(key, _)| key.clone()).collect_vec();
            for key in &new {
                self.admit_consumer(&request, key);
            }
            self.drop_surplus(&request);
        }
    }

    /// Hands one of the booking's nominations to a consumer that has just arrived.
    fn admit_consumer(&mut self, request: &Key, key: &Key) {
        let (Some(booking), Some(pod)) = (self.bookings.all.get_mut(request), self.pods.all.get(key)) else { return };
        let set = booking.note_arrival(pod);
        if let Some(node) = pod.node.clone() {
            let hosts = [self.host_of(&node), Host::Node(node)];
            if let Some(host) = hosts.iter().find(|host| self.booked_count(request, host, set) > 0) {
                self.change_nominations(request, host, set, |before| before.saturating_sub(1));
            }
            return;
        }
        // The scheduler has just failed it on every open node.
        let hosts = || self.hosts_booked_for(request).filter(|host| self.booked_count(request, host, set) > 0);
        let is_closed = |host: &&Host| self.parts_of(host).1.is_none_or(|node| node.is_held());
        let Some(host) = hosts().find(is_closed).or_else(|| hosts().next()).cloned() else { return };
        let shape = self.whole_shape(pod);
        self.change_nominations(request, &host, set, |before| before - 1);
        let node = self.planned_node(&host);
        if super::upkeep::suits(&shape, &node) && node.has_room_for(&shape.requests) {
            self.nominate(key, &host);
        }
    }

    /// For consumers that the scheduler has put somewhere else. Bought machines lose their nominations first,
    /// so that they can be removed.
    pub(super) fn drop_surplus(&mut self, request: &Key) {
        for set in 0..self.bookings.all.get(request).map_or(0, |booking| booking.sets.len()) {
            let booking = &self.bookings.all[request];
            let mut spare = booking.sets[set].nominated.saturating_sub(booking.sets[set].to_come);
            let hosts = self
                .hosts_booked_for(request)
                .take_while(|_| spare > 0)
                .sorted_by_key(|host| !booking.bought.contains(host));
            for host in hosts.cloned().collect_vec() {
                self.change_nominations(request, &host, set, |nominations| {
                    let dropped = nominations.min(spare);
                    spare -= dropped;
                    nominations - dropped
                });
            }
        }
    }

    /// The nominations that are missing, and the waiting consumers that have none, up to each set's count.
    pub fn need_of(&self, request: &Key) -> Need {
        let mut need = Need::default();
        let Some(booking) = self.bookings.all.get(request) else { return need };
        let mut left = booking.sets.iter().map(|set| set.count - set.to_come).collect_vec();
        let arrived =
            self.consumers_of(request).filter_map(|(key, pod)| Some((key, pod, *booking.arrived.get(&pod.uid)?)));
        let backed_off = self.backed_off(self.now);
        let (waiting, placed): (Vec<_>, Vec<_>) = arrived.partition(|(key, pod, _)| {
            pod.node.is_none() && pod.nominated.is_none() && !self.is_expected(pod) && !backed_off.contains_key(key)
        });
        for (.., set) in &placed {
            left[*set] = left[*set].saturating_sub(1);
        }

        let demand = |set: usize, shape: Arc<Shape>, count| Demand {
            workload: format!("PodTemplate/{}/{}", request.namespace, booking.sets[set].template).into(),
            shape,
            count,
        };
        let mut positions = FxHashMap::default();
        for (key, pod, set) in waiting.into_iter().sorted_by_key(|(_, pod, _)| pod.created) {
            let Some(rest) = left[set].checked_sub(1) else { continue };
            let shape = self.whole_shape(pod);
            (left[set], need.is_oversized) = (rest, need.is_oversized || !covers(&booking.sets[set], &shape));
            let at = *positions.entry((Arc::as_ptr(&shape), set)).or_insert(need.sets.len());
            if at == need.sets.len() {
                need.demands.push(demand(set, shape, 0));
                need.pods.push(Vec::new());
                need.sets.push(set);
            }
            need.demands[at].count += 1;
            need.pods[at].push(key.clone());
        }
        for (at, set) in booking.sets.iter().enumerate().filter(|(_, set)| set.to_come > set.nominated) {
            need.demands.push(demand(at, set.shape.clone(), set.to_come - set.nominated));
            need.pods.push(Vec::new());
            need.sets.push(at);
        }
        need
    }
}

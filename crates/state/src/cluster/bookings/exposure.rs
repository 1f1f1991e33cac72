//! Which booked machines must be kept from the scheduler, which knows nothing of nominations.
//!
//! A machine that was bought for a request is kept until its consumers come. A running one serves other pods too, so
//! it is kept only if the scheduler, taking the consumers in some order, could leave one of them without room.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Node, NodeRules, Resources, Shape};

use super::Booking;
use super::upkeep::suits;
use crate::cluster::{ClusterState, Host, Key};

/// The nodes that the scheduler may fill, with what each has free of the resources that are asked for.
struct OpenRoom<'r> {
    nodes: Vec<&'r Node>,
    free: FxHashMap<&'r Name, Vec<i64>>,
}

impl<'r> OpenRoom<'r> {
    fn new(nodes: Vec<&'r Node>, sizes: impl Iterator<Item = &'r Resources>) -> Self {
        let names = sizes.flat_map(|size| size.iter().map(|(name, _)| name)).unique();
        let left = |node: &Node, name| node.allocatable.get(name).saturating_sub(node.residents.requested().get(name));
        let free = names.map(|name| (name, nodes.iter().map(|node| left(node, name.as_str())).collect())).collect();
        Self { nodes, free }
    }

    /// How many such pods each node still holds.
    fn slots(&self, size: &Resources) -> Vec<i64> {
        let mut slots = vec![i64::from(u32::MAX); self.nodes.len()];
        for (name, asked) in size.iter().filter(|(_, asked)| *asked > 0) {
            for (slots, free) in slots.iter_mut().zip(&self.free[name]) {
                *slots = (free / asked).clamp(0, *slots);
            }
        }
        slots
    }
}

/// The most of those slots that one other pod can spoil.
fn spoils(other: &Resources, size: &Resources) -> i64 {
    let each = size.iter().filter_map(|(name, asked)| other.get(name).saturating_add(asked - 1).checked_div(asked));
    each.max().unwrap_or(0)
}

fn minds_other_pods(shape: &Shape) -> bool {
    shape.affinity.len() + shape.anti_affinity.len() + shape.host_ports.len() + shape.volumes.len() > 0
        || shape.spreads.iter().any(|spread| spread.required)
}

impl Booking {
    fn is_steerable(&self) -> bool {
        self.sets.iter().all(|set| set.is_steerable)
    }
}

impl ClusterState {
    /// Whether the scheduler must be kept off the machine.
    pub fn is_held_for_booking(&self, host: &Host) -> bool {
        self.booked_on(host).any(|(_, booking, known_as)| match booking.bought.contains(known_as) {
            true => !booking.is_open || booking.is_steerable(),
            false => booking.is_tight && booking.is_steerable(),
        })
    }

    /// A pod that finds its node held preempts elsewhere if it can, so a booking with such pods holds nothing.
    pub fn rule_out_preemption(&mut self, request: &Key) {
        let lowest = self.pods.live_specs().map(|shared| shared.shape.priority).min().unwrap_or(i32::MAX);
        let sets = self.bookings.all.get(request).into_iter().flat_map(|booking| &booking.sets);
        let shapes = sets
            .filter(|set| set.may_preempt && set.shape.priority > lowest)
            .map(|set| set.shape.clone())
            .collect_vec();
        let nodes = if shapes.is_empty() { Vec::new() } else { self.actual_nodes() };
        let preempts = |((host, node), shape): (&(Host, Arc<Node>), &Arc<Shape>)| {
            let stays = |at: usize| node.residents[at].shape.priority >= shape.priority;
            suits(shape, node)
                && self.bookings_on(host).all(|(key, _)| key != request)
                && !node.has_room_for(&shape.requests)
                && node.keeping(stays).has_room_for(&shape.requests)
        };
        if nodes.iter().cartesian_product(&shapes).any(preempts) {
            for set in self.bookings.all.get_mut(request).into_iter().flat_map(|booking| &mut booking.sets) {
                set.is_steerable = false;
            }
        }
    }

    /// Marks each booking for whose pods the running nodes have too few slots, once every other booked pod has spoilt
    /// as many as it can.
    pub fn find_tight_bookings(&mut self) {
        let nodes = self.actual_nodes();
        let is_bought =
            |host: &Host| self.booked_on(host).any(|(_, booking, known_as)| booking.bought.contains(known_as));
        let open = nodes.iter().filter(|(host, _)| !is_bought(host)).map(|(_, node)| &**node).collect_vec();
        let exposed = |request: &Key, booking: &Booking, set: usize| {
            let hosts = self.hosts_booked_for(request).filter(|host| !booking.bought.contains(host));
            hosts.map(|host| i64::from(self.booked_count(request, host, set))).sum::<i64>()
        };
        // A pod that is meant for a bought machine tries the open nodes first, as any other does.
        let mut coming: FxHashMap<&Resources, i64> = FxHashMap::default();
        for set in self.bookings.all.values().flat_map(|booking| &booking.sets) {
            *coming.entry(&set.shape.requests).or_default() += i64::from(set.nominated);
        }
        let open = OpenRoom::new(open, coming.keys().copied());
        let slots: FxHashMap<_, _> = coming.keys().map(|size| (*size, open.slots(size))).collect();
        for (size, count) in &mut coming {
            *count = (*count).min(slots[size].iter().sum());
        }
        let mut margins: FxHashMap<(&Resources, &NodeRules), i64> = FxHashMap::default();
        let mut tight = Vec::new();
        for (key, booking) in self.bookings.all.iter().filter(|(_, booking)| !booking.is_tight) {
            let is_tight = booking.sets.iter().enumerate().any(|(at, set)| {
                let (shape, exposed) = (&*set.shape, exposed(key, booking, at));
                let margin = || {
                    let room = open.nodes.iter().zip(&slots[&shape.requests]);
                    let room = room.filter(|(node, slots)| **slots > 0 && suits(shape, node)).map(|(_, slots)| slots);
                    let spoilt =
                        coming.iter().map(|(other, count)| spoils(other, &shape.requests).saturating_mul(*count));
                    room.sum::<i64>() - spoilt.fold(0, i64::saturating_add)
                };
                let mut has_too_few = || {
                    let margin = *margins.entry((&shape.requests, &shape.node_rules)).or_insert_with(margin);
                    margin + i64::from(set.nominated).min(coming[&shape.requests]) - exposed < 0
                };
                exposed > 0 && (minds_other_pods(shape) || has_too_few())
            });
            if is_tight {
                tight.push(key.clone());
            }
        }
        for key in tight {
            self.bookings.all.entry(key).and_modify(|booking| booking.is_tight = true);
        }
    }
}

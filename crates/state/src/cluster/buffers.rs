//! Capacity buffers: pods that never exist, and the machines on which room is kept for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonnage_api::crd::CapacityBuffer;
use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_api::objects::{PodStatus, PodTemplate};
use tonnage_model::{Demand, Name, Node, Shape, keys};

use super::{ClusterState, Host, Key};
use crate::convert::{resources, shape};

const MOST_PODS: i64 = 100_000;

/// What a buffer refers to.
#[derive(Clone)]
pub struct Blueprint {
    pub template: PodTemplate,
    /// Of the workload. A PodTemplate has none.
    pub replicas: i64,
}

struct Buffer {
    shape: Arc<Shape>,
    count: u32,
    /// How many of its pods have room on each machine.
    nominations: BTreeMap<Host, u32>,
}

impl Buffer {
    /// How many of its pods have no room.
    fn missing(&self) -> u32 {
        self.count - self.nominations.values().sum::<u32>()
    }

    /// The fullest machines keep their share, so that the others can be removed.
    fn resize(&mut self, count: u32) {
        let mut fullest_first: Vec<_> = std::mem::take(&mut self.nominations).into_iter().collect();
        fullest_first.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
        let mut left = count;
        for (host, pods) in fullest_first {
            if left > 0 {
                self.nominations.insert(host, pods.min(left));
            }
            left = left.saturating_sub(pods);
        }
        self.count = count;
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    pub objects: BTreeMap<Key, CapacityBuffer>,
    /// By workload name, for those whose template has been found.
    sized: BTreeMap<Name, Buffer>,
}

impl Buffers {
    /// Each buffer that has room on the host: its workload name, its pod, and how many of those are there.
    pub fn on<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = (&'s Name, &'s Arc<Shape>, u32)> {
        self.sized
            .iter()
            .filter_map(|(workload, buffer)| Some((workload, &buffer.shape, *buffer.nominations.get(host)?)))
    }

    /// Returns whether the workload is a buffer that lacked room.
    fn nominate(&mut self, workload: &Name, host: &Host, count: u32) -> bool {
        let Some(buffer) = self.sized.get_mut(workload) else { return false };
        let count = count.min(buffer.missing());
        if count > 0 {
            *buffer.nominations.entry(host.clone()).or_default() += count;
        }
        count > 0
    }

    fn withdraw_one(&mut self, workload: &Name, host: &Host) {
        let Some(buffer) = self.sized.get_mut(workload) else { return };
        buffer.nominations.entry(host.clone()).and_modify(|pods| *pods -= 1);
        buffer.nominations.retain(|_, pods| *pods > 0);
    }
}

fn workload(key: &Key) -> Name {
    format!("CapacityBuffer/{key}").into()
}

/// Its rules count real pods and its own, while no real pod's rules count it. Real pods go first under a limit.
fn unseen(mut shape: Shape) -> Shape {
    let (real, hidden) = (shape.namespace.clone(), Name::from(format!("$buffer/{}", shape.namespace)));
    let preferred = shape.preferred_affinity.iter_mut().chain(&mut shape.preferred_anti_affinity).map(|p| &mut p.term);
    let spreads = shape.spreads.iter_mut().map(|spread| &mut spread.term);
    for term in shape.affinity.iter_mut().chain(&mut shape.anti_affinity).chain(preferred).chain(spreads) {
        if term.namespaces.names.contains(&real) {
            term.namespaces.names.push(hidden.clone());
        }
    }
    Shape { namespace: hidden, priority: i32::MIN, ..shape }
}

fn count(buffer: &CapacityBuffer, blueprint: &Blueprint, shape: &Shape) -> Result<u32, FieldError> {
    let spec = &buffer.spec;
    for (field, value) in [("spec.replicas", spec.replicas), ("spec.percentage", spec.percentage)] {
        ensure(value.is_none_or(|value| value >= 0), field, "it is negative")?;
    }
    let share = spec.percentage.filter(|_| spec.scalable_ref.is_some());
    let share =
        share.map(|percent| i64::from(percent).saturating_mul(blueprint.replicas.max(0)).saturating_add(99) / 100);
    let limits = resources("spec.limits", &spec.limits)?;
    let fitting = limits.iter().filter_map(|(name, limit)| limit.checked_div(shape.requests.get(name))).min();
    let count = [spec.replicas.map(i64::from).max(share), fitting].into_iter().flatten().min();
    let unbounded = || FieldError::new("spec", "it needs replicas, a percentage, or limits on what its pod requests");
    let count = count.ok_or_else(unbounded)?;
    ensure(count <= MOST_PODS, "spec", format_args!("it comes to {count} pods, and the most is {MOST_PODS}"))?;
    Ok(count as u32)
}

/// Whether the pod's own rules keep it off a node that has the other.
pub(super) fn clashes(shape: &Shape, other: &Shape) -> bool {
    let mut terms = shape.anti_affinity.iter().filter(|term| term.topology_key == keys::HOSTNAME);
    terms.any(|term| term.namespaces.names.contains(&other.namespace) && term.selector.matches(&other.labels))
        || shape.host_ports.iter().any(|port| other.host_ports.iter().any(|other| other.clashes_with(port)))
}

/// Whether a real pod has taken some of the room, or the node no longer accepts the buffer's pod.
fn is_crowded_out(shape: &Shape, node: &Node) -> bool {
    let is_overdrawn = |name: &Name| node.residents.requested().get(name) > node.allocatable.get(name);
    node.departing
        || shape.requests.iter().any(|(name, _)| is_overdrawn(name))
        || !shape.node_rules.selects(&node.labels)
        || shape.node_rules.repelled_by(&node.taints).is_some()
        || node.residents.iter().any(|other| other.shape.namespace != shape.namespace && clashes(shape, &other.shape))
}

impl ClusterState {
    pub fn buffer_objects(&self) -> &BTreeMap<Key, CapacityBuffer> {
        &self.buffers.objects
    }

    /// Makes the buffer demand, and returns its number of pods. After an error it is as it was.
    pub fn size_buffer(&mut self, buffer: &CapacityBuffer, blueprint: &Blueprint) -> Result<u32, FieldError> {
        let (key, mut spec) = (Key::namespaced(&buffer.metadata), blueprint.template.spec.clone());
        self.defaults.admit(&key.namespace, &mut spec);
        let shape = shape(key.namespace.clone(), &blueprint.template.metadata, &spec, &PodStatus::default());
        let shape = unseen(shape.under("template.spec")?);
        let count = count(buffer, blueprint, &shape)?;
        let known = self.take_buffer(&key).filter(|known| *known.shape == shape);
        let mut sized = known.unwrap_or_else(|| Buffer { shape: Arc::new(shape), count, nominations: BTreeMap::new() });
        sized.resize(count);
        self.buffers.sized.insert(workload(&key), sized);
        Ok(count)
    }

    /// For a buffer that is gone, or no longer active.
    pub(super) fn drop_buffer(&mut self, key: &Key) {
        self.take_buffer(key);
    }

    fn take_buffer(&mut self, key: &Key) -> Option<Buffer> {
        let buffer = self.buffers.sized.remove(&workload(key))?;
        for host in buffer.nominations.keys() {
            self.built.remove(host);
        }
        Some(buffer)
    }

    /// Keeps room on the host for pods of this workload, if it is a buffer.
    pub fn keep_room(&mut self, workload: &Name, host: &Host, count: u32) {
        if self.buffers.nominate(workload, host, count) {
            self.built.remove(host);
        }
    }

    /// For how many of the buffer's pods there is room on a machine that has started, and on one that is starting.
    pub fn room_of(&self, buffer: &Key) -> [u32; 2] {
        let nominations =
            || self.buffers.sized.get(&workload(buffer)).into_iter().flat_map(|buffer| &buffer.nominations);
        [true, false]
            .map(|started| nominations().filter(|(host, _)| self.has_started(host) == started).map(|(_, n)| n).sum())
    }

    /// Gives up the room that is no longer there, and returns the buffers' pods that have none.
    pub fn buffer_demands(&mut self) -> Vec<Demand> {
        let mut demands = Vec::new();
        for name in self.buffers.sized.keys().cloned().collect::<Vec<_>>() {
            let shape = self.buffers.sized[&name].shape.clone();
            for host in self.buffers.sized[&name].nominations.keys().cloned().collect::<Vec<_>>() {
                while self.buffers.sized[&name].nominations.contains_key(&host)
                    && is_crowded_out(&shape, &self.planned_node(&host))
                {
                    self.buffers.withdraw_one(&name, &host);
                    self.built.remove(&host);
                }
            }
            let count = self.buffers.sized[&name].missing();
            if count > 0 {
                demands.push(Demand { workload: name, shape, count });
            }
        }
        demands
    }
}

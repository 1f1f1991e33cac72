//! Steers new pods away from the nodes that should empty, and shrinking ReplicaSets toward them.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use serde_json::json;
use tonnage_api::marks;
use tonnage_model::Name;
use tonnage_state::{Host, Key, Ranked, spare_nodes};

use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::context::schedule::Next;
use crate::drift::ValidPools;
use crate::ownership;
use crate::state::State;
use crate::writes::node;
use crate::writes::write::{Write, Writes};

const CALLS_AT_ONCE: usize = 8;
/// In one pass, so that the next sees a fresh cluster.
const MOST_CALLS: usize = 2000;
const PAUSE: Duration = Duration::from_secs(15);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_mins(30);

pub struct DeletionOrder {
    writes: Writes<(Kind, Key)>,
    /// The API server has refused to annotate a pod.
    leaves_pods_until: Timestamp,
}

impl Default for DeletionOrder {
    fn default() -> Self {
        Self { writes: Writes::limited(CALLS_AT_ONCE), leaves_pods_until: Timestamp::MIN }
    }
}

impl DeletionOrder {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        if self.writes.is_idle() {
            self.add_writes(context, state);
        }
        let Some(errors) = self.writes.take_errors(context, state) else { return Next::Reply };
        if let Some(((kind, name), error)) = errors.iter().find(|(_, error)| !error.is_outdated()) {
            tracing::warn!(?kind, %name, %error, "cannot steer pods away from the nodes that should empty");
        }
        if errors.iter().any(|((kind, _), error)| *kind == Kind::Pod && error.code() == Some(403)) {
            self.leaves_pods_until = context.after(PAUSE_AFTER_REFUSAL);
        }
        Next::OnChange(PAUSE, 20 * PAUSE)
    }

    fn add_writes(&mut self, context: &Context, state: &mut State) {
        let hosts = state.cluster.hosts();
        let machines = hosts.iter().map(|host| state.cluster.planned_node(host)).collect_vec();
        let (cluster, valid) = (&state.cluster, ValidPools::new(context, state));
        let (mut ranked, mut unranked, mut marked) = (Vec::new(), Vec::new(), Vec::new());
        let mut spare = FxHashSet::<&Name>::default();
        for (host, node) in hosts.iter().zip(&machines).filter(|(_, node)| !node.departing) {
            let (Some(claim), Some(record)) = cluster.parts_of(host) else { continue };
            if !cluster.is_initialized(host) || !ownership::is_ours(context, state, claim) {
                continue;
            }
            marked.push(record);
            let may_go = valid.of(claim).is_some_and(|pool| pool.disruption.consolidate_after.is_some());
            if context.settings.steers_pods && may_go && !record.is_protected && !record.is_scale_down_disabled {
                ranked.push(Ranked { record, node });
                let Host::Claim(name) = host else { continue };
                spare.extend(state.commands.to_remove.contains(name).then_some(&record.name));
            } else {
                unranked.push(record);
            }
        }
        ranked.sort_by_key(|node| node.record.pool());
        for nodes in ranked.chunk_by(|a, b| a.record.pool() == b.record.pool()) {
            if nodes[0].record.pool().is_some_and(|pool| cluster.has_trend(pool)) {
                spare.extend(spare_nodes(nodes));
            }
        }

        // A held node is being written by others, and takes no pods anyway.
        let taints = marked.into_iter().filter(|node| !node.is_held()).filter_map(|node| {
            let key = Key { name: node.name.clone(), ..Key::default() };
            Some(((Kind::Node, key), node::set_spare(node, spare.contains(&node.name))?))
        });
        let may_annotate = context.now >= self.leaves_pods_until;
        let costs = if may_annotate { cluster.deletion_costs(&ranked, &unranked) } else { Vec::new() };
        let costs = costs.into_iter().filter_map(|(key, cost)| {
            let cost = cost.map(|cost| cost.to_string());
            let annotations = json!({marks::DELETION_COST: cost, marks::OUR_DELETION_COST: cost});
            let patch = json!({"metadata": {"uid": cluster.pod(&key)?.uid, "annotations": annotations}});
            Some(((Kind::Pod, key.clone()), Write::new(Request::new(Kind::Pod, key, Verb::Patch(patch)))))
        });
        for (object, write) in taints.chain(costs).take(MOST_CALLS) {
            self.writes.add(context, object, write);
        }
    }
}

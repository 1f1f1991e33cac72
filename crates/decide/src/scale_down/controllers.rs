//! Reads the controllers of the pods on little-used nodes, for their replicas.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_state::Controller;

use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::state::State;
use crate::writes::write::{Write, Writes};

const CACHED_FOR: Duration = Duration::from_mins(1);
const CALLS_AT_ONCE: usize = 8;

pub struct ControllerReads {
    last_read: FxHashMap<Controller, Timestamp>,
    reads: Writes<Controller>,
}

impl Default for ControllerReads {
    fn default() -> Self {
        Self { last_read: FxHashMap::default(), reads: Writes::limited(CALLS_AT_ONCE) }
    }
}

impl ControllerReads {
    pub fn start(&mut self, context: &Context, state: &mut State, wanted: Vec<Controller>) {
        self.last_read.retain(|_, since| context.since(*since) < CACHED_FOR);
        state
            .groups
            .controllers
            .retain(|controller, _| self.last_read.contains_key(controller) || wanted.contains(controller));
        for controller in wanted.into_iter().filter(|controller| !self.last_read.contains_key(controller)) {
            let group = match controller.kind.as_str() {
                "ReplicationController" => "",
                "Job" => "batch",
                _ => "apps",
            };
            let kind = Kind::Other { group: group.into(), kind: controller.kind.clone() };
            let read = Write::new(Request::new(kind, controller.key.clone(), Verb::Get));
            self.reads.add(context, controller, read);
        }
    }

    /// Returns whether all have been read.
    pub fn finish(&mut self, context: &Context, state: &mut State) -> bool {
        for (controller, answer) in self.reads.take_answered(context, state) {
            let replicas = match answer {
                // Only a ReplicaSet and a ReplicationController are held to a number of replicas.
                Ok(object) => Some(
                    object["spec"]["replicas"]
                        .as_i64()
                        .filter(|_| controller.kind.starts_with("Replica"))
                        .unwrap_or(i64::MAX),
                ),
                Err(error) if error.code() == Some(404) => None,
                Err(error) => {
                    tracing::warn!(kind = %controller.kind, name = %controller.key, %error, "cannot read a controller");
                    // One that has never been read keeps its pods' nodes.
                    state.groups.controllers.get(&controller).copied().flatten()
                }
            };
            self.last_read.insert(controller.clone(), context.now);
            state.groups.controllers.insert(controller, replicas);
        }
        self.reads.is_idle()
    }
}

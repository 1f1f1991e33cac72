//! Makes each CapacityBuffer demand, and reports how much of it has room.

pub mod source;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tonnage_api::crd::CapacityBuffer;
use tonnage_state::Key;

use self::source::{BufferSource, InvalidBuffer};
use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::context::schedule::Next;
use crate::events::Subject;
use crate::state::{BufferProgress, State};
use crate::writes::write::{Write, Writes};

/// What a buffer refers to may be of any kind, so it is read this often instead of watched.
const RESYNC: Duration = Duration::from_secs(10);
/// After a start, one buffer whose source does not answer holds up disruption for this long.
const PATIENCE: Duration = Duration::from_secs(60);
const READY: &str = "ReadyForProvisioning";
const PROVISIONING: &str = "Provisioning";

enum Purpose {
    ReadSource(Box<CapacityBuffer>),
    WriteStatus(Key),
}

#[derive(Default)]
pub struct Buffers {
    calls: Writes<Purpose>,
    first_pass: Option<Timestamp>,
    /// In this pass.
    has_unread_source: bool,
}

impl Buffers {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let first_pass = *self.first_pass.get_or_insert(context.now);
        if self.calls.is_idle() {
            self.has_unread_source = false;
            for buffer in
                state.cluster.buffer_objects().values().filter(|buffer| buffer.is_active()).cloned().collect_vec()
            {
                match source::buffer_source_request(&buffer) {
                    Ok(request) => self.calls.add(context, Purpose::ReadSource(buffer.into()), Write::new(request)),
                    Err(invalid) => self.size(context, state, &buffer, Err(invalid)),
                }
            }
        }
        for (purpose, answer) in self.calls.take_answered(context, state) {
            match (purpose, answer) {
                (Purpose::ReadSource(buffer), answer) => match source::buffer_source(&buffer, answer) {
                    Ok(source) => self.size(context, state, &buffer, source),
                    Err(error) => {
                        tracing::warn!(capacitybuffer = %Key::of(&buffer.metadata), %error, "cannot read what a CapacityBuffer refers to");
                        self.has_unread_source = true;
                    }
                },
                (Purpose::WriteStatus(key), Err(error)) if !error.is_outdated() => {
                    tracing::warn!(capacitybuffer = %key, %error, "cannot write a CapacityBuffer's status");
                }
                (Purpose::WriteStatus(_), _) => {}
            }
        }
        if !self.calls.is_idle() {
            return Next::Reply;
        }
        let has_buffers = !state.cluster.buffer_objects().is_empty();
        if state.buffers == BufferProgress::Unsized && (!self.has_unread_source || context.since(first_pass) > PATIENCE)
        {
            state.buffers = if has_buffers { BufferProgress::Sized } else { BufferProgress::Planned };
            context.plan_soon();
        }
        Next::After(if has_buffers { RESYNC } else { Duration::from_hours(1) })
    }

    /// Sizes the buffer and writes its status. One that has turned invalid keeps the room that it has.
    fn size(
        &mut self,
        context: &Context,
        state: &mut State,
        buffer: &CapacityBuffer,
        source: Result<BufferSource, InvalidBuffer>,
    ) {
        let (key, now) = (Key::namespaced(&buffer.metadata), context.now);
        // It may have been deleted while its source was read.
        if !state.cluster.buffer_objects().get(&key).is_some_and(CapacityBuffer::is_active) {
            return;
        }
        let mut status = buffer.status.clone().unwrap_or_default();
        let sized = source.and_then(|source| match state.cluster.size_buffer(buffer, &source.blueprint) {
            Ok(count) => Ok((count, source.generation)),
            Err(error) => Err(InvalidBuffer { reason: "ResolutionFailed", message: error.to_string() }),
        });
        match sized {
            Ok((count, generation)) => {
                let [started, starting] = state.cluster.room_of(&key);
                if status.replicas != Some(count as i32) {
                    context.note_change();
                    if started + starting < count {
                        context.plan_soon();
                    }
                }
                let (holds, reason) = match count {
                    0 => (false, "BufferEmpty"),
                    _ if started == count => (true, "FitsExistingCapacity"),
                    _ => (false, "RequiresNewCapacity"),
                };
                let message =
                    format!("of {count} pods, {started} have room, and {starting} more on nodes that are starting");
                status.conditions.set(READY, Some(true), "Resolved", "", now);
                status.conditions.set(PROVISIONING, Some(holds), reason, &message, now);
                status.pod_template_ref = buffer.spec.pod_template_ref.clone();
                status.pod_template_generation = generation.filter(|_| status.pod_template_ref.is_some());
                status.replicas = Some(count as i32);
            }
            Err(InvalidBuffer { reason, message }) => {
                status.conditions.set(READY, Some(false), reason, &message, now);
                status.conditions.set(PROVISIONING, Some(false), "NotReadyForProvisioning", "", now);
                context.warning(Subject::buffer(&buffer.metadata), READY, message);
            }
        }
        status.provisioning_strategy = buffer.spec.provisioning_strategy.clone();
        for condition in &mut status.conditions.0 {
            condition.observed_generation = buffer.metadata.generation;
        }
        if buffer.status.as_ref() != Some(&status) {
            let patch = json!({"metadata": {"resourceVersion": buffer.metadata.resource_version}, "status": status});
            let write = Write::new(Request::new(Kind::CapacityBuffer, key.clone(), Verb::PatchStatus(patch)));
            self.calls.add(context, Purpose::WriteStatus(key), write);
        }
    }
}

//! Repeats writes until each object is as it should be, or is given up.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use tonnage_model::Name;

use super::write::{Write, Writes};
use crate::api::ApiError;
use crate::context::Context;
use crate::context::schedule::Next;
use crate::state::State;

/// For one object. It may need a few, and others keep changing it too.
const MOST_WRITES: u32 = 8;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Converge {
    writes: Writes<Name>,
    sent: BTreeMap<Name, u32>,
    failures: BTreeMap<Name, ApiError>,
}

impl Converge {
    /// `wanted` gives the writes that are still needed, by the name of their object. It ends with the objects that were
    /// given up, and can then be used again.
    pub fn run(
        &mut self,
        context: &Context,
        state: &mut State,
        wanted: impl FnOnce(&mut State) -> Vec<(Name, Write)>,
    ) -> ControlFlow<Next, BTreeMap<Name, ApiError>> {
        let Some(errors) = self.writes.take_errors(context, state) else { return Break(Next::Reply) };
        let mut must_pause = false;
        for (name, error) in errors {
            if error.is_refusal() || self.sent[&name] >= MOST_WRITES {
                self.failures.insert(name, error);
            } else {
                must_pause |= error.is_transient();
            }
        }
        if must_pause {
            return Break(Next::Pause(PAUSE_AFTER_ERROR));
        }
        for (name, write) in wanted(state) {
            if self.failures.contains_key(&name) {
                continue;
            }
            let sent = self.sent.entry(name.clone()).or_default();
            if *sent >= MOST_WRITES {
                self.failures.insert(name, ApiError::Refused { code: 409, message: "the change does not last".into() });
            } else {
                *sent += 1;
                self.writes.add(context, name, write);
            }
        }
        if self.writes.is_idle() { Continue(std::mem::take(self).failures) } else { Break(Next::Reply) }
    }
}

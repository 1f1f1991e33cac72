//! Whether a pool's latest claims have registered.

use std::collections::VecDeque;

use itertools::Itertools;

const KEPT: usize = 4;

/// Newest first: `None` if it registered, else a condition's reason and message.
#[derive(Default)]
pub struct Registrations(VecDeque<Option<(&'static str, String)>>);

impl Registrations {
    pub fn record(&mut self, failure: Option<(&'static str, String)>) {
        self.0.push_front(failure);
        self.0.truncate(KEPT);
    }

    /// Two failures make a pool unhealthy. `None` while there is nothing to go by.
    pub fn health(&self) -> Option<Result<(), &(&'static str, String)>> {
        match self.0.iter().flatten().collect_vec()[..] {
            [newest, _, ..] => Some(Err(newest)),
            _ => self.0.contains(&None).then_some(Ok(())),
        }
    }
}

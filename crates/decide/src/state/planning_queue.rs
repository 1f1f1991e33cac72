//! One state machine at a time goes from a snapshot to a booked plan, so that no two promise the same room. They take
//! turns in the order in which they asked, so that none starves another.

use std::collections::VecDeque;

use crate::context::Context;
use crate::context::schedule::Task;

#[derive(Default)]
pub struct PlanningQueue(VecDeque<Task>);

impl PlanningQueue {
    /// Whether the present task has the turn. If not, it is run again when it does.
    pub(crate) fn take_turn(&mut self, context: &Context) -> bool {
        if !self.0.contains(&context.task) {
            self.0.push_back(context.task.clone());
        }
        self.0.front() == Some(&context.task)
    }

    pub(crate) fn leave(&mut self, context: &Context, task: &Task) {
        let had_turn = self.0.front() == Some(task);
        self.0.retain(|waiting| waiting != task);
        if let Some(next) = self.0.front().filter(|_| had_turn) {
            context.start(next.clone());
        }
    }
}

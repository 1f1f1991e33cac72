//! One call to the API server, and a set of them that a state machine waits for.

use std::collections::VecDeque;

use crate::api::{ApiError, ApiResult, Request};
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::metric::Sample;
use crate::state::State;

type Report = Box<dyn FnOnce(&Context, &mut State) + Send>;

pub struct Write {
    request: Box<Request>,
    reports: Vec<Report>,
}

impl Write {
    pub fn new(request: Request) -> Self {
        Self { request: Box::new(request), reports: Vec::new() }
    }

    /// For the logs, events and counts that must not be given for a call that fails.
    pub fn on_success(mut self, report: impl FnOnce(&Context, &mut State) + Send + 'static) -> Self {
        self.reports.push(Box::new(report));
        self
    }

    pub fn with_samples(self, samples: Vec<Sample>) -> Self {
        self.on_success(|context, _| context.measure_all(samples))
    }
}

/// Calls that are under way or wait for their turn, each with a tag that says what it is for.
pub struct Writes<T> {
    most_at_once: usize,
    queued: VecDeque<(T, Write)>,
    sent: Vec<(T, Pending<ApiResult>, Vec<Report>)>,
    answered: Vec<(T, ApiResult)>,
}

impl<T> Default for Writes<T> {
    fn default() -> Self {
        Self::limited(usize::MAX)
    }
}

impl<T> Writes<T> {
    /// For many calls that are in no hurry, and must not keep others waiting behind the rate limit.
    pub fn limited(most_at_once: usize) -> Self {
        Self { most_at_once, queued: VecDeque::new(), sent: Vec::new(), answered: Vec::new() }
    }

    pub fn of(context: &Context, writes: impl IntoIterator<Item = (T, Write)>) -> Self {
        let mut all = Self { queued: writes.into_iter().collect(), ..Self::default() };
        all.send_queued(context);
        all
    }

    pub fn add(&mut self, context: &Context, tag: T, write: impl Into<Option<Write>>) {
        if let Some(write) = write.into() {
            self.queued.push_back((tag, write));
            self.send_queued(context);
        }
    }

    fn send_queued(&mut self, context: &Context) {
        while self.sent.len() < self.most_at_once
            && let Some((tag, write)) = self.queued.pop_front()
        {
            self.sent.push((tag, context.send(*write.request), write.reports));
        }
    }

    /// Whether no call waits for its answer.
    pub fn is_idle(&self) -> bool {
        self.sent.is_empty()
    }

    /// The answers that have come so far.
    pub fn take_answered(&mut self, context: &Context, state: &mut State) -> Vec<(T, ApiResult)> {
        self.receive(context, state);
        std::mem::take(&mut self.answered)
    }

    /// The failures, once the last answer has come.
    pub fn take_errors(&mut self, context: &Context, state: &mut State) -> Option<Vec<(T, ApiError)>> {
        self.receive(context, state);
        // Each holds a whole object, and there may be thousands.
        self.answered.retain(|(_, answer)| answer.is_err());
        let answers = self.is_idle().then(|| std::mem::take(&mut self.answered))?;
        Some(answers.into_iter().filter_map(|(tag, answer)| Some((tag, answer.err()?))).collect())
    }

    fn receive(&mut self, context: &Context, state: &mut State) {
        for (tag, pending, reports) in std::mem::take(&mut self.sent) {
            let Some(answer) = context.reply(&pending) else {
                self.sent.push((tag, pending, reports));
                continue;
            };
            if answer.is_ok() {
                for report in reports {
                    report(context, state);
                }
            }
            self.answered.push((tag, answer));
        }
        self.send_queued(context);
    }
}

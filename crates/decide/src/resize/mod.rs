//! The vertical updater. Each pass queues the changes that the tolerances allow, and has room made for the pods that
//! will grow. Between passes, the queue is carried out.

mod calls;
mod choose;
mod due;
mod growth;
mod headroom;
pub mod queue;

use std::time::Duration;

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};

use self::calls::Calls;
use self::queue::{Change, ChangeQueue};
use crate::action::Action;
use crate::api::Guard;
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::{Next, Task};
use crate::metric;
use crate::planning::room::RoomSearch;
use crate::settings::VerticalSettings;
use crate::state::State;
use crate::state::holds::HoldOwner;

const TICK: Duration = Duration::from_millis(500);

#[derive(Default, IntoStaticStr, VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    CheckingWebhook(Pending<Option<Timestamp>>),
    AwaitingTurn,
    /// With the changes of each demand.
    Planning(RoomSearch, Vec<Vec<Change>>),
    Updating(Calls),
}

pub struct Updater {
    settings: VerticalSettings,
    phase: Phase,
    next_pass: Timestamp,
    queue: ChangeQueue,
}

impl Updater {
    pub fn new(settings: &VerticalSettings) -> Self {
        Self {
            settings: settings.clone(),
            phase: Phase::Idle,
            next_pass: Timestamp::MIN,
            queue: ChangeQueue::new(settings),
        }
    }

    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    /// Once another process has updated pods, what this one remembers is no longer whole.
    pub fn reset(&mut self, context: &Context, state: &mut State) {
        *self = Self::new(&self.settings);
        state.cluster.outgrow_none();
        state.cluster.vertical.resizing.clear();
        state.holds.release(HoldOwner::Resize, |_| true);
        state.planning.leave(context, &Task::Updater);
        context.start(Task::Updater);
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        match &mut self.phase {
            Phase::Idle if state.updater_lease_until <= context.now => {
                return Next::After(self.settings.updater_interval);
            }
            Phase::Idle if self.next_pass <= context.now => {
                self.next_pass = context.after(self.settings.updater_interval);
                self.phase = Phase::CheckingWebhook(context.call(Guard::Read, Action::CheckWebhook));
                return Next::Reply;
            }
            Phase::Idle => {}
            Phase::CheckingWebhook(check) => {
                let Some(until) = context.reply(check) else { return Next::Reply };
                state.set_webhook_alive(until);
                if state.is_webhook_alive() && state.knows_all_machines(context) {
                    self.phase = Phase::AwaitingTurn;
                    return self.run(context, state);
                }
                self.queue.excuse_unchanged_pods();
            }
            Phase::AwaitingTurn if !state.planning.take_turn(context) => return Next::Reply,
            Phase::AwaitingTurn => {
                state.cluster.note_failed_resizes();
                let growing = choose::choose(context, &state.cluster, &self.settings, &mut self.queue);
                let (changes, demands) = growth::demands(context, &mut state.cluster, &mut self.queue, growing);
                context.measure_work(&metric::VPA_PASS, &["updater"], context.now);
                if !demands.is_empty() {
                    self.phase = Phase::Planning(RoomSearch::start(context, state, demands, true), changes);
                    return Next::Reply;
                }
                state.planning.leave(context, &Task::Updater);
            }
            Phase::Planning(search, changes) => {
                let Some(room) = search.poll(context, state) else { return Next::Reply };
                growth::book(context, state, &mut self.queue, std::mem::take(changes), room.ok());
                state.planning.leave(context, &Task::Updater);
            }
            Phase::Updating(calls) => {
                if !calls.run(context, state, &mut self.queue) {
                    return Next::Reply;
                }
                let next = if calls.count == due::MOST_AT_ONCE { Next::NOW } else { Next::Pause(TICK) };
                self.phase = Phase::Idle;
                return next;
            }
        }
        let due = due::take(context, state, &self.settings, &mut self.queue);
        if !due.is_empty() {
            self.phase = Phase::Updating(Calls::start(context, state, due));
            return Next::Reply;
        }
        self.phase = Phase::Idle;
        let is_busy = !self.queue.is_idle(context.now) || state.holds.has_owner(HoldOwner::Resize);
        Next::Pause(if is_busy { TICK } else { context.until(self.next_pass) })
    }
}

//! When each state machine runs next.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use tonnage_state::Host;

use crate::time;

/// One state machine. Those that are due at the same time run in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Shutdown,
    Classes,
    /// For one machine supplier, as is `Inspection`.
    Interruptions(usize),
    GroupScan,
    GroupSync,
    /// The life of one machine.
    Lifecycle(Host),
    Placement,
    Buffers,
    Requests,
    Provisioning,
    Command(u64),
    Disruption,
    ScaleDown,
    StaticPools,
    Expiry,
    ClaimConditions,
    DeletionOrder,
    /// For one machine supplier.
    StrayMachines(usize),
    Inspection(usize),
    PoolStatus,
    GroupStatus,
    Updater,
    DryRun,
}

impl Task {
    /// How long it waits after being woken, so that a flood of changes becomes one pass.
    fn debounce(&self) -> Duration {
        Duration::from_millis(match self {
            Self::GroupSync | Self::Requests => 20,
            Self::Placement => 50,
            Self::PoolStatus => 250,
            _ => 0,
        })
    }
}

/// What a task waits for after it has run. The reply to one of its calls runs it at once, whatever this says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// Only a reply, or its turn to plan.
    Reply,
    /// This long, or until it is woken.
    After(Duration),
    /// This long, even if it is woken.
    Pause(Duration),
    /// Until it is woken, within these bounds.
    Between(Duration, Duration),
    /// Until it is woken or anything in the cluster changes, within these bounds.
    OnChange(Duration, Duration),
    /// It has ended.
    Done,
}

impl Next {
    pub const NOW: Self = Self::Pause(Duration::ZERO);
}

#[derive(Default)]
struct Timer {
    due: Option<Timestamp>,
    /// Being woken does not run it before this.
    earliest: Option<Timestamp>,
    awaits_reply: bool,
    /// It was woken while it waited for a reply, so what it is acting on may be out of date.
    was_woken: bool,
    /// The same, for a change that must not wait for the end of a pause.
    was_hurried: bool,
}

#[derive(Default)]
pub struct Schedule {
    timers: FxHashMap<Task, Timer>,
    queue: BTreeSet<(Timestamp, Task)>,
    /// The tasks that wait for any change.
    followers: BTreeSet<Task>,
}

impl Schedule {
    pub fn is_running(&self, task: &Task) -> bool {
        self.timers.contains_key(task)
    }

    pub fn awaits_reply(&self, task: &Task) -> bool {
        self.timers.get(task).is_some_and(|timer| timer.awaits_reply)
    }

    /// Starts the task if it is not running.
    pub fn run_by(&mut self, task: &Task, time: Timestamp) {
        let timer = self.timers.entry(task.clone()).or_default();
        if timer.due.is_none_or(|due| time < due) {
            if let Some(later) = timer.due.replace(time) {
                self.queue.remove(&(later, task.clone()));
            }
            self.queue.insert((time, task.clone()));
        }
    }

    /// Does nothing for a task that is not running.
    pub fn wake(&mut self, task: &Task, now: Timestamp) {
        let Some(timer) = self.timers.get_mut(task) else { return };
        if timer.awaits_reply {
            timer.was_woken = true;
        } else {
            let time = time::add(now, task.debounce()).max(timer.earliest.unwrap_or(now));
            self.run_by(task, time);
        }
    }

    /// The same, even during a pause.
    pub fn hurry(&mut self, task: &Task, now: Timestamp) {
        match self.timers.get_mut(task) {
            Some(timer) if timer.awaits_reply => timer.was_hurried = true,
            Some(_) => self.run_by(task, now),
            None => {}
        }
    }

    pub fn wake_followers(&mut self, now: Timestamp) {
        for task in std::mem::take(&mut self.followers) {
            self.wake(&task, now);
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.queue.first().map(|(time, _)| *time)
    }

    /// The tasks that are due. Each must be followed by [`Self::finish_run`].
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Task> {
        let mut due = Vec::new();
        while self.next_due().is_some_and(|time| time <= now) {
            due.extend(self.queue.pop_first().map(|(_, task)| task));
        }
        for task in &due {
            self.followers.remove(task);
            if let Some(timer) = self.timers.get_mut(task) {
                (timer.due, timer.awaits_reply) = (None, true);
            }
        }
        due.sort();
        due
    }

    pub fn finish_run(&mut self, task: &Task, next: Next, now: Timestamp) {
        let (least, most) = match next {
            Next::Reply => return,
            Next::Done => return self.end(task),
            Next::After(most) => (Duration::ZERO, most),
            Next::Pause(span) => (span, span),
            Next::Between(least, most) | Next::OnChange(least, most) => (least, most.max(least)),
        };
        let Some(timer) = self.timers.get_mut(task) else { return };
        (timer.earliest, timer.awaits_reply) = (Some(time::add(now, least)), false);
        let most = if std::mem::take(&mut timer.was_hurried) { Duration::ZERO } else { most };
        if std::mem::take(&mut timer.was_woken) {
            self.wake(task, now);
        }
        self.run_by(task, time::add(now, most));
        if matches!(next, Next::OnChange(..)) {
            self.followers.insert(task.clone());
        }
    }

    fn end(&mut self, task: &Task) {
        if let Some(due) = self.timers.remove(task).and_then(|timer| timer.due) {
            self.queue.remove(&(due, task.clone()));
        }
    }

    /// For a clock that has been set back, which must not hold every task up.
    pub fn shift_back(&mut self, span: SignedDuration) {
        let earlier = |time: Timestamp| time.checked_sub(span).unwrap_or(time);
        for timer in self.timers.values_mut() {
            (timer.due, timer.earliest) = (timer.due.map(earlier), timer.earliest.map(earlier));
        }
        self.queue = std::mem::take(&mut self.queue).into_iter().map(|(time, task)| (earlier(time), task)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: Task = Task::Disruption;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A schedule whose one task has run at second 0.
    fn after_a_run(next: Next) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.run_by(&TASK, at(0));
        assert_eq!(schedule.take_due(at(0)), [TASK]);
        schedule.finish_run(&TASK, next, at(0));
        schedule
    }

    #[test]
    fn a_wake_or_a_change_shortens_only_the_waits_that_allow_it() {
        let [short, long] = [5, 60].map(Duration::from_secs);
        for (next, when_woken, on_a_change) in [
            (Next::After(long), Some(1), Some(60)),
            (Next::Pause(long), Some(60), Some(60)),
            (Next::Between(short, long), Some(5), Some(60)),
            (Next::OnChange(short, long), Some(5), Some(5)),
            (Next::Reply, None, None),
            (Next::Done, None, None),
        ] {
            let (mut woken, mut changed) = (after_a_run(next), after_a_run(next));
            woken.wake(&TASK, at(1));
            changed.wake_followers(at(1));
            assert_eq!([woken.next_due(), changed.next_due()], [when_woken.map(at), on_a_change.map(at)], "{next:?}");
        }
    }

    #[test]
    fn a_wake_during_a_call_runs_the_task_again_afterwards() {
        let mut schedule = after_a_run(Next::Reply);
        schedule.wake(&TASK, at(1));
        schedule.run_by(&TASK, at(2));
        schedule.take_due(at(2));
        schedule.finish_run(&TASK, Next::After(Duration::from_secs(60)), at(2));
        assert_eq!(schedule.next_due(), Some(at(2)));
    }

    #[test]
    fn a_clock_that_is_set_back_takes_the_timers_with_it() {
        let mut schedule = after_a_run(Next::Pause(Duration::from_secs(10)));
        schedule.shift_back(SignedDuration::from_secs(3600));
        assert_eq!(schedule.take_due(at(-3590)), [TASK]);
    }
}

//! ProvisioningRequests: room for all of a job's pods, or for none.
//!
//! Each round reviews every request, tends the purchases and bookings that are under way, decides the next in line,
//! and writes the answers. Rounds and plans for ordinary pods take turns.

mod backoff;
mod decide;
mod fences;
mod purchase;
mod release;
mod review;
mod rules;
mod seating;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use backoff::Backoffs;
use purchase::Purchase;
use review::Agenda;
pub use rules::RequestRules;
use rustc_hash::{FxHashMap, FxHashSet};
use status::Answer;
pub use status::resource;
use tonnage_api::crd::ProvisioningRequest;
use tonnage_api::requests::Class;
use tonnage_model::Name;
use tonnage_state::{Host, Key};

use crate::Context;
use crate::events::Subject;
use crate::state::State;

const TICK: Duration = Duration::from_secs(1);
/// While nodes are on their way.
const BUSY_TICK: Duration = Duration::from_millis(200);
/// Lets a flood of events become one round.
const GATHER: Duration = Duration::from_millis(20);

/// Consumers of one request that get an event in a round.
const MOST_TOLD: usize = 50;

/// A request that is ours to serve.
#[derive(Clone)]
struct Case {
    key: Key,
    request: Arc<ProvisioningRequest>,
    class: Class,
}

/// What is remembered of one request.
#[derive(Default)]
struct Note {
    is_warned_of: bool,
    /// After a write that failed.
    paused_until: Option<Instant>,
    template_missed: Option<Instant>,
    /// Since when, after its booking, some of the pods that it was for have had no room.
    stranded_since: Option<Instant>,
    /// When its booking may next look for lost room, and whether consumers were waiting at the last look.
    next_repair: Option<(Instant, bool)>,
}

/// The loop's memory. A restart rebuilds what matters from the requests' status.
pub struct Desk {
    context: Arc<Context>,
    backoffs: Backoffs,
    /// By UID.
    notes: FxHashMap<Name, Note>,
    purchases: BTreeMap<Key, Purchase>,
    /// The claims that were bought for a request which is not provisioned. Each goes once nothing has a use for it.
    provisional: BTreeSet<Name>,
    /// The machines that have been held for their present bookings.
    fenced: FxHashSet<Host>,
    /// Next in line as of the last review, which takes longer than deciding one.
    next_checks: Vec<Case>,
    /// What this round is yet to act on.
    has_new_seats: bool,
    provided: Vec<Key>,
    surplus: Vec<Name>,
    answers: Vec<Answer>,
}

impl Desk {
    /// Restores the bookings on record, before any other loop can take their room or lift their holds.
    pub fn resume(context: &Arc<Context>) -> Self {
        let (notes, purchases, provisional, fenced, provided, surplus, answers) = Default::default();
        let (context, backoffs) = (context.clone(), Backoffs::new(&context.settings.requests));
        let mut desk = Self {
            context,
            backoffs,
            notes,
            purchases,
            provisional,
            fenced,
            next_checks: Vec::new(),
            has_new_seats: false,
            provided,
            surplus,
            answers,
        };
        let context = desk.context.clone();
        let state = &mut *context.state.lock();
        desk.note_orphans(state);
        desk.review(state);
        desk.answers.clear();
        fences::resume(state);
        state.are_bookings_seated = false;
        desk
    }

    fn note(&mut self, case: &Case) -> &mut Note {
        self.notes.entry(case.request.uid().into()).or_default()
    }

    pub async fn run(mut self) -> String {
        let context = self.context.clone();
        loop {
            if !self.round(&context).await {
                let tick = if self.purchases.is_empty() { TICK } else { BUSY_TICK };
                let _ = tokio::time::timeout(tick, context.wake_requests.notified()).await;
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    /// Returns whether the next round has work at once.
    async fn round(&mut self, context: &Arc<Context>) -> bool {
        let turn = context.planning.lock().await;
        let started = Instant::now();
        let agenda = {
            let (state, mut queue) = (&mut *context.state.lock(), std::mem::take(&mut self.next_checks));
            queue.retain(|case| {
                state.inventory.requests().get(&case.key).is_some_and(|now| Arc::ptr_eq(now, &case.request))
            });
            if queue.is_empty() { self.review(state) } else { Agenda { queue, ..Agenda::default() } }
        };
        for case in &agenda.purchases {
            self.tend(case).await;
        }
        for case in &agenda.repairs {
            self.repair(case).await;
        }
        let has_more = self.decide_next(agenda.queue).await;
        let unfenced = {
            let state = &mut *context.state.lock();
            state.are_bookings_seated = knows_all_machines(context, state);
            self.unfenced(state)
        };
        drop(turn);
        if !self.answers.is_empty() {
            context.metrics.requests.durations.with_label_values(&["decide"]).observe(started.elapsed().as_secs_f64());
        }
        // Consumers come as soon as an answer is written, and a refusal ends the record of what was bought.
        tokio::join!(
            fences::close(context, unfenced),
            release::release_all(context, std::mem::take(&mut self.surplus))
        );
        self.send_answers().await;
        has_more
    }
}

/// A group's machines that have no Node yet are known only after a scan.
pub fn knows_all_machines(context: &Context, state: &State) -> bool {
    !context.has_groups() || state.groups.listed.is_some()
}

fn tell_the_stranded(context: &Context, state: &State, request: &Key) {
    let message =
        format!("It gets no node of its own, and ProvisioningRequest {} has no room left for it", request.name);
    for (key, pod) in state.inventory.stranded_consumers(request).take(MOST_TOLD) {
        context.events.normal(Subject::pod(key, &pod.uid), "", message.clone());
    }
}

/// For a consumer that the scheduler has just failed.
pub fn consumer_waits(context: &Context, state: &State, key: &Key) {
    let Some((pod, request)) = state.inventory.pod(key).and_then(|pod| Some((pod, pod.request()?))) else { return };
    let cause = match state.inventory.bookings().get(&request) {
        Some(booking) if booking.is_open => {
            context.wake_requests.notify_one();
            return context.wake_placement.notify_one();
        }
        _ if state.inventory.requests().contains_key(&request) => "has no room booked",
        _ => "does not exist",
    };
    let message =
        format!("It gets no node of its own, since it consumes ProvisioningRequest {}, which {cause}", request.name);
    context.events.normal(Subject::pod(key, &pod.uid), "", message);
}

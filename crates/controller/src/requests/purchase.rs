//! Takes an atomic request from its plan to ready nodes. A part that fails is replaced, or else all is given up.
//!
//! A purchase reserves all of its machines in one step and never waits for more, so two cannot each hold half of a
//! limit. A cloud's stock cannot be reserved, so purchases also take turns at launching.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tonnage_api::requests::Stage;
use tonnage_state::{ClusterState, Host};

use super::status::{Outcome, nodes};
use super::{Case, Desk, seating};
use crate::groups;
use crate::provision::Room;
use crate::state::State;

/// Longer than a machine may take to start, so that one which never does can be replaced once.
const LONGEST: Duration = Duration::from_secs(3600);
const MOST_PLANS: u32 = 20;
/// Lets the failures of one launch become one plan.
const BETWEEN_PLANS: Duration = Duration::from_secs(1);
/// The longest that others wait for a purchase's machines to be launched.
const TURN: Duration = Duration::from_secs(30);
/// The longest that one retry keeps others waiting.
const RETRY_TURN: Duration = Duration::from_secs(300);
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

pub struct Purchase {
    began: Instant,
    is_retry: bool,
    /// Those that have bought machines.
    plans: u32,
    last_plan: Option<Instant>,
    /// Whether it has bought several machines, and whether the cloud is yet to accept some.
    is_large: bool,
    is_launching: bool,
    /// When its progress was last written, and how many machines it then waited for.
    reported: Option<(Instant, usize)>,
}

impl Purchase {
    pub fn new(is_retry: bool) -> Self {
        let (plans, last_plan, is_large, is_launching, reported) = Default::default();
        Self { began: Instant::now(), is_retry, plans, last_plan, is_large, is_launching, reported }
    }

    /// Machines can fail long after their launch. Two requests that have failed together so do not try together again.
    pub fn holds_up(&self, is_retry: bool) -> bool {
        self.is_large
            && ((self.is_launching && self.began.elapsed() < TURN)
                || (self.is_retry && is_retry && self.began.elapsed() < RETRY_TURN))
    }
}

fn is_ready(inventory: &ClusterState, host: &Host) -> bool {
    (inventory.is_initialized(host) || inventory.has_started(host))
        && inventory.parts_of(host).1.is_some_and(|node| node.is_ready != Some(false))
}

fn is_unlaunched(state: &State, host: &Host) -> bool {
    let claim = state.inventory.parts_of(host).0.filter(|claim| claim.provider_id().is_none());
    claim.is_some_and(|claim| claim.group().is_none() || groups::is_unsent(state, claim))
}

impl Desk {
    pub(super) async fn tend(&mut self, case: &Case) {
        let context = self.context.clone();
        let need = context.state.lock().inventory.need_of(&case.key);
        let Some(purchase) = self.purchases.get_mut(&case.key) else { return };
        let (is_first, mut claims) =
            (case.request.stage() != Stage::Provisioning && purchase.last_plan.is_none(), Vec::new());
        if purchase.began.elapsed() > LONGEST {
            return self.give_up(case, Outcome::Refused("Its nodes were not all ready within an hour.".into()));
        }
        if !need.demands.is_empty() {
            if purchase.last_plan.is_some_and(|last| last.elapsed() < BETWEEN_PLANS) {
                return;
            }
            if purchase.plans == MOST_PLANS {
                let why = format!(
                    "Some of its machines failed under each of {MOST_PLANS} plans, so the others are released."
                );
                return self.give_up(case, Outcome::Refused(why));
            }
            purchase.last_plan = Some(Instant::now());
            let Some(room) = Room::find(&context, need.demands.clone(), true).await else {
                return self.give_up(case, Outcome::Unplanned);
            };
            if let Some(why) = room.shortfall() {
                let lead = if is_first {
                    ""
                } else {
                    "Part of its room was lost and cannot be replaced, so the rest is released. "
                };
                return self.give_up(case, Outcome::Refused(format!("{lead}{why}")));
            }
            let state = &mut *context.state.lock();
            let Some(reserved) = seating::book(&context, state, &case.key, &need, &room) else { return };
            (claims, self.has_new_seats) = (reserved, true);
            self.note_provisional(state, &case.key);
            if !claims.is_empty() {
                self.purchases.entry(case.key.clone()).and_modify(|purchase| purchase.plans += 1);
                let price_per_hour = room.plan.price().dollars();
                tracing::info!(provisioningrequest = %case.key, nodes = claims.len(), price_per_hour, "planned nodes for a request");
            }
        }

        let state = &mut *context.state.lock();
        let (Some(booking), Some(purchase)) =
            (state.inventory.bookings().get(&case.key), self.purchases.get_mut(&case.key))
        else {
            return;
        };
        let awaited = booking.hosts().filter(|host| !is_ready(&state.inventory, host)).collect_vec();
        purchase.is_large = booking.bought.len() > 1;
        purchase.is_launching = awaited.iter().any(|host| is_unlaunched(state, host));
        if awaited.is_empty() {
            return self.provide_if_whole(state, case);
        }
        let is_news = |(at, count): (Instant, usize)| count != awaited.len() && at.elapsed() >= BETWEEN_REPORTS;
        if !claims.is_empty() || purchase.reported.is_none_or(is_news) {
            purchase.reported = Some((Instant::now(), awaited.len()));
            let message =
                format!("It waits for {} of its {} to be ready.", awaited.len(), nodes(booking.hosts().count()));
            self.answer(case, Outcome::Provisioning(message, claims));
        }
    }

    fn give_up(&mut self, case: &Case, outcome: Outcome) {
        let context = self.context.clone();
        let state = &mut *context.state.lock();
        self.end_booking(state, &case.key);
        self.choose_surplus(state);
        self.answer(case, outcome);
    }
}

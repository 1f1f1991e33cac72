//! Node groups. To the solver each is one offering with a count limit, and to the other loops its machines are claims.
//!
//! Those claims exist only in memory. A group's target size is their record, and a restart makes them anew from it.

mod accelerators;
mod account;
mod answers;
mod balance;
mod claims;
mod controllers;
pub mod expanders;
mod health;
mod learning;
mod limits;
mod offer;
mod report;
mod roll_call;
mod rules;
mod scale_down;
mod scale_up;
mod scan;
mod selection;
mod spanning;
mod status;
mod unneeded;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use account::{Account, REMOVED, TERMINATING, is_leaving};
pub use claims::{can_cancel, delete as delete_claim, give_up, is_unsent, order, reserve};
pub use health::{Readiness, age};
pub use limits::limits;
pub use offer::{Supply, supply};
pub use report::triggered;
use roll_call::{Directory, RollCall};
pub use rules::{Expander, GroupRules, object_name, switch};
pub use scale_down::{keep_minimums, objection};
pub use scale_up::{plan, plan_across_zones, scale_up};
pub use scan::run as scan;
pub use selection::{choice, pool_labels};
use tokio::task::JoinSet;
use tonnage_model::Name;
use tonnage_provider::groups::GroupProvider;
pub use unneeded::find as find_unneeded;

use crate::state::State;
use crate::{Context, lifecycle};

/// Lets the claims of one plan, or a flood of new nodes, become one pass.
const GATHER: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ledger {
    pub accounts: BTreeMap<Name, Account>,
    /// When a scan last ended, and when one last succeeded.
    pub scanned: Option<Instant>,
    pub listed: Option<Instant>,
    pub leads_since: Option<Instant>,
    /// Why the last scan failed.
    pub fault: Option<String>,
    pub is_priced: bool,
    pub findings: unneeded::Findings,
    pub controllers: controllers::Controllers,
    /// By claim, the reason last logged for why its node stays.
    said: BTreeMap<Name, String>,
}

impl Ledger {
    /// Why the leader should be restarted, if it should.
    pub fn ailment(&self, rules: &GroupRules) -> Option<&'static str> {
        let is_older =
            |last: Option<Instant>, most| last.or(self.leads_since).is_some_and(|last| last.elapsed() > most);
        (is_older(self.scanned, rules.max_inactivity).then_some("no scan has ended within --max-inactivity"))
            .or(is_older(self.listed, rules.max_failing_time)
                .then_some("no scan has succeeded within --max-failing-time"))
    }
}

pub fn start(context: &Arc<Context>, provider: Arc<dyn GroupProvider>, loops: &mut JoinSet<String>) {
    context.state.lock().groups.leads_since = Some(Instant::now());
    loops.spawn(scan::run(context.clone(), provider.clone()));
    loops.spawn(scale_down::run(context.clone()));
    if context.settings.groups.write_status_configmap {
        loops.spawn(status::run(context.clone()));
    }
    let context = context.clone();
    loops.spawn(async move {
        loop {
            let _ = tokio::time::timeout(TICK, context.wake_groups.notified()).await;
            tokio::time::sleep(GATHER).await;
            settle(&context, &provider, &mut context.state.lock());
        }
    });
}

/// Brings the claims in line with the groups, and starts the writes that are due.
fn settle(context: &Arc<Context>, provider: &Arc<dyn GroupProvider>, state: &mut State) {
    let (rules, directory) = (&context.settings.groups, Directory::new(&**provider, &state.inventory));
    let (mut changed, mut left_behind) = (Vec::new(), Vec::new());
    let State { inventory, groups, .. } = state;
    for account in groups.accounts.values_mut() {
        // The claims that a roll call makes take their shape from the template.
        learning::learn(account, inventory, rules);
        RollCall { context, inventory, account, changed: &mut changed, left_behind: &mut left_behind }.take(&directory);
    }
    selection::select(context, state);
    offer::note_prices(state);
    let is_healthy = state.groups.counts(&state.inventory, rules).is_healthy(rules);
    for (id, account) in state.groups.accounts.iter_mut().filter(|_| !context.settings.is_dry) {
        if let Some(write) = writes::next(context, &mut state.inventory, account, is_healthy) {
            context.tasks.spawn(writes::send(context.clone(), provider.clone(), id.clone(), write));
        }
    }
    changed.iter().for_each(|claim| lifecycle::wake(context, state, claim));
    left_behind
        .into_iter()
        .filter(|_| !context.settings.is_dry)
        .for_each(|node| context.tasks.spawn(lifecycle::bury(context.clone(), node)));
}

/// For a process that is about to stop.
pub async fn step_down(context: &Context) {
    let closed: Vec<_> = {
        let State { groups, inventory, .. } = &mut *context.state.lock();
        groups.findings.unneeded.clear();
        groups
            .accounts
            .values()
            .flat_map(|account| account.still_there(inventory))
            .filter(|node| node.has_removal_taint())
            .cloned()
            .collect()
    };
    futures::future::join_all(closed.iter().map(|node| lifecycle::reopen(context, node))).await;
    if context.settings.groups.write_status_configmap {
        status::delete(context).await;
    }
    scale_down::mark_candidates(context, usize::MAX).await;
}

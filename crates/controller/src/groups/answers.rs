//! Books a provider's answer to a write.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tonnage_provider::groups::{Error, Failure, Grant, Member, State as Machine};
use tonnage_state::{ClusterState, Host};

use super::account::{Account, Removal, TERMINATING};
use super::writes::{CLEARING_PAUSE, waited};
use super::{claims, report};
use crate::Context;

/// How long a scale-up that got no answer has to show in the target.
const ANSWER_MAY_LAG: Duration = Duration::from_secs(45);
/// Pods wait this long for a provider that says "later", before they try another group.
const PATIENCE: Duration = Duration::from_secs(30);
/// A drained node waits this long for it.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(600);
/// How long a node stays closed for a removal that was accepted, and for one that got no answer.
const REMOVAL_TAKES: [Duration; 2] = [Duration::from_secs(1800), Duration::from_secs(300)];

/// Returns how many machines the target has gained.
pub fn book_growth(
    context: &Context,
    inventory: &mut ClusterState,
    account: &mut Account,
    asked: u32,
    answer: Result<Grant, Error>,
) -> u32 {
    let mut sent = std::mem::take(&mut account.pipeline.sending);
    let oldest = sent
        .iter()
        .filter_map(|name| inventory.claims().get(name))
        .map(|claim| claim.age(jiff::Timestamp::now()))
        .max()
        .unwrap_or_default();
    let is_certain = answer.is_ok();
    let (count, failure) = match answer {
        Ok(Grant { count, shortfall }) => {
            account.expected.iter_mut().for_each(|(target, ..)| *target += count);
            (count, shortfall)
        }
        Err(Error::Refused(failure)) => (0, Some(failure)),
        Err(Error::Unknown(cause)) => {
            account.expected =
                Some((account.size().map_or(0, |size| size.target) + asked, Instant::now() + ANSWER_MAY_LAG, cause));
            (asked, None)
        }
        Err(Error::Later(wait, cause)) => {
            tracing::warn!(group = %account.group.id, cause, "a scale-up must wait");
            if oldest + wait <= PATIENCE {
                account.next_try[0] = Instant::now() + wait;
                account.pipeline.ordered.append(&mut sent);
            } else {
                account.backoff.pause(Failure::new("Unavailable", cause), wait);
            }
            (0, None)
        }
    };
    claims::forget(context, inventory, sent.split_off(sent.len().min(count as usize)));
    account.pipeline.awaited.append(&mut sent);
    account.group.size.iter_mut().for_each(|size| size.target = size.target.saturating_add(count));
    if count > 0 && is_certain {
        report::grown(context, account, count);
    }
    failure.into_iter().for_each(|failure| report::growth_failed(context, account, failure));
    count
}

fn note_removed(account: &mut Account, members: &[Member], is_certain: bool) {
    let until = Instant::now() + REMOVAL_TAKES[usize::from(!is_certain)];
    account.removals.extend(members.iter().map(|member| (member.id.clone(), Removal { until, is_certain })));
    if let Some(size) = account.group.size.as_mut().ok().filter(|_| is_certain) {
        for instance in size.instances.iter_mut().filter(|own| members.iter().any(|member| member.id == own.id)) {
            let was_living = std::mem::replace(&mut instance.state, Machine::Deleting) != Machine::Deleting;
            size.target = size.target.saturating_sub(was_living.into());
        }
    }
}

pub fn book_removal(
    context: &Context,
    inventory: &mut ClusterState,
    account: &mut Account,
    members: &[Member],
    answer: Result<(), Error>,
) {
    match &answer {
        Ok(()) => account.history.removal = Some(Instant::now()),
        Err(Error::Later(wait, _)) => account.next_try[1] = Instant::now() + *wait,
        Err(error) => tracing::warn!(group = %account.group.id, %error, "cannot remove drained nodes"),
    }
    if let Ok(()) | Err(Error::Unknown(_)) = answer {
        note_removed(account, members, answer.is_ok());
    }
    for name in members.iter().filter_map(|member| account.members.get(&member.id).cloned()).collect_vec() {
        let (Some(claim), Some(node)) = inventory.parts_of(&Host::Claim(name.clone())) else { continue };
        let since = claim.conditions().and_then(|conditions| conditions.true_since(TERMINATING));
        match &answer {
            Ok(()) => report::removed(context, account, claim, node),
            Err(Error::Unknown(_)) => {}
            Err(Error::Later(..)) if waited(since) < REMOVAL_PATIENCE => {}
            Err(error) => {
                claims::give_up(context, inventory, account, &name, &format!("Its machine cannot be removed: {error}"))
            }
        }
    }
}

/// Without `members`, it was the target that was to be lowered.
pub fn book_clearing(context: &Context, account: &mut Account, members: &[Member], answer: Result<(), Error>) {
    let (group, status) = (account.group.id.clone(), report::status_map(context));
    let pause = match answer {
        Ok(()) if members.is_empty() => CLEARING_PAUSE,
        Ok(()) => {
            let ids = members.iter().map(|member| &member.id).join(", ");
            tracing::warn!(%group, machines = ids, "removed machines that had no Node");
            context.events.normal(
                status,
                "DeleteUnregistered",
                format!("Removed machines of {group} that had no Node: {ids}"),
            );
            context.metrics.groups.unregistered_removed.with_label_values(&[""; 0]).inc_by(members.len() as u64);
            return note_removed(account, members, true);
        }
        Err(Error::Later(wait, _)) => wait,
        Err(error) => {
            let reason = if members.is_empty() { "FailedToRevertScaleUp" } else { "DeleteUnregisteredFailed" };
            tracing::warn!(%group, %error, "cannot clear away machines that never came");
            context.events.warning(status, reason, format!("{group}: {error}"));
            CLEARING_PAUSE
        }
    };
    account.next_try[2] = Instant::now() + pause;
}

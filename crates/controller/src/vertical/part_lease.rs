//! The Lease of one part. It has the name that the part's upstream program takes, so it keeps that program out too.

use std::time::Instant;

use jiff::Timestamp;

use crate::context::Context;
use crate::leadership::Leadership;
use crate::lease;
use crate::lease::{LeaseLock, REFUSALS_THAT_COUNT};

/// Keeps `leadership` current, and calls `renewed` with the time until which it holds. Returns once another has taken
/// over, after which what this process remembers is no longer whole.
pub async fn keep(context: &Context, name: &str, leadership: &Leadership, renewed: impl Fn(Timestamp)) {
    let (rules, timing) = (&context.settings.vertical, context.settings.lease_timing);
    let identity = lease::new_identity(&context.settings.host);
    let mut lock = LeaseLock::new(context, &identity, name, &rules.namespace);
    context.part_leases.lock().insert(name.into(), (identity, leadership.clone()));
    let (mut has_election, mut has_held, mut said) = (rules.is_elected, false, String::new());
    // `None` once it has got any other answer.
    let mut refusals = (!context.settings.needs_lease).then_some(0);
    loop {
        let asked = Instant::now();
        let round = if has_election { lock.contend(true).await } else { Ok(None) };
        let is_refused = round.as_ref().is_err_and(|error| error.code() == Some(403));
        refusals = refusals.filter(|_| is_refused).map(|count| count + 1);
        let obstacle = match round {
            Ok(None) => {
                renewed(leadership.set(Some(asked + timing.renew_deadline)));
                has_held = true;
                String::new()
            }
            Ok(Some(rival)) if has_held => return tracing::warn!(rival, "another has taken over a part"),
            Ok(Some(rival)) => rival,
            Err(error) if refusals == Some(REFUSALS_THAT_COUNT) => {
                tracing::warn!(lease = name, %error, "running a part without its Lease, so run it only once");
                has_election = false;
                continue;
            }
            Err(error) => error.to_string(),
        };
        if obstacle != said && !obstacle.is_empty() {
            tracing::info!(lease = name, obstacle, "waiting for a part's Lease");
        }
        said = obstacle;
        tokio::time::sleep(timing.retry_period).await;
    }
}

/// For when the parts have stopped, so that the next copy need not wait.
pub async fn release_all(context: &Context) {
    let (rules, leases) = (&context.settings.vertical, std::mem::take(&mut *context.part_leases.lock()));
    for (name, (identity, _)) in leases.into_iter().filter(|_| rules.is_elected) {
        LeaseLock::new(context, &identity, &name, &rules.namespace).release().await;
    }
}

//! The Lease of one part. It has the name that the part's upstream program takes, so it keeps that program out too.

use std::time::Instant;

use crate::leadership::{MANDATE, REFUSALS_THAT_COUNT, RETRY, Seat};
use crate::{Context, Mandate};

pub struct Tenure(Mandate);

impl Tenure {
    pub fn unheld() -> Self {
        Self(Mandate::lapsed())
    }

    pub fn is_held(&self) -> bool {
        self.0.holds()
    }

    pub async fn won(&self) {
        while !self.is_held() {
            tokio::time::sleep(RETRY / 20).await;
        }
    }

    /// Returns once another has taken over, after which what this process remembers is no longer whole.
    pub async fn keep(&self, context: &Context, name: &str) {
        let rules = &context.settings.vertical;
        let (mut seat, mut said) = (Seat::new(name, &rules.namespace), String::new());
        let (identity, mut is_elected) = (format!("{}_{:016x}", rules.host, fastrand::u64(..)), rules.is_elected);
        context.state.lock().part_leases.insert(name.into(), (identity.clone(), self.0.clone()));
        // `None` once it has got any other answer.
        let (mut refusals, mut has_held) = (Some(0).filter(|_| !context.settings.needs_lease), false);
        loop {
            let asked = Instant::now();
            let round = if is_elected { seat.contend(context, &identity, true).await } else { Ok(None) };
            let is_refused = round.as_ref().is_err_and(|error| error.code() == Some(403));
            refusals = refusals.filter(|_| is_refused).map(|count| count + 1);
            let obstacle = match round {
                Ok(None) => {
                    self.0.set(Some(asked + MANDATE));
                    has_held = true;
                    String::new()
                }
                Ok(Some(rival)) if has_held => return tracing::warn!(rival, "another has taken over a part"),
                Ok(Some(rival)) => rival,
                Err(error) if refusals == Some(REFUSALS_THAT_COUNT) => {
                    tracing::warn!(lease = name, %error, "running a part without its Lease, so run it only once");
                    is_elected = false;
                    continue;
                }
                Err(error) => error.to_string(),
            };
            if std::mem::replace(&mut said, obstacle.clone()) != obstacle && !obstacle.is_empty() {
                tracing::info!(lease = name, obstacle, "waiting for a part's Lease");
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// For when the parts have stopped, so that the next copy need not wait.
pub async fn resign(context: &Context) {
    let leases = std::mem::take(&mut context.state.lock().part_leases);
    for (name, (identity, _)) in leases {
        Seat::new(&name, &context.settings.vertical.namespace).vacate(context, &identity).await;
    }
}

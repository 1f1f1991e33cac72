//! The I/O of vertical autoscaling: the webhook's server, the recommender's reads and writes, and the parts' Leases.

mod certificate;
mod checkpoints;
pub mod part_lease;
mod past;
mod recommender;
mod registration;
mod scales;
mod switch;
mod tls;
pub mod webhook;

use std::sync::Arc;

use tokio::task::JoinSet;
use tonnage_decide::Event;

use self::webhook::Listening;
use crate::context::Context;
use crate::error::Error;
use crate::heartbeat;
use crate::leadership::Leadership;
use crate::vertical_flags::{Part, UPDATER_LEASE};

/// What every copy does, leader or not, once the caches are synced.
pub async fn start(context: &Arc<Context>, webhook: Option<Listening>, loops: &mut JoinSet<Error>) {
    scales::refresh(context).await;
    context.handle(Event::WebhookAlive { until: heartbeat::alive_until(context).await });
    loops.spawn(scales::run(context.clone()));
    loops.spawn(heartbeat::follow(context.clone()));
    if let Some(webhook) = webhook {
        loops.spawn(webhook.serve(context.clone()));
    }
}

pub fn lead(context: &Arc<Context>, loops: &mut JoinSet<Error>) {
    if context.settings.vertical.runs(Part::Recommender) {
        loops.spawn(recommender::run(context.clone()));
    }
    if context.settings.vertical.runs(Part::Updater) {
        loops.spawn(keep_updater_lease(context.clone()));
    }
}

async fn keep_updater_lease(context: Arc<Context>) -> Error {
    loop {
        let renewed = |until| context.handle(Event::UpdaterLeaseRenewed { until });
        part_lease::keep(&context, UPDATER_LEASE, &Leadership::lapsed(), renewed).await;
        context.handle(Event::UpdaterLeaseLost);
    }
}

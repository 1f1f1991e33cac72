//! Starts the controller's tasks in order, and stops them.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::task::JoinSet;
use tonnage_decide::Event;

use crate::context::Context;
use crate::election::Election;
use crate::error::Error;
use crate::executor::{events, permission};
use crate::providers::Providers;
use crate::settings::Settings;
use crate::vertical::part_lease;
use crate::vertical::webhook::Listening;
use crate::{executor, server, vertical, watch};

/// The longest that a stop waits for nodes to be opened and Leases to be given up.
const LONGEST_STOP: Duration = Duration::from_secs(15);

/// Runs until `stop`, or until something makes it unsafe to go on, which is the error.
pub async fn run(
    client: Client,
    providers: Providers,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let context = Arc::new(Context::new(client, providers, settings)?);
    let webhook =
        if context.settings.serves_webhook() { Some(Listening::new(&context.settings.vertical).await?) } else { None };
    let mut loops = JoinSet::new();
    server::start(&context, &mut loops).await?;
    loops.spawn(executor::run(context.clone()));
    let synced = watch::start(&context, &mut loops);
    let mut election = Election::new(&context);
    let work = async {
        // Nothing is decided on a partial picture.
        synced.await;
        context.handle(Event::Synced);
        tracing::info!("caches are synced");
        if context.settings.deciding.is_dry {
            tracing::info!("this is a dry run, which writes nothing");
            return std::future::pending().await;
        }
        let mut beside = JoinSet::new();
        if !context.settings.vertical.parts.is_empty() {
            vertical::start(&context, webhook, &mut beside).await;
        }
        let term = async {
            election.win().await;
            tokio::select! {
                error = election.keep() => error,
                error = lead(&context) => error,
            }
        };
        tokio::select! {
            error = first_to_end(&mut beside) => error,
            error = term => error,
        }
    };
    let result = tokio::select! {
        error = first_to_end(&mut loops) => Err(error),
        panic = context.tasks.failure() => Err(panic.into()),
        error = work => Err(error),
        () = stop => Ok(()),
    };
    tracing::info!("stopping");
    let step_down = async {
        // After a panic the state may be half changed, so nothing is written from it.
        if !matches!(result, Err(Error::Panic(_))) {
            context.handle(Event::Stop);
            context.stopped.notified().await;
        }
        tokio::join!(election.resign(), part_lease::release_all(&context));
    };
    if tokio::time::timeout(LONGEST_STOP, step_down).await.is_err() {
        tracing::warn!("some nodes may still be held; the next leader or `tonnage cleanup` opens them");
    }
    result
}

async fn lead(context: &Arc<Context>) -> Error {
    let mut loops = JoinSet::new();
    for provider in context.providers.machines.clone() {
        if let Err(error) = provider.resume().await {
            return Error::Resume(error);
        }
        loops.spawn(async move { Error::Provider(provider.run().await) });
    }
    if context.suppliers.has_nodes() {
        permission::check(context.clone()).await;
        loops.spawn(permission::regain(context.clone()));
    }
    context.handle(Event::Elected);
    tracing::info!("acting as the leader");
    loops.spawn(events::write(context.clone()));
    vertical::lead(context, &mut loops);
    first_to_end(&mut loops).await
}

async fn first_to_end(loops: &mut JoinSet<Error>) -> Error {
    match loops.join_next().await {
        Some(ended) => ended.unwrap_or_else(Error::Panic),
        None => std::future::pending().await,
    }
}

//! Steps the autoscaler when it is due, carries out its actions, and hands it each reply.

pub mod api;
mod cloud;
pub mod events;
pub mod permission;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tonnage_decide::{Action, Call, CallId, Event, ProviderCall, ProviderResult, SolverPanic};

use tonnage_provider::Provider;

use crate::context::Context;
use crate::error::Error;
use crate::heartbeat;

pub async fn run(context: Arc<Context>) -> Error {
    loop {
        let (actions, next, took) = {
            let (mut autoscaler, started) = (context.lock(), Instant::now());
            (autoscaler.step(), autoscaler.next_step(), started.elapsed())
        };
        for action in actions {
            execute(&context, action, took);
        }
        match next.map(|next| Duration::try_from(next.duration_since(Timestamp::now()))) {
            Some(Err(_)) => tokio::task::yield_now().await,
            Some(Ok(wait)) => tokio::select! {
                () = context.wake_executor.notified() => {}
                () = tokio::time::sleep(wait) => {}
            },
            None => context.wake_executor.notified().await,
        }
    }
}

/// Runs `work` in a task of its own, and replies to the call with its result.
fn spawn<T: Send + 'static, F>(context: &Arc<Context>, call: Call<T>, work: impl FnOnce(Arc<Context>, CallId) -> F)
where
    F: Future<Output = T> + Send + 'static,
{
    let (shared, work) = (context.clone(), work(context.clone(), call.id()));
    context.tasks.spawn(async move {
        let result = work.await;
        shared.handle(Event::Reply(call.reply(result)));
    });
}

/// `step` is how long the step that gave the action took.
fn execute(context: &Arc<Context>, action: Action, step: Duration) {
    match action {
        Action::Api(call, request) => {
            spawn(context, call, async move |context, id| api::execute(&context, id, request).await)
        }
        Action::Solve(call, solve) => spawn(context, call, async move |_, _| {
            tokio::task::spawn_blocking(|| solve.run()).await.map_err(|error| SolverPanic(error.to_string()))
        }),
        Action::Provider(supplier, method) => call_provider(context, supplier, method),
        Action::ListGroups { call, watched } => {
            spawn(context, call, async move |context, _| cloud::groups(&context, &watched).await)
        }
        Action::ChangeGroup { call, group, change } => {
            spawn(context, call, async move |context, id| cloud::change_group(&context, id, &group, &change).await);
        }
        Action::CheckWebhook(call) => {
            spawn(context, call, async move |context, _| heartbeat::alive_until(&context).await)
        }
        Action::CheckBindingAllowed => context.tasks.spawn(permission::check(context.clone())),
        Action::Record(event) => context.events.push(event),
        Action::Measure(mut sample) => {
            if sample.includes_step {
                sample.value += step.as_secs_f64();
            }
            context.measurements.record(&sample);
        }
        Action::Reset(metric) => context.measurements.reset(metric),
        Action::Stopped => context.stopped.notify_one(),
    }
}

fn call_provider(context: &Arc<Context>, supplier: usize, method: ProviderCall) {
    /// `name` is Karpenter's for the method.
    fn send<T: Send + 'static, F: Future<Output = ProviderResult<T>> + Send + 'static>(
        (context, supplier): (&Arc<Context>, usize),
        (name, is_write): (&'static str, bool),
        call: Call<ProviderResult<T>>,
        method: impl FnOnce(Arc<dyn Provider>) -> F,
    ) {
        let work = method(context.providers.machines[supplier].clone());
        spawn(context, call, async move |context, id| {
            if is_write {
                cloud::ensure_allowed(&context, id)?;
            }
            cloud::timed(&context, supplier, name, work).await
        });
    }
    let to = (context, supplier);
    match method {
        ProviderCall::Resolve(call, query) => {
            send(to, ("GetInstanceTypes", !query.is_read_only), call, async move |it| it.resolve(&query).await);
        }
        ProviderCall::Finalize(call, class) => {
            send(to, ("Finalize", true), call, async move |it| it.finalize(&class).await)
        }
        ProviderCall::Launch(call, order, timeout) => {
            let shared = context.clone();
            send(to, ("Create", true), call, async move |it| cloud::launch(&shared, &*it, &order, timeout).await);
        }
        ProviderCall::Terminate(call, machine) => {
            send(to, ("Delete", true), call, async move |it| it.terminate(&machine).await)
        }
        ProviderCall::Exists(call, machine) => {
            send(to, ("Get", false), call, async move |it| it.exists(&machine).await)
        }
        ProviderCall::List(call) => send(to, ("List", false), call, async move |it| it.machines().await),
        ProviderCall::Inspect(call, asked) => {
            send(to, ("IsDrifted", true), call, async move |it| it.inspect(&asked).await)
        }
        ProviderCall::Receive(call) => send(to, ("Receive", true), call, async move |it| it.receive().await),
        ProviderCall::Acknowledge(call, receipts) => {
            send(to, ("Acknowledge", true), call, async move |it| it.acknowledge(&receipts).await);
        }
    }
}

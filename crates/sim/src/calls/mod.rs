//! Carries out the autoscaler's calls on the world, or lets them fail.

mod api;
mod provider;

use std::time::Duration;

use jiff::Timestamp;
use tonnage_decide::{Action, ApiError, CallId, ProviderCall, Reply, Verb};
use tonnage_provider::groups;

use crate::world::World;

/// How long a call to the API server takes each way, and a call to the cloud.
const API_LATENCY: Duration = Duration::from_millis(5);
const CLOUD_LATENCY: Duration = Duration::from_millis(50);
const QUEUE_LATENCY: Duration = Duration::from_secs(1);
/// A solve takes this long, and this long for each pod and node. It is never timed, so that a run repeats exactly.
const SOLVE_TIME: Duration = Duration::from_millis(10);
const SOLVE_TIME_EACH: Duration = Duration::from_micros(50);

/// How a call goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The autoscaler has withdrawn it.
    NotSent,
    /// For now, as by a server that is overloaded.
    Rejected,
    /// For good, as by an admission policy.
    Denied,
    /// It has its effect.
    AnswerLost,
}

impl Failure {
    fn of_api(self) -> ApiError {
        match self {
            Self::NotSent => ApiError::NotSent,
            Self::Rejected => ApiError::Refused { code: 503, message: "the server is unavailable".into() },
            Self::Denied => ApiError::Refused { code: 403, message: "the request is denied".into() },
            Self::AnswerLost => ApiError::NoAnswer("the connection was reset".into()),
        }
    }

    fn of_provider(self) -> tonnage_provider::Error {
        tonnage_provider::Error::Failed(self.of_api().to_string())
    }

    fn of_groups(self) -> groups::Error {
        let message = self.of_api().to_string();
        match self {
            Self::NotSent | Self::Rejected => groups::Error::Later(Duration::from_secs(1), message),
            Self::Denied => groups::Error::refused("Denied", message),
            Self::AnswerLost => groups::Error::Unknown(message),
        }
    }
}

/// Set for a call to the API server or the cloud, which the autoscaler may still withdraw.
pub fn id_of(action: &Action) -> Option<CallId> {
    match action {
        Action::Api(call, _) => Some(call.id()),
        Action::Provider(_, method) => Some(method.id()),
        Action::ListGroups { call, .. } => Some(call.id()),
        Action::ChangeGroup { call, .. } => Some(call.id()),
        _ => None,
    }
}

pub fn is_write(action: &Action) -> bool {
    match action {
        Action::Api(_, request) => request.verb != Verb::Get,
        Action::Provider(_, ProviderCall::Launch(..) | ProviderCall::Terminate(..) | ProviderCall::Acknowledge(..))
        | Action::ChangeGroup { .. } => true,
        _ => false,
    }
}

/// The time until it takes effect, which is also the time from then until its reply. `None` if it gets none.
pub fn latency(action: &Action) -> Option<Duration> {
    match action {
        Action::Api(..) | Action::CheckWebhook(_) => Some(API_LATENCY),
        Action::Solve(_, solve) => Some((SOLVE_TIME + SOLVE_TIME_EACH * solve.size() as u32) / 2),
        Action::Provider(_, ProviderCall::Receive(_)) => Some(QUEUE_LATENCY),
        _ => id_of(action).map(|_| CLOUD_LATENCY),
    }
}

/// For the log.
pub fn describe(action: &Action) -> String {
    match action {
        Action::Api(_, request) => format!(
            "{:?} {}: {}",
            request.kind,
            request.key,
            match &request.verb {
                Verb::Create(body) | Verb::Replace(body) => format!("write {body}"),
                Verb::Patch(patch) | Verb::PatchStatus(patch) | Verb::Resize(patch) => format!("patch {patch}"),
                verb => format!("{verb:?}"),
            }
        ),
        Action::Solve(_, solve) => format!("solve for {} pods and nodes", solve.size()),
        Action::Provider(_, ProviderCall::Launch(_, order, _)) => {
            format!(
                "launch {:?} for {:?}",
                order.choices().next().map(|first| &first.kind.name),
                order.claim.metadata.name
            )
        }
        Action::Provider(_, ProviderCall::Terminate(_, machine)) => {
            format!("terminate {:?} of {}", machine.provider_id, machine.claim)
        }
        Action::ChangeGroup { group, change, .. } => format!("group {group}: {change:?}"),
        Action::Record(event) => format!("event {} on {}: {}", event.reason, event.subject.key, event.message),
        _ => "a read".into(),
    }
}

fn attempt<T, E>(
    failure: Option<Failure>,
    error: fn(Failure) -> E,
    call: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    match failure {
        None => call(),
        Some(Failure::AnswerLost) => {
            drop(call());
            Err(error(Failure::AnswerLost))
        }
        Some(failure) => Err(error(failure)),
    }
}

/// `None` for an action that is no call.
pub fn perform(world: &mut World, action: Action, failure: Option<Failure>) -> Option<Reply> {
    let (now, cloud) = (world.now(), &mut world.cloud);
    Some(match action {
        Action::Api(call, request) => call.reply(attempt(failure, Failure::of_api, || {
            let answer = api::serve(world, &request);
            answer.map_err(|refusal| ApiError::Refused { code: refusal.code(), message: refusal.to_string() })
        })),
        Action::Solve(call, solve) => call.reply(Ok(solve.run())),
        Action::Provider(supplier, method) => provider::perform(cloud, supplier, method, failure, now),
        Action::ListGroups { call, .. } => {
            call.reply(attempt(failure, Failure::of_groups, || Ok(cloud.groups.list(&mut cloud.machines, now))))
        }
        Action::ChangeGroup { call, group, change } => {
            call.reply(attempt(failure, Failure::of_groups, || provider::change_group(cloud, &group, &change, now)))
        }
        Action::CheckWebhook(call) => call.reply(Some(Timestamp::MAX)),
        Action::CheckBindingAllowed | Action::Record(_) | Action::Measure(_) | Action::Reset(_) | Action::Stopped => {
            return None;
        }
    })
}

//! The Lease by which webhooks show that they are alive. All of them share it, so it is no lock.

use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tonnage_decide::{ApiError, Event};

use crate::client;
use crate::context::Context;
use crate::error::Error;
use crate::vertical_flags::Part;

const NAME: &str = "vpa-admission-controller";
/// Two repeats, after 100 and 300 ms.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(3.0).with_max_times(2);
const DEADLINE: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i32 = 10;

fn is_transient(error: &kube::Error) -> bool {
    if let kube::Error::Api(status) = error {
        let suggests_delay = status.details.as_ref().is_some_and(|details| details.retry_after_seconds > 0);
        return matches!(status.code, 429 | 500 | 504) || suggests_delay;
    }
    std::iter::successors(error.source(), |&cause| cause.source()).any(|cause| {
        let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        matches!(kind, Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::TimedOut))
            || cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_incomplete_message)
    })
}

/// Dropping it stops the attempts.
async fn persistently<T, F: Future<Output = kube::Result<T>>>(attempt: impl FnMut() -> F) -> Result<T, ApiError> {
    client::within(DEADLINE, attempt.retry(BACKOFF).when(is_transient)).await
}

fn api(context: &Context) -> Api<Lease> {
    Api::namespaced(context.client.clone(), &context.settings.vertical.namespace)
}

pub async fn renew(context: &Context) -> Result<(), ApiError> {
    let (api, params) = (&api(context), &PostParams::default());
    persistently(|| async move {
        let holder_identity = Some(context.settings.host.clone());
        let written = match api.get_opt(NAME).await? {
            Some(mut lease) => {
                let spec = lease.spec.get_or_insert_default();
                (spec.holder_identity, spec.renew_time) = (holder_identity, Some(MicroTime(Timestamp::now())));
                api.replace(NAME, params, &lease).await
            }
            None => {
                let spec = Some(LeaseSpec {
                    holder_identity,
                    lease_duration_seconds: Some(LEASE_SECONDS),
                    ..LeaseSpec::default()
                });
                api.create(
                    params,
                    &Lease { metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }, spec },
                )
                .await
            }
        };
        match written {
            // Another copy has just done the same.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            written => written.map(drop),
        }
    })
    .await
}

fn valid_until(lease: Lease, timeout: Duration) -> Option<Timestamp> {
    let renewed = lease.spec.and_then(|spec| spec.renew_time).map(|time| time.0);
    renewed.max(lease.metadata.creation_timestamp.map(|time| time.0))?.checked_add(timeout).ok()
}

async fn read(context: &Context) -> Result<Option<Timestamp>, ApiError> {
    let (rules, api) = (&context.settings.vertical, api(context));
    if !rules.use_admission_controller_status {
        return Ok(Some(Timestamp::MAX));
    }
    Ok(valid_until(persistently(|| api.get(NAME)).await?, rules.admission_controller_status_timeout))
}

/// Until when the Lease counts. [`follow`] logs why it cannot be read.
pub async fn alive_until(context: &Context) -> Option<Timestamp> {
    read(context).await.ok().flatten()
}

pub async fn follow(context: Arc<Context>) -> Error {
    let (rules, mut last) = (&context.settings.vertical, None);
    let lease = format!("the Lease {}/{NAME}", rules.namespace);
    loop {
        let until = read(&context).await;
        let cause = match &until {
            Ok(until) if *until > Some(Timestamp::now()) => None,
            Ok(_) => Some(format!("no webhook has renewed {lease} of late")),
            Err(error) => Some(format!("{lease} cannot be read: {error}")),
        };
        context.handle(Event::WebhookAlive { until: until.ok().flatten() });
        match &cause {
            _ if cause == last || !rules.runs(Part::Updater) => {}
            Some(cause) => tracing::warn!(cause, "no pod is resized or evicted"),
            None => tracing::info!("the webhook is alive, so pods may be resized"),
        }
        last = cause;
        tokio::time::sleep(rules.admission_controller_status_interval).await;
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;

    fn refusal(status: serde_json::Value) -> kube::Error {
        kube::Error::Api(serde_json::from_value(status).unwrap())
    }

    /// On a paused clock, the milliseconds at which each attempt is made.
    async fn attempts(error: impl Fn() -> kube::Error, given_up_after: u64) -> Vec<u128> {
        let (start, mut times) = (Instant::now(), Vec::new());
        let attempt = || {
            times.push(start.elapsed().as_millis());
            std::future::ready(Err::<(), _>(error()))
        };
        let _ = tokio::time::timeout(Duration::from_millis(given_up_after), persistently(attempt)).await;
        times
    }

    #[tokio::test(start_paused = true)]
    async fn only_transient_errors_are_tried_three_times_and_not_past_a_cancellation() {
        let broken = |kind: ErrorKind| move || kube::Error::Service(Box::new(std::io::Error::from(kind)));
        for status in [
            json!({"code": 500}),
            json!({"code": 504}),
            json!({"code": 429}),
            json!({"code": 503, "details": {"retryAfterSeconds": 1}}),
        ] {
            assert_eq!(attempts(|| refusal(status.clone()), 9000).await, [0, 100, 400], "{status}");
        }
        for code in [401, 403, 404, 503] {
            assert_eq!(attempts(|| refusal(json!({"code": code})), 9000).await, [0]);
        }
        for kind in [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::TimedOut] {
            assert_eq!(attempts(broken(kind), 9000).await, [0, 100, 400]);
        }
        assert_eq!(attempts(broken(ErrorKind::ConnectionRefused), 9000).await, [0]);
        assert_eq!(attempts(broken(ErrorKind::TimedOut), 200).await, [0, 100]);
    }

    #[test]
    fn the_later_of_creation_and_renewal_counts() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let until = |created, renewed: Option<i64>| {
            let metadata = ObjectMeta { creation_timestamp: Some(Time(at(created))), ..ObjectMeta::default() };
            let spec = Some(LeaseSpec { renew_time: renewed.map(at).map(MicroTime), ..LeaseSpec::default() });
            valid_until(Lease { metadata, spec }, Duration::from_secs(60)).map(Timestamp::as_second)
        };
        assert_eq!([until(100, None), until(100, Some(50)), until(100, Some(200))], [160, 160, 260].map(Some));
    }
}

//! The Lease by which webhooks show that they are alive. All of them share it, so it is no lock.

use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::Part;
use crate::Context;
use crate::cluster::Error;

const NAME: &str = "vpa-admission-controller";
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(300)];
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
async fn persistently<T, F: Future<Output = kube::Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T, Error> {
    let attempts = async {
        for pause in PAUSES {
            match attempt().await {
                Err(error) if is_transient(&error) => tokio::time::sleep(pause).await,
                result => return result,
            }
        }
        attempt().await
    };
    Ok(tokio::time::timeout(DEADLINE, attempts).await.map_err(|_| Error::NoAnswer("it was silent".into()))??)
}

fn api(context: &Context) -> Api<Lease> {
    Api::namespaced(context.cluster.client.clone(), &context.settings.vertical.namespace)
}

pub async fn renew(context: &Context) -> Result<(), Error> {
    let (api, params) = (&api(context), &PostParams::default());
    persistently(|| async move {
        let holder_identity = Some(context.settings.vertical.host.clone());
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

/// Reads the Lease, and notes until when it counts. The error is why it does not.
pub async fn check(context: &Context) -> Result<(), String> {
    let (rules, api) = (&context.settings.vertical, api(context));
    let until = match rules.use_admission_controller_status {
        true => persistently(|| api.get(NAME))
            .await
            .map(|lease| valid_until(lease, rules.admission_controller_status_timeout)),
        false => Ok(Some(Timestamp::MAX)),
    };
    let state = &mut *context.state.lock();
    state.admits_until = until.as_ref().ok().copied().flatten();
    let is_valid = state.admits_until > Some(Timestamp::now());
    state.inventory.set_admitting(is_valid);
    let lease = format!("the Lease {}/{NAME}", rules.namespace);
    until.map_err(|error| format!("{lease} cannot be read: {error}"))?;
    if is_valid { Ok(()) } else { Err(format!("no webhook has renewed {lease} of late")) }
}

pub async fn follow(context: Arc<Context>) -> String {
    let (rules, mut last) = (&context.settings.vertical, Ok(()));
    loop {
        let result = check(&context).await;
        match (&result, rules.runs(Part::Updater) && result != last) {
            (Err(cause), true) => tracing::warn!(cause, "no pod is resized or evicted"),
            (Ok(()), true) => tracing::info!("the webhook is alive, so pods may be resized"),
            (_, false) => {}
        }
        last = result;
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

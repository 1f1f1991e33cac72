//! Calls to the API server: paced, bounded in number and time, and sent only under a mandate.

mod edits;
mod pace;

use std::time::{Duration, Instant};

use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, Preconditions};
use kube::{Api, Client, Config};
pub use pace::Pace;
use serde_json::{Value, json};
use tokio::sync::{RwLock, Semaphore};
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_state::Key;

use crate::Mandate;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A rate alone would let calls pile up on an API server that is already slow, and our Lease wait behind them.
const MOST_IN_FLIGHT: usize = 160;
/// How long a stop waits for the calls that are under way.
const LAST_CALLS: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// The call may still have had its effect.
    #[error("no answer from the cluster: {0}")]
    NoAnswer(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the call was understood and turned down, as by an admission policy.
    pub fn is_refusal(&self) -> bool {
        !self.is_passing() && !self.is_outdated()
    }

    /// Whether the object has changed or gone, which its watch will report.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Whether the same call may well work in a moment.
    pub fn is_passing(&self) -> bool {
        self.code().is_none_or(|code| code == 429 || code >= 500)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => {
                let causes = std::iter::successors(Some(&other as &dyn std::error::Error), |cause| cause.source());
                Self::NoAnswer(causes.last().map_or_else(String::new, ToString::to_string))
            }
        }
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let silent = |_| Error::NoAnswer(format!("it was silent for {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, call).await.map_err(silent)??)
}

pub async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    within(CALL_TIMEOUT, call).await
}

/// A client for a cluster that has just answered.
pub async fn connect(mut config: Config) -> Result<Client, String> {
    let url = config.cluster_url.to_string();
    // Each loop decides for itself what to repeat: a 429 on an eviction is an answer, not a fault.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let client = Client::try_from(config).map_err(|error| format!("{url}: {error}"))?;
    let version = tokio::time::timeout(CONNECT_TIMEOUT, bounded(client.apiserver_version())).await;
    let version = version.unwrap_or_else(|_| Err(Error::NoAnswer("it was silent".into())));
    version.map(|_| client).map_err(|error| format!("{url}: {error}"))
}

/// An API server that is starting refuses what a role allows, and lacks kinds that are installed.
pub async fn await_readiness(client: &Client) {
    let is_starting = async || {
        let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
        bounded(client.request_text(request)).await.is_err_and(|error| error.is_passing())
    };
    let started = Instant::now();
    while started.elapsed() < CALL_TIMEOUT && is_starting().await {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Fails unless the pool, claim and class kinds are installed and readable.
pub async fn check_definitions(client: &Client, class: ApiResource) -> Result<(), String> {
    for kind in [ApiResource::erase::<NodePool>(&()), ApiResource::erase::<NodeClaim>(&()), class] {
        let name = format!("{}.{}", kind.plural, kind.group);
        match bounded(Api::<DynamicObject>::all_with(client.clone(), &kind).list(&ListParams::default().limit(1))).await
        {
            Err(error) if error.code() == Some(404) => {
                return Err(format!("the cluster has no {name}; install it with `tonnage crds | kubectl apply -f -`"));
            }
            result => result.map(drop).map_err(|error| format!("cannot list {name}: {error}"))?,
        }
    }
    Ok(())
}

pub struct Cluster {
    pub client: Client,
    pace: Pace,
    in_flight: Semaphore,
    pub mandate: Mandate,
    /// Each call shares it. Whoever takes it whole has waited for those under way, and keeps any other from starting.
    traffic: RwLock<()>,
}

tokio::task_local! {
    static HAS_LAST_WORD: ();
}

impl Cluster {
    pub fn new(client: Client, mandate: Mandate, per_second: u32, burst: u32) -> Self {
        let (pace, in_flight) = (Pace::new(per_second, burst), Semaphore::new(MOST_IN_FLIGHT));
        Self { client, pace, in_flight, mandate, traffic: RwLock::default() }
    }

    pub fn all<K: kube::Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        self.call_within(CALL_TIMEOUT, call).await
    }

    pub async fn call_within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        self.pace.turn().await;
        let has_last_word = HAS_LAST_WORD.try_with(|()| ()).is_ok();
        let _turn =
            if has_last_word { None } else { Some((self.in_flight.acquire().await, self.traffic.read().await)) };
        self.ensure_mandate()?;
        within(limit, call).await
    }

    /// Ends all other calls for good, so that none can undo what `last` writes.
    pub async fn with_last_word(&self, last: impl Future<Output = ()>) {
        std::mem::forget(tokio::time::timeout(LAST_CALLS, self.traffic.write()).await);
        // Their answers are stored a moment after they return.
        tokio::time::sleep(Duration::from_millis(100)).await;
        HAS_LAST_WORD.scope((), last).await;
    }

    pub fn ensure_mandate(&self) -> Result<(), Error> {
        self.mandate.holds().then_some(()).ok_or(Error::NoAnswer("the leader's lease was not renewed in time".into()))
    }
}

/// Asks the Eviction API to remove this very pod.
pub async fn evict(client: &Client, pod: &Key, uid: &str, grace_period: Option<u32>) -> kube::Result<()> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_period}});
    let pods = Api::<tonnage_api::objects::Pod>::namespaced(client.clone(), &pod.namespace);
    pods.create_subresource::<_, Value>("eviction", &pod.name, &kube::api::PostParams::default(), &eviction)
        .await
        .map(drop)
}

/// The operations of a JSON patch, as the client takes them.
pub fn json_patch(operations: Value) -> Patch<()> {
    Patch::Json(serde_json::from_value(operations).unwrap_or_default())
}

/// Deletes an object only if it is still the one that was looked at.
pub fn same_object(uid: &str) -> DeleteParams {
    let preconditions = Preconditions { uid: Some(uid.into()), resource_version: None };
    DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_do_not_pile_up_on_a_slow_server() {
        let nowhere = tower::service_fn(|_| std::future::pending::<std::io::Result<http::Response<String>>>());
        let cluster = Cluster::new(Client::new(nowhere, ""), Mandate::default(), 1000, 1000);
        let (open, most) = (Cell::new(0), Cell::new(0));
        let slow = async || {
            open.update(|open| open + 1);
            most.update(|most| most.max(open.get()));
            tokio::time::sleep(CALL_TIMEOUT / 2).await;
            open.update(|open| open - 1);
            Ok(())
        };
        let answers = futures::future::join_all((0..1000).map(|_| cluster.call(slow()))).await;
        assert!(answers.iter().all(Result::is_ok), "the wait for a turn must not count towards a call's time");
        assert_eq!(most.get(), MOST_IN_FLIGHT);
    }
}

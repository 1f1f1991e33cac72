//! Calls to the API server: paced, bounded in time, and folded into the state as soon as they answer.

use std::time::{Duration, Instant};

use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tonnage_api::crd::{NodeClaim, NodeClaimStatus, NodePool};
use tonnage_api::objects::Node;
use tonnage_api::{ClaimRecord, Key, NodeRecord, Stored};
use tonnage_model::Name;

use crate::{Context, Mandate};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stop waits for the calls that are under way.
const LAST_CALLS: Duration = Duration::from_secs(4);
/// Attempts at a change to a node that others keep changing too.
const EDIT_ATTEMPTS: usize = 5;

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

/// A token bucket, kept as the time at which it will be full again.
pub struct Pace {
    interval: Duration,
    burst: Duration,
    full_at: Mutex<Instant>,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self::per_second(per_second.max(1).into(), burst)
    }

    /// A rate of zero or less is no limit.
    pub fn per_second(rate: f64, burst: u32) -> Self {
        let interval = Duration::from_secs_f64(if rate > 0.0 { rate.recip().min(1e6) } else { 0.0 });
        Self { interval, burst: interval * burst.max(1), full_at: Mutex::new(Instant::now()) }
    }

    /// Takes a token, and returns how long to wait for it.
    fn take(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock();
        *full_at = now.max(*full_at) + self.interval;
        full_at.duration_since(now).saturating_sub(self.burst)
    }

    /// Takes a token only if there is one now.
    pub fn try_turn(&self) -> bool {
        let now = Instant::now();
        let has_token = self.full_at.lock().duration_since(now) + self.interval <= self.burst;
        has_token && self.take(now).is_zero()
    }

    pub async fn turn(&self) {
        let wait = self.take(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

pub struct Cluster {
    pub client: Client,
    pace: Pace,
    pub mandate: Mandate,
    /// Each call shares it. Whoever takes it whole has waited for those under way, and keeps any other from starting.
    traffic: RwLock<()>,
}

tokio::task_local! {
    static HAS_LAST_WORD: ();
}

impl Cluster {
    pub fn new(client: Client, mandate: Mandate, per_second: u32, burst: u32) -> Self {
        Self { client, pace: Pace::new(per_second, burst), mandate, traffic: RwLock::default() }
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
        let _shared = if HAS_LAST_WORD.try_with(|()| ()).is_ok() { None } else { Some(self.traffic.read().await) };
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

impl Context {
    /// Stores an answer, unless the watch has meanwhile reported the object gone.
    fn note_claim(&self, name: &Name, answer: Result<NodeClaim, Error>) -> Result<(), Error> {
        let inventory = &mut self.state.lock().inventory;
        match &answer {
            Ok(claim) if inventory.claims().contains_key(name) => _ = claim.store(inventory),
            Err(error) if error.code() == Some(404) => {
                NodeClaim::forget(inventory, &Key { name: name.clone(), ..Key::default() })
            }
            _ => {}
        }
        answer.map(drop)
    }

    /// A merge patch that applies only to the version of the claim that was looked at.
    pub async fn patch_claim(&self, claim: &ClaimRecord, mut patch: Value) -> Result<(), Error> {
        patch["metadata"]["resourceVersion"] = json!(claim.object.metadata.resource_version);
        let (api, params) = (self.cluster.all::<NodeClaim>(), PatchParams::default());
        let answer = if patch.get("status").is_some() {
            self.cluster.call(api.patch_status(&claim.name, &params, &Patch::Merge(patch))).await
        } else {
            self.cluster.call(api.patch(&claim.name, &params, &Patch::Merge(patch))).await
        };
        self.note_claim(&claim.name, answer)
    }

    /// Writes the claim's status as `edit` leaves it, if that is any different.
    pub async fn update_claim(
        &self,
        claim: &ClaimRecord,
        edit: impl FnOnce(&mut NodeClaimStatus),
    ) -> Result<(), Error> {
        if claim.group().is_some() {
            // A drain that has been given up meanwhile must not go on.
            let is_same =
                |now: &ClaimRecord| now.object.metadata.deletion_timestamp == claim.object.metadata.deletion_timestamp;
            self.state.lock().inventory.edit_member(&claim.name, |now| {
                _ = is_same(now).then(|| edit(now.object.status.get_or_insert_default()))
            });
            return Ok(());
        }
        let mut status = claim.object.status.clone().unwrap_or_default();
        edit(&mut status);
        status.conditions.conclude(&NodeClaim::READY_WHEN, claim.object.metadata.generation);
        if claim.object.status.as_ref() != Some(&status) {
            self.patch_claim(claim, json!({"status": status})).await?;
            self.metrics.conditions_changed("nodeclaim", claim.conditions(), &status.conditions);
        }
        Ok(())
    }

    pub fn claim(&self, name: &str) -> Option<ClaimRecord> {
        self.state.lock().inventory.claims().get(name).cloned()
    }

    /// Deletes a claim of our own accord, and counts it. `reason` is the label of the metrics.
    pub async fn remove_claim(&self, claim: &ClaimRecord, reason: &str) -> Result<(), Error> {
        self.delete_claim(claim).await?;
        self.metrics.claim_disrupted(&self.state.lock().inventory, claim, reason);
        Ok(())
    }

    pub async fn delete_claim(&self, claim: &ClaimRecord) -> Result<(), Error> {
        if claim.group().is_some() {
            self.cluster.ensure_mandate()?;
            let state = &mut *self.state.lock();
            crate::groups::delete_claim(&mut state.inventory, &claim.name);
            state.claim_tasks.get(&claim.name).inspect(|task| task.notify_one());
            return Ok(());
        }
        let only_it = same_object(claim.object.metadata.uid.as_deref().unwrap_or_default());
        match self.cluster.call(self.cluster.all::<NodeClaim>().delete(&claim.name, &only_it)).await {
            Ok(answer) => answer.left().map_or(Ok(()), |deleting| self.note_claim(&claim.name, Ok(deleting))),
            Err(error) => self.note_claim(&claim.name, Err(error)),
        }
    }

    /// Applies the merge patch that `edit` makes from the node's newest version, if it makes any.
    pub async fn edit_node(&self, node: &NodeRecord, edit: impl Fn(&NodeRecord) -> Option<Value>) -> Result<(), Error> {
        let api = self.cluster.all::<Node>();
        let mut result = Ok(());
        for _ in 0..EDIT_ATTEMPTS {
            let current =
                self.state.lock().inventory.nodes().get(&node.name).filter(|now| now.uid == node.uid).cloned();
            let Some((mut patch, current)) = current.and_then(|current| Some((edit(&current)?, current))) else {
                return Ok(());
            };
            patch["metadata"]["resourceVersion"] = current.version.as_str().into();
            let answer = self.cluster.call(api.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch))).await;
            let newest;
            (newest, result) = match answer {
                Ok(changed) => (changed, Ok(())),
                Err(error) if error.code() == Some(409) => (self.cluster.call(api.get(&node.name)).await?, Err(error)),
                Err(error) => return Err(error),
            };
            let inventory = &mut self.state.lock().inventory;
            if inventory.nodes().contains_key(&node.name) {
                let _ = newest.store(inventory);
            }
            if result.is_ok() {
                break;
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let pace = Pace::new(10, 2);
        let now = Instant::now();
        assert_eq!([(); 4].map(|()| pace.take(now).as_millis()), [0, 0, 100, 200]);
        assert_eq!(pace.take(now + Duration::from_secs(60)), Duration::ZERO);
    }
}

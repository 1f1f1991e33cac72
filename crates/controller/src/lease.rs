//! One Lease that processes contend for.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tonnage_decide::ApiError;

use crate::client;
use crate::context::Context;
use crate::settings::LeaseTiming;

const SEARCH_INTERVAL: Duration = Duration::from_secs(6);
/// An API server that has just started refuses everybody for a moment, so only so many refusals in a row show what a
/// role lacks.
pub const REFUSALS_THAT_COUNT: usize = 5;

pub fn new_identity(host: &str) -> String {
    format!("{host}_{:016x}", fastrand::u64(..))
}

pub struct LeaseLock {
    client: Client,
    timing: LeaseTiming,
    identity: String,
    name: String,
    namespace: String,
    /// The version last seen, and since when. Clocks differ, so a Lease runs out by our own.
    seen: Option<(Option<String>, Instant)>,
    pub is_ours: bool,
    /// When other namespaces were last searched for its name.
    searched: Option<Instant>,
}

impl LeaseLock {
    pub fn new(context: &Context, identity: &str, name: &str, namespace: &str) -> Self {
        Self {
            client: context.client.clone(),
            timing: context.settings.lease_timing,
            identity: identity.into(),
            name: name.into(),
            namespace: namespace.into(),
            seen: None,
            is_ours: false,
            searched: None,
        }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// A renewal that takes longer would be of little use.
    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        client::within(self.timing.renew_deadline.mul_f64(0.8), call).await
    }

    /// Renews it, or with `may_take` takes it if it is free. Returns who else has it.
    pub async fn contend(&mut self, may_take: bool) -> Result<Option<String>, ApiError> {
        let (api, now, params) = (self.api(), Some(MicroTime(Timestamp::now())), PatchParams::default());
        // One call renews it, which matters when our own bindings make the API server slow.
        if let Some((version, _)) = self.seen.as_ref().filter(|_| self.is_ours) {
            let renewal = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"renewTime": now}}));
            match self.call(api.patch(&self.name, &params, &renewal)).await {
                Err(error) if error.is_outdated() => {}
                renewed => {
                    self.note_ours(renewed?);
                    return Ok(None);
                }
            }
        }
        let found = self.call(api.get_opt(&self.name)).await?.unwrap_or_default();
        let (version, old) = (found.metadata.resource_version, found.spec.unwrap_or_default());
        let since = self.seen.take().filter(|(seen, _)| *seen == version).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((version.clone(), since));
        let lasts = old
            .lease_duration_seconds
            .map_or(self.timing.duration, |seconds| Duration::from_secs(seconds.max(0) as u64));
        let was_ours = old.holder_identity.as_ref() == Some(&self.identity);
        // Once another has had it, our picture of what is under way is no longer whole.
        if let Some(holder) = old.holder_identity.filter(|holder| !holder.is_empty() && !was_ours)
            && (std::mem::take(&mut self.is_ours) || since.elapsed() < lasts)
        {
            return Ok(Some(format!("{holder} has the Lease {}/{}", self.namespace, self.name)));
        }
        if !was_ours && !may_take {
            return Ok(None);
        }
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.timing.duration.as_secs_f64().ceil() as i32),
            acquire_time: if was_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!was_ours).into()))),
            ..LeaseSpec::default()
        };
        let metadata = ObjectMeta { name: Some(self.name.clone()), resource_version: version, ..ObjectMeta::default() };
        let lease = Lease { metadata, spec: Some(spec) };
        let written = match lease.metadata.resource_version {
            Some(_) => self.call(api.patch(&self.name, &params, &Patch::Merge(&lease))).await?,
            None => self.call(api.create(&PostParams::default(), &lease)).await?,
        };
        self.note_ours(written);
        Ok(None)
    }

    fn note_ours(&mut self, written: Lease) {
        (self.is_ours, self.seen) = (true, Some((written.metadata.resource_version, Instant::now())));
    }

    /// Moves to wherever Karpenter has its Lease. Once we have one, another counts only if it has been renewed since.
    pub async fn follow_namespace(&mut self) -> Result<(), ApiError> {
        if self.is_ours && self.searched.is_some_and(|last| last.elapsed() < SEARCH_INTERVAL) {
            return Ok(());
        }
        let named = ListParams::default().fields(&format!("metadata.name={}", self.name));
        let found = self.call(Api::<Lease>::all(self.client.clone()).list(&named)).await?;
        self.searched = Some(Instant::now());
        let spec = |lease: &Lease| lease.spec.clone().unwrap_or_default();
        let is_ours = |lease: &Lease| spec(lease).holder_identity.as_ref() == Some(&self.identity);
        let taken = found.iter().find(|lease| is_ours(lease)).map(|lease| spec(lease).acquire_time);
        let others = found.iter().filter(|lease| !is_ours(lease) && Some(spec(lease).renew_time) > taken);
        let latest = others.max_by_key(|lease| spec(lease).renew_time).and_then(|lease| lease.namespace());
        if let Some(namespace) = latest.filter(|namespace| *namespace != self.namespace) {
            self.release_if_ours().await;
            self.namespace = namespace;
        }
        Ok(())
    }

    pub async fn release_if_ours(&mut self) {
        if std::mem::take(&mut self.is_ours) {
            self.release().await;
        }
    }

    /// Gives it up if it names us, so that the next process need not wait.
    pub async fn release(&self) {
        let api = self.api();
        let release = async {
            let Lease { metadata, spec } = self.call(api.get_opt(&self.name)).await?.unwrap_or_default();
            if spec.and_then(|spec| spec.holder_identity).as_ref() == Some(&self.identity) {
                let spec = json!({"holderIdentity": "", "leaseDurationSeconds": 1});
                let free =
                    Patch::Merge(json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": spec}));
                self.call(api.patch(&self.name, &PatchParams::default(), &free)).await?;
            }
            Ok::<_, ApiError>(())
        };
        if let Err(error) = release.await {
            tracing::warn!(lease = self.name, %error, "cannot give up a Lease, so it must run out");
        }
    }
}

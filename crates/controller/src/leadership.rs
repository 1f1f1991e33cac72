//! Leader election, on two Leases.
//!
//! Tonnage's own keeps its replicas apart. Karpenter's keeps Karpenter out, and is taken only if Tonnage can serve
//! every pool: otherwise taking it would leave the other pools with no autoscaler. For node groups there is only one,
//! Cluster Autoscaler's, which does both.

use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tonnage_api::crd::NodeClassRef;
use tonnage_model::Name;

use crate::cluster::Error;
use crate::{Context, lifecycle};

pub const OWN_LEASE: &str = "tonnage-leader-election";
pub const KARPENTER_LEASE: &str = "karpenter-leader-election";
pub const GROUP_LEASE: &str = "cluster-autoscaler";
const DURATION_SECONDS: i32 = 15;
/// A leader writes nothing this long after it last asked for a renewal, well before anybody may take over.
pub const MANDATE: Duration = Duration::from_secs(10);
pub const RETRY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
const SEARCH_INTERVAL: Duration = Duration::from_secs(6);

/// An API server that has just started refuses everybody for a moment, so only so many refusals in a row show what
/// a role lacks.
pub const REFUSALS_THAT_COUNT: usize = 5;

pub struct LeaseSettings {
    /// Of Karpenter's or Cluster Autoscaler's Lease.
    pub name: String,
    pub namespace: Option<String>,
    /// Where Leases go if no namespace is given and Karpenter has none anywhere.
    pub home: String,
    /// The start of the name under which this process holds them.
    pub host: String,
}

/// One Lease, and what has been seen of it.
pub struct Seat {
    name: String,
    namespace: String,
    /// The version last seen, and since when. Clocks differ, so a Lease runs out by our own.
    seen: Option<(Option<String>, Instant)>,
    is_ours: bool,
    /// When other namespaces were last searched for its name.
    searched: Option<Instant>,
}

async fn promptly<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| Error::NoAnswer("it was silent".into()))??)
}

impl Seat {
    pub fn new(name: &str, namespace: &str) -> Self {
        Self { name: name.into(), namespace: namespace.into(), seen: None, is_ours: false, searched: None }
    }

    fn api(&self, context: &Context) -> Api<Lease> {
        Api::namespaced(context.cluster.client.clone(), &self.namespace)
    }

    /// Renews it, or with `may_take` takes it if it is free. Returns who else has it.
    pub async fn contend(
        &mut self,
        context: &Context,
        identity: &str,
        may_take: bool,
    ) -> Result<Option<String>, Error> {
        let (api, now) = (self.api(context), Some(MicroTime(Timestamp::now())));
        // One call renews it, which matters when our own bindings make the API server slow.
        if let Some((version, _)) = self.seen.as_ref().filter(|_| self.is_ours) {
            let renewal = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"renewTime": now}}));
            match promptly(api.patch(&self.name, &PatchParams::default(), &renewal)).await {
                Err(error) if error.is_outdated() => {}
                answer => return answer.map(|renewed| self.note_ours(renewed)).map(|()| None),
            }
        }
        let found = promptly(api.get_opt(&self.name)).await?.unwrap_or_default();
        let (version, old) = (found.metadata.resource_version, found.spec.unwrap_or_default());
        let since = self.seen.take().filter(|(seen, _)| *seen == version).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((version.clone(), since));
        let holder = old.holder_identity.filter(|holder| !holder.is_empty());
        let lasts = Duration::from_secs(old.lease_duration_seconds.unwrap_or(DURATION_SECONDS).max(0) as u64);
        let was_ours = holder.as_deref() == Some(identity);
        // Once another has had it, our picture of what is under way is no longer whole.
        if !was_ours && holder.is_some() && (self.is_ours || since.elapsed() < lasts) {
            self.is_ours = false;
            return Ok(holder.map(|holder| format!("{holder} has the Lease {}/{}", self.namespace, self.name)));
        }
        if !was_ours && !may_take {
            return Ok(None);
        }
        let spec = LeaseSpec {
            holder_identity: Some(identity.into()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: if was_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!was_ours).into()))),
            ..LeaseSpec::default()
        };
        let metadata = ObjectMeta { name: Some(self.name.clone()), resource_version: version, ..ObjectMeta::default() };
        let lease = Lease { metadata, spec: Some(spec) };
        let written = match lease.metadata.resource_version {
            Some(_) => promptly(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(&lease))).await?,
            None => promptly(api.create(&PostParams::default(), &lease)).await?,
        };
        self.note_ours(written);
        Ok(None)
    }

    fn note_ours(&mut self, written: Lease) {
        (self.is_ours, self.seen) = (true, Some((written.metadata.resource_version, Instant::now())));
    }

    /// Moves to wherever Karpenter has its Lease. Once we have one, another counts only if it has been renewed since.
    async fn follow(&mut self, context: &Context, identity: &str) -> Result<(), Error> {
        if self.is_ours && self.searched.is_some_and(|last| last.elapsed() < SEARCH_INTERVAL) {
            return Ok(());
        }
        let named = ListParams::default().fields(&format!("metadata.name={}", self.name));
        let found = promptly(context.cluster.all::<Lease>().list(&named)).await?;
        self.searched = Some(Instant::now());
        let spec = |lease: &Lease| lease.spec.clone().unwrap_or_default();
        let is_ours = |lease: &Lease| spec(lease).holder_identity.as_deref() == Some(identity);
        let taken = found.iter().find(|lease| is_ours(lease)).map(|lease| spec(lease).acquire_time);
        let others = found.iter().filter(|lease| !is_ours(lease) && Some(spec(lease).renew_time) > taken);
        let latest = others.max_by_key(|lease| spec(lease).renew_time).and_then(|lease| lease.namespace());
        if let Some(namespace) = latest.filter(|namespace| *namespace != self.namespace) {
            self.leave(context, identity).await;
            self.namespace = namespace;
        }
        Ok(())
    }

    async fn leave(&mut self, context: &Context, identity: &str) {
        if std::mem::take(&mut self.is_ours) {
            self.vacate(context, identity).await;
        }
    }

    pub async fn vacate(&self, context: &Context, identity: &str) {
        let api = self.api(context);
        if let Ok(Lease { metadata, spec: Some(spec) }) = promptly(api.get(&self.name)).await
            && spec.holder_identity.as_deref() == Some(identity)
        {
            let free = json!({"metadata": {"resourceVersion": metadata.resource_version},
                "spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
            if let Err(error) = promptly(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(free))).await {
                tracing::warn!(lease = self.name, %error, "cannot give up a Lease, so it must run out");
            }
        }
    }
}

pub struct Election<'c> {
    context: &'c std::sync::Arc<Context>,
    /// Our own, and Karpenter's. `None` if there is no election.
    seats: Option<[Seat; 2]>,
    identity: String,
    /// Why Karpenter's Lease is left alone, as last logged.
    refusal: String,
}

impl<'c> Election<'c> {
    pub fn new(context: &'c std::sync::Arc<Context>) -> Self {
        let lease = context.settings.lease.as_ref();
        let seats = lease.map(|lease| {
            [OWN_LEASE, &lease.name].map(|name| Seat::new(name, lease.namespace.as_ref().unwrap_or(&lease.home)))
        });
        Self {
            context,
            seats,
            identity: lease.map(|lease| format!("{}_{:016x}", lease.host, fastrand::u64(..))).unwrap_or_default(),
            refusal: String::new(),
        }
    }

    /// The pools that no provider of ours serves, as `name (Kind)`, or failing those one such claim.
    fn foreign_pools(&self) -> String {
        let inventory = &self.context.state.lock().inventory;
        let describe = |(name, class): (&Name, &NodeClassRef)| {
            (!self.context.serves(class)).then(|| format!("{name} ({})", class.kind))
        };
        let pools = inventory.pools().iter().map(|(name, pool)| (name, &pool.spec.template.spec.node_class_ref));
        let mut claims = inventory.claims().iter().map(|(name, claim)| (name, &claim.object.spec.node_class_ref));
        let pools = Some(pools.filter_map(describe).join(", ")).filter(|pools| !pools.is_empty());
        pools.or_else(|| claims.find_map(describe)).unwrap_or_default()
    }

    fn allow_adoption(&self, is_allowed: bool) {
        if std::mem::replace(&mut self.context.state.lock().may_adopt, is_allowed) != is_allowed {
            lifecycle::start(self.context);
        }
    }

    /// One try at both Leases. Returns who is in the way.
    async fn round(&mut self) -> Result<Option<String>, Error> {
        let (context, asked, foreign) = (self.context, Instant::now(), self.foreign_pools());
        let (Some([own, shared]), identity) = (&mut self.seats, &self.identity) else { return Ok(None) };
        if context.has_groups() {
            let rival = shared.contend(context, identity, true).await?;
            context.cluster.mandate.set(Some(if rival.is_none() { asked + MANDATE } else { asked }));
            return Ok(rival);
        }
        let is_leader = own.is_ours;
        let mut contend_shared = async |may_take| {
            if context.settings.lease.as_ref().is_some_and(|lease| lease.namespace.is_none()) {
                shared.follow(context, identity).await?;
            }
            shared.contend(context, identity, may_take).await
        };
        // A leader renews both at once. Any other takes Karpenter's only after its own.
        let (mut rival, of_shared) = if is_leader && foreign.is_empty() {
            let (rival, of_shared) = tokio::join!(own.contend(context, identity, true), contend_shared(true));
            (rival?, Some(of_shared))
        } else {
            let rival = own.contend(context, identity, true).await?;
            let of_shared = if foreign.is_empty() { Some(contend_shared(rival.is_none()).await) } else { None };
            (rival, of_shared)
        };
        let refusal = if let Some(of_shared) = of_shared {
            match of_shared {
                Err(error) if error.code() == Some(403) && !shared.is_ours => {
                    format!("it cannot be found or read: {error}")
                }
                holder => {
                    rival = rival.or(holder?);
                    String::new()
                }
            }
        } else {
            format!("Karpenter must keep running for NodeClass kinds that Tonnage does not serve: {foreign}")
        };
        context.cluster.mandate.set(Some(if rival.is_none() { asked + MANDATE } else { asked }));
        self.allow_adoption(rival.is_none() && refusal.is_empty());
        if let Some([_, shared]) = self.seats.as_mut().filter(|_| !refusal.is_empty()) {
            shared.leave(context, &self.identity).await;
        }
        if std::mem::replace(&mut self.refusal, refusal.clone()) != refusal && !refusal.is_empty() {
            tracing::warn!(cause = refusal, "refusing to take Karpenter's lease, so none of its claims is adopted");
        }
        Ok(rival)
    }

    pub async fn win(&mut self) {
        if self.seats.is_none() {
            return self.allow_adoption(self.foreign_pools().is_empty());
        }
        let (mut said, mut is_always_refused) = (String::new(), true);
        for attempt in 1.. {
            let round = self.round().await;
            is_always_refused &= round.as_ref().is_err_and(|error| error.code() == Some(403));
            let obstacle = match round {
                Ok(None) => return,
                Ok(Some(rival)) => rival,
                // A role without Leases still works, as long as nothing shows that it is not alone.
                Err(error)
                    if is_always_refused
                        && attempt == REFUSALS_THAT_COUNT
                        && !self.context.has_groups()
                        && !self.context.settings.needs_lease =>
                {
                    tracing::warn!(%error, "running without leader election, so run one copy; no claim is adopted");
                    self.resign().await;
                    self.seats = None;
                    self.context.cluster.mandate.set(None);
                    return;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot take the leader's lease");
                    error.to_string()
                }
            };
            if std::mem::replace(&mut said, obstacle.clone()) != obstacle {
                tracing::info!(obstacle, "waiting to become the leader");
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns once another has taken over. While the API server is away, writes merely pause.
    pub async fn keep(&mut self) -> String {
        loop {
            tokio::time::sleep(RETRY).await;
            match self.round().await {
                Ok(Some(rival)) => return format!("no longer the leader: {rival}"),
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "cannot renew the leader's lease"),
            }
        }
    }

    pub async fn resign(&mut self) {
        self.context.cluster.mandate.set(Some(Instant::now()));
        for seat in self.seats.iter_mut().flatten().rev() {
            seat.leave(self.context, &self.identity).await;
        }
    }
}

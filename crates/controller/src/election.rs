//! Leader election. A process holds the Lease of each peer whose work it does.
//!
//! For NodePools there are two. Tonnage's own keeps its replicas apart. Karpenter's keeps Karpenter out, and is taken
//! only if Tonnage can serve every pool: otherwise taking it would leave the other pools with no autoscaler. For node
//! groups there is Cluster Autoscaler's, which does both. On AWS Karpenter's is always taken, since the pools
//! of any other kind are not Karpenter's either.

use std::time::Instant;

use itertools::Itertools;
use tonnage_decide::{ApiError, Event};

use crate::context::Context;
use crate::error::Error;
use crate::lease;
use crate::lease::{LeaseLock, REFUSALS_THAT_COUNT};
use crate::settings::{LeaseSettings, OWN_LEASE};

struct PoolLeases {
    tonnage: LeaseLock,
    karpenter: LeaseLock,
    /// Whether Karpenter's is looked for in every namespace.
    searches: bool,
    /// Why Karpenter's is left alone, as last logged.
    refusal: String,
}

pub struct Election<'c> {
    context: &'c Context,
    pools: Option<PoolLeases>,
    groups: Option<LeaseLock>,
}

impl PoolLeases {
    /// Returns who is in the way.
    async fn contend(&mut self, context: &Context) -> Result<Option<String>, ApiError> {
        let is_required = context.settings.replaces_karpenter;
        let foreign = if is_required { String::new() } else { context.lock().foreign_pools().join(", ") };
        let Self { tonnage, karpenter, searches, .. } = self;
        let mut contend_karpenter = async |may_take| {
            if *searches {
                karpenter.follow_namespace().await?;
            }
            karpenter.contend(may_take).await
        };
        // A leader renews both at once. Any other takes Karpenter's only after Tonnage's.
        let (mut rival, of_karpenter) = if tonnage.is_ours && foreign.is_empty() {
            let (rival, of_karpenter) = tokio::join!(tonnage.contend(true), contend_karpenter(true));
            (rival?, Some(of_karpenter))
        } else {
            let rival = tonnage.contend(true).await?;
            let of_karpenter = if foreign.is_empty() { Some(contend_karpenter(rival.is_none()).await) } else { None };
            (rival, of_karpenter)
        };
        let refusal = match of_karpenter {
            None => format!("Karpenter must keep running for NodeClass kinds that Tonnage does not serve: {foreign}"),
            Some(Err(error)) if error.code() == Some(403) && !karpenter.is_ours && !is_required => {
                format!("it cannot be found or read: {error}")
            }
            Some(holder) => {
                rival = rival.or(holder?);
                String::new()
            }
        };
        context.handle(Event::AdoptionAllowed(rival.is_none() && refusal.is_empty()));
        if !refusal.is_empty() {
            karpenter.release_if_ours().await;
            if refusal != self.refusal {
                tracing::warn!(cause = refusal, "refusing to take Karpenter's lease, so none of its claims is adopted");
            }
        }
        self.refusal = refusal;
        Ok(rival)
    }
}

impl<'c> Election<'c> {
    pub fn new(context: &'c Context) -> Self {
        let identity = lease::new_identity(&context.settings.host);
        let lock =
            |name: &str, lease: &LeaseSettings| LeaseLock::new(context, &identity, name, lease.namespace_or_home());
        let pools = context.settings.pool_lease.as_ref().map(|lease| PoolLeases {
            tonnage: lock(OWN_LEASE, lease),
            karpenter: lock(&lease.name, lease),
            searches: lease.namespace.is_none(),
            refusal: String::new(),
        });
        Self { context, pools, groups: context.settings.group_lease.as_ref().map(|lease| lock(&lease.name, lease)) }
    }

    /// One try at every Lease, always in one order, so that two replicas do not each get some. Returns who is in the way.
    async fn round(&mut self) -> Result<Option<String>, ApiError> {
        if self.pools.is_none() && self.groups.is_none() {
            return Ok(None);
        }
        let (asked, mut rival) = (Instant::now(), None);
        if let Some(pools) = &mut self.pools {
            rival = pools.contend(self.context).await?;
        }
        if let Some(groups) = self.groups.as_mut().filter(|_| rival.is_none()) {
            rival = groups.contend(true).await?;
        }
        self.context.lead_until(Some(if rival.is_none() {
            asked + self.context.settings.lease_timing.renew_deadline
        } else {
            asked
        }));
        Ok(rival)
    }

    pub async fn win(&mut self) {
        let context = self.context;
        if self.pools.is_none() && self.groups.is_none() {
            let may_adopt = context.settings.replaces_karpenter || context.lock().foreign_pools().is_empty();
            context.handle(Event::AdoptionAllowed(may_adopt));
            return context.lead_until(None);
        }
        // A role without Leases still works, as long as nothing shows that it is not alone.
        let (mut said, mut may_go_without) = (
            String::new(),
            self.groups.is_none() && !context.settings.needs_lease && !context.settings.replaces_karpenter,
        );
        for attempt in 1.. {
            let round = self.round().await;
            may_go_without &= round.as_ref().is_err_and(|error| error.code() == Some(403));
            let obstacle = match round {
                Ok(None) => return,
                Ok(Some(rival)) => rival,
                Err(error) if may_go_without && attempt == REFUSALS_THAT_COUNT => {
                    tracing::warn!(%error, "running without leader election, so run one copy; no claim is adopted");
                    self.resign().await;
                    self.pools = None;
                    return context.lead_until(None);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot take the leader's lease");
                    error.to_string()
                }
            };
            if obstacle != said {
                tracing::info!(obstacle, "waiting to become the leader");
            }
            said = obstacle;
            tokio::time::sleep(context.settings.lease_timing.retry_period).await;
        }
    }

    /// Returns once another has taken over. While the API server is away, writes merely pause.
    pub async fn keep(&mut self) -> Error {
        loop {
            tokio::time::sleep(self.context.settings.lease_timing.retry_period).await;
            match self.round().await {
                Ok(Some(rival)) => return Error::LeaseLost(rival),
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "cannot renew the leader's lease"),
            }
        }
    }

    pub async fn resign(&mut self) {
        self.context.lead_until(Some(Instant::now()));
        let of_pools = self.pools.iter_mut().flat_map(|pools| [&mut pools.karpenter, &mut pools.tonnage]);
        for lease in self.groups.iter_mut().chain(of_pools).collect_vec() {
            lease.release_if_ours().await;
        }
    }
}

//! Decides as the leader would, takes no Lease, and only says what it would do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_model::{Name, Plan, Pool, Price};
use tonnage_state::{ClaimRecord, ClusterState, Host};
use tonnage_vertical::{Attempts, propose};

use crate::{Context, Part, Supplier, disruption, groups, provision, requests};

/// In a large cluster, it takes no more than this share of the time.
const IDLE_FOR_EACH_BUSY: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const NAMES_IN_LOG: usize = 10;

#[derive(Default, PartialEq)]
struct Outlook {
    /// For pending pods, and in place of the nodes that go.
    launched: Purchases,
    replacements: Purchases,
    /// By reason.
    unplaced: BTreeMap<String, u32>,
    removed: BTreeMap<Name, Price>,
    evictions: usize,
    resized: usize,
}

/// By pool or group, and type: how many, and their price.
#[derive(Default, PartialEq)]
struct Purchases(BTreeMap<(Name, Name), (usize, f64)>);

impl Purchases {
    fn add(&mut self, context: &Context, pools: &[Pool], plan: &Plan) {
        let of_groups = &context.state.lock().inventory.group_prices;
        for node in &plan.new_nodes {
            let pool = &pools[node.pool].name;
            let (count, price) = self.0.entry((pool.clone(), node.launch.instance_type.clone())).or_default();
            // The solver's price for a group has the expanders' ranks in it.
            (*count, *price) = (*count + 1, *price + of_groups.get(pool).unwrap_or(&node.launch.price).dollars());
        }
    }

    fn total(&self) -> (usize, f64) {
        self.0.values().fold((0, 0.0), |(all, sum), (count, price)| (all + count, sum + price))
    }

    fn words(&self) -> String {
        self.0.iter().map(|((pool, kind), (count, _))| format!("{count} {kind} in {pool}")).join(", ")
    }
}

/// A leader does this as it tends each machine.
fn take_ready_members_as_started(inventory: &mut ClusterState) {
    let is_due = |claim: &&ClaimRecord| {
        !claim.has_reached("Initialized") && inventory.nodes_of(claim).any(|node| node.is_ready == Some(true))
    };
    for name in inventory.claims().values().filter(is_due).map(|claim| claim.name.clone()).collect_vec() {
        inventory.edit_member(&name, |claim| {
            let conditions = &mut claim.object.status.get_or_insert_default().conditions;
            ["Registered", "Initialized"]
                .into_iter()
                .for_each(|reached| conditions.set_true(reached, jiff::Timestamp::now()));
        });
    }
}

impl Outlook {
    async fn add_launches(&mut self, context: &Context) -> Option<()> {
        let (view, is_priced) = {
            let state = &mut *context.state.lock();
            let (market, _, is_priced) = provision::market(context, state, true);
            let mut view =
                state.inventory.view(provision::pending(context), market.snapshot.pools, context.settings.policy);
            view.snapshot.quotas = market.snapshot.quotas;
            (view, is_priced)
        };
        let (view, mut plan) = provision::plan(context, view, context.has_groups().then_some(is_priced)).await?;
        let more = if context.has_groups() { groups::plan_across_zones(context, &view, &mut plan).await } else { None };
        for (view, plan) in [(view, plan)].into_iter().chain(more) {
            self.launched.add(context, &view.snapshot.pools, &plan);
            plan.unplaced.into_iter().for_each(|left| *self.unplaced.entry(left.reason).or_default() += left.count);
        }
        Some(())
    }

    async fn add_moves(&mut self, context: &Context) -> Option<()> {
        let (survey, _) = disruption::survey(context, &mut context.state.lock());
        let forecast = tokio::task::spawn_blocking(move || (tonnage_solver::forecast(&survey.review).0, survey));
        let (waves, tonnage_state::Survey { review, .. }) = forecast.await.ok()?;
        for planned in waves.iter().flatten() {
            let removed = planned.removed.iter().map(|at| &review.candidates[*at]);
            self.removed.extend(removed.map(|own| (review.snapshot.nodes[own.node].name.clone(), own.price)));
            self.evictions += planned.demands.iter().map(|demand| demand.count as usize).sum::<usize>();
            self.replacements.add(context, &review.snapshot.pools, &planned.plan);
        }
        Some(())
    }

    async fn add_unneeded(&mut self, context: &Context) {
        groups::find_unneeded(context).await;
        let state = context.state.lock();
        for claim in state.groups.findings.unneeded.keys() {
            let (Some(claim), Some(node)) = state.inventory.parts_of(&Host::Claim(claim.clone())) else { continue };
            let price = claim.group().and_then(|group| state.inventory.group_prices.get(group));
            self.removed.insert(node.name.clone(), price.copied().unwrap_or_default());
            self.evictions += state.inventory.pods_on(&node.name).filter(|(_, pod)| pod.comes_back()).count();
        }
    }

    /// `None` if the solver has failed.
    async fn now(context: &Context) -> Option<Self> {
        let (mut outlook, settings) = (Self::default(), &context.settings);
        context.has_groups().then(|| take_ready_members_as_started(&mut context.state.lock().inventory));
        if context.has_nodes() {
            outlook.add_launches(context).await?;
            outlook.add_moves(context).await?;
        }
        if context.has_groups() && settings.groups.scale_down_enabled {
            outlook.add_unneeded(context).await;
        }
        if settings.vertical.runs(Part::Updater) {
            let (inventory, rules) = (&context.state.lock().inventory, &settings.vertical.updates);
            let due = |siblings| propose(siblings, inventory, rules, &Attempts::default(), Timestamp::now()).len();
            outlook.resized = inventory.controller_pods().values().map(due).sum();
        }
        Some(outlook)
    }

    fn report(&self, context: &Context) {
        let ((launched, price), (replacements, replacing)) = (self.launched.total(), self.replacements.total());
        let saving = self.removed.values().copied().sum::<Price>().dollars() - replacing;
        let is_priced = !context.has_groups() || context.state.lock().groups.is_priced;
        let known = |dollars: f64| is_priced.then(|| (dollars * 1e6).round() / 1e6);
        if launched > 0 {
            tracing::info!(nodes = self.launched.words(), price_per_hour = known(price), "would launch nodes");
        }
        if !self.removed.is_empty() {
            tracing::info!(
                count = self.removed.len(),
                nodes = self.removed.keys().take(NAMES_IN_LOG).join(", "),
                replacements = self.replacements.words(),
                evictions = self.evictions,
                saving_per_hour = known(saving),
                "would remove nodes"
            );
        }
        for (reason, pods) in self.unplaced.iter().take(NAMES_IN_LOG) {
            tracing::info!(pods, reason, "would leave pods pending");
        }
        (self.resized > 0).then(|| tracing::info!(pods = self.resized, "would resize pods"));
        (*self == Self::default()).then(|| tracing::info!("would change nothing"));

        let metrics = &context.metrics.dry_run;
        let unplaced = self.unplaced.values().sum::<u32>() as usize;
        for (gauge, action, value) in [
            (&metrics.nodes, "launch", Some((launched + replacements) as f64)),
            (&metrics.nodes, "remove", Some(self.removed.len() as f64)),
            (&metrics.pods, "evict", Some(self.evictions as f64)),
            (&metrics.pods, "resize", Some(self.resized as f64)),
            (&metrics.pods, "leave_pending", Some(unplaced as f64)),
            (&metrics.dollars, "spend", known(price)),
            (&metrics.dollars, "save", known(saving)),
        ] {
            value.inspect(|value| gauge.with_label_values(&[action]).set(*value));
        }
    }
}

async fn look_on(context: &Context) -> String {
    let mut last = None;
    loop {
        let started = Instant::now();
        let is_whole = requests::knows_all_machines(context, &context.state.lock());
        if is_whole && let Some(outlook) = Outlook::now(context).await.filter(|now| last.as_ref() != Some(now)) {
            last.insert(outlook).report(context);
        }
        let pause = context.settings.batch_max.max(SHORTEST_PAUSE);
        tokio::time::sleep(pause.max(started.elapsed() * IDLE_FOR_EACH_BUSY)).await;
    }
}

pub async fn run(context: &Arc<Context>) -> String {
    tracing::info!("this is a dry run, which writes nothing");
    context.may_bind.store(context.settings.binds_pods, Ordering::Relaxed);
    context.state.lock().inventory.set_admitting(!context.settings.vertical.parts.is_empty());
    let Supplier::Groups(provider, _) = &context.provider else { return look_on(context).await };
    tokio::select! {
        reason = groups::scan(context.clone(), provider.clone()) => reason,
        reason = look_on(context) => reason,
    }
}

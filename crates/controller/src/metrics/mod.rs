//! Prometheus metrics, under Karpenter's names so that dashboards carry over.

mod cluster_state;
mod disruption;
mod dry_run;
mod groups;
mod objects;
mod requests;
mod vertical;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use disruption::move_kind;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};
use tonnage_api::crd::Conditions;
use tonnage_model::{Operator, Plan, Shape, keys};
use tonnage_state::{PodRecord, View};

use crate::{Context, Settings, Supplier};

type Result<T, E = prometheus::Error> = std::result::Result<T, E>;

const SECONDS: [f64; 18] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0];
const PROVISIONER: &str = "provisioner";
const NO_LABELS: &[&str] = &[];

#[derive(Clone)]
pub struct Metric {
    pub name: String,
    pub kind: &'static str,
    pub help: String,
    pub labels: Vec<String>,
}

/// Declares metrics in one registry.
#[derive(Default)]
struct Family {
    registry: Registry,
    declared: Mutex<Vec<Metric>>,
}

impl Family {
    fn add<C: Collector + Clone + 'static>(&self, kind: &'static str, collector: C) -> Result<C> {
        self.declared.lock().extend(collector.desc().into_iter().map(|own| Metric {
            name: own.fq_name.clone(),
            kind,
            help: own.help.clone(),
            labels: own.variable_labels.clone(),
        }));
        self.registry.register(Box::new(collector.clone())).map(|()| collector)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add("counter", IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.add("gauge", GaugeVec::new(Opts::new(name, help), labels)?)
    }

    fn seconds(&self, name: &str, help: &str, labels: &[&str]) -> Result<HistogramVec> {
        self.add("histogram", HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels)?)
    }
}

/// The metrics that count what has happened. Those that describe the cluster are computed at each scrape.
pub struct Metrics {
    all: Family,
    pub claims_created: IntCounterVec,
    pub disruption: disruption::Disruption,
    pub dry_run: dry_run::DryRun,
    pub groups: groups::Groups,
    pub requests: requests::Requests,
    pub vertical: vertical::Vertical,
    pub nodes_created: IntCounterVec,
    pub pods_bound: IntCounterVec,
    scheduling: HistogramVec,
    unschedulable: GaugeVec,
    ignored: GaugeVec,
    pending_by_zone: GaugeVec,
    pod_decision: HistogramVec,
    /// Counted from the pod's creation, and from the decision on it.
    pod_binding: [HistogramVec; 2],
    pod_startup: [HistogramVec; 2],
    provider_calls: HistogramVec,
    provider_errors: IntCounterVec,
    transitions: BTreeMap<&'static str, (IntCounterVec, HistogramVec)>,
}

fn seconds_since(time: Timestamp) -> f64 {
    Timestamp::now().duration_since(time).as_secs_f64().max(0.0)
}

/// The one zone that a pod's own rules and volumes leave it, or `flexible`.
fn effective_zone(shape: &Shape) -> &str {
    let rules = &shape.node_rules;
    let lone_terms = rules.volume_terms.iter().chain([&rules.terms]).filter(|terms| terms.len() == 1).flatten();
    let mut on_zone =
        lone_terms.chain([&rules.selector]).flat_map(|term| &term.0).filter(|rule| rule.key == keys::ZONE);
    let pinned = on_zone.find_map(|rule| match &rule.operator {
        Operator::In(zones) if zones.len() == 1 => Some(zones[0].as_str()),
        _ => None,
    });
    pinned.unwrap_or("flexible")
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let all = Family::default();
        let counter = |name: &str, help, labels| all.counter(&format!("karpenter_{name}_total"), help, labels);
        let gauge = |name: &str, help, labels| all.gauge(&format!("karpenter_{name}"), help, labels);
        let seconds =
            |name: &str, help, labels| all.seconds(&format!("karpenter_{name}_duration_seconds"), help, labels);
        let build = gauge("build_info", "The running version.", &["version", "goversion", "goarch", "commit"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION"), "", std::env::consts::ARCH, ""]).set(1.0);
        let transitions = ["nodeclaim", "nodepool"].map(|kind| {
            let name = format!("operator_{kind}_status_condition_transition");
            let count = all.counter(
                &format!("{name}s_total"),
                "Changes of a condition's status.",
                &["type", "status", "reason"],
            )?;
            Ok((
                kind,
                (
                    count,
                    all.seconds(&format!("{name}_seconds"), "How long the status before lasted.", &["type", "status"])?,
                ),
            ))
        });
        Ok(Self {
            claims_created: counter(
                "nodeclaims_created",
                "Claims created.",
                &["reason", "nodepool", "min_values_relaxed"],
            )?,
            disruption: disruption::Disruption::new(&all)?,
            dry_run: dry_run::DryRun::new(&all)?,
            groups: groups::Groups::new(&all)?,
            requests: requests::Requests::new(&all)?,
            vertical: vertical::Vertical::new(&all)?,
            nodes_created: counter("nodes_created", "Nodes registered.", &["nodepool", "zone"])?,
            pods_bound: all.counter(
                "tonnage_pods_bound_total",
                "Pods that Tonnage bound to their planned node.",
                &[],
            )?,
            scheduling: seconds("scheduler_scheduling", "Time to snapshot, solve and check.", &["controller"])?,
            unschedulable: gauge(
                "scheduler_unschedulable_pods_count",
                "Pods left out of the last plan.",
                &["controller"],
            )?,
            ignored: gauge("scheduler_ignored_pods_count", "Pending pods that no new node can serve.", &[])?,
            pending_by_zone: gauge(
                "scheduler_pending_pods_by_effective_zone_count",
                "Pods in the last plan, by the zone that they are tied to.",
                &["controller", "zone"],
            )?,
            pod_decision: seconds("pods_scheduling_decision", "From a pod's creation to its first nomination.", &[])?,
            pod_binding: [
                seconds("pods_bound", "From a pod's creation to its binding.", &[])?,
                seconds("pods_provisioning_bound", "From a pod's first nomination to its binding.", &[])?,
            ],
            pod_startup: [
                seconds("pods_startup", "From a pod's creation until it runs.", &[])?,
                seconds("pods_provisioning_startup", "From a pod's first nomination until it runs.", &[])?,
            ],
            provider_calls: seconds("cloudprovider", "Calls to the provider.", &["controller", "method", "provider"])?,
            provider_errors: counter(
                "cloudprovider_errors",
                "Those that failed.",
                &["controller", "method", "provider", "error"],
            )?,
            transitions: transitions.into_iter().collect::<Result<_>>()?,
            all,
        })
    }

    /// `took` is `None` if there was nothing to solve.
    pub fn planned(&self, view: &View, plan: &Plan, took: Option<Duration>) {
        took.inspect(|took| self.scheduling.with_label_values(&[PROVISIONER]).observe(took.as_secs_f64()));
        self.ignored.with_label_values(NO_LABELS).set(view.ignored.len() as f64);
        self.unschedulable
            .with_label_values(&[PROVISIONER])
            .set(plan.unplaced.iter().map(|left| f64::from(left.count)).fold(0.0, |a, b| a + b));
        self.pending_by_zone.reset();
        for demand in &view.snapshot.demands {
            self.pending_by_zone
                .with_label_values(&[PROVISIONER, effective_zone(&demand.shape)])
                .add(demand.count.into());
        }
    }

    pub fn pod_decided(&self, pod: &PodRecord) {
        self.pod_decision.with_label_values(NO_LABELS).observe(seconds_since(pod.created));
    }

    fn observe([since_creation, since_decision]: &[HistogramVec; 2], pod: &PodRecord, decided: Option<Instant>) {
        since_creation.with_label_values(NO_LABELS).observe(seconds_since(pod.created));
        decided.inspect(|at| since_decision.with_label_values(NO_LABELS).observe(at.elapsed().as_secs_f64()));
    }

    pub fn pod_bound(&self, pod: &PodRecord, decided: Option<Instant>) {
        Self::observe(&self.pod_binding, pod, decided);
    }

    pub fn pod_changed(&self, before: &PodRecord, after: &PodRecord, decided: Option<Instant>) {
        if before.node.is_none() && after.node.is_some() {
            self.pod_bound(after, decided);
        }
        if !before.is_running && after.is_running {
            Self::observe(&self.pod_startup, after, decided);
        }
    }

    pub fn conditions_changed(&self, kind: &str, before: Option<&Conditions>, after: &Conditions) {
        let (count, lasted) = &self.transitions[kind];
        for new in &after.0 {
            let old = before.and_then(|before| before.get(&new.r#type));
            if old.is_none_or(|old| old.status != new.status) {
                count.with_label_values(&[&new.r#type, &new.status, &new.reason]).inc();
                old.inspect(|old| {
                    lasted
                        .with_label_values(&[&old.r#type, &old.status])
                        .observe(seconds_since(old.last_transition_time.0))
                });
            }
        }
    }

    pub async fn time_provider<T>(
        &self,
        provider: &str,
        method: &str,
        call: impl Future<Output = Result<T, tonnage_provider::Error>>,
    ) -> Result<T, tonnage_provider::Error> {
        let timer = self.provider_calls.with_label_values(&["nodeclaim.lifecycle", method, provider]).start_timer();
        let result = call.await;
        timer.observe_duration();
        if let Err(error) = &result {
            let kind =
                if matches!(error, tonnage_provider::Error::OutOfStock) { "InsufficientCapacityError" } else { "" };
            self.provider_errors.with_label_values(&["nodeclaim.lifecycle", method, provider, kind]).inc();
        }
        result
    }
}

type Describe = fn(&Context, &Family) -> Result<()>;

/// What is computed at each scrape, and whether this process has it.
fn describers(context: &Context) -> [(Describe, bool); 5] {
    [
        (cluster_state::describe_process, true),
        (cluster_state::describe, context.has_nodes()),
        (vertical::describe, !context.settings.vertical.parts.is_empty()),
        (groups::describe, context.has_groups()),
        (requests::describe, context.settings.requests.is_enabled),
    ]
}

/// The text, in parts that are made as they are asked for.
pub fn render(context: Arc<Context>) -> Result<impl Iterator<Item = String>> {
    let current = Family::default();
    describers(&context)
        .iter()
        .filter(|(_, is_on)| *is_on)
        .try_for_each(|(describe, _)| describe(&context, &current))?;
    let families = [context.metrics.all.registry.gather(), current.registry.gather()].concat();
    let has_objects = context.has_nodes() && context.settings.reports_cluster_state;
    let of_objects = if has_objects { objects::all(&context) } else { Vec::new() };
    let rest = of_objects.into_iter().flat_map(move |gauge| gauge.pages(context.clone()));
    Ok([TextEncoder::new().encode_to_string(&families)?].into_iter().chain(rest))
}

/// Every metric that any settings have, by name. Needs a runtime, and no cluster.
pub fn all_metrics(settings: Settings) -> Result<Vec<Metric>, String> {
    let nowhere = tower::service_fn(async |_| Err::<http::Response<kube::client::Body>, _>("there is no cluster"));
    let (context, current) =
        (Context::new(kube::Client::new(nowhere, ""), Supplier::Nothing, settings)?, Family::default());
    describers(&context)
        .iter()
        .try_for_each(|(describe, _)| describe(&context, &current))
        .map_err(|e| e.to_string())?;
    let mut all = [&context.metrics.all, &current].map(|family| std::mem::take(&mut *family.declared.lock())).concat();
    all.extend(objects::all(&context).into_iter().map(|gauge| gauge.metric));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

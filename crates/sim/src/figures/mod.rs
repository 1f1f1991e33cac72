//! Measures price, pods, nodes and evictions as the cluster changes.

mod bill;
mod floor;
mod report;
mod series;

use std::collections::{BTreeMap, BTreeSet};

use crate::store::OwnerKind;
pub use bill::BillMeter;
pub use floor::Floor;
pub use report::{Figures, Moves, Outages, Period};
use rustc_hash::FxHashMap;
use series::{Gauge, Hourly, PERIODS, period_of, period_start};
use tonnage_decide::metric::{self, Sample};
use tonnage_model::{Name, Price};

use crate::cloud::{MachineEvent, MachineSpec};
use crate::store::{Change, Owner, OwnerId, Owners, Pod};
use crate::time::Time;

#[derive(Default)]
struct WorkloadCounts {
    wanted: u32,
    serving: u32,
    /// Its bound pods on each node.
    nodes: BTreeMap<Name, u32>,
    bound: u32,
}

impl WorkloadCounts {
    /// Whether it has several bound pods, and whether those are on one node.
    fn exposure(&self) -> [i32; 2] {
        [self.bound > 1, self.bound > 1 && self.nodes.len() == 1].map(i32::from)
    }
}

pub struct Meter {
    end: Time,
    floor: Option<Floor>,
    has_bill_floor: bool,
    bill: BillMeter,
    machines: FxHashMap<Name, MachineSpec>,
    on_demand: Hourly,
    workloads: FxHashMap<OwnerId, WorkloadCounts>,
    /// The sums of [`WorkloadCounts::exposure`].
    exposure: [i32; 2],
    /// In billionths of a dollar, which add up exactly.
    price: Gauge,
    pods: Gauge,
    pending_pods: Gauge,
    nodes: Gauge,
    has_replicated_workloads: Gauge,
    on_one_node: Gauge,
    /// For each period, as is the next.
    launched: Vec<u64>,
    evictions: Vec<u64>,
    outages: Outages,
    stopped_workloads: BTreeSet<String>,
    moves: Moves,
    /// The millicores of Jobs' running pods.
    job_cpu: Gauge,
    /// In millicore-seconds.
    lost_work: f64,
}

impl Meter {
    pub fn new(end: Time, floor: Option<Floor>, bill: BillMeter) -> Self {
        Self {
            end,
            floor,
            has_bill_floor: !bill.has_expiries(),
            bill,
            machines: FxHashMap::default(),
            on_demand: Hourly::default(),
            workloads: FxHashMap::default(),
            exposure: [0; 2],
            price: Gauge::new(end),
            pods: Gauge::new(end),
            pending_pods: Gauge::new(end),
            nodes: Gauge::new(end),
            has_replicated_workloads: Gauge::new(end),
            on_one_node: Gauge::new(end),
            launched: vec![0; PERIODS],
            evictions: vec![0; PERIODS],
            outages: Outages::default(),
            stopped_workloads: BTreeSet::new(),
            moves: Moves::default(),
            job_cpu: Gauge::new(end),
            lost_work: 0.0,
        }
    }

    pub fn note_machine(&mut self, event: &MachineEvent) {
        if let MachineEvent::Launched(machine) = event {
            self.machines.insert(machine.name.clone(), machine.spec.clone());
        }
    }

    pub fn note(&mut self, now: Time, change: &Change) {
        match change {
            _ if now > self.end => {}
            Change::Node { before: None, after: Some(node) } => {
                self.launched[period_of(self.end, now)] += 1;
                self.count_node(now, &node.name, 1.0);
                self.bill.note_node(now, &node.name, self.machines.get(&node.name).cloned());
            }
            Change::Node { before: Some(node), after: None } => {
                self.count_node(now, &node.name, -1.0);
                self.bill.note_node(now, &node.name, None);
                self.machines.remove(&node.name);
            }
            Change::Pod { before, after } => {
                for (pod, sign) in [(before, -1), (after, 1)] {
                    if let Some(pod) = pod {
                        self.bill.note_pod(now, pod, sign);
                    }
                    if let Some(pod) = pod.as_ref().filter(|pod| !pod.is_daemon() && !pod.is_terminating()) {
                        self.count_pod(now, pod, sign);
                    }
                }
            }
            Change::Owner { before, after } => self.note_owner(now, before.as_deref(), after.as_deref()),
            _ => {}
        }
    }

    fn count_node(&mut self, now: Time, name: &Name, sign: f64) {
        let spec = self.machines.get(name);
        let price = spec.map_or(Price::default(), |spec| spec.price);
        let is_on_demand = spec.is_some_and(|spec| spec.labels.capacity_type() == "on-demand");
        self.nodes.add(now, sign);
        self.price.add(now, sign * price.0 as f64);
        self.on_demand.add(now, if is_on_demand { sign * price.0 as f64 } else { 0.0 });
    }

    fn count_pod(&mut self, now: Time, pod: &Pod, sign: i32) {
        self.pods.add(now, sign.into());
        let Some(node) = &pod.node else { return self.pending_pods.add(now, sign.into()) };
        if pod.owner_kind == OwnerKind::Job && pod.started.is_some() {
            self.job_cpu.add(now, f64::from(sign) * cpu(pod));
        }
        let counts = self.workloads.entry(pod.workload).or_default();
        counts.serving = counts.serving.saturating_add_signed(if pod.is_serving() { sign } else { 0 });
        if pod.owner_kind == OwnerKind::Job {
            return;
        }
        let before = counts.exposure();
        counts.bound = counts.bound.saturating_add_signed(sign);
        let on_node = counts.nodes.entry(node.clone()).or_default();
        *on_node = on_node.saturating_add_signed(sign);
        if *on_node == 0 {
            counts.nodes.remove(node);
        }
        let after = counts.exposure();
        self.exposure = [0, 1].map(|index| self.exposure[index] + after[index] - before[index]);
        let [replicated, on_one_node] = self.exposure.map(f64::from);
        self.has_replicated_workloads.set(now, replicated.min(1.0));
        self.on_one_node.set(now, on_one_node / replicated.max(1.0));
    }

    fn note_owner(&mut self, now: Time, before: Option<&Owner>, after: Option<&Owner>) {
        let Some(owner) = after.or(before).filter(|owner| owner.is_demand()) else { return };
        let [old, new] = [before, after].map(|owner| owner.map_or(0, |owner| owner.replicas));
        if old != new {
            let counts = self.workloads.entry(owner.workload).or_default();
            counts.wanted = counts.wanted + new - old;
            if let Some(floor) = &mut self.floor {
                floor.note(now, owner.workload, counts.wanted);
            }
        }
    }

    /// For a pod that the autoscaler has evicted or deleted, before that change is noted.
    pub fn note_eviction(&mut self, now: Time, pod: &Pod, owners: &Owners) {
        if now > self.end || pod.is_daemon() || pod.is_terminating() {
            return;
        }
        self.evictions[period_of(self.end, now)] += 1;
        if pod.owner_kind == OwnerKind::Job {
            self.lost_work += cpu(pod) * (now - pod.started.unwrap_or(now)).as_secs_f64();
            return;
        }
        match self.workloads.get(&pod.workload).filter(|counts| pod.is_serving() && counts.serving == 1) {
            Some(counts) if counts.wanted > 1 => self.outages.replicated += 1,
            Some(_) => {
                self.outages.single += 1;
                self.stopped_workloads.extend(owners.get(pod.workload).map(|it| format!("{}/{}", it.kind, it.key)));
            }
            None => {}
        }
    }

    pub fn note_sample(&mut self, now: Time, Sample { metric, labels, .. }: &Sample) {
        if now <= self.end && labels.first().is_some_and(|decision| decision == "replace") {
            self.moves.launching += u64::from(std::ptr::eq(*metric, &metric::DECISIONS));
            self.moves.rolled_back += u64::from(std::ptr::eq(*metric, &metric::ROLLBACKS));
        }
    }

    /// This makes the plans for the floor, which takes a while.
    pub fn finish(self) -> Figures {
        let (seconds, final_price) = (self.end.as_secs_f64(), self.price.value());
        let [floor, bill_floor] =
            self.floor.map_or_else(|| [self.end; 2].map(Gauge::new), |floor| floor.over_time(self.end));
        let (mean_bill, commitments) = self.bill.finish();
        let ((price_area, prices), (floor_area, floors)) = (self.price.finish(), floor.finish());
        let ((_, pods), (_, nodes)) = (self.pods.finish(), self.nodes.finish());
        let (pending_pod_seconds, pending_pods) = self.pending_pods.finish();
        let ((exposed_seconds, _), (replicated_seconds, _)) =
            (self.on_one_node.finish(), self.has_replicated_workloads.finish());
        let dollars = |billionths: f64| rounded(billionths / 1e9);
        let period = |index: usize| Period {
            seconds: rounded(period_start(self.end, index).as_secs_f64()),
            price_per_hour: dollars(prices[index]),
            floor_per_hour: dollars(floors[index]),
            pods: rounded(pods[index]),
            pending_pods: rounded(pending_pods[index]),
            nodes: rounded(nodes[index]),
            launched: self.launched[index],
            evictions: self.evictions[index],
        };
        Figures {
            seconds,
            mean_price_per_hour: dollars(price_area / seconds),
            mean_floor_per_hour: dollars(floor_area / seconds),
            mean_bill_per_hour: dollars(mean_bill),
            mean_bill_floor_per_hour: self.has_bill_floor.then(|| dollars(bill_floor.finish().0 / seconds)),
            commitments,
            final_price_per_hour: dollars(final_price),
            cost: dollars(price_area / 3600.0),
            launched: self.launched.iter().sum(),
            evictions: self.evictions.iter().sum(),
            outages: self.outages,
            stopped_workloads: self.stopped_workloads,
            moves: self.moves,
            lost_work: rounded(self.lost_work / self.job_cpu.finish().0.max(1.0)),
            pending_pod_seconds: rounded(pending_pod_seconds),
            on_one_node: if replicated_seconds > 0.0 { rounded(exposed_seconds / replicated_seconds) } else { 0.0 },
            periods: (0..PERIODS).map(period).collect(),
            on_demand_costs: self.on_demand.finish(self.end).into_iter().map(dollars).collect(),
        }
    }
}

/// A pod that asks for none still does some work.
fn cpu(pod: &Pod) -> f64 {
    pod.template.shape.requests.get(tonnage_model::keys::CPU).max(1) as f64
}

/// To six decimals, and never a negative zero.
fn rounded(number: f64) -> f64 {
    (number * 1e6).round() / 1e6 + 0.0
}

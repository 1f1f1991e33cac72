//! The simulated cluster by itself, with no autoscaler. Its nodes are those of groups at their minimum.

mod api;
mod controllers;
mod safety;
mod scheduler;
mod timelines;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_model::{Name, Resources, keys};

use crate::checks::{Author, Checks, Rule};
use crate::cloud::{MachineSpec, NodeGroup, OnStockOut};
use crate::scenario::Scenario;
use crate::store::Pod;
use crate::timeline::{Event, Timeline};
use crate::world::{Timings, World};

fn yaml(text: &str) -> Value {
    tonnage_manifests::files::parse_one(text).unwrap()
}

fn merged(mut object: Value, patch: &str) -> Value {
    json_patch::merge(&mut object, &yaml(patch));
    object
}

/// `pod` is more of its pods' spec.
fn workload(kind: &str, name: &str, replicas: u32, cpu: &str, pod: &str) -> Value {
    let spec = merged(
        json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}),
        &format!("{{{pod}}}"),
    );
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}})
}

fn deployment(name: &str, replicas: u32, cpu: &str, pod: &str) -> Value {
    workload("Deployment", name, replicas, cpu, pod)
}

fn pod_budget(app: &str, spec: &str) -> Value {
    yaml(&format!(
        "{{kind: PodDisruptionBudget, metadata: {{name: {app}}}, spec: {{selector: {{matchLabels: {{app: {app}}}}}, {spec}}}}}"
    ))
}

fn machine(zone: &str, cores: i64) -> MachineSpec {
    let mut capacity = Resources::default();
    for (resource, amount) in [(keys::CPU, cores * 1000), (keys::MEMORY, cores << 32), (keys::PODS, 110)] {
        capacity.add(resource, amount);
    }
    MachineSpec {
        labels: [(keys::ZONE, zone)].into_iter().collect(),
        allocatable: capacity.clone(),
        capacity,
        ..MachineSpec::default()
    }
}

struct Cluster {
    scenario: Scenario,
    world: World,
    checks: Checks,
}

impl Cluster {
    /// The machines become `node-00001` and so on. By the time it returns, they are Ready and their pods serve.
    fn new(machines: &[MachineSpec], objects: &[Value]) -> Self {
        let groups = machines.iter().enumerate().map(|(number, machine)| NodeGroup {
            name: number.to_string().into(),
            min: 1,
            max: 1,
            machine: machine.clone(),
            on_stock_out: OnStockOut::Refuses,
        });
        let scenario = Scenario::new(objects.to_vec(), groups.collect(), Arc::default());
        let timeline = Timeline { events: Vec::new(), end: Duration::MAX };
        let world = World::new(&scenario, &timeline, Timings::default(), &mut fastrand::Rng::with_seed(1)).unwrap();
        let mut cluster = Self { scenario, world, checks: Checks::new(0) };
        cluster.run(120);
        cluster
    }

    /// Shows the last writes to the components and the checks.
    fn propagate(&mut self, author: Author) {
        let (events, changes) = self.world.propagate().unwrap();
        for event in &events {
            self.checks.note_machine(&self.world, event, author);
        }
        for change in &changes {
            self.checks.note(&self.world, change, author);
        }
    }

    /// `watch` sees the cluster after each step.
    fn run_watching(&mut self, seconds: u64, mut watch: impl FnMut(&Self)) {
        let end = self.world.now() + Duration::from_secs(seconds);
        self.propagate(Author::Cluster);
        while let Some(due) = self.world.next_due().filter(|due| *due <= end) {
            self.world.store.log.now = due;
            self.world.run(None).unwrap();
            self.propagate(Author::Cluster);
            watch(self);
        }
        self.world.store.log.now = end;
    }

    fn run(&mut self, seconds: u64) {
        self.run_watching(seconds, |_| {});
    }

    fn apply(&mut self, name: &str, event: impl FnOnce(usize) -> Event) {
        let position = self.scenario.workloads.iter().position(|workload| workload.key.name == name).unwrap();
        self.world.apply(&event(position)).unwrap();
    }

    fn scale(&mut self, name: &str, count: u32) {
        self.apply(name, |workload| Event::Replicas { workload, count });
        self.run(60);
    }

    fn pods(&self, app: &str) -> Vec<Rc<Pod>> {
        self.world.store.pods.all().filter(|pod| pod.template.shape.labels.text("app") == app).cloned().collect()
    }

    /// How many of the pods are on each node.
    fn placement(&self, app: &str) -> Vec<usize> {
        let on_node = self.pods(app).into_iter().counts_by(|pod| pod.node.clone());
        self.world
            .store
            .objects
            .nodes()
            .keys()
            .map(|node| on_node.get(&Some(node.clone())).copied().unwrap_or(0))
            .collect()
    }

    fn broken_rules(&self) -> Vec<Rule> {
        self.checks.violations.iter().map(|violation| violation.rule).collect()
    }
}

fn node(number: u32) -> Name {
    format!("node-{number:05}").into()
}

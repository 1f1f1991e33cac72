//! A simulated cluster, with what its autoscaler has said.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tonnage_decide::KubeEvent;
use tonnage_decide::metric::Sample;
use tonnage_sim::{Event, Interference, ManualSimulation, NodeGroup, Options, Scenario};
use tonnage_state::Key;

use crate::*;

pub const CATALOG: &str = "name,zones,price:on-demand,capacity:cpu,allocatable:cpu,allocatable:memory,allocatable:pods
small,a b c,0.1,2,2,8Gi,10
medium,a b c,0.19,4,4,16Gi,20
large,a b c,0.5,8,8,32Gi,20";
const STEP: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_hours(1);

type Trouble = Box<dyn Fn(&Action) -> Interference>;

#[derive(Default)]
struct Record {
    events: Vec<KubeEvent>,
    samples: Vec<Sample>,
    group_changes: Vec<String>,
    trouble: Option<Trouble>,
}

pub struct Cluster {
    pub simulation: ManualSimulation,
    scenario: Scenario,
    record: Rc<RefCell<Record>>,
}

/// The kind and key of `Kind/name`, which has no namespace.
fn split(object: &str) -> (&'static str, Key) {
    let (kind, name) = object.split_once('/').unwrap();
    (kind.to_owned().leak(), Key { name: name.into(), ..Key::default() })
}

impl Cluster {
    pub fn new(objects: &[Value]) -> Self {
        Self::with_settings(objects, |_| {})
    }

    pub fn with_settings(objects: &[Value], edit: impl FnOnce(&mut Settings)) -> Self {
        Self::build(CATALOG, objects, Vec::new(), edit)
    }

    pub fn build(catalog: &str, objects: &[Value], groups: Vec<NodeGroup>, edit: impl FnOnce(&mut Settings)) -> Self {
        let catalog = Arc::new(tonnage_manifests::catalog::parse("catalog", catalog).unwrap());
        let mut scenario = Scenario::new(objects.to_vec(), groups, catalog);
        scenario.has_interruptions = true;
        let mut options = Options { skips_floor: true, ..Options::default() };
        options.rightsizing.warm_up = Duration::from_hours(48);
        edit(&mut options.settings);
        let mut simulation = ManualSimulation::new(&scenario, &options).unwrap();
        let record = Rc::new(RefCell::new(Record::default()));
        let shared = record.clone();
        simulation.intercept(move |action| {
            let mut record = shared.borrow_mut();
            match action {
                Action::Record(event) => record.events.push(event.clone()),
                Action::Measure(sample) => record.samples.push(sample.clone()),
                Action::ChangeGroup { group, change, .. } => record.group_changes.push(describe(group, change)),
                _ => {}
            }
            record.trouble.as_ref().map(|trouble| trouble(action)).unwrap_or_default()
        });
        Self { simulation, scenario, record }
    }

    /// Decides what happens to each call from now on.
    pub fn interfere(&mut self, trouble: impl Fn(&Action) -> Interference + 'static) {
        self.record.borrow_mut().trouble = Some(Box::new(trouble));
    }

    #[track_caller]
    fn advance(&mut self, span: Duration) {
        self.simulation.run_for(span).unwrap();
        assert_eq!(self.simulation.violations(), []);
    }

    #[track_caller]
    pub fn run(&mut self, seconds: u64) {
        self.advance(Duration::from_secs(seconds));
    }

    #[track_caller]
    pub fn run_until<T>(&mut self, what: &str, find: impl Fn(&Self) -> Option<T>) -> T {
        let deadline = self.simulation.now() + PATIENCE;
        while self.simulation.now() < deadline {
            if let Some(found) = find(self) {
                return found;
            }
            self.advance(STEP);
        }
        let record = self.record.borrow();
        let events = record.events.iter().map(|event| (event.reason, &event.subject.key.name, &event.message));
        panic!("waited in vain for {what}; the events were {:#?}", events.unique().collect_vec());
    }

    #[track_caller]
    pub fn await_true(&mut self, what: &str, is_true: impl Fn(&Self) -> bool) {
        self.run_until(what, |cluster| is_true(cluster).then_some(()));
    }

    /// Waits until there are just so many pods, all Ready. Returns each as its name and node.
    #[track_caller]
    pub fn await_pods(&mut self, count: usize) -> Vec<(String, String)> {
        self.run_until(&format!("{count} pods to be Ready"), |cluster| {
            let pods = cluster.simulation.pods();
            let is_ready = pods.iter().all(|pod| {
                pod.metadata.deletion_timestamp.is_none()
                    && pod.status.condition("Ready").is_some_and(|ready| ready.status == "True")
            });
            let placed = pods.into_iter().map(|pod| (pod.metadata.name.unwrap(), pod.spec.node_name.to_string()));
            Some(placed.collect_vec()).filter(|pods| is_ready && pods.len() == count)
        })
    }

    /// Waits until the nodes are of these types and open, with no claim left over.
    #[track_caller]
    pub fn await_types(&mut self, types: &str) {
        self.await_true(&format!("the nodes to be {types:?}"), |cluster| {
            ["Node", "NodeClaim"].iter().all(|kind| cluster.labels(kind, INSTANCE_TYPE) == types)
                && cluster.list("Node").iter().all(|node| {
                    items(&node["spec"]["taints"]).iter().all(|taint| taint["effect"] == "PreferNoSchedule")
                })
        });
    }

    /// The message of the first event with this reason and these words.
    #[track_caller]
    pub fn await_event(&mut self, reason: &str, words: &str) -> String {
        self.run_until(&format!("the event {reason} with {words:?}"), |cluster| {
            let record = cluster.record.borrow();
            let found = record.events.iter().find(|event| event.reason == reason && event.message.contains(words));
            found.map(|event| event.message.clone())
        })
    }

    /// The message of the condition with this type, status and reason.
    #[track_caller]
    pub fn await_condition(&mut self, object: &str, wanted: [&str; 3]) -> String {
        self.run_until(&format!("{object} to have {wanted:?}"), |cluster| {
            let object = cluster.get(object)?;
            let is_wanted = |found: &&Value| ["type", "status", "reason"].map(|field| text(&found[field])) == wanted;
            Some(text(&items(&object["status"]["conditions"]).iter().find(is_wanted)?["message"]).to_owned())
        })
    }

    /// The name of the one object of this kind, once there is just one.
    #[track_caller]
    pub fn await_only(&mut self, kind: &str) -> String {
        self.run_until(&format!("exactly one {kind}"), |cluster| cluster.names(kind).into_iter().exactly_one().ok())
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.simulation.objects(kind)
    }

    pub fn get(&self, object: &str) -> Option<Value> {
        let (kind, wanted) = object.split_once('/')?;
        self.list(kind).into_iter().find(|object| name(object) == wanted)
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind).iter().map(|object| name(object).to_owned()).collect()
    }

    /// One label of every object of a kind, sorted.
    pub fn labels(&self, kind: &str, key: &str) -> String {
        self.list(kind).iter().map(|object| label(object, key)).sorted().join(" ")
    }

    /// The sum of a counter's series that have all these label values.
    pub fn count(&self, metric: &str, labels: &[&str]) -> f64 {
        let record = self.record.borrow();
        let samples = record.samples.iter().filter(|sample| sample.metric.name == metric);
        let samples = samples.filter(|sample| labels.iter().all(|label| sample.labels.contains(&(*label).into())));
        samples.map(|sample| sample.value).sum()
    }

    /// How often a histogram has been given a value.
    pub fn samples(&self, metric: &str) -> usize {
        self.record.borrow().samples.iter().filter(|sample| sample.metric.name == metric).count()
    }

    /// Sorted, with each growth as `group+count`.
    pub fn group_changes(&self) -> String {
        self.record.borrow().group_changes.iter().sorted().join(" ")
    }

    pub fn create(&mut self, object: Value) {
        self.simulation.apply(&Event::Create(object)).unwrap();
    }

    pub fn patch(&mut self, object: &str, patch: &str) {
        let (kind, key) = split(object);
        self.simulation.apply(&Event::Patch { kind, key, patch: yaml(patch) }).unwrap();
    }

    pub fn delete(&mut self, object: &str) {
        let (kind, key) = split(object);
        self.simulation.apply(&Event::Delete { kind, key }).unwrap();
    }

    /// `event` is given the workload's position.
    pub fn play(&mut self, name: &str, event: impl FnOnce(usize) -> Event) {
        let workload = (0..).find(|&position| self.scenario.workload(position).1.name == name).unwrap();
        self.simulation.apply(&event(workload)).unwrap();
    }

    pub fn scale(&mut self, name: &str, count: u32) {
        self.play(name, |workload| Event::Replicas { workload, count });
    }

    /// From now on each of its pods uses these millicores and 1 GiB, each for so many hours, and then again.
    pub fn use_cpu(&mut self, name: &str, hours: i64, millicores: &[i64]) {
        let samples =
            (0..).step_by(3600 * hours as usize).zip(millicores.iter().map(|cpu| [*cpu, 1 << 30])).collect_vec();
        let scenario = self.scenario.clone();
        self.play(name, |workload| Event::Usage {
            workload,
            series: Arc::new(tonnage_sim::UsageSeries::new(&samples, &scenario.resources(workload)).unwrap()),
        });
    }

    /// How many of the workload's pods are Ready and are not stopping.
    pub fn serving(&self, app: &str) -> usize {
        let pods = self.simulation.pods().into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let ready = pods.filter(|pod| pod.status.condition("Ready").is_some_and(|ready| ready.status == "True"));
        ready.filter(|pod| tonnage_api::objects::label(&pod.metadata, "app") == Some(app)).count()
    }

    /// Opens the pool to every type, under this budget.
    pub fn open_pool(&mut self, pool: &str, budget: &str) {
        self.patch(&format!("NodePool/{pool}"), &opening(budget));
    }

    pub fn change_template(&mut self, pool: &str) {
        self.patch(&format!("NodePool/{pool}"), SECOND_REVISION);
    }
}

fn describe(group: &str, change: &tonnage_decide::GroupChange) -> String {
    match change {
        tonnage_decide::GroupChange::Grow(count) => format!("{group}+{count}"),
        other => format!("{group}:{other:?}"),
    }
}

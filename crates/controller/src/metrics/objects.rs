//! The gauges that have series for each node, pod or claim. They are written a few objects at a time, since those of
//! a large cluster would take more memory than all the rest, and keep the state locked for seconds.

use std::sync::Arc;

use itertools::Itertools;
use tonnage_api::crd::{Condition, NodeClaim, NodePool};
use tonnage_api::objects::Node;
use tonnage_decide::State;
use tonnage_model::{Name, Resources, keys};
use tonnage_state::{ClusterState, Key, NodeRecord, PodRecord, Role, Stored};

use super::units::{in_units, seconds_since};
use crate::context::Context;
use crate::registry::MetricInfo;

const OBJECTS_AT_ONCE: usize = 100;
const WELL_KNOWN: [&str; 7] =
    [keys::NODE_POOL, keys::CAPACITY_TYPE, keys::ZONE, keys::REGION, keys::ARCH, keys::OS, keys::INSTANCE_TYPE];

/// Takes the values of one series' labels, and its own.
type Sink<'s> = &'s mut dyn FnMut(&[&str], f64);
type Objects = fn(&ClusterState) -> Vec<Key>;
type Reader = Box<dyn Fn(&State, &Key, Sink) + Send + Sync>;

pub struct Gauge {
    pub metric: MetricInfo,
    objects: Objects,
    read: Reader,
}

fn truth(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

impl Gauge {
    fn new(objects: Objects, name: String, help: &str, labels: &[&str], read: Reader) -> Self {
        let labels = labels.iter().map(|label| label.to_string()).collect();
        Self { metric: MetricInfo { name, kind: "gauge", help: help.into(), labels }, objects, read }
    }

    fn lines(&self, state: &State, objects: &[Key]) -> String {
        let mut text = String::new();
        let mut write = |values: &[&str], value: f64| {
            text.push_str(&self.metric.name);
            for (at, (label, value)) in self.metric.labels.iter().zip(values).enumerate() {
                text.extend([if at == 0 { "{" } else { "," }, label, "=\""]);
                for letter in value.chars() {
                    if matches!(letter, '\\' | '"' | '\n') {
                        text.push('\\');
                    }
                    text.push(if letter == '\n' { 'n' } else { letter });
                }
                text.push('"');
            }
            text.extend(["} ", &value.to_string(), "\n"]);
        };
        for key in objects {
            (self.read)(state, key, &mut write);
        }
        text
    }

    /// In Prometheus' text format.
    pub fn pages(self, context: Arc<Context>) -> impl Iterator<Item = String> {
        let head = format!("# HELP {0} {1}\n# TYPE {0} gauge\n", self.metric.name, self.metric.help);
        let mut left = (self.objects)(&context.lock().state().cluster);
        [head].into_iter().chain(std::iter::from_fn(move || {
            let some = left.split_off(left.len().saturating_sub(OBJECTS_AT_ONCE));
            (!some.is_empty()).then(|| self.lines(context.lock().state(), &some))
        }))
    }
}

fn summed(state: &State, node: &NodeRecord, are_daemons: bool, of: fn(&PodRecord) -> &Resources) -> Resources {
    let mut sum = Resources::default();
    let those = state.cluster.pods_on(&node.name).filter(|(_, pod)| (pod.role == Role::Daemon) == are_daemons);
    for (_, pod) in those {
        sum.add_all(of(pod), 1);
    }
    sum
}

fn nodes(context: &Context) -> impl Iterator<Item = Gauge> + use<> {
    let short = |key: &str| key.rsplit('/').next().unwrap_or(key).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_usable = |name: &str| {
        name.starts_with(char::is_alphabetic) && !["node_name", "phase", "managed", "resource_type"].contains(&name)
    };
    let catalogs =
        context.suppliers.machines.iter().map(|supplier| &supplier.catalog).chain([&context.suppliers.catalog]);
    let keys = WELL_KNOWN.map(Name::from).into_iter().chain(catalogs.flat_map(|catalog| catalog.label_keys.clone()));
    let named = keys.map(|key| (short(&key), key)).filter(|(name, _)| is_usable(name));
    let (names, keys): (Vec<_>, Vec<_>) = named.unique_by(|(name, _)| name.clone()).unzip();
    type Amounts = fn(&State, &NodeRecord) -> Resources;
    let all: [(_, _, Option<Amounts>); 7] = [
        ("current_lifetime_seconds", "A node's age.", None),
        ("allocatable", "What pods can use.", Some(|_, node| node.allocatable.clone())),
        (
            "system_overhead",
            "Capacity less allocatable.",
            Some(|_, node| {
                let mut overhead = node.capacity.clone();
                overhead.add_all(&node.allocatable, -1);
                overhead
            }),
        ),
        (
            "total_pod_requests",
            "Requests of the pods that are no daemons.",
            Some(|state, node| summed(state, node, false, |pod| &pod.shape().requests)),
        ),
        (
            "total_pod_limits",
            "Limits of the pods that are no daemons.",
            Some(|state, node| summed(state, node, false, PodRecord::limits)),
        ),
        (
            "total_daemon_requests",
            "Requests of DaemonSet pods.",
            Some(|state, node| summed(state, node, true, |pod| &pod.shape().requests)),
        ),
        (
            "total_daemon_limits",
            "Limits of DaemonSet pods.",
            Some(|state, node| summed(state, node, true, PodRecord::limits)),
        ),
    ];
    all.into_iter().map(move |(name, help, amounts)| {
        let keys = keys.clone();
        let read = move |state: &State, key: &Key, sink: Sink| {
            let Some(node) = state.cluster.nodes().get(&key.name) else { return };
            let head = [&*node.name, "", truth(state.cluster.claim_of(node).is_some())];
            let labels = head.into_iter().chain(keys.iter().map(|key| node.labels.text(key))).collect_vec();
            let Some(amounts) = amounts else { return sink(&labels, node.created.map_or(0.0, seconds_since)) };
            for (name, units) in in_units(&amounts(state, node)) {
                sink(&[&labels[..], &[&name]].concat(), units);
            }
        };
        let labels = ["node_name", "phase", "managed"].into_iter().chain(names.iter().map(String::as_str));
        let labels = labels.chain(amounts.map(|_| "resource_type")).collect_vec();
        Gauge::new(Node::keys, format!("karpenter_nodes_{name}"), help, &labels, Box::new(read))
    })
}

/// Each node that has pods, and each pod that has no node. A list of all pods would be large.
fn places(cluster: &ClusterState) -> Vec<Key> {
    let nodes = cluster.all_pods().filter_map(|(_, pod)| pod.node.as_ref()).unique();
    let unbound = cluster.all_pods().filter(|(_, pod)| pod.node.is_none()).map(|(key, _)| key.clone());
    nodes.map(|name| Key { name: name.clone(), ..Key::default() }).chain(unbound).collect()
}

fn unstarted(cluster: &ClusterState) -> Vec<Key> {
    cluster.all_pods().filter(|(_, pod)| !pod.is_running).map(|(key, _)| key.clone()).collect()
}

fn pod_states(state: &State, place: &Key, sink: Sink) {
    let bound = state.cluster.pods_on(&place.name).filter(|_| place.namespace.is_empty());
    let unbound = state.cluster.pod(place).filter(|pod| pod.node.is_none()).map(|pod| (place, pod));
    for (key, pod) in bound.chain(unbound) {
        pod_state(state, key, pod, sink);
    }
}

fn pod_state(state: &State, key: &Key, pod: &PodRecord, sink: Sink) {
    let node = pod.node.as_ref().and_then(|name| state.cluster.nodes().get(name));
    let place = [keys::NODE_POOL, keys::ZONE, keys::ARCH, keys::CAPACITY_TYPE, keys::INSTANCE_TYPE];
    let of_pod = [
        &*key.name,
        &key.namespace,
        pod.workload(),
        pod.node.as_deref().unwrap_or_default(),
        truth(pod.node.is_some()),
        if pod.is_running { "Running" } else { "Pending" },
        truth(pod.is_ready),
        truth(node.is_some_and(|node| state.cluster.claim_of(node).is_some())),
    ];
    sink(&[&of_pod[..], &place.map(|key| node.map_or("", |node| node.labels.text(key)))].concat(), 1.0);
}

fn pods() -> impl Iterator<Item = Gauge> {
    let names =
        "name namespace owner node scheduled phase ready managed nodepool zone arch capacity_type instance_type";
    let (names, help) = (names.split(' ').collect_vec(), "1 for each pod that has not finished.");
    let states = Gauge::new(places, "karpenter_pods_state".into(), help, &names, Box::new(pod_states));
    // Given the pod, its age, and the time since its nomination.
    type Wait = fn(&PodRecord, f64, Option<f64>) -> Option<f64>;
    let waits: [(_, _, Wait); 5] = [
        ("unbound", "Age of a pod without a node.", |pod, age, _| pod.node.is_none().then_some(age)),
        ("unstarted", "Age of a pod that is not running.", |_, age, _| Some(age)),
        ("provisioning_unbound", "Time since the nomination of a pod without a node.", |pod, _, since| {
            since.filter(|_| pod.node.is_none())
        }),
        ("provisioning_unstarted", "Time since the nomination of a pod that is not running.", |_, _, since| since),
        (
            "provisioning_scheduling_undecided",
            "Age of an unschedulable pod that has no nomination.",
            |pod, age, since| (pod.is_waiting() && since.is_none()).then_some(age),
        ),
    ];
    [states].into_iter().chain(waits.map(|(name, help, wait)| {
        let read = move |state: &State, key: &Key, sink: Sink| {
            let Some(pod) = state.cluster.pod(key).filter(|pod| !pod.is_running) else { return };
            let decided = state.decided.get(key).map(|at| seconds_since(*at));
            if let Some(seconds) = wait(pod, seconds_since(pod.created), decided) {
                sink(&[&key.name, &key.namespace], seconds);
            }
        };
        Gauge::new(unstarted, format!("karpenter_pods_{name}_time_seconds"), help, &names[..2], Box::new(read))
    }))
}

fn conditions<K: Stored>(kind: &str, of: for<'s> fn(&'s State, &Name) -> Option<&'s [Condition]>) -> [Gauge; 2] {
    [("count", "1 for each condition.", false), ("current_status_seconds", "How long it has had its status.", true)]
        .map(|(name, help, is_age)| {
            let read = move |state: &State, key: &Key, sink: Sink| {
                for condition in of(state, &key.name).unwrap_or_default() {
                    let value = if is_age { seconds_since(condition.last_transition_time.0) } else { 1.0 };
                    sink(&[&key.name, "", &condition.r#type, &condition.status, &condition.reason], value);
                }
            };
            let labels = ["name", "namespace", "type", "status", "reason"];
            Gauge::new(K::keys, format!("operator_{kind}_status_condition_{name}"), help, &labels, Box::new(read))
        })
}

pub fn all(context: &Context) -> Vec<Gauge> {
    let claims = conditions::<NodeClaim>("nodeclaim", |state, name| {
        Some(&state.cluster.claims().get(name).filter(|claim| claim.group().is_none())?.conditions()?.0)
    });
    let pools = conditions::<NodePool>("nodepool", |state, name| {
        Some(&state.cluster.pools().get(name)?.status.as_ref()?.conditions.0)
    });
    nodes(context).chain(pods()).chain(claims).chain(pools).collect()
}

//! Kubernetes events. They are written in the background, so that they never hold up a launch or a binding.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tonnage_model::Name;
use tonnage_state::{ClusterState, Host, Key};

use crate::Context;
use crate::cluster::Pace;

/// Dashboards and alerts that were written for the peers filter on these.
const SOURCE: &str = "karpenter";
const GROUP_SOURCE: &str = "cluster-autoscaler";
const VERTICAL_SOURCE: &str = "vpa-updater";
const AUTOSCALER: &str = "VerticalPodAutoscaler";
/// The longest that a normal event gives way to bindings, which wait for the same API server.
const GIVES_WAY_FOR: Duration = Duration::from_secs(1);
const QUIET_FOR: Duration = Duration::from_secs(120);
/// For each of the two types. Past it, events are dropped.
const MOST_QUEUED: usize = 1000;
const PER_SECOND: u32 = 20;
const BURST: u32 = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    api_version: &'static str,
    kind: &'static str,
    key: Key,
    uid: Name,
}

impl Subject {
    pub fn pod(key: &Key, uid: &Name) -> Self {
        Self { api_version: "v1", kind: "Pod", key: key.clone(), uid: uid.clone() }
    }

    pub fn node(node: &tonnage_state::NodeRecord) -> Self {
        Self {
            api_version: "v1",
            kind: "Node",
            key: Key { name: node.name.clone(), ..Key::default() },
            uid: node.uid.clone(),
        }
    }

    pub fn claim(metadata: &ObjectMeta) -> Self {
        let uid = metadata.uid.as_deref().unwrap_or_default().into();
        Self { api_version: "karpenter.sh/v1", kind: "NodeClaim", key: Key::of(metadata), uid }
    }

    pub fn config_map(namespace: &str, name: &str) -> Self {
        Self {
            api_version: "v1",
            kind: "ConfigMap",
            key: Key { namespace: namespace.into(), name: name.into() },
            uid: Name::default(),
        }
    }

    pub fn pool(metadata: &ObjectMeta) -> Self {
        Self { kind: "NodePool", ..Self::claim(metadata) }
    }

    pub fn overlay(metadata: &ObjectMeta) -> Self {
        Self { api_version: "karpenter.sh/v1alpha1", kind: "NodeOverlay", ..Self::claim(metadata) }
    }

    pub fn autoscaler(autoscaler: &tonnage_state::vertical::Autoscaler) -> Self {
        Self { api_version: "autoscaling.k8s.io/v1", kind: AUTOSCALER, ..Self::claim(&autoscaler.object.metadata) }
    }

    pub fn request(metadata: &ObjectMeta) -> Self {
        Self { api_version: "autoscaling.x-k8s.io/v1", kind: "ProvisioningRequest", ..Self::claim(metadata) }
    }

    pub fn buffer(metadata: &ObjectMeta) -> Self {
        Self { api_version: "autoscaling.x-k8s.io/v1beta1", kind: "CapacityBuffer", ..Self::claim(metadata) }
    }
}

type Entry = (Subject, &'static str, String);

#[derive(Default)]
struct Queues {
    warnings: VecDeque<Entry>,
    normal: VecDeque<Entry>,
    recent: FxHashMap<Entry, Instant>,
    recent_after_sweep: usize,
}

#[derive(Default)]
pub struct Recorder {
    queues: Mutex<Queues>,
    wake: Notify,
}

impl Recorder {
    pub fn normal(&self, subject: Subject, reason: &'static str, message: String) {
        self.record((subject, reason, message), false);
    }

    pub fn warning(&self, subject: Subject, reason: &'static str, message: String) {
        self.record((subject, reason, message), true);
    }

    /// A normal event on both the node and the claim.
    pub fn on_machine(&self, inventory: &ClusterState, host: &Host, reason: &'static str, message: &str) {
        let (claim, node) = inventory.parts_of(host);
        // Without a NodePool, a group's node gets Cluster Autoscaler's events instead.
        if claim.is_some_and(|claim| claim.group().is_some() && claim.pool().is_none()) {
            return;
        }
        let claim = claim.filter(|claim| claim.group().is_none());
        for subject in
            [node.map(Subject::node), claim.map(|claim| Subject::claim(&claim.object.metadata))].into_iter().flatten()
        {
            self.normal(subject, reason, message.into());
        }
    }

    fn record(&self, entry: Entry, is_warning: bool) {
        let Queues { warnings, normal, recent, recent_after_sweep } = &mut *self.queues.lock();
        let queue = if is_warning { warnings } else { normal };
        if queue.len() >= MOST_QUEUED || recent.get(&entry).is_some_and(|sent| sent.elapsed() < QUIET_FOR) {
            return;
        }
        if recent.len() > 2 * *recent_after_sweep + MOST_QUEUED {
            recent.retain(|_, sent| sent.elapsed() < QUIET_FOR);
            *recent_after_sweep = recent.len();
        }
        recent.insert(entry.clone(), Instant::now());
        queue.push_back(entry);
        self.wake.notify_one();
    }

    fn next(&self) -> Option<(Entry, &'static str)> {
        let mut queues = self.queues.lock();
        let warning = queues.warnings.pop_front().map(|entry| (entry, "Warning"));
        warning.or_else(|| queues.normal.pop_front().map(|entry| (entry, "Normal")))
    }
}

fn event((subject, reason, message): Entry, level: &str, source: &str) -> Event {
    let now = Timestamp::now();
    let prefix: String = subject.key.name.chars().take(200).collect();
    Event {
        metadata: ObjectMeta { name: Some(format!("{prefix}0.{:x}", now.as_nanosecond())), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(subject.api_version.into()),
            kind: Some(subject.kind.into()),
            name: Some(subject.key.name.into()),
            namespace: Some(String::from(subject.key.namespace)).filter(|namespace| !namespace.is_empty()),
            uid: Some(String::from(subject.uid)).filter(|uid| !uid.is_empty()),
            ..ObjectReference::default()
        },
        type_: Some(level.into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some(source.into()), host: None }),
        reporting_component: Some(source.into()),
        count: Some(1),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        ..Event::default()
    }
}

pub async fn run(context: Arc<Context>) -> String {
    let pace = Pace::new(PER_SECOND, BURST);
    loop {
        let Some((entry, level)) = context.events.next() else {
            context.events.wake.notified().await;
            continue;
        };
        pace.turn().await;
        if level == "Normal" && context.state.lock().is_binding {
            tokio::time::sleep(GIVES_WAY_FOR).await;
        }
        let source = match &entry {
            (subject, reason, _) if subject.kind == AUTOSCALER || reason.ends_with("ByVPA") => VERTICAL_SOURCE,
            _ if context.has_groups() => GROUP_SOURCE,
            _ => SOURCE,
        };
        let event = event(entry, level, source);
        let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
        let api = Api::<Event>::namespaced(context.cluster.client.clone(), namespace);
        if let Err(error) = context.cluster.call(api.create(&PostParams::default(), &event)).await {
            tracing::debug!(reason = event.reason, %error, "an event was not recorded");
        }
    }
}

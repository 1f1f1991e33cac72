//! Folds watch events into the state, and wakes the loops that they concern.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::core::DeserializeGuard;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tonnage_api::crd::{CapacityBuffer, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest, REQUEST_VERSIONS};
use tonnage_api::objects::*;
use tonnage_api::{FieldError, Host, Key, Stored};

use crate::state::State;
use crate::{Context, lifecycle, provision, requests, vertical};

const HOUR: Duration = Duration::from_secs(3600);
/// How often a kind that is not there, or may not be listed, is looked for.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// Puts an object into the state, or with `None` takes it out.
type Fold<K> = fn(&Arc<Context>, &mut State, &Key, Option<&K>) -> Result<(), FieldError>;

pub struct Watch<K> {
    /// One for each version, of which the first that is served is followed.
    pub apis: Vec<Api<K>>,
    pub kind: String,
    pub config: watcher::Config,
    pub keys: fn(&State) -> Vec<Key>,
    pub fold: Fold<K>,
    /// If it is not installed or may not be listed, there are taken to be none.
    pub is_optional: bool,
    /// How often it is listed afresh, whatever its watch says.
    pub resync: Duration,
}

/// For a kind whose objects are only looked at.
pub fn unstored<K: Resource<DynamicType = ()>>(context: &Context, fold: Fold<K>) -> Watch<K> {
    let (apis, kind, config) = (vec![context.cluster.all()], K::kind(&()).into(), watcher::Config::default());
    Watch { apis, kind, config, keys: |_| Vec::new(), fold, is_optional: true, resync: Duration::MAX }
}

pub fn stored<K: Resource<DynamicType = ()> + Stored>(context: &Context, fold: Fold<K>) -> Watch<K> {
    Watch { keys: |state| K::keys(&state.inventory), is_optional: false, ..unstored(context, fold) }
}

pub struct Watches<'w> {
    context: &'w Arc<Context>,
    loops: &'w mut JoinSet<String>,
    pending: Vec<oneshot::Receiver<()>>,
}

impl Watches<'_> {
    pub fn add<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static>(&mut self, watch: Watch<K>) {
        let (synced, receiver) = oneshot::channel();
        self.loops.spawn(follow(self.context.clone(), watch, synced));
        self.pending.push(receiver);
    }
}

/// The future completes once every kind has been listed in full.
pub fn start(context: &Arc<Context>, loops: &mut JoinSet<String>) -> impl Future<Output = ()> + use<> {
    let mut watches = Watches { context, loops, pending: Vec::new() };
    macro_rules! plainly {
        ($is_optional:expr, $($kind:ty),*) => {
            $(watches.add(Watch { is_optional: $is_optional, ..stored::<$kind>(context, plain) });)*
        };
    }
    // Each peer's role may list only what that peer needs.
    plainly!(context.has_groups(), LimitRange);
    plainly!(context.provider.machines().is_err(), RuntimeClass);
    plainly!(!context.has_nodes(), Namespace, DaemonSet, PodDisruptionBudget);
    plainly!(!context.has_nodes(), StorageClass, PersistentVolume, PersistentVolumeClaim, CsiNode);
    let unfinished = watcher::Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    watches.add(Watch { config: unfinished, ..stored(context, pod) });
    watches.add(stored(context, node));
    if context.has_nodes() {
        follow_machines(context, &mut watches);
    }
    if context.settings.requests.is_enabled {
        follow_requests(context, &mut watches);
    }
    if !context.settings.vertical.parts.is_empty() {
        vertical::follow(context, &mut watches);
    }
    let pending = watches.pending;
    async {
        if futures::future::try_join_all(pending).await.is_err() {
            std::future::pending().await
        }
    }
}

fn follow_machines(context: &Arc<Context>, watches: &mut Watches) {
    let (class_kind, is_optional) = (context.provider.class_kind(), context.has_groups());
    let classes = Watch {
        apis: vec![Api::all_with(context.cluster.client.clone(), &class_kind)],
        kind: class_kind.kind,
        config: watcher::Config::default(),
        keys: |state| state.classes.keys().map(|name| Key { name: name.clone(), ..Key::default() }).collect(),
        fold: class,
        is_optional,
        resync: Duration::MAX,
    };
    if !context.follows_any_class() {
        watches.add(classes);
    }
    watches.add(Watch { is_optional, ..stored(context, claim) });
    watches.add(Watch { is_optional, ..stored(context, pool) });
    watches.add(Watch { is_optional: true, ..stored::<VolumeAttachment>(context, plain) });
    if context.settings.gates.node_overlay {
        watches.add(Watch { is_optional: true, ..stored(context, overlay) });
    }
    if context.settings.gates.capacity_buffer {
        watches.add(Watch { is_optional: true, ..stored(context, buffer) });
    }
}

fn follow_requests(context: &Arc<Context>, watches: &mut Watches) {
    let version = |version| Api::all_with(context.cluster.client.clone(), &requests::resource(version));
    watches.add(Watch {
        apis: REQUEST_VERSIONS.map(version).into(),
        kind: ProvisioningRequest::kind(&()).into(),
        config: watcher::Config::default(),
        keys: |state| ProvisioningRequest::keys(&state.inventory),
        fold: request,
        is_optional: true,
        resync: HOUR,
    });
    watches.add(Watch { resync: HOUR, ..stored(context, template) });
    watches.add(Watch { is_optional: true, ..stored::<PriorityClass>(context, plain) });
}

async fn follow<K>(context: Arc<Context>, watch: Watch<K>, synced: oneshot::Sender<()>) -> String
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (kind, mut synced) = (&watch.kind, Some(synced));
    'anew: loop {
        let mut refusals = Vec::new();
        for api in &watch.apis {
            match tokio::time::timeout(watch.resync, follow_version(&context, &watch, api, &mut synced)).await {
                Ok(Some(refusal)) => refusals.push(refusal),
                Ok(None) => return format!("the watch on {kind} ended"),
                Err(_) => continue 'anew,
            }
        }
        if let Some((synced, (code, error))) = synced.take().zip(refusals.into_iter().min()) {
            let _ = synced.send(());
            let is_expected = context.has_groups() && kind.starts_with("Node");
            if !is_expected {
                let error =
                    if code == 404 { "its CRD is not installed; `tonnage crds` prints it".into() } else { error };
                tracing::warn!(kind, error, "going on without this kind until it can be listed");
            }
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

/// Returns the code and message with which an optional kind is refused.
async fn follow_version<K>(
    context: &Arc<Context>,
    watch: &Watch<K>,
    api: &Api<K>,
    synced: &mut Option<oneshot::Sender<()>>,
) -> Option<(u16, String)>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let Watch { kind, config, keys, fold, is_optional, .. } = watch;
    let apply = |key: &Key, object: Option<&K>| {
        if let Err(error) = fold(context, &mut context.state.lock(), key, object) {
            tracing::error!(kind, name = %key, %error, "ignoring an object that cannot be read");
        }
    };
    // Only a listing that has run to its end shows that an object is gone.
    let mut unseen = FxHashSet::default();
    let mut events = watcher(api.clone(), config.clone()).default_backoff().boxed();
    loop {
        match events.next().await? {
            Ok(watcher::Event::Init) => unseen = keys(&context.state.lock()).into_iter().collect(),
            Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                let key = Key::of(object.meta());
                unseen.remove(&key);
                apply(&key, Some(&object));
            }
            Ok(watcher::Event::InitDone) => {
                std::mem::take(&mut unseen).iter().for_each(|key| apply(key, None));
                synced.take().map(|synced| synced.send(()));
            }
            Ok(watcher::Event::Delete(object)) => apply(&Key::of(object.meta()), None),
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if *is_optional && matches!(status.code, 403 | 404) => return Some((status.code, status.message)),
            Err(watcher::Error::WatchError(status)) if *is_optional && status.code == 404 => {
                return Some((status.code, status.message));
            }
            Err(error) => tracing::warn!(kind, %error, "a watch failed and will resume"),
        }
    }
}

pub fn plain<K: Stored>(_: &Arc<Context>, state: &mut State, key: &Key, object: Option<&K>) -> Result<(), FieldError> {
    match object {
        Some(object) => object.store(&mut state.inventory)?,
        None => K::forget(&mut state.inventory, key),
    }
    Ok(())
}

fn pod(context: &Arc<Context>, state: &mut State, key: &Key, object: Option<&Pod>) -> Result<(), FieldError> {
    let before = state.inventory.pod(key).cloned();
    plain(context, state, key, object)?;
    if let Some(pod) = object.filter(|_| context.settings.vertical.runs(vertical::Part::Recommender)) {
        state.inventory.note_kills(pod);
    }
    let after = state.inventory.pod(key);
    let before = before.filter(|before| after.is_none_or(|after| after.uid == before.uid));
    if let Some(pod) = after.filter(|pod| pod.is_waiting() && !before.as_ref().is_some_and(|pod| pod.is_waiting())) {
        match &pod.nominated {
            Some(host) => {
                provision::announce(context, &state.inventory, key, host);
                context.wake_placement.notify_one();
            }
            None if state.inventory.is_consumer(pod) && !pod.is_successor => {
                requests::consumer_waits(context, state, key)
            }
            None => context.batch.trigger(),
        }
    }
    if let Some(pod) = after.filter(|pod| before.as_ref().and_then(|old| old.protected_until) != pod.protected_until) {
        lifecycle::announce_protection(context, key, pod);
    }
    if let Some((before, after)) = before.as_ref().zip(after) {
        context.metrics.pod_changed(before, after, state.decided.get(key).copied());
    }
    if after.is_none_or(|pod| pod.is_running) {
        state.decided.remove(key);
    }
    // A drain waits for each pod to go.
    let left = before.filter(|_| after.is_none()).and_then(|pod| pod.node).map(|node| state.inventory.host_of(&node));
    if let Some(Host::Claim(claim)) = left.filter(|host| state.inventory.is_departing(host)) {
        lifecycle::wake(context, state, &claim);
    }
    Ok(())
}

/// Wakes whatever depends on a machine, and plans for its pods if it has begun to leave.
fn machine_changed(context: &Arc<Context>, state: &mut State, host: &Host, was_staying: bool) {
    if let Host::Claim(claim) = host {
        lifecycle::wake(context, state, claim);
    }
    if was_staying && state.inventory.is_departing(host) {
        context.batch.trigger();
    }
    context.wake_pools.notify_one();
    context.wake_placement.notify_one();
}

fn node(context: &Arc<Context>, state: &mut State, key: &Key, object: Option<&Node>) -> Result<(), FieldError> {
    let old_host = state.inventory.host_of(&key.name);
    let was_staying = !state.inventory.is_departing(&old_host);
    let identity = |state: &State| state.inventory.nodes().get(&key.name).map(|node| node.provider_id.clone());
    let before = identity(state);
    plain(context, state, key, object)?;
    // A new node must be matched with its group before the scheduler fills it.
    if identity(state) != before {
        context.wake_groups.notify_one();
        context.wake_scan.notify_one();
    }
    let host = if object.is_some() { state.inventory.host_of(&key.name) } else { old_host };
    machine_changed(context, state, &host, was_staying);
    Ok(())
}

fn claim(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodeClaim>>,
) -> Result<(), FieldError> {
    let host = Host::Claim(key.name.clone());
    let was_staying = !state.inventory.is_departing(&host);
    plain(context, state, key, object)?;
    machine_changed(context, state, &host, was_staying);
    Ok(())
}

fn pool(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodePool>>,
) -> Result<(), FieldError> {
    let generation = |state: &State| state.inventory.pools().get(&key.name).map(|pool| pool.metadata.generation);
    let before = generation(state);
    plain(context, state, key, object)?;
    if generation(state) != before {
        state.registrations.remove(&key.name);
        context.batch.trigger();
    }
    context.wake_pools.notify_one();
    Ok(())
}

fn class(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DynamicObject>,
) -> Result<(), FieldError> {
    match object {
        Some(class) => state.classes.insert(key.name.clone(), class.clone()),
        None => state.classes.remove(&key.name),
    };
    context.batch.trigger();
    context.wake_pools.notify_one();
    Ok(())
}

fn overlay(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodeOverlay>>,
) -> Result<(), FieldError> {
    context.batch.trigger();
    context.wake_pools.notify_one();
    plain(context, state, key, object)
}

fn buffer(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<CapacityBuffer>>,
) -> Result<(), FieldError> {
    context.wake_buffers.notify_one();
    plain(context, state, key, object)
}

fn template(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&PodTemplateObject>,
) -> Result<(), FieldError> {
    context.wake_requests.notify_one();
    plain(context, state, key, object)
}

fn request(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DynamicObject>,
) -> Result<(), FieldError> {
    context.wake_requests.notify_one();
    if let Some((_, version)) = object.and_then(|object| object.types.as_ref()?.api_version.split_once('/')) {
        state.request_version = version.into();
    }
    plain(context, state, key, object.map(ProvisioningRequest::decode).transpose()?.as_ref())
}

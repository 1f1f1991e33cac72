//! Which kinds are watched, and how each watch is kept going.

mod folds;
mod workloads;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

pub use folds::plain;
use folds::{buffer, claim, class, node, overlay, pod, pod_budget, pool, request, template};
use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tonnage_api::crd::{ProvisioningRequest, REQUEST_VERSIONS};
use tonnage_api::field::FieldError;
use tonnage_api::objects::*;
use tonnage_state::{Key, Stored};

use crate::state::State;
use crate::{Context, requests, vertical};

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
    plainly!(!context.has_nodes(), Namespace, DaemonSet);
    watches.add(Watch { is_optional: !context.has_nodes(), ..stored(context, pod_budget) });
    plainly!(!context.has_nodes(), StorageClass, PersistentVolume, PersistentVolumeClaim, CsiNode);
    plainly!(true, CsiDriver, StorageCapacity);
    workloads::follow(context, &mut watches);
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
    watches.add(Watch { is_optional: true, ..stored::<DeviceClass>(context, plain) });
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
            // Kubernetes serves DeviceClasses from 1.34.
            let is_expected =
                (context.has_groups() && kind.starts_with("Node")) || (kind == "DeviceClass" && code == 404);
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
                context.state.lock().inventory.note_listed(kind);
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

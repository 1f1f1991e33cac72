//! The calls that evict or resize one pod.

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Pod;
use tonnage_model::Name;
use tonnage_state::Key;
use tonnage_state::vertical::Pair;
use tonnage_vertical::{Action, Proposal};

use super::steps::Step;
use super::updater::Updater;
use crate::cluster::{self, Error, json_patch};
use crate::events::Subject;
use crate::state::State;

impl Updater<'_> {
    /// Asks when the call's turn has come, which may take long.
    async fn call_if<T>(
        &self,
        is_due: impl Fn(&State) -> bool,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let guarded = async {
            let is_allowed = {
                let state = self.context.state.lock();
                self.may_act(&state) && is_due(&state)
            };
            if is_allowed { call.await.map(Some) } else { Ok(None) }
        };
        super::call(self.context, guarded)
            .await?
            .ok_or(Error::Refused { code: 409, message: "it is no longer due".into() })
    }

    pub async fn perform(
        &self,
        Step { proposal: Proposal { pod, uid, action, total, .. }, autoscaler, .. }: &Step,
    ) -> Result<(), Error> {
        let (context, subject) = (self.context, Subject::pod(pod, uid));
        let (patch, annotations, label): (_, Map<_, _>, _) = match action {
            Action::Evict { .. } => {
                let is_unguarded = |state: &State| {
                    state.inventory.pod(pod).is_some_and(|now| !now.is_protected(jiff::Timestamp::now()))
                };
                self.call_if(is_unguarded, cluster::evict(&context.cluster.client, pod, uid, None)).await?;
                context.events.normal(
                    subject,
                    "EvictedByVPA",
                    format!("Evicted, to come back as {} recommends", autoscaler.key.name),
                );
                context.events.normal(
                    Subject::autoscaler(autoscaler),
                    "EvictedPod",
                    format!("Evicted pod {}", pod.name),
                );
                self.report(pod, "evicted", *total);
                return Ok(());
            }
            Action::Resize { patch, .. } => {
                (patch, [(marks::VPA_RESIZED.into(), "true".into())].into_iter().collect(), "resized")
            }
            Action::Unboost { patch, containers, .. } => {
                let keys =
                    containers.iter().map(|name: &Name| (format!("{}{name}", marks::VPA_BOOST_PREFIX), Value::Null));
                (patch, keys.collect(), "unboosted")
            }
        };
        let (pods, params) =
            (Api::<Pod>::namespaced(context.cluster.client.clone(), &pod.namespace), PatchParams::default());
        let patch = json_patch(json!(patch));
        let resized = self.call_if(|_| true, pods.patch_subresource("resize", &pod.name, &params, &patch)).await;
        // A boost that cannot be undone in place becomes a size like any other, which the mode then deals with.
        if resized.is_ok()
            || (matches!(action, Action::Unboost { .. }) && resized.as_ref().is_err_and(Error::is_refusal))
        {
            let marked = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": annotations}}));
            if let Err(error) = super::call(context, pods.patch(&pod.name, &params, &marked)).await {
                tracing::warn!(%pod, %error, "cannot annotate a resized pod");
            }
        }
        resized?;
        let why = match action {
            Action::Unboost { .. } => "its start-up boost has ended".into(),
            _ => format!("{} recommends", autoscaler.key.name),
        };
        context.events.normal(subject, "InPlaceResizedByVPA", format!("Resized in place, as {why}"));
        self.report(pod, label, *total);
        Ok(())
    }

    fn report(&self, pod: &Key, action: &str, [millicores, bytes]: Pair) {
        tracing::info!(%pod, action, millicores, bytes, "updated a pod's size");
        self.context.metrics.vertical.updates.with_label_values(&[action]).inc();
    }
}

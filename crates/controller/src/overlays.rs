//! Tells each NodeOverlay whether it is in force.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tonnage_api::crd::NodeOverlay;

use crate::Context;
use crate::events::Subject;

const VALID: &str = "ValidationSucceeded";

pub async fn report(context: &Context) {
    let patches: Vec<_> = {
        let inventory = &context.state.lock().inventory;
        let changed = inventory.overlays().iter().filter_map(|(name, overlay)| {
            let old = overlay.status.clone().unwrap_or_default().conditions;
            let mut new = old.clone();
            match inventory.rejection_of(name) {
                Some((reason, message)) => new.set(VALID, Some(false), reason, message, jiff::Timestamp::now()),
                None => new.set_true(VALID, jiff::Timestamp::now()),
            }
            new.conclude(&[VALID], overlay.metadata.generation, jiff::Timestamp::now());
            (new != old).then_some(())?;
            if let Some((_, message)) = inventory.rejection_of(name) {
                context.events.warning(Subject::overlay(&overlay.metadata), VALID, message.clone());
            }
            let version = json!({"resourceVersion": overlay.resource_version()});
            Some((name.clone(), json!({"metadata": version, "status": {"conditions": new}})))
        });
        changed.collect()
    };
    let api = context.cluster.all::<NodeOverlay>();
    for (name, patch) in patches {
        let answer = context.cluster.call(api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))).await;
        if let Some(error) = answer.err().filter(|error| !error.is_outdated()) {
            tracing::warn!(nodeoverlay = %name, %error, "cannot write a NodeOverlay's status");
        }
    }
}

//! The watches that only vertical autoscaling needs.

use std::sync::Arc;

use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::field::FieldError;
use tonnage_api::objects::*;
use tonnage_state::Key;

use super::Part;
use crate::Context;
use crate::state::State;
use crate::watch::{Watch, Watches, plain, stored, unstored};

pub fn follow(context: &Arc<Context>, watches: &mut Watches) {
    watches.add(Watch { is_optional: true, ..stored(context, autoscaler) });
    watches.add(Watch { is_optional: true, ..stored::<HorizontalPodAutoscaler>(context, plain) });
    if context.settings.vertical.runs(Part::Recommender) {
        // The main watch drops a pod as it fails, without showing why.
        watches.add(Watch { config: Config::default().fields("status.phase=Failed"), ..unstored(context, failed_pod) });
        watches.add(Watch {
            config: Config::default().fields("reason=Evicted,type=Warning"),
            ..unstored(context, eviction)
        });
    }
}

fn autoscaler(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<VerticalPodAutoscaler>>,
) -> Result<(), FieldError> {
    let is_new = !state.inventory.autoscalers().contains_key(key);
    plain(context, state, key, object.filter(|_| context.settings.vertical.serves(&key.namespace)))?;
    if is_new {
        context.wake_scales.notify_one();
    }
    Ok(())
}

fn failed_pod(_: &Arc<Context>, state: &mut State, _: &Key, pod: Option<&Pod>) -> Result<(), FieldError> {
    pod.inspect(|pod| state.inventory.note_kills(pod));
    Ok(())
}

fn eviction(_: &Arc<Context>, state: &mut State, _: &Key, event: Option<&Event>) -> Result<(), FieldError> {
    event.inspect(|event| state.inventory.note_eviction(event));
    Ok(())
}

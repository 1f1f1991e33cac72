//! Tonnage's admission webhook, without its server.

use serde_json::{Value, json};
use tonnage_decide::Autoscaler;
use tonnage_vertical::admission::{Answer, Request};

/// The JSON patch for a new pod. As in a real cluster, a pod that the webhook cannot read goes through unchanged.
pub fn size(autoscaler: &Autoscaler, pod: Value) -> Vec<Value> {
    let namespace = pod["metadata"]["namespace"].clone();
    let request = json!({"uid": "", "resource": {"resource": "pods"}, "operation": "CREATE", "namespace": namespace, "object": pod});
    let answer = match serde_json::from_value::<Request>(request) {
        Ok(request) => match request.pod() {
            Some(Ok(pod)) => request.size(&pod, &autoscaler.state().cluster),
            Some(Err(error)) => Answer::Unread(error.to_string()),
            None => Answer::Allowed(Vec::new()),
        },
        Err(error) => Answer::Unread(error.to_string()),
    };
    match answer {
        Answer::Allowed(patch) => patch,
        Answer::Unread(cause) | Answer::Denied(cause) => {
            tracing::warn!(cause, "the webhook has not sized a pod");
            Vec::new()
        }
    }
}

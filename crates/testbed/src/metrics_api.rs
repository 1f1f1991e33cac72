//! A stand-in for `metrics.k8s.io`. Its samples are custom resources, so the real API server serves them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::send;
use crate::manifests::{Manifest, object, yaml};
use crate::{ControlPlane, items, name, text};

const INTERVAL: Duration = Duration::from_millis(500);

/// By the label `app`, what each container of such a running pod uses.
#[derive(Clone, Default)]
pub struct MetricsApi(Arc<Mutex<BTreeMap<String, Value>>>);

impl MetricsApi {
    pub fn start(plane: &ControlPlane) -> Self {
        let schema = "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
        let spec = format!(
            "group: metrics.k8s.io, scope: Namespaced, names: {{kind: PodMetrics, plural: pods, singular: podmetrics}}, \
             versions: [{{name: v1beta1, served: true, storage: true, schema: {schema}}}]"
        );
        let definition =
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "pods.metrics.k8s.io", "").with(&spec);
        plane.install_definitions(vec![
            definition.set("metadata.annotations", "api-approved.kubernetes.io: unapproved"),
        ]);
        let stand_in = Self::default();
        plane.in_background(|client| stand_in.clone().sample(client));
        stand_in
    }

    /// `usage` is fields such as `cpu: 1, memory: 1Gi`. With none, the samples stop.
    pub fn set(&self, app: &str, usage: &str) {
        self.0.lock().insert(app.into(), yaml(&format!("{{{usage}}}")));
    }

    async fn sample(self, client: Client) {
        loop {
            let pods =
                send(&client, "GET", "/api/v1/pods?fieldSelector=status.phase=Running", None).await.unwrap_or_default();
            for pod in items(&pods["items"]) {
                let usage = self.0.lock().get(text(&pod["metadata"]["labels"]["app"])).cloned();
                let Some(usage) = usage.filter(|usage| *usage != json!({})) else { continue };
                let containers = items(&pod["spec"]["containers"])
                    .iter()
                    .map(|container| json!({"name": container["name"], "usage": usage}));
                let sample = json!({
                    "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": name(pod)}, "window": "1s",
                    "timestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string(), "containers": containers.collect::<Value>(),
                });
                let path =
                    format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", text(&pod["metadata"]["namespace"]));
                if send(&client, "PATCH", &format!("{path}/{}", name(pod)), Some(&sample)).await.is_err()
                    && let Err(error) = send(&client, "POST", &path, Some(&sample)).await
                {
                    eprintln!("the metrics stand-in cannot publish a sample: {error}");
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

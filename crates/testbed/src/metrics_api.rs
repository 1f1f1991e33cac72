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

const API: &str = "/apis/metrics.k8s.io/v1beta1";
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

    /// The same, but the running pods share this much CPU between them.
    pub fn share(&self, app: &str, millicores: u64, memory: &str) {
        self.0.lock().insert(app.into(), json!({"sharedMillicores": millicores, "memory": memory}));
    }

    /// The HorizontalPodAutoscaler would count the sample of a pod that is gone.
    async fn forget_all_but(client: &Client, pods: &[Value]) {
        let samples = send(client, "GET", &format!("{API}/pods"), None).await.unwrap_or_default();
        for sample in items(&samples["items"]).iter().filter(|sample| pods.iter().all(|pod| name(pod) != name(sample)))
        {
            let path = format!("{API}/namespaces/{}/pods/{}", text(&sample["metadata"]["namespace"]), name(sample));
            if let Err(error) = send(client, "DELETE", &path, None).await {
                eprintln!("the metrics stand-in cannot delete a sample: {error}");
            }
        }
    }

    async fn sample(self, client: Client) {
        loop {
            let pods =
                send(&client, "GET", "/api/v1/pods?fieldSelector=status.phase=Running", None).await.unwrap_or_default();
            let (pods, app) = (items(&pods["items"]), |pod: &Value| text(&pod["metadata"]["labels"]["app"]).to_owned());
            Self::forget_all_but(&client, pods).await;
            for pod in pods {
                let usage = self.0.lock().get(&app(pod)).cloned();
                let Some(mut usage) = usage.filter(|usage| *usage != json!({})) else { continue };
                if let Some(millicores) = usage["sharedMillicores"].as_u64() {
                    let serves =
                        |other: &&Value| app(other) == app(pod) && other["metadata"]["deletionTimestamp"].is_null();
                    let replicas = pods.iter().filter(serves).count().max(1) as u64;
                    usage = json!({"cpu": format!("{}m", millicores / replicas), "memory": usage["memory"]});
                }
                let containers = items(&pod["spec"]["containers"])
                    .iter()
                    .map(|container| json!({"name": container["name"], "usage": usage}));
                let sample = json!({
                    "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "window": "1s",
                    "metadata": {"name": name(pod), "labels": pod["metadata"]["labels"]},
                    "timestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string(), "containers": containers.collect::<Value>(),
                });
                let path = format!("{API}/namespaces/{}/pods", text(&pod["metadata"]["namespace"]));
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

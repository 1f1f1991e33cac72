//! Keeps the webhook's registration as it should be.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tonnage_decide::ApiError;

use crate::client;
use crate::context::Context;
use crate::vertical_flags::VerticalRules;

const NAME: &str = "vpa-webhook-config";

/// The name by which the API server reaches the webhook.
pub fn host(rules: &VerticalRules) -> String {
    match rules.webhook.register_by_url {
        true => rules.webhook.webhook_address.trim_start_matches("https://").trim_matches(['/', '[', ']']).into(),
        false => format!("{}.{}.svc", rules.webhook.webhook_service, rules.namespace),
    }
}

fn wanted(rules: &VerticalRules, port: u16, authorities: &str) -> Value {
    let (webhook, host) = (&rules.webhook, host(rules));
    let mut client = match (webhook.register_by_url, webhook.webhook_port.unwrap_or(port)) {
        (true, port) if host.contains(':') => json!({"url": format!("https://[{host}]:{port}")}),
        (true, port) => json!({"url": format!("https://{host}:{port}")}),
        (false, _) => json!({"service": {"namespace": rules.namespace, "name": webhook.webhook_service, "port": 443}}),
    };
    client["caBundle"] = BASE64_STANDARD.encode(authorities).into();
    let ignored: Vec<_> = rules.ignored_vpa_object_namespaces.iter().filter(|name| !name.is_empty()).collect();
    let namespaces = match &rules.vpa_object_namespace {
        only if !only.is_empty() => Some(("In", vec![only])),
        _ => (!ignored.is_empty()).then_some(("NotIn", ignored)),
    };
    let selector = namespaces.map(|(operator, values)| {
        json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": values}]})
    });
    let rule = |group: &str, version: &str, resource: &str, operations: &[&str]| json!({"apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": operations, "scope": "*"});
    json!({
        "name": "vpa.k8s.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client,
        "rules": [rule("", "v1", "pods", &["CREATE"]), rule("autoscaling.k8s.io", "*", "verticalpodautoscalers", &["CREATE", "UPDATE"])],
        "timeoutSeconds": webhook.webhook_timeout_seconds,
        "failurePolicy": if webhook.webhook_failure_policy_fail { "Fail" } else { "Ignore" },
        "namespaceSelector": selector.unwrap_or(json!({})),
    })
}

/// Some clouds add expressions of their own to every webhook's selector, and would add them again.
fn is_as_wanted(stored: &Value, wanted: &Value) -> bool {
    let expressions =
        |hook: &Value| hook["namespaceSelector"]["matchExpressions"].as_array().cloned().unwrap_or_default();
    let by_name =
        expressions(stored).into_iter().filter(|expression| expression["key"] == "kubernetes.io/metadata.name");
    let mut others = wanted.as_object().into_iter().flatten().filter(|(field, _)| *field != "namespaceSelector");
    others.all(|(field, value)| stored[field] == *value) && by_name.eq(expressions(wanted))
}

/// Whether it would be registered behind a Service that is known not to exist.
pub async fn lacks_service(context: &Context) -> bool {
    let rules = &context.settings.vertical;
    // In a pod, the chart has made the Service, and grants no reading of it.
    if rules.webhook.register_by_url || rules.bind_address.is_some_and(|address| !address.is_loopback()) {
        return false;
    }
    let services = Api::<Service>::namespaced(context.client.clone(), &rules.namespace);
    matches!(client::bounded(services.get_metadata_opt(&rules.webhook.webhook_service)).await, Ok(None))
}

/// It is changed where it stands, since a pod that was created while it was gone would get no size.
pub async fn ensure(context: &Context, port: u16, authorities: &str) -> Result<(), ApiError> {
    let (kind, wanted) = (
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        wanted(&context.settings.vertical, port, authorities),
    );
    let api = Api::<DynamicObject>::all_with(context.client.clone(), &kind);
    let body = json!({"webhooks": [wanted]});
    match client::bounded(api.get_opt(NAME)).await? {
        Some(stored) if is_as_wanted(&stored.data["webhooks"][0], &wanted) => return Ok(()),
        Some(_) => client::bounded(api.patch(NAME, &PatchParams::default(), &Patch::Merge(body))).await?,
        None => {
            client::bounded(api.create(&PostParams::default(), &DynamicObject::new(NAME, &kind).data(body))).await?
        }
    };
    tracing::info!(name = NAME, "registered the webhook");
    Ok(())
}

use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conditions, DURATION_OR_NEVER, LABEL_VALUE, NodeClaimSpec, rules};
use crate::objects::{Amount, Amounts};

const SCHEDULE: &str = r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly))|((.+)\s(.+)\s(.+)\s(.+)\s(.+))$";

/// Which nodes the pool may launch, and how many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodePool", category = "karpenter")]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(derive = "Default", status = "NodePoolStatus", doc = "A source of new nodes.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"))]
#[kube(printcolumn = r#"{"name": "NodeClass", "type": "string", "jsonPath": ".spec.template.spec.nodeClassRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Nodes", "type": "string", "jsonPath": ".status.nodes"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Weight", "type": "integer", "priority": 1, "jsonPath": ".spec.weight"}"#)]
#[kube(printcolumn = r#"{"name": "CPU", "type": "string", "priority": 1, "jsonPath": ".status.resources.cpu"}"#)]
#[kube(printcolumn = r#"{"name": "Memory", "type": "string", "priority": 1, "jsonPath": ".status.resources.memory"}"#)]
pub struct NodePoolSpec {
    pub template: Template,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = {"consolidateAfter": "0s"}))]
    pub disruption: Option<Disruption>,
    /// Bounds on the summed capacity of the pool's nodes, and on their number as `nodes`.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "BTreeMap<String, Amount>")]
    pub limits: Amounts,
    /// A heavier pool is used before a lighter one, whatever their prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it keeps this many nodes, and launches none for pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

/// What each of the pool's claims starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["spec"]))]
pub struct Template {
    #[serde(default)]
    #[schemars(!default)]
    pub metadata: TemplateMetadata,
    pub spec: NodeClaimSpec,
}

/// Copied to each claim and node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100, "x-kubernetes-map-type" = "atomic"))]
    #[schemars(extend("additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE}))]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-map-type" = "granular"))]
    pub annotations: BTreeMap<String, String>,
}

/// When nodes may be removed by choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// Which nodes are consolidated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]))]
    #[schemars(extend("default" = "WhenEmptyOrUnderutilized"))]
    pub consolidation_policy: Option<String>,
    /// How long a node's pods must stay as they are first, or Never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = DURATION_OR_NEVER, "default" = "0s"))]
    pub consolidate_after: Option<String>,
    /// Bounds on how many nodes leave at once. The smallest that is active applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 50), extend("default" = [{"nodes": "10%"}], "x-kubernetes-list-type" = "atomic"))]
    pub budgets: Option<Vec<Budget>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["nodes"]))]
pub struct Budget {
    /// A count or a percentage.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("pattern" = "^((100|[0-9]{1,2})%|[0-9]+)$", "default" = "10%"))]
    pub nodes: Option<Amount>,
    /// The reasons that it covers. All of them if there is no list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(extend("items" = {"type": "string", "enum": ["Underutilized", "Empty", "Drifted"]}))]
    pub reasons: Option<Vec<String>>,
    /// When it becomes active: five-field cron or a macro such as @daily.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = SCHEDULE))]
    pub schedule: Option<String>,
    /// How long it stays active, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^((([0-9]+(h|m))|([0-9]+h[0-9]+m))(0s)?)$"))]
    pub duration: Option<String>,
    /// The time zone of the schedule, such as Europe/Berlin. UTC if there is none.
    #[serde(rename = "timeZone", skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The summed capacity of the pool's nodes.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "BTreeMap<String, Amount>")]
    pub resources: Amounts,
    #[serde(default)]
    pub nodes: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl NodePool {
    /// Why the pool launches nothing for pods, as far as the object itself says.
    pub fn obstacle(&self) -> Option<String> {
        if self.metadata.deletion_timestamp.is_some() {
            return Some("it is being deleted".into());
        }
        if self.spec.replicas.is_some() {
            return Some("it has replicas, so it launches no nodes for pods".into());
        }
        let conditions = &self.status.as_ref()?.conditions;
        let failed = Self::READY_WHEN.iter().find(|kind| conditions.holds(kind) == Some(false));
        let cause = conditions.get(failed.unwrap_or(&"Ready")).filter(|_| conditions.holds("Ready") == Some(false))?;
        Some(format!("it is not Ready ({}: {})", cause.reason, cause.message))
    }

    pub const READY_WHEN: [&str; 2] = ["ValidationSucceeded", "NodeClassReady"];
}

/// Adds the rules that span fields, and those in which a template is stricter than a claim.
pub(super) fn tighten(spec: &mut Value) {
    const RULES: &str = "x-kubernetes-validations";
    spec[RULES] = rules([
        ("has(self.replicas) == has(oldSelf.replicas)", "replicas cannot be added or removed; make a new pool"),
        (
            "!has(self.replicas) || !has(self.limits) || self.limits.all(name, name == 'nodes')",
            "a pool with replicas can limit only nodes",
        ),
        ("!(has(self.replicas) && has(self.weight))", "a pool with replicas cannot have a weight"),
    ]);
    spec["properties"]["disruption"]["properties"]["budgets"][RULES] =
        rules([("self.all(x, has(x.schedule) == has(x.duration))", "schedule and duration go together")]);

    let template = &mut spec["properties"]["template"]["properties"];
    template["metadata"]["properties"]["labels"][RULES] = rules([
        (
            "self.all(x, x == 'karpenter.sh/capacity-type' || !x.find('^[^/]+').endsWith('karpenter.sh'))",
            "labels under karpenter.sh are restricted",
        ),
        ("!('kubernetes.io/hostname' in self)", "kubernetes.io/hostname is restricted"),
    ]);
    let fields = &mut template["spec"]["properties"];
    if let Some(fields) = fields.as_object_mut() {
        fields.remove("resources");
    }
    fields["nodeClassRef"][RULES] =
        rules([("self.group == oldSelf.group && self.kind == oldSelf.kind", "group and kind cannot change")]);
    if let Some(rules) = fields["requirements"]["items"]["properties"]["key"][RULES].as_array_mut() {
        rules
            .push(json!({"rule": "self != 'karpenter.sh/nodepool'", "message": "karpenter.sh/nodepool is restricted"}));
    }
    template["spec"]["description"] = "The spec of each claim.".into();
}

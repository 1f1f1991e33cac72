//! Annotations, taints and finalizers that Tonnage reads or writes.

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
pub const FINALIZER: &str = "karpenter.sh/termination";
pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// The taint that keeps a new node for its planned pods. As an annotation, it marks a cordon that does the same.
pub const HOLD: &str = "tonnage.dev/hold";
pub const HELD_BY_CORDON: &str = "cordon";
/// On a claim: the instance type and zone that the plan counted on, with a space between.
pub const PLANNED: &str = "tonnage.dev/planned";
/// On a claim: the pods that it was planned for.
pub const PLANNED_PODS: &str = "tonnage.dev/planned-pods";
/// On claims and nodes: the provider that made them.
pub const PROVIDER: &str = "tonnage.dev/provider";

/// Whether a taint is one that lifts by itself while a node starts.
pub fn is_ephemeral(taint: &tonnage_model::Taint) -> bool {
    match taint.key.as_str() {
        NOT_READY | UNREGISTERED | "node.cloudprovider.kubernetes.io/uninitialized" => true,
        "node.kubernetes.io/unreachable" => taint.effect == tonnage_model::Effect::NoSchedule,
        key => key.starts_with("readiness.k8s.io/"),
    }
}

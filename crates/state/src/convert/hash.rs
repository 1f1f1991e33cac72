//! The hash by which a claim shows which template it was made from.

use itertools::Itertools;
use serde_json::json;
use sha2::{Digest, Sha256};
use tonnage_api::crd::NodePool;
use tonnage_api::marks;
use tonnage_api::objects::Taint;

use super::duration_or_never;

/// Hashes are compared only within one version. Karpenter's is `v3`, so each restamps the other's claims as they are.
pub const HASH_VERSION: &str = "tonnage-v1";

/// It covers the template but for its requirements, however the lists are ordered and the durations are spelled.
pub fn template_hash(pool: &NodePool) -> String {
    let (metadata, spec) = (&pool.spec.template.metadata, &pool.spec.template.spec);
    let taints =
        |all: &[Taint]| all.iter().map(|t| [&t.key, &t.value, &t.effect].map(String::clone)).sorted().collect_vec();
    let seconds = |text: &Option<String>, default| {
        duration_or_never("", text.as_deref(), default).ok().flatten().map(|duration| duration.as_secs())
    };
    let class = &spec.node_class_ref;
    let covered = json!([
        metadata.labels.iter().collect_vec(),
        metadata.annotations.iter().collect_vec(),
        [&class.group, &class.kind, &class.name],
        [taints(&spec.taints), taints(&spec.startup_taints)],
        [seconds(&spec.expire_after, "720h"), seconds(&spec.termination_grace_period, "Never")],
    ]);
    Sha256::digest(covered.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The annotations that state a template's hash.
pub fn hash_annotations(hash: String) -> [(String, String); 2] {
    [(marks::POOL_HASH.into(), hash), (marks::POOL_HASH_VERSION.into(), HASH_VERSION.into())]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(spec: serde_json::Value) -> String {
        let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": spec});
        template_hash(&serde_json::from_value(json!({"metadata": {}, "spec": {"template": template}})).unwrap())
    }

    /// Another value under this version would drift every node on an upgrade.
    #[test]
    fn the_hash_is_fixed_and_blind_to_order_spelling_and_requirements() {
        let [a, b] = ["a", "b"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        let plain = hash(json!({"taints": [a, b]}));
        assert_eq!((HASH_VERSION, plain.as_str()), ("tonnage-v1", "f7d7512100bcd7f5"));
        let requirements = json!([{"key": "k", "operator": "Exists"}]);
        assert_eq!(hash(json!({"taints": [b, a], "expireAfter": "720h0m0s", "requirements": requirements})), plain);
        assert_ne!(hash(json!({"taints": [a], "startupTaints": [b]})), plain);
        assert_ne!(hash(json!({"taints": [a, b], "expireAfter": "Never"})), plain);
    }
}

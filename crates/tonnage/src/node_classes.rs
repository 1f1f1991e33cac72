//! Applies EC2NodeClasses to a catalog, for the commands that cannot ask AWS.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use tonnage_api::crd::NodePool;
use tonnage_manifests::files::WARNING;
use tonnage_model::{Catalog, Labels, Name};

use crate::options::GateOptions;

pub const KIND: &str = "EC2NodeClass";

/// By class, and what is wrong with each class that cannot be read. `nodes` are the labels of those that exist.
pub fn catalogs<'c>(
    classes: impl IntoIterator<Item = &'c Value>,
    base: &Catalog,
    nodes: &[&Labels],
    gates: &GateOptions,
    notes: &mut Vec<String>,
) -> (BTreeMap<Name, Arc<Catalog>>, Vec<String>) {
    let each = classes.into_iter().map(|class| {
        let name = class["metadata"]["name"].as_str().unwrap_or_default();
        let applied = tonnage_aws::offline::apply(class, base, nodes, gates.uses_reservations());
        let (catalog, doubts) = applied.map_err(|error| format!("{KIND} {name}: {error}"))?;
        notes.extend(doubts.iter().map(|doubt| format!("{KIND} {name}: {doubt}.")));
        Ok((name.into(), Arc::new(catalog)))
    });
    each.partition_result()
}

/// A note for each pool whose class is AWS's by its group, and of a kind that AWS does not have.
pub fn misspelt<'p>(pools: impl IntoIterator<Item = (&'p Name, &'p NodePool)>) -> Vec<String> {
    let each = pools.into_iter().map(|(name, pool)| (name, &pool.spec.template.spec.node_class_ref));
    let each = each.filter(|(_, class)| class.group == "karpenter.k8s.aws" && class.kind != KIND);
    let note = |name, kind| {
        format!("{WARNING} NodePool {name} would launch nothing: its nodeClassRef.kind is {kind}, not {KIND}.")
    };
    each.map(|(name, class)| note(name, &class.kind)).collect()
}

/// A note for each class that a pool names and that is not `known`.
pub fn missing<'p>(pools: impl IntoIterator<Item = &'p NodePool>, known: &[&str]) -> Vec<String> {
    let named = pools.into_iter().map(|pool| &pool.spec.template.spec.node_class_ref);
    let names =
        named.filter(|class| class.kind == KIND && !known.contains(&class.name.as_str())).map(|class| &class.name);
    names.sorted().dedup().map(|name| absence(name)).collect()
}

pub fn absence(name: &str) -> String {
    format!(
        "{KIND} {name} is not in the input, so its pools get the catalog's disks and pod limits, and no reservation."
    )
}

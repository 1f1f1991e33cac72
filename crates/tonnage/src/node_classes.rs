//! Applies EC2NodeClasses to a catalog, for the commands that cannot ask AWS.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use tonnage_api::crd::NodePool;
use tonnage_model::{Catalog, Labels, Name};

use crate::options::GateOptions;

pub const KIND: &str = "EC2NodeClass";

/// By class. `nodes` are the labels of those that exist. A class that cannot be read leaves the catalog as it is.
pub fn catalogs<'c>(
    classes: impl IntoIterator<Item = &'c Value>,
    base: &Catalog,
    nodes: &[&Labels],
    gates: &GateOptions,
    notes: &mut Vec<String>,
) -> BTreeMap<Name, Arc<Catalog>> {
    let each = classes.into_iter().filter_map(|class| {
        let name = class["metadata"]["name"].as_str().unwrap_or_default();
        match tonnage_aws::offline::apply(class, base, nodes, gates.uses_reservations()) {
            Ok((catalog, doubts)) => {
                notes.extend(doubts.iter().map(|doubt| format!("{KIND} {name}: {doubt}.")));
                Some((name.into(), Arc::new(catalog)))
            }
            Err(error) => {
                notes.push(format!(
                    "{KIND} {name} is left out, and `tonnage run` would launch nothing from it: {error}."
                ));
                None
            }
        }
    });
    each.collect()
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

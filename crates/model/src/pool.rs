//! A source of new nodes.

use std::sync::Arc;

use crate::{Catalog, Labels, Name, Resources, Selector, Taint};

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub name: Name,
    pub weight: i32,
    pub catalog: Arc<Catalog>,
    /// Every node of the pool carries these, its name label included.
    pub labels: Labels,
    pub requirements: Selector,
    pub min_values: Vec<MinValues>,
    pub taints: Vec<Taint>,
    /// Bounds on the summed capacity of the pool's nodes, and on their number as `nodes`.
    pub limits: Resources,
}

/// A claim must leave at least `count` distinct values of `key` among its instance types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MinValues {
    pub key: Name,
    pub count: usize,
}

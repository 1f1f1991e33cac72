//! Checks the fields of an object and gives its model value.

mod choices;
mod duration;
mod pod_rules;
mod pool;
mod requests;
mod selectors;
mod shape;

pub use choices::{Choice, choices};
pub use duration::go_duration;
pub use pool::{pool, selector_of_requirements};
pub use requests::resources;
pub use selectors::taints;
pub(crate) use selectors::{label_selector, node_terms, tolerations};
pub(crate) use shape::{node_labels, shape};

//! What is recommended for one autoscaler's pods.

use std::collections::BTreeMap;

use tonnage_model::Name;
use tonnage_state::vertical::Advice;

/// By container.
pub(crate) type Recommendation = BTreeMap<Name, [Option<Advice>; 2]>;

//! Tonnage's own annotations, which have no effect when they are misspelt or misplaced.

use tonnage_api::field::{FieldError, Step};
use tonnage_api::marks::{ALLOW_DOWNTIME, CONSOLIDATION_LEVEL, SURGE};

use crate::spelling;

/// A key of any map that is, or nearly is, one of those annotations.
pub struct Annotation {
    /// With the key as it is written.
    pub path: Vec<Step>,
    pub meant: &'static str,
    pub is_boolean: bool,
}

pub fn meant(key: &str) -> Option<&'static str> {
    key.contains(".dev/").then(|| spelling::meant(key, [SURGE, ALLOW_DOWNTIME, CONSOLIDATION_LEVEL]))?
}

impl Annotation {
    /// For an object of this kind.
    pub fn mistake(&self, kind: &str) -> Option<FieldError> {
        let [above @ .., Step::Key(map), Step::Key(key)] = &self.path[..] else { return None };
        let is_own = above.len() == 1;
        let (is_on_pool, is_on_pod) = (kind == "NodePool" && is_own, kind != "NodePool" && (kind == "Pod" || !is_own));
        let cause = match self.meant {
            _ if map != "annotations" => "it belongs under annotations".into(),
            meant if key != meant => format!("there is no such annotation; write {meant}"),
            CONSOLIDATION_LEVEL if is_on_pool => return None,
            CONSOLIDATION_LEVEL => "it belongs in a NodePool's own metadata".into(),
            SURGE if !is_on_pod => "it belongs on a pod, or in a workload's pod template".into(),
            _ if !is_on_pod && !is_on_pool => "it belongs in a pod template, or in a NodePool's own metadata".into(),
            _ if !self.is_boolean => "write true or false".into(),
            _ => return None,
        };
        Some(FieldError { path: self.path.clone(), cause })
    }
}

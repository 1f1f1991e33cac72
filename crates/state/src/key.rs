//! The name of an object.

use std::fmt;

use tonnage_model::Name;

/// Names one object among those of its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a kind that has no namespaces.
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn of(metadata: &kube_core::ObjectMeta) -> Self {
        Self { namespace: metadata.namespace.as_deref().unwrap_or_default().into(), ..Self::namespaced(metadata) }
    }

    pub fn namespaced(metadata: &kube_core::ObjectMeta) -> Self {
        Self { namespace: tonnage_api::objects::namespace_of(metadata), name: tonnage_api::objects::name_of(metadata) }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

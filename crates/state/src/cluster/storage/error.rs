//! Why a pod cannot have one of its volumes.

use std::fmt;

use tonnage_api::field::FieldError;
use tonnage_model::Name;

use crate::cluster::Mount;

/// A whole sentence for the pod's owner.
#[derive(Debug, thiserror::Error)]
pub(super) struct VolumeError {
    /// The PersistentVolumeClaim. `None` for a template whose claim does not exist yet.
    pub claim: Option<Name>,
    pub source: Cause,
}

impl fmt::Display for VolumeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.claim {
            Some(name) => write!(f, "Its PersistentVolumeClaim {name} {}.", self.source),
            None => write!(f, "Its volume claim template {}.", self.source),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}; replace it")]
    Unusable(&'static str),
    #[error("is bound to {0}, which does not exist; restore that volume")]
    VolumeLost(Name),
    #[error("is invalid, in {0}")]
    Invalid(#[source] FieldError),
    #[error("does not exist; create it")]
    NoClaim,
    #[error(
        "is unbound, and StorageClass {0} binds at once, in a zone that is not known yet; \
         wait for it, or set volumeBindingMode to WaitForFirstConsumer"
    )]
    BindsImmediately(Name),
    #[error("is yet to be bound to its volume; wait for it")]
    NotBoundYet,
    #[error("needs a free PersistentVolume with {}, and none that matches is left; add one", class_words(.0))]
    NoFreeVolume(Name),
    #[error("is larger than the capacity that StorageClass {0} has left; add some")]
    TooLarge(Name),
    #[error("is unbound and has no StorageClass; name one, or bind it to a volume")]
    NoClass,
    #[error("names StorageClass {0}, which does not exist; create it")]
    UnknownClass(Name),
}

fn class_words(class: &str) -> String {
    if class.is_empty() { "no StorageClass".into() } else { format!("StorageClass {class}") }
}

impl Cause {
    pub fn of(self, mount: &Mount) -> VolumeError {
        let claim = if let Mount::Claim(name) = mount { Some(name.clone()) } else { None };
        VolumeError { claim, source: self }
    }
}

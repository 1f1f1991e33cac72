//! What a ProvisioningRequest asks for, and how far it has come.

use std::time::Duration;

use jiff::Timestamp;

use crate::crd::{Condition, ProvisioningRequest};
use crate::field::{FieldError, Under};

pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

pub const ACCEPTED: &str = "Accepted";
pub const PROVISIONED: &str = "Provisioned";
pub const FAILED: &str = "Failed";
pub const BOOKING_EXPIRED: &str = "BookingExpired";
/// The reason of `Provisioned=False` while nodes are on their way.
pub const PROVISIONING: &str = "Provisioning";
pub const BOOKING_LASTS: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Check,
    Atomic,
}

impl Class {
    pub fn label(self) -> &'static str {
        match self {
            Self::Check => "check-capacity",
            Self::Atomic => "best-effort-atomic-scale-up",
        }
    }
}

/// Why a request is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Class,
    Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    New,
    /// `Provisioned=False`, since this time.
    Refused(Timestamp),
    Provisioning,
    /// `Provisioned=Unknown`: somebody else is at work on it.
    Undecided,
    Booked(Timestamp),
    /// It has failed, or was provisioned and its booking has expired.
    Ended(Timestamp),
}

impl ProvisioningRequest {
    /// From either version.
    pub fn decode(object: &kube_core::DynamicObject) -> Result<Self, FieldError> {
        let part = |name: &str| object.data.get(name).cloned().unwrap_or_default();
        let spec = serde_path_to_error::deserialize(part("spec")).map_err(FieldError::from).under("spec")?;
        let status = serde_path_to_error::deserialize(part("status")).map_err(FieldError::from).under("status")?;
        Ok(Self { metadata: object.metadata.clone(), spec, status })
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.spec.parameters.get(name).map(String::as_str)
    }

    /// As seen by the processor of this name, which is empty for the main one.
    pub fn class(&self, instance: &str) -> Result<Class, Foreign> {
        let class = self.spec.provisioning_class_name.as_str();
        let named = self.parameter("processorInstance").filter(|named| !named.is_empty());
        match (class.strip_suffix(CHECK_CAPACITY), named) {
            (Some(""), Some(meant)) | (Some(meant), None) if meant == instance => Ok(Class::Check),
            (Some(_), _) => Err(Foreign::Instance),
            _ if class != ATOMIC_SCALE_UP => Err(Foreign::Class),
            _ if instance.is_empty() => Ok(Class::Atomic),
            _ => Err(Foreign::Instance),
        }
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(kind)
    }

    pub fn stage(&self) -> Stage {
        let true_since = |kind| self.status.as_ref()?.conditions.true_since(kind);
        match (true_since(FAILED), true_since(PROVISIONED), self.condition(PROVISIONED)) {
            (Some(failed), ..) => Stage::Ended(failed),
            (_, Some(since), _) if true_since(BOOKING_EXPIRED).is_some() => Stage::Ended(since),
            (_, Some(since), _) => Stage::Booked(since),
            (.., None) => Stage::New,
            (.., Some(condition)) if condition.status != "False" => Stage::Undecided,
            (.., Some(condition)) if condition.reason == PROVISIONING => Stage::Provisioning,
            (.., Some(condition)) => Stage::Refused(condition.last_transition_time.0),
        }
    }

    pub fn is_provisioned(&self) -> bool {
        matches!(self.stage(), Stage::Booked(_))
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    /// One that is only in a file is newer than any other.
    pub fn created(&self) -> Timestamp {
        self.metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0)
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// Other parameters may be another program's, so only a near miss is worth a word.
    pub fn misspelt_parameter(&self) -> Option<String> {
        self.spec.parameters.keys().find_map(|given| {
            let mut known = ["ValidUntilSeconds", "noRetry", "processorInstance"].into_iter();
            let meant = known.find(|known| known != given && known.eq_ignore_ascii_case(given))?;
            Some(format!("spec.parameters.{given} is ignored; write {meant}"))
        })
    }

    pub fn is_tried_once(&self) -> bool {
        self.parameter("noRetry") == Some("true")
    }

    /// Counted from its creation.
    pub fn valid_for(&self) -> Result<Option<Duration>, FieldError> {
        let seconds = self.parameter("ValidUntilSeconds").map(|text| {
            let cause = format!("{text:?} is not a whole number of seconds");
            text.trim().parse().map_err(|_| FieldError::new("spec.parameters.ValidUntilSeconds", cause))
        });
        Ok(seconds.transpose()?.map(Duration::from_secs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_processor_instance_takes_only_its_own_requests() {
        let seen = |class: &str, named: Option<&str>| {
            let mut request = ProvisioningRequest::new("r", Default::default());
            request.spec.provisioning_class_name = class.into();
            request.spec.parameters.extend(named.map(|named| ("processorInstance".into(), named.into())));
            ["", "x"].map(|instance| request.class(instance))
        };
        let (other, prefixed) = (Err(Foreign::Instance), format!("x{CHECK_CAPACITY}"));
        assert_eq!(seen(CHECK_CAPACITY, None), [Ok(Class::Check), other]);
        assert_eq!(seen(CHECK_CAPACITY, Some("x")), [other, Ok(Class::Check)]);
        assert_eq!(seen(CHECK_CAPACITY, Some("y")), [other, other]);
        assert_eq!(seen(&prefixed, None), [other, Ok(Class::Check)]);
        assert_eq!(seen(&prefixed, Some("x")), [other, other]);
        assert_eq!(seen(ATOMIC_SCALE_UP, Some("x")), [Ok(Class::Atomic), other]);
        assert_eq!(seen("queued-provisioning.gke.io", None), [Err(Foreign::Class); 2]);
    }
}

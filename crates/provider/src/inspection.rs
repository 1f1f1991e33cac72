//! What a provider finds out about machines that run: drift, and notice of their end.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube_core::DynamicObject;
use tonnage_model::{Labels, Name};

#[derive(Clone, Debug, Default)]
pub struct LaunchedClaim {
    pub name: Name,
    pub class: Name,
    pub provider_id: String,
    pub image_id: Option<String>,
    /// Once it has registered.
    pub node: Option<Name>,
    pub labels: Labels,
    /// Those in the API group of its class, or in a subdomain of that.
    pub annotations: BTreeMap<String, String>,
    /// The reason of its `Drifted` condition.
    pub drifted: Option<Name>,
    pub is_deleting: bool,
    pub age: Duration,
}

pub struct Inspection {
    /// By name, those that have been resolved as they are now.
    pub classes: BTreeMap<Name, DynamicObject>,
    pub claims: Vec<LaunchedClaim>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    pub claim: Name,
    /// Whether the machine could be compared with its class in full.
    pub is_judged: bool,
    pub drift: Option<Drift>,
    /// Changes to the claim and its Node. `None` removes one.
    pub labels: BTreeMap<&'static str, Option<String>>,
    /// For the claim.
    pub annotations: BTreeMap<&'static str, String>,
    pub notice: Option<Notice>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Response {
    /// The machine stays.
    Report,
    /// Its claim is deleted at once, whatever the budgets. The time is when the cloud takes the machine away.
    Drain(Option<Timestamp>),
    /// The same, and the drain does not wait for its pods, since the machine has stopped working.
    Force,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// Of the event.
    pub reason: &'static str,
    pub message: String,
    /// The label of the metrics.
    pub cause: &'static str,
    pub response: Response,
    /// Whether new machines should avoid its type, zone and capacity type for a while.
    pub is_offering_at_risk: bool,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub receipt: String,
    /// Each with the last segment of its machine's provider ID.
    pub notices: Vec<(String, Notice)>,
}

/// For providers with no real images, whose classes name a made-up one in an annotation.
pub mod image_drift {
    use super::{Drift, DynamicObject, Finding, Inspection};

    pub const ANNOTATION: &str = "tonnage.dev/simulated-image";
    pub const REASON: &str = "ImageDrift";

    pub fn image_of(class: &DynamicObject) -> Option<String> {
        tonnage_api::objects::annotation(&class.metadata, ANNOTATION).map(String::from)
    }

    pub fn findings(inspection: &Inspection) -> Vec<Finding> {
        let judged = inspection.claims.iter().filter_map(|claim| {
            let image = image_of(inspection.classes.get(&claim.class)?);
            let newer = image.filter(|image| claim.image_id.as_ref() != Some(image));
            let drift =
                newer.map(|image| Drift { reason: REASON, message: format!("its class now has the image {image}") });
            Some(Finding { claim: claim.name.clone(), is_judged: true, drift, ..Finding::default() })
        });
        judged.collect()
    }
}

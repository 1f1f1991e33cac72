//! The changes of size that are due, for `status` and `explain`.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tonnage_vertical::{Forecast, UpdateRules};

use crate::cluster::living_holder;
use crate::scene::Scene;

/// Under the updater's default flags.
pub fn due(scene: &mut Scene) -> Vec<Forecast> {
    let mut all = tonnage_vertical::forecast(&scene.cluster, &UpdateRules::default(), Timestamp::now());
    if scene.is_live() && !all.is_empty() {
        let leases = scene.find::<Lease>("metadata.name=vpa-admission-controller");
        if leases.iter().all(|lease| living_holder(lease).is_none()) {
            for forecast in &mut all {
                forecast.hold.get_or_insert_with(|| "waits for the webhook, which is not seen to run".into());
            }
        }
    }
    all
}

//! A pod that is *released* has lost the label by which its ReplicaSet owns it, so that the ReplicaSet makes another.
//! No spec changes, and Services go on selecting it.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::{Pod, annotation, label};

pub(super) const HASH_LABEL: &str = "pod-template-hash";

/// The ReplicaSet that a pod was released from, and its hash.
fn released_from(pod: &Pod) -> Option<(&str, &str)> {
    let set = annotation(&pod.metadata, marks::RELEASED_FROM).filter(|_| label(&pod.metadata, HASH_LABEL).is_none())?;
    Some((set, set.rsplit_once('-')?.1))
}

/// The pod as it was before its release, and whether it has been released.
pub(super) fn before_release(pod: &Pod) -> (Cow<'_, Pod>, bool) {
    let Some((set, hash)) = released_from(pod) else { return (Cow::Borrowed(pod), false) };
    let mut owned = pod.clone();
    owned.metadata.labels.get_or_insert_default().insert(HASH_LABEL.into(), hash.into());
    let (api_version, kind) = ("apps/v1".into(), "ReplicaSet".into());
    let owner = OwnerReference { api_version, kind, name: set.into(), controller: Some(true), ..Default::default() };
    owned.metadata.owner_references = Some(vec![owner]);
    (Cow::Owned(owned), true)
}

/// The patch that takes our deletion cost off a pod, and gives a released one back to its ReplicaSet, which then
/// removes whichever pod is one too many.
pub fn unmarking_patch(pod: &Pod) -> Option<Value> {
    let mut metadata = json!({});
    if let Some((_, hash)) = released_from(pod) {
        (metadata["labels"][HASH_LABEL], metadata["annotations"][marks::RELEASED_FROM]) = (hash.into(), Value::Null);
    }
    let [cost, ours] = [marks::DELETION_COST, marks::OUR_DELETION_COST].map(|key| annotation(&pod.metadata, key));
    if ours.is_some() {
        metadata["annotations"][marks::OUR_DELETION_COST] = Value::Null;
        metadata["annotations"][marks::DELETION_COST] = cost.filter(|_| cost != ours).into();
    }
    (metadata != json!({})).then(|| {
        metadata["uid"] = pod.metadata.uid.clone().into();
        json!({"metadata": metadata})
    })
}

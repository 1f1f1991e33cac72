//! Karpenter notices an alias's new release up to a day late. Keeping its choice of images for that long keeps a
//! takeover from replacing any node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube_core::{DynamicObject, ResourceExt};

use crate::class::{Class, HASH_VERSION};
use crate::keys;
use crate::selectors::images::{ALIAS_KEPT, Image};

/// On a class: until when `status.amis` stays as it is, and for which alias and Kubernetes version.
pub const ANNOTATION: &str = "tonnage.dev/images-kept";

/// Whether Karpenter has stamped the class or claim last.
pub fn is_foreign(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(keys::CLASS_HASH_VERSION).is_some_and(|version| version != HASH_VERSION)
}

/// With the value of the annotation. `is_status_current` is about `status.amis`.
pub fn kept_images(
    object: &DynamicObject,
    class: &Class,
    kubernetes: &str,
    is_status_current: bool,
) -> Option<(Vec<Image>, String)> {
    let (family, version) = class.alias.as_ref()?;
    let (terms, now) = (format!("{family}@{version} {kubernetes}"), Timestamp::now());
    let holds = |note: &&String| {
        note.split_once(' ')
            .is_some_and(|(until, of)| of == terms && until.parse().is_ok_and(|until: Timestamp| now < until))
    };
    let note = match object.annotations().get(ANNOTATION).filter(holds) {
        Some(note) => note.clone(),
        None if is_status_current && is_foreign(object.annotations()) => {
            format!("{} {terms}", now.checked_add(ALIAS_KEPT).ok()?.strftime("%FT%H:00:00Z"))
        }
        None => return None,
    };
    let images: Vec<Image> = serde_json::from_value(object.data["status"]["amis"].clone()).ok()?;
    (!images.is_empty() && images.iter().all(|image| !image.deprecated)).then_some((images, note))
}

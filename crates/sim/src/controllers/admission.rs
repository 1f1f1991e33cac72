//! Passes new pods through the admission webhook.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tonnage_api::field::FieldError;

use crate::store::{Owner, Pod, Store, Template, TemplateId};

/// Takes a pod as JSON, and returns a JSON patch for it.
pub type Webhook<'w> = dyn Fn(Value) -> Vec<Value> + 'w;

/// By template and patch, so that pods which are sized alike share a template.
pub type PatchedTemplates = FxHashMap<(TemplateId, String), Rc<Template>>;

pub struct Admission<'a> {
    pub webhook: Option<&'a Webhook<'a>>,
    pub patched: &'a mut PatchedTemplates,
}

impl Admission<'_> {
    /// A pod of the owner's template, which is not stored yet. Without a name it gets a generated one.
    pub fn new_pod(&mut self, store: &mut Store, owner: &Owner, name: Option<String>) -> Result<Pod, FieldError> {
        let name = name.unwrap_or_else(|| format!("{}-{:x}", owner.key.name, store.log.next_version()));
        let template = self.admit(store, owner, &name)?;
        Ok(Pod::new(owner, name.into(), template, store.log.now))
    }

    fn admit(&mut self, store: &Store, owner: &Owner, name: &str) -> Result<Rc<Template>, FieldError> {
        let Some(webhook) = self.webhook else { return Ok(owner.template.clone()) };
        let mut pod = owner.template.json.clone();
        let reference = json!({
            "apiVersion": owner.kind.api_version(),
            "kind": owner.kind.to_string(),
            "name": owner.key.name,
            "controller": true,
        });
        let metadata = json!({"name": name, "namespace": owner.key.namespace, "ownerReferences": [reference]});
        json_patch::merge(&mut pod["metadata"], &metadata);
        let patch = webhook(pod);
        if patch.is_empty() {
            return Ok(owner.template.clone());
        }
        let patch = Value::from(patch);
        let key = (owner.template.id, patch.to_string());
        if let Some(template) = self.patched.get(&key) {
            return Ok(template.clone());
        }
        let template = store.templates.patched(&owner.template, patch)?;
        self.patched.insert(key, template.clone());
        Ok(template)
    }
}

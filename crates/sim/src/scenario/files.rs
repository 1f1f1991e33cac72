//! Reads manifests as JSON, once they have passed the checks that `tonnage plan` makes.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use tonnage_manifests::InputError;
use tonnage_manifests::files::{Input, Manifests, documents, read_each, split};
use tonnage_model::Catalog;

use crate::time::START;

struct Reader {
    manifests: Manifests,
    objects: Vec<Value>,
}

/// Each path is a file, a folder, `-` for standard input, or `NAMESPACE=PATH`. Also returns notes on unknown fields.
pub fn read(paths: &[PathBuf], catalog: Arc<Catalog>) -> Result<(Vec<Value>, Vec<String>), Vec<InputError>> {
    let mut reader = Reader { manifests: Manifests::new(catalog, START), objects: Vec::new() };
    read_each(paths, &mut |input, content| reader.add(input, content));
    let loaded = reader.manifests.finish(&paths.iter().map(|path| path.display()).join(", "))?;
    Ok((reader.objects, loaded.ignored_fields))
}

impl Reader {
    fn add(&mut self, input: &Input, content: Result<String, InputError>) {
        if let Ok(content) = &content {
            let objects = &mut self.objects;
            let parsed = split::documents(&input.file, content, &mut |document| {
                objects.extend(object_of(&document, input.namespace));
                ControlFlow::Continue(())
            });
            if let Err(error) = parsed {
                tracing::debug!(file = %input.file, cause = error.cause, "the checks will report this file");
            }
        }
        self.manifests.add_input(input, content);
    }
}

/// `None` for a document that the checks skip or report.
fn object_of(document: &documents::Document, namespace: Option<&str>) -> Option<Value> {
    let mut object = document.parse::<Value>().ok().filter(Value::is_object)?;
    documents::normalize(&mut object);
    if let Some((api_version, kind)) = document.implied.clone().filter(|_| object["kind"].is_null()) {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    }
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    if let Some(namespace) = namespace {
        metadata.insert("namespace".into(), namespace.into());
    }
    object["kind"].is_string().then_some(object)
}

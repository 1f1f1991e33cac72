//! Reads manifests as JSON, once they have passed the checks that `tonnage plan` makes.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use tonnage_manifests::files::{Input, Manifests, documents, limits, split, with_namespace};
use tonnage_manifests::{InputError, text};
use tonnage_model::Catalog;

use crate::time::START;

struct Reader {
    manifests: Manifests,
    objects: Vec<Value>,
}

/// Each path is a file, a folder, `-` for standard input, or `NAMESPACE=PATH`.
pub fn read(paths: &[PathBuf], catalog: Arc<Catalog>) -> Result<Vec<Value>, Vec<InputError>> {
    let mut reader = Reader { manifests: Manifests::new(catalog, START), objects: Vec::new() };
    for (namespace, path) in paths.iter().map(|path| with_namespace(path)) {
        let input = |file: &Path, was_found| Input { file: file.to_string_lossy().into(), namespace, was_found };
        if path == Path::new("-") {
            let content = text::read("stdin", std::io::stdin().lock(), 0, limits::FILE_MIB);
            reader.add(&input(Path::new("stdin"), false), content);
        } else if path.is_dir() {
            for file in files_in(path) {
                reader.add(&input(&file, true), text::read_file(&file, limits::FILE_MIB));
            }
        } else {
            reader.add(&input(path, false), text::read_file(path, limits::FILE_MIB));
        }
    }
    reader.manifests.finish(&paths.iter().map(|path| path.display()).join(", "))?;
    Ok(reader.objects)
}

/// With those that cannot be opened, so that reading them gives the cause.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries =
        walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let paths = entries.filter_map(|entry| match entry {
        Ok(entry) => Some(entry.into_path()).filter(|path| path.is_file() && is_manifest(path)),
        Err(error) if error.loop_ancestor().is_some() => None,
        Err(error) => error.path().filter(|path| path.is_dir() || is_manifest(path)).map(Into::into),
    });
    paths.collect()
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

//! Reads manifests and dumps into a cluster state.

mod annotations;
pub mod documents;
mod duplicates;
pub(crate) mod fields;
mod json;
mod locate;
mod manifests;
pub(crate) mod schema;
pub mod split;
mod workloads;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use manifests::{Loaded, Manifests};
use tonnage_model::Catalog;
pub use workloads::Trigger;

use crate::{InputError, text};

/// Starts a note that says that the plan may lack pods.
pub const WARNING: &str = "Warning: ";

/// The limits on input. Each is far above real use: Kubernetes supports 150,000 pods.
pub mod limits {
    pub const FILE_MIB: u64 = 4096;
    pub const NESTING: usize = 100;
    /// Values that the aliases of one file may add, beyond one for each of its bytes.
    pub const ALIAS_VALUES: usize = 200_000;
    /// Over all workloads.
    pub const REPLICAS: i64 = 1_000_000;
    /// Reading stops after this many faults.
    pub const ERRORS: usize = 20;
}

/// One file of the input.
pub struct Input<'i> {
    pub file: Arc<str>,
    /// For all its objects, whatever they say.
    pub namespace: Option<&'i str>,
    /// It was not named, but found in a folder.
    pub was_found: bool,
}

pub fn load(paths: &[PathBuf], catalog: Arc<Catalog>, now: jiff::Timestamp) -> Result<Loaded, Vec<InputError>> {
    Manifests::new(catalog, now).read(paths)
}

/// Splits `NAMESPACE=PATH`, unless that is itself the name of a file.
pub fn with_namespace(written: &Path) -> (Option<&str>, &Path) {
    let is_namespace = |name: &str| {
        (1..=63).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
    };
    match written.to_str().and_then(|text| text.split_once('=')) {
        Some((namespace, path)) if is_namespace(namespace) && !written.exists() => (Some(namespace), Path::new(path)),
        _ => (None, written),
    }
}

impl Manifests {
    /// Reads files, folders and, for `-`, standard input. Every bad object is reported, not just the first.
    pub fn read(mut self, paths: &[PathBuf]) -> Result<Loaded, Vec<InputError>> {
        read_each(paths, &mut |input, text| self.add_input(input, text));
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        self.finish(&names.join(", "))
    }
}

type Receiver<'r> = dyn FnMut(&Input, Result<String, InputError>) + 'r;

/// Each path is a file, a folder, `-` for standard input, or `NAMESPACE=PATH`.
pub fn read_each(paths: &[PathBuf], receive: &mut Receiver) {
    for (namespace, path) in paths.iter().map(|path| with_namespace(path)) {
        let named = |file: &str| Input { file: file.into(), namespace, was_found: false };
        if path == Path::new("-") {
            receive(&named("stdin"), text::read("stdin", std::io::stdin().lock(), 0, limits::FILE_MIB));
        } else if path.is_dir() {
            read_folder(path, namespace, receive);
        } else {
            receive(&named(&path.to_string_lossy()), text::read_file(path, limits::FILE_MIB));
        }
    }
}

fn read_folder(folder: &Path, namespace: Option<&str>, receive: &mut Receiver) {
    let found = |path: &Path| Input { file: path.to_string_lossy().into(), namespace, was_found: true };
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    for entry in
        walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_manifest(entry.path()) => {
                let text = text::read_file(entry.path(), limits::FILE_MIB);
                receive(&found(entry.path()), text);
            }
            Err(error) if error.loop_ancestor().is_none() => {
                let path = error.path().unwrap_or(folder);
                if is_manifest(path) || path.is_dir() {
                    let name = path.display().to_string();
                    let cause = error.io_error().map_or_else(String::new, ToString::to_string);
                    receive(&found(path), Err(InputError::new(&name, None, format!("cannot be read: {cause}"))));
                }
            }
            _ => {}
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("it is empty")]
    Empty,
    #[error("line {line}: {cause}")]
    Syntax { line: usize, cause: String },
    #[error(transparent)]
    Field(#[from] tonnage_api::field::FieldError),
}

/// The first document of a YAML or JSON text, such as a file of settings.
pub fn parse_one<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, DocumentError> {
    let at = |line, cause| DocumentError::Syntax { line, cause };
    let mut parsed = Err(DocumentError::Empty);
    let split = split::documents("", text, &mut |document| {
        let in_json = fields::inspect(&document, &schema::Schema::Any).ok().and_then(|found| found.repeated);
        parsed = match (&document.repeated, in_json) {
            (Some((key, line)), _) => Err(at(*line, format!("{key}: {}", fields::REPEATED))),
            (_, Some(error)) => Err(at(document.line_of_repeat(&error.path), error.to_string())),
            _ => document.parse().map_err(DocumentError::from),
        };
        std::ops::ControlFlow::Break(())
    });
    split.map_err(|error| at(error.line, error.cause)).and(parsed)
}

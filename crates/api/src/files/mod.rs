//! Reads manifests and dumps into an inventory.

mod documents;
mod json;
mod locate;
mod manifests;
mod strays;
mod workloads;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use manifests::{Loaded, Manifests};
use tonnage_model::Catalog;

use crate::{InputError, text};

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

/// Reads files, folders and, for `-`, standard input. Every bad object is reported, not just the first.
pub fn load(paths: &[PathBuf], catalog: Arc<Catalog>) -> Result<Loaded, Vec<InputError>> {
    let mut manifests = Manifests::new(catalog);
    for path in paths {
        if path == Path::new("-") {
            let text = text::read("stdin", std::io::stdin().lock(), 0, limits::FILE_MIB);
            manifests.add_text("stdin", text, false);
        } else if path.is_dir() {
            add_folder(&mut manifests, path);
        } else {
            manifests.add_text(&path.display().to_string(), text::read_file(path, limits::FILE_MIB), false);
        }
    }
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    manifests.finish(&names.join(", "))
}

fn add_folder(manifests: &mut Manifests, folder: &Path) {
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
                manifests.add_text(&entry.path().display().to_string(), text, true);
            }
            Err(error) if error.loop_ancestor().is_none() => {
                let path = error.path().unwrap_or(folder);
                if is_manifest(path) || path.is_dir() {
                    let name = path.display().to_string();
                    let cause = error.io_error().map_or_else(String::new, ToString::to_string);
                    manifests.add_text(
                        &name,
                        Err(InputError::new(&name, None, format!("cannot be read: {cause}"))),
                        true,
                    );
                }
            }
            _ => {}
        }
    }
}

/// The first document of a YAML or JSON text, such as a file of settings. The error names the line or the field.
pub fn parse_one<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut parsed = Err("it is empty".to_owned());
    let split = documents::split("", text, &mut |document| {
        parsed = document.parse().map_err(|error| error.to_string());
        std::ops::ControlFlow::Break(())
    });
    split.map_err(|error| format!("line {}: {}", error.line, error.cause)).and(parsed)
}

//! A scenario is one file of manifests for an empty cluster, and a catalog.

use std::path::{Path, PathBuf};

use anyhow::Context;
use itertools::Itertools;

#[derive(Default)]
pub struct Scenario {
    pub name: String,
    pub file: PathBuf,
    pub catalog: String,
    pub baseline: Baseline,
}

/// A row of `baseline.csv`: figures from elsewhere to compare with.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
pub struct Baseline {
    scenario: String,
    catalog: String,
    pub floor: Option<f64>,
    pub reference: Option<f64>,
    pub karpenter_seconds: Option<f64>,
}

/// The YAML files of the folder or of its `scenarios`. A baseline names catalogs in its `catalogs`.
pub fn in_folder(folder: &Path, catalog: &str) -> anyhow::Result<Vec<Scenario>> {
    let baselines: Vec<Baseline> = match csv::Reader::from_path(folder.join("baseline.csv")) {
        Ok(mut reader) => reader.deserialize().try_collect().context("baseline.csv")?,
        Err(_) => Vec::new(),
    };
    let home = Some(folder.join("scenarios")).filter(|nested| nested.is_dir()).unwrap_or(folder.into());
    let files =
        std::fs::read_dir(&home).with_context(|| home.display().to_string())?.flatten().map(|entry| entry.path());
    let scenarios = files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml")).map(|file| {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let baseline = baselines.iter().find(|row| row.scenario == name).cloned().unwrap_or_default();
        let catalog_file = folder.join(format!("catalogs/{}.csv", baseline.catalog));
        Scenario {
            name,
            file,
            catalog: if catalog_file.is_file() { catalog_file.display().to_string() } else { catalog.into() },
            baseline,
        }
    });
    Ok(scenarios.sorted_by_key(|s| (baselines.iter().position(|row| row.scenario == s.name), s.name.clone())).collect())
}

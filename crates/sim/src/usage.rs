//! What each pod of a workload uses over time.

use std::path::Path;
use std::time::Duration;

use tonnage_manifests::{InputError, text};
use tonnage_model::Name;
use tonnage_state::vertical::{Pair, RESOURCES, amount};
use tonnage_state::{PodResources, Side, Stage};
use tonnage_vertical::backtest;

const MOST_MIB: u64 = 16;

/// It starts again when it ends.
#[derive(Debug, PartialEq)]
pub struct UsageSeries {
    /// Seconds from the first, and what a whole pod uses from then on.
    samples: Vec<(u64, Pair)>,
    pub seconds: u64,
    pub empty_cells: usize,
    /// Each container's share of the pod, which is that of its template's requests.
    shares: Vec<(Name, [f64; 2])>,
}

impl UsageSeries {
    /// A percentage in the file is of what `template` requests.
    pub fn read(path: &Path, template: &PodResources) -> Result<Self, InputError> {
        let requests = template.requests();
        let series =
            backtest::parse(&text::read_file(path, MOST_MIB)?, RESOURCES.map(|resource| requests.get(resource)));
        let fault = |line, message| InputError { file: path.display().to_string(), line, message };
        let backtest::Series { samples, empty_cells } =
            series.map_err(|(line, cause)| fault(line, cause.to_string()))?;
        let read = Self::new(&samples, template).ok_or_else(|| fault(None, "it has no sample".into()))?;
        Ok(Self { empty_cells, ..read })
    }

    /// `samples` are oldest first. `None` if there is none.
    pub fn new(samples: &[(i64, Pair)], template: &PodResources) -> Option<Self> {
        let (first, last) = (samples.first()?.0, samples.last()?.0);
        let running = || template.containers.iter().filter(|container| container.stage != Stage::Init);
        let share = |container: &tonnage_state::ContainerResources, at: usize| {
            let request = |of: &tonnage_state::ContainerResources| {
                of.stated.get(Side::Requests, RESOURCES[at]).map_or(1, |it| amount(at, it).max(1)) as f64
            };
            request(container) / running().map(request).sum::<f64>()
        };
        let span = last.abs_diff(first);
        Some(Self {
            empty_cells: 0,
            samples: samples.iter().map(|(time, used)| (time.abs_diff(first), *used)).collect(),
            seconds: (span + span / (samples.len() as u64 - 1).max(1)).max(1),
            shares: running()
                .map(|container| (container.name.clone(), [0, 1].map(|at| share(container, at))))
                .collect(),
        })
    }

    /// The highest that a whole pod uses in that time.
    pub fn highest(&self, from: Duration, span: Duration) -> Pair {
        let start = from.as_secs() % self.seconds;
        let first = self.samples.partition_point(|(time, _)| *time <= start) - 1;
        let within = self.samples[first..].iter().take_while(|(time, _)| *time < start + span.as_secs().max(1));
        within.fold([0, 1], |highest, (_, used)| [0, 1].map(|at| highest[at].max(used[at])))
    }

    pub fn by_container(&self, used: Pair) -> Vec<(Name, Pair)> {
        let part = |shares: &[f64; 2]| [0, 1].map(|at| (used[at] as f64 * shares[at]).ceil() as i64);
        self.shares.iter().map(|(name, shares)| (name.clone(), part(shares))).collect()
    }
}

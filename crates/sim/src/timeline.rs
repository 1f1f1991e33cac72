//! How demand changes over time, read from rows of `seconds,workload,event,value`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tonnage_manifests::files::limits;
use tonnage_manifests::sheet::{self, Sheet};
use tonnage_manifests::{InputError, spelling, text};
use tonnage_state::Key;

use crate::scenario::Scenario;
use crate::store::OwnerKind;
use crate::time::Time;
use crate::usage::UsageSeries;

const COLUMNS: [&str; 4] = ["seconds", "workload", "event", "value"];
const MOST_MIB: u64 = 256;
/// Two years. A larger number is most likely a date.
const MOST_SECONDS: f64 = 2.0 * 366.0 * 86_400.0;

/// A `workload` is a position among those of the scenario.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Replicas {
        workload: usize,
        count: u32,
    },
    Rollout {
        workload: usize,
    },
    /// One pod of a Job.
    Run {
        workload: usize,
        time: Duration,
    },
    /// What each of its pods uses from then on.
    Usage {
        workload: usize,
        series: Arc<UsageSeries>,
    },
    /// No file has this or those below. They are for generated clusters and tests.
    Create(Value),
    Patch {
        kind: &'static str,
        key: Key,
        patch: Value,
    },
    Delete {
        kind: &'static str,
        key: Key,
    },
}

impl Event {
    pub fn workload(&self) -> Option<usize> {
        match self {
            Self::Replicas { workload, .. }
            | Self::Rollout { workload }
            | Self::Run { workload, .. }
            | Self::Usage { workload, .. } => Some(*workload),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// In the order of their times.
    pub events: Vec<(Time, Event)>,
    pub end: Time,
}

#[derive(Debug, thiserror::Error)]
enum RowError {
    #[error("{column}: it is missing")]
    Missing { column: &'static str },
    #[error("seconds: {0:?} is not a number of seconds from 0 to {MOST_SECONDS}; times count from the start")]
    NotTime(String),
    #[error("value: {0:?} is not a number of seconds from 0 to {MOST_SECONDS}; write 900 for 15 minutes")]
    NotRunTime(String),
    #[error("{column}: in {text:?} the mark may stand for decimals or thousands; write the number without it")]
    AmbiguousNumber { column: &'static str, text: String },
    #[error("value: {0:?} is not a whole number of replicas from 0 to {most}", most = limits::REPLICAS)]
    NotReplicas(String),
    #[error("seconds: {0} is earlier than the row above; sort the rows by time")]
    OutOfOrder(String),
    #[error("seconds: the timeline must end after 0")]
    EndsAtStart,
    #[error("event: {0:?} is not replicas, rollout, run, usage or end")]
    UnknownEvent(String),
    #[error("value: {0}")]
    Usage(InputError),
    #[error(
        "workload: the manifests have no {0} among their Deployments, StatefulSets, ReplicaSets and Jobs; write Kind/namespace/name"
    )]
    UnknownWorkload(String),
    #[error("workload: the manifests have no {0}; did you mean {1}?")]
    MisspeltWorkload(String, String),
    #[error("workload: {0} may be {1}; write it in full")]
    AmbiguousWorkload(String, String),
    #[error("event: {event} is for {kinds}, not for {workload}")]
    WrongKind { event: &'static str, kinds: &'static str, workload: String },
    #[error("it has more cells than the header")]
    TooManyCells,
    #[error("it comes after the end row, which must be the last")]
    AfterEnd,
}

/// Reads the cells of one sheet's rows.
struct Cells<'s> {
    scenario: &'s Scenario,
    /// In lower case: each workload by its full name, without its namespace, and by its name alone.
    workloads: BTreeMap<String, Vec<usize>>,
    decimal_mark: Option<char>,
    /// The timeline's, from which the paths of usage series lead.
    folder: &'s Path,
}

impl<'s> Cells<'s> {
    fn new(scenario: &'s Scenario, decimal_mark: Option<char>, folder: &'s Path) -> Self {
        let mut workloads: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (position, workload) in scenario.workloads.iter().enumerate() {
            for name in
                [workload.name(), format!("{}/{}", workload.kind, workload.key.name), workload.key.name.to_string()]
            {
                workloads.entry(name.to_lowercase()).or_default().push(position);
            }
        }
        Self { scenario, workloads, decimal_mark, folder }
    }

    fn number(&self, column: &'static str, cell: &str) -> Result<Option<f64>, RowError> {
        if cell.is_empty() {
            return Err(RowError::Missing { column });
        }
        let read = |mark| sheet::with_point(cell, Some(mark)).ok().and_then(|number| number.parse::<f64>().ok());
        match self.decimal_mark {
            Some(mark) => Ok(read(mark)),
            None if read('.').zip(read(',')).is_some_and(|(a, b)| a.total_cmp(&b).is_ne()) => {
                Err(RowError::AmbiguousNumber { column, text: cell.into() })
            }
            None => Ok(read('.')),
        }
    }

    fn seconds(&self, column: &'static str, cell: &str, error: fn(String) -> RowError) -> Result<Duration, RowError> {
        let seconds = self.number(column, cell)?.filter(|seconds| (0.0..=MOST_SECONDS).contains(seconds));
        let seconds = seconds.ok_or_else(|| error(cell.into()))?;
        Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
    }

    fn replicas(&self, cell: &str) -> Result<u32, RowError> {
        let is_count = |count: &f64| count.fract() == 0.0 && (0.0..=limits::REPLICAS as f64).contains(count);
        Ok(self.number("value", cell)?.filter(is_count).ok_or_else(|| RowError::NotReplicas(cell.into()))? as u32)
    }

    fn workload(
        &self,
        cell: &str,
        event: &'static str,
        kinds: &'static str,
        allowed: &[OwnerKind],
    ) -> Result<usize, RowError> {
        let name = |position: &usize| self.scenario.workloads[*position].name();
        match self.workloads.get(&cell.to_lowercase()).map(Vec::as_slice) {
            _ if cell.is_empty() => Err(RowError::Missing { column: "workload" }),
            Some([position]) if allowed.contains(&self.scenario.workloads[*position].kind) => Ok(*position),
            Some([position]) => Err(RowError::WrongKind { event, kinds, workload: name(position) }),
            Some(several) => {
                Err(RowError::AmbiguousWorkload(cell.into(), several.iter().take(3).map(name).join(" or ")))
            }
            None => {
                let names = self.workloads.keys().map(String::as_str).filter(|name| !name.contains('/'));
                Err(match spelling::meant(cell.rsplit('/').next().unwrap_or(cell), names) {
                    Some(meant) => RowError::MisspeltWorkload(cell.into(), name(&self.workloads[meant][0])),
                    None => RowError::UnknownWorkload(cell.into()),
                })
            }
        }
    }

    /// `None` is the end.
    fn event(&self, workload: &str, event: &str, value: &str) -> Result<Option<Event>, RowError> {
        use OwnerKind::{DaemonSet, Deployment, Job, ReplicaSet, StatefulSet};
        Ok(Some(match event.to_lowercase().as_str() {
            "replicas" => Event::Replicas {
                workload: self.workload(
                    workload,
                    "replicas",
                    "a Deployment, StatefulSet or ReplicaSet",
                    &[Deployment, StatefulSet, ReplicaSet],
                )?,
                count: self.replicas(value)?,
            },
            "rollout" => Event::Rollout {
                workload: self.workload(
                    workload,
                    "rollout",
                    "a Deployment or StatefulSet",
                    &[Deployment, StatefulSet],
                )?,
            },
            "run" => Event::Run {
                workload: self.workload(workload, "run", "a Job", &[Job])?,
                time: self.seconds("value", value, RowError::NotRunTime)?,
            },
            "usage" if value.is_empty() => return Err(RowError::Missing { column: "value" }),
            "usage" => {
                let kinds = [Deployment, StatefulSet, ReplicaSet, DaemonSet, Job];
                let workload = self.workload(workload, "usage", "a controller", &kinds)?;
                let series = UsageSeries::read(&self.folder.join(value), &self.scenario.resources(workload));
                Event::Usage { workload, series: Arc::new(series.map_err(RowError::Usage)?) }
            }
            "end" => return Ok(None),
            "" => return Err(RowError::Missing { column: "event" }),
            _ => return Err(RowError::UnknownEvent(event.into())),
        }))
    }
}

impl Timeline {
    /// The workloads whose number of pods it decides. They start with none.
    pub fn scaled_workloads(&self) -> BTreeSet<usize> {
        let scalings =
            self.events.iter().filter(|(_, event)| !matches!(event, Event::Rollout { .. } | Event::Usage { .. }));
        scalings.filter_map(|(_, event)| event.workload()).collect()
    }

    /// Where it plays a workload otherwise than its writer may expect.
    pub fn notes(&self, scenario: &Scenario) -> Vec<String> {
        let scalings = self.events.iter().filter_map(|(time, event)| match event {
            Event::Replicas { workload, .. } => Some((*workload, *time)),
            _ => None,
        });
        let late = scalings.clone().unique_by(|(workload, _)| *workload).filter(|(_, time)| !time.is_zero());
        let scaled = self.scaled_workloads();
        let jobs = scenario.workloads.iter().positions(|workload| workload.kind == OwnerKind::Job);
        let all: [(&str, Vec<usize>); 3] = [
            ("Jobs with no run row never end", jobs.filter(|job| !scaled.contains(job)).collect()),
            ("Workloads have no pods until their first replicas row", late.map(|(workload, _)| workload).collect()),
            (
                "Of two replicas rows for the same time, the second counts",
                scalings.duplicates().map(|(workload, _)| workload).unique().collect(),
            ),
        ];
        let note = |(rule, workloads): (&str, Vec<usize>)| {
            let first = scenario.workloads[*workloads.first()?].name();
            Some(match workloads.len() - 1 {
                0 => format!("{rule}: {first}."),
                more => format!("{rule}: {first} and {more} more."),
            })
        };
        all.into_iter().filter_map(note).collect()
    }

    pub fn usage(&self) -> impl Iterator<Item = &UsageSeries> {
        self.events
            .iter()
            .filter_map(|(_, event)| if let Event::Usage { series, .. } = event { Some(&**series) } else { None })
    }

    pub fn read(path: &Path, scenario: &Scenario) -> Result<Self, Vec<InputError>> {
        let content = text::read_file(path, MOST_MIB).map_err(|error| vec![error])?;
        Self::parse(&path.to_string_lossy(), &content, scenario)
    }

    /// Every bad row is reported, up to a limit.
    pub fn parse(file: &str, content: &str, scenario: &Scenario) -> Result<Self, Vec<InputError>> {
        let error = |line, message: String| InputError { file: file.into(), line, message };
        let column = |header: &[&str], name: &str| header.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        let lacking = |header: &[&str]| COLUMNS.into_iter().filter(|name| column(header, name).is_none()).collect_vec();
        let sheet = Sheet::find(content, |header| lacking(header).is_empty()).ok_or_else(|| {
            let (line, cause) = match Sheet::find(content, |header| lacking(header).len() <= 2) {
                Some(Sheet { header, .. }) => {
                    let names = lacking(&header.iter().collect_vec()).join(" and ");
                    (sheet::line_of(&header, content), format!("the header lacks {names}"))
                }
                None => (Some(1), "there is no header".into()),
            };
            vec![error(line, format!("{cause}; write {}", COLUMNS.join(",")))]
        })?;
        let header = sheet.header.iter().collect_vec();
        let columns = COLUMNS.map(|name| column(&header, name).unwrap_or_default());
        let cells = Cells::new(
            scenario,
            sheet.decimal_mark(&[columns[0], columns[3]]),
            Path::new(file).parent().unwrap_or(Path::new("")),
        );

        let (mut events, mut end, mut errors) = (Vec::new(), None, Vec::new());
        let mut above = Duration::ZERO;
        for row in sheet.rows() {
            let [seconds, workload, event, value] = columns.map(|column| row.get(column).unwrap_or_default());
            let time = cells.seconds("seconds", seconds, RowError::NotTime);
            let stated = time.as_ref().ok().copied();
            let parsed = time.and_then(|time| match cells.event(workload, event, value)? {
                _ if end.is_some() => Err(RowError::AfterEnd),
                _ if row.iter().skip(header.len()).any(|cell| !cell.is_empty()) => Err(RowError::TooManyCells),
                _ if time < above => Err(RowError::OutOfOrder(seconds.into())),
                None if time.is_zero() => Err(RowError::EndsAtStart),
                event => Ok((time, event)),
            });
            above = stated.unwrap_or(above);
            match parsed {
                Ok((time, Some(event))) => events.push((time, event)),
                Ok((time, None)) => end = Some(time),
                Err(cause) => errors.push(error(sheet::line_of(&row, content), cause.to_string())),
            }
            if errors.len() >= limits::ERRORS {
                break;
            }
        }
        match end {
            _ if !errors.is_empty() => Err(errors),
            Some(end) => Ok(Self { events, end }),
            None => {
                let last_line = content.trim_end().lines().count();
                Err(vec![error(Some(last_line), "there is no end row after it; add one, such as 3600,,end,".into())])
            }
        }
    }
}

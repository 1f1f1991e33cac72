//! Histories in the form that the Vertical Pod Autoscaler stores them in.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::{DynamicObject, ObjectMeta};
use tonnage_api::crd::VerticalPodAutoscalerCheckpoint as Checkpoint;
use tonnage_api::crd::vertical::{CheckpointSpec, CheckpointStatus};
use tonnage_api::field::FieldError;
use tonnage_api::marks;
use tonnage_model::Name;
use tonnage_state::Key;
use tonnage_state::vertical::{Autoscaler, CPU, MEMORY};

use crate::Recommender;
use crate::adaptive::Adaptive;
use crate::recommender::Record;

const VERSION: &str = "v3";
/// In seconds. Clocks differ by less.
const CLOCK_SKEW: i64 = 3600;
const SAVED_PEAKS: usize = 20;
/// An annotation: the seconds between the first and last sample in which there were none.
const GAPS: &str = "tonnage.dev/history-gaps";
/// An annotation: what kills have shown to be needed, each as `bytes time`, with commas between.
const KILLS: &str = "tonnage.dev/oom-kills";

/// An annotation: the state of the adaptive estimator, which the upstream recommender leaves alone.
const ADAPTIVE: &str = "tonnage.dev/adaptive";

/// A history that has changed since it was saved.
pub struct Save {
    pub autoscaler: Key,
    pub container: Name,
}

fn time(second: i64) -> Option<Time> {
    Timestamp::from_second(second).ok().map(Time)
}

impl Recommender {
    /// The autoscaler and container that a checkpoint names.
    pub fn subject_of(checkpoint: &DynamicObject) -> Option<(Key, Name)> {
        let named = |field: &str| checkpoint.data.get("spec")?.get(field)?.as_str().map(Name::from);
        Some((Key { name: named("vpaObjectName")?, ..Key::of(&checkpoint.metadata) }, named("containerName")?))
    }

    pub fn knows(&self, autoscaler: &Key) -> bool {
        self.records.contains_key(autoscaler)
    }

    /// For an autoscaler whose checkpoints have been looked for.
    pub fn note_known(&mut self, autoscaler: &Key) {
        self.records.entry(autoscaler.clone()).or_default();
    }

    pub fn forget(&mut self, autoscaler: &Key) {
        self.records.remove(autoscaler);
    }

    /// Whether it knows the autoscaler, and has no history of that container.
    pub fn has_dropped(&self, autoscaler: &Key, container: &Name) -> bool {
        self.records.get(autoscaler).is_some_and(|records| !records.contains_key(container))
    }

    /// After an error nothing of it is kept.
    pub fn load(
        &mut self,
        autoscaler: &Autoscaler,
        container: Name,
        checkpoint: &DynamicObject,
        now: Timestamp,
    ) -> Result<(), FieldError> {
        let status = serde_path_to_error::deserialize(&checkpoint.data["status"]);
        let status: CheckpointStatus = status.map_err(|error| FieldError::from(error).under("status"))?;
        if status.version.as_deref() != Some(VERSION) {
            let cause = format!("it is {:?}, and only {VERSION} is known", status.version.unwrap_or_default());
            return Err(FieldError::new("status.version", cause));
        }
        let (mut record, now) = (Record::new(self.tuning.history()), now.as_second());
        let (history, latest) =
            (&mut record.history, now + CLOCK_SKEW + self.tuning.interval(autoscaler.policy(&container)));
        for (resource, field, saved) in
            [(CPU, "cpuHistogram", &status.cpu_histogram), (MEMORY, "memoryHistogram", &status.memory_histogram)]
        {
            if let Some(saved) = saved {
                history.histograms[resource].load(saved, latest).map_err(|error| error.under(field).under("status"))?;
            }
        }
        let second = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second());
        (history.span, history.samples) = (
            second(&status.first_sample_start).zip(second(&status.last_sample_start)),
            status.total_samples_count.unwrap_or(0),
        );
        if history.samples < 0 {
            return Err(FieldError::new("status.totalSamplesCount", "it is negative"));
        }
        if history.span.is_some_and(|(first, last)| last < first || last > now + CLOCK_SKEW) {
            return Err(FieldError::new("status.lastSampleStart", "it is before the first sample, or in the future"));
        }
        history.saved = second(&status.last_update_time).unwrap_or(0).min(now);
        record.annotations = checkpoint.metadata.annotations.clone().unwrap_or_default();
        history.gaps = record.annotations.remove(GAPS).and_then(|text| text.parse::<u32>().ok()).unwrap_or(0).into();
        if let Some(text) = record.annotations.remove(ADAPTIVE) {
            let unreadable =
                || FieldError::new("", "it cannot be read").under_key(ADAPTIVE).under("metadata.annotations");
            history.adaptive = Adaptive::load(&text, now + CLOCK_SKEW).ok_or_else(unreadable)?;
        }
        let kills = record.annotations.remove(KILLS).unwrap_or_default();
        let kills =
            kills.split(',').filter_map(|kill| kill.split(' ').map_while(|word| word.parse().ok()).collect_tuple());
        for (bytes, time) in kills.filter(|(bytes, time)| *bytes > 0 && (0..=now + CLOCK_SKEW).contains(time)) {
            history.note_need(bytes, time);
            history.counted_until = history.saved;
        }
        let peaks = record.annotations.remove(marks::OPEN_PEAK).unwrap_or_default();
        let peaks =
            peaks.split(',').filter_map(|peak| peak.split(' ').map_while(|word| word.parse().ok()).collect_tuple());
        for (bytes, end, count) in peaks.take(SAVED_PEAKS) {
            // Another recommender leaves the annotation as it finds it, and moves on.
            if bytes > 0 && count > 0 && (history.saved..=latest).contains(&end) {
                history.histograms[MEMORY].add(bytes, count as f64, end);
                history.counted_until = history.saved;
            }
        }
        self.records.entry(autoscaler.key.clone()).or_default().insert(container, record);
        Ok(())
    }

    /// Those saved longest ago are first.
    pub fn unsaved(&self) -> Vec<Save> {
        let all = self
            .records
            .iter()
            .flat_map(|(autoscaler, records)| records.iter().map(move |record| (autoscaler, record)));
        let all = all
            .filter(|(_, (_, record))| record.history.is_unsaved)
            .sorted_by_key(|(_, (_, record))| record.history.saved);
        all.map(|(autoscaler, (container, _))| Save { autoscaler: autoscaler.clone(), container: container.clone() })
            .collect()
    }

    /// The format leaves out the peaks of the open interval, which its reader measures again. A peak that has passed
    /// would be lost by that, so they go into an annotation, in a few runs that each count as their highest.
    pub fn checkpoint(&self, Save { autoscaler, container }: &Save, now: Timestamp) -> Option<Checkpoint> {
        let (Record { history, trackers, annotations }, now) =
            (self.records.get(autoscaler)?.get(container)?, now.as_second());
        let (mut memory, peaks) =
            (history.histograms[MEMORY].clone(), trackers.values().filter_map(|tracker| tracker.open_peak(now)));
        for (bytes, end) in peaks.clone() {
            memory.add(bytes, -1.0, end);
        }
        let peaks = peaks.sorted().rev().collect_vec();
        let runs = peaks.chunks(peaks.len().div_ceil(SAVED_PEAKS).max(1));
        let runs = runs.map(|run| format!("{} {} {}", run[0].0, run[0].1, run.len())).join(",");
        let peak = (!runs.is_empty()).then(|| (marks::OPEN_PEAK.into(), runs));
        let gaps = (history.gaps > 0).then(|| (GAPS.into(), history.gaps.to_string()));
        let kills = history.kills.iter().map(|(bytes, time)| format!("{bytes} {time}")).join(",");
        let kills = (!kills.is_empty()).then(|| (KILLS.into(), kills));
        let adaptive = self
            .adaptive
            .contains(autoscaler)
            .then(|| (ADAPTIVE.into(), serde_json::json!(history.adaptive).to_string()));
        Some(Checkpoint {
            metadata: ObjectMeta {
                name: Some(format!("{}-{container}", autoscaler.name)),
                namespace: Some(autoscaler.namespace.to_string()),
                annotations: Some(
                    annotations.clone().into_iter().chain(peak).chain(gaps).chain(kills).chain(adaptive).collect(),
                ),
                ..ObjectMeta::default()
            },
            spec: CheckpointSpec {
                vpa_object_name: Some(autoscaler.name.to_string()),
                container_name: Some(container.to_string()),
            },
            status: Some(CheckpointStatus {
                version: Some(VERSION.into()),
                last_update_time: time(now),
                first_sample_start: history.span.and_then(|(first, _)| time(first)),
                last_sample_start: history.span.and_then(|(_, last)| time(last)),
                total_samples_count: Some(history.samples),
                cpu_histogram: Some(history.histograms[CPU].save()),
                memory_histogram: Some(memory.save()),
            }),
        })
    }

    /// A failed save also counts as the latest attempt, so that it does not block the others.
    pub fn note_tried(&mut self, save: &Save, is_saved: bool, now: Timestamp) {
        if let Some(record) =
            self.records.get_mut(&save.autoscaler).and_then(|records| records.get_mut(&save.container))
        {
            (record.history.is_unsaved, record.history.saved) = (!is_saved, now.as_second());
        }
    }
}

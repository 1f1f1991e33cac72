//! The usage of all containers of one name, and what each of them has added to it.

use tonnage_state::vertical::{CPU, MEMORY, Pair};

use crate::adaptive::Adaptive;
use crate::histogram::Histogram;

const CPU_WEIGHT: f64 = 0.1;
/// In seconds. A longer time between two samples is a gap in the history.
const LONGEST_PAUSE: i64 = 900;

/// Times are in seconds.
#[derive(Clone)]
pub struct History {
    pub histograms: [Histogram; 2],
    pub adaptive: Adaptive,
    /// Of the first and last CPU sample.
    pub span: Option<(i64, i64)>,
    pub samples: i64,
    /// The highest of any sample since this process has known it.
    pub peak: Pair,
    /// For a past that is replayed: the highest that the percentile of CPU has been.
    pub busiest: i64,
    /// The time within its span in which nothing was sampled.
    pub gaps: i64,
    /// The two highest needs that kills have shown, as bytes and a time, the higher first.
    pub kills: Vec<(i64, i64)>,
    /// It has changed since its checkpoint was written, which was then.
    pub is_unsaved: bool,
    pub saved: i64,
    /// A kill up to this time is in the checkpoint that it was loaded from.
    pub counted_until: i64,
}

/// One container of one pod.
#[derive(Clone, Copy, Default)]
pub struct Tracker {
    last_sample: i64,
    last_kill: i64,
    /// The end of its present interval, at which its peak is dated.
    window_end: i64,
    measured: i64,
    bumped: i64,
    /// The number of the last pass that found its pod.
    pub seen_in: u64,
}

impl Tracker {
    /// As bytes and a time, while the interval lasts.
    pub fn open_peak(&self, now: i64) -> Option<(i64, i64)> {
        Some((self.measured.max(self.bumped), self.window_end)).filter(|(peak, end)| *peak > 0 && now < *end)
    }

    pub fn last_sample(&self) -> i64 {
        self.last_sample
    }

    /// Whether a kill of it could still be reported again.
    pub fn remembers_kill(&self, now: i64, interval: i64) -> bool {
        self.last_kill > now - interval
    }
}

impl History {
    pub fn new(half_lives: [i64; 2]) -> Self {
        let histograms = [CPU, MEMORY].map(|resource| Histogram::new(resource, half_lives[resource]));
        Self {
            histograms,
            adaptive: Adaptive::default(),
            span: None,
            samples: 0,
            peak: [0; 2],
            busiest: 0,
            gaps: 0,
            kills: Vec::new(),
            is_unsaved: false,
            saved: 0,
            counted_until: 0,
        }
    }

    /// In units of `unit` seconds, in each of which a sample a minute is expected.
    pub fn confidence(&self, unit: i64) -> f64 {
        let lasted = self.span.map_or(0, |(first, last)| last - first);
        (lasted.min(self.samples.saturating_mul(60)) as f64 / unit as f64).max(0.0)
    }

    /// The time that its samples cover. Many replicas cover it no sooner than one.
    pub fn covered(&self) -> i64 {
        self.span.map_or(0, |(first, last)| last - first - self.gaps).min(self.samples.saturating_mul(60))
    }

    /// What two kills have each shown to be needed. One alone is left to the percentile.
    pub fn repeated_need(&self) -> Option<i64> {
        self.kills.get(1).map(|(bytes, _)| *bytes)
    }

    /// No series of usage shows what a killed container would have needed.
    pub fn keep_kills_of(&mut self, other: &Self) {
        for &(bytes, time) in &other.kills {
            self.note_need(bytes, time);
            self.histograms[MEMORY].add(bytes, 1.0, time);
            self.adaptive.raise(bytes);
            self.counted_until = self.counted_until.max(time);
        }
    }

    pub fn note_need(&mut self, bytes: i64, time: i64) {
        self.kills.push((bytes, time));
        self.kills.sort_unstable_by(|a, b| b.cmp(a));
        self.kills.truncate(2);
    }

    /// The sample stands for so many minutes. Returns false if it is no newer than the container's last.
    pub fn add_sample(
        &mut self,
        tracker: &mut Tracker,
        (time, minutes): (i64, i64),
        usage: Pair,
        interval: i64,
    ) -> bool {
        if time <= tracker.last_sample {
            return false;
        }
        tracker.last_sample = time;
        self.peak = [CPU, MEMORY].map(|at| self.peak[at].max(usage[at]));
        self.histograms[CPU].add(usage[CPU], CPU_WEIGHT * minutes as f64, time);
        self.adaptive.add(time, minutes * 60, usage);
        let pause = self.span.map_or(0, |(_, last)| time - last);
        self.gaps += if pause > LONGEST_PAUSE.max(minutes * 60) { pause } else { 0 };
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        self.samples = self.samples.saturating_add(minutes);
        self.raise_peak(tracker, time, interval, |tracker| tracker.measured = tracker.measured.max(usage[MEMORY]));
        true
    }

    /// `bump` makes what the container needs of what it had.
    pub fn add_kill(&mut self, tracker: &mut Tracker, time: i64, bytes: i64, interval: i64, bump: impl Fn(i64) -> i64) {
        if time > tracker.last_kill.max(self.counted_until) {
            tracker.last_kill = time;
            self.raise_peak(tracker, time, interval, |tracker| {
                tracker.bumped = tracker.bumped.max(bump(bytes.max(tracker.measured)))
            });
            self.note_need(bump(bytes.max(tracker.measured)), time);
            self.adaptive.raise(tracker.bumped);
        }
    }

    fn raise_peak(&mut self, tracker: &mut Tracker, time: i64, interval: i64, raise: impl FnOnce(&mut Tracker)) {
        if time >= tracker.window_end {
            let start = if tracker.window_end == 0 { time } else { time - (time - tracker.window_end) % interval };
            (tracker.window_end, tracker.measured, tracker.bumped) = (start + interval, 0, 0);
        }
        let before = tracker.measured.max(tracker.bumped);
        raise(tracker);
        let after = tracker.measured.max(tracker.bumped);
        if after > before {
            if before > 0 {
                self.histograms[MEMORY].add(before, -1.0, tracker.window_end);
            }
            self.histograms[MEMORY].add(after, 1.0, tracker.window_end);
        }
        self.is_unsaved = true;
    }
}

//! A size that follows usage: it rises at once, and falls slowly. It counts samples and not the clock, so that a gap
//! in them lowers nothing.

use serde::{Deserialize, Serialize};
use tonnage_state::vertical::{CPU, MEMORY, Pair};

/// In seconds. All replicas' samples within one count as their highest. Each rate below is for one.
pub const SLOT: i64 = 300;
const DAY: f64 = 86_400.0 / SLOT as f64;
/// How fast the level follows usage.
const LEVEL_RATE: f64 = 0.2;

/// How fast the two measures of CPU's rises follow, and how many of each are added to the level.
const RISES: [(f64, f64); 2] = [(0.1, 1.0), (1.0 / DAY, 0.5)];
const PEAK_RATE: f64 = 0.25;
const CPU_MARGIN: f64 = 0.04;
/// It stays within this share over the highest sample of the last day or so, for which nodes keep room.
const MOST_OVER_PEAK: f64 = 0.15;
const CPU_BLOCKS: usize = 5;
/// The band in which a size stays widens with each change and narrows with time, to come to so many changes a day.
const CHANGES_A_DAY: f64 = 21.0;
const BAND_STEP: f64 = 0.05;
const BANDS: [f64; 3] = [0.02, 0.1, 0.5];

/// Memory has one peak for each six hours, over eight days. From its second day, a peak counts this much less each day.
const BLOCK: u64 = 72;
const BLOCKS: usize = 32;
const FADE: f64 = 0.15;
/// There is room for twice the largest jump above the level, which halves in a day.
const JUMPS: f64 = 2.0;
const MEMORY_MARGIN: f64 = 0.03;
const MEMORY_BAND: f64 = 0.08;

/// Checkpoints store it, so a field may be added only with a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Folded {
    slots: u64,
    levels: [f64; 2],
    sizes: [f64; 2],
    /// Mean squares.
    rises: [f64; 2],
    peak: f64,
    band: f64,
    /// For each block, the newest first.
    peaks: Vec<f32>,
    cpu_peaks: Vec<f32>,
    jump: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Adaptive {
    folded: Folded,
    /// The number of the last slot, and its highest usage.
    open: Option<(i64, Pair)>,
    /// No higher sample will come for that slot.
    is_whole: bool,
}

fn note_peak(peaks: &mut Vec<f32>, slot: u64, most: usize, used: f64) {
    if (slot - 1).is_multiple_of(BLOCK) || peaks.is_empty() {
        peaks.insert(0, 0.0);
        peaks.truncate(most);
    }
    peaks[0] = peaks[0].max(used as f32);
}

impl Folded {
    fn add_cpu(&mut self, used: f64) {
        note_peak(&mut self.cpu_peaks, self.slots, CPU_BLOCKS, used);
        let rise = (used - self.levels[CPU]).max(0.0);
        self.levels[CPU] += (used - self.levels[CPU]) * LEVEL_RATE;
        let mut expected = self.levels[CPU];
        for (square, (rate, count)) in self.rises.iter_mut().zip(RISES) {
            *square += (rise * rise - *square) * rate.max(1.0 / self.slots as f64);
            expected += count * square.sqrt();
        }
        self.peak = used.max(self.peak - (self.peak - self.levels[CPU]) * PEAK_RATE);
        let wanted = expected.max(self.peak) * (1.0 + CPU_MARGIN);
        self.band = (self.band * (-BAND_STEP * CHANGES_A_DAY / DAY).exp()).max(BANDS[0]);
        if !(wanted..=wanted * (1.0 + self.band)).contains(&self.sizes[CPU]) {
            self.sizes[CPU] = wanted * (1.0 + self.band / 2.0);
            self.band = (self.band * BAND_STEP.exp()).min(BANDS[2]);
        }
    }

    fn add_memory(&mut self, used: f64) {
        note_peak(&mut self.peaks, self.slots, BLOCKS, used);
        let days = |blocks: usize| blocks as f64 * BLOCK as f64 / DAY;
        let faded = self
            .peaks
            .iter()
            .enumerate()
            .map(|(age, peak)| f64::from(*peak) * (1.0 - FADE * (days(age) - 1.0).max(0.0)));
        self.jump = (self.jump * (-1.0 / DAY).exp2()).max(used - self.levels[MEMORY]);
        self.levels[MEMORY] += (used - self.levels[MEMORY]) * LEVEL_RATE;
        let with_jumps = self.levels[MEMORY] * (1.0 + MEMORY_MARGIN) + JUMPS * self.jump;
        let wanted = with_jumps.max(faded.fold(0.0, f64::max) * (1.0 + MEMORY_MARGIN));
        if !(wanted..=wanted * (1.0 + MEMORY_BAND)).contains(&self.sizes[MEMORY]) {
            self.sizes[MEMORY] = wanted * (1.0 + MEMORY_MARGIN);
        }
    }

    fn add(&mut self, used: Pair) {
        let used = used.map(|amount| amount as f64);
        if self.slots == 0 {
            (self.levels, self.band) = (used, BANDS[1]);
        }
        self.slots += 1;
        self.add_cpu(used[CPU]);
        self.add_memory(used[MEMORY]);
    }
}

impl Adaptive {
    /// The sample stands for so many seconds.
    pub fn add(&mut self, time: i64, seconds: i64, used: Pair) {
        let slot = time.div_euclid(SLOT);
        if let Some((_, highest)) = self.open.take_if(|(open, _)| *open < slot) {
            self.folded.add(highest);
        }
        let (_, highest) = self.open.get_or_insert((slot, used));
        (*highest, self.is_whole) = ([CPU, MEMORY].map(|at| highest[at].max(used[at])), seconds >= SLOT);
    }

    /// For memory that a kill has shown to be needed.
    pub fn raise(&mut self, bytes: i64) {
        if let Some((_, highest)) = &mut self.open {
            highest[MEMORY] = highest[MEMORY].max(bytes);
        }
    }

    /// In seconds.
    pub fn covered(&self) -> i64 {
        self.folded.slots as i64 * SLOT
    }

    /// A slot that is not over can only raise it.
    pub fn size(&self, resource: usize) -> Option<f64> {
        let mut next = self.folded.clone();
        next.add(self.open?.1);
        let size = next.sizes[resource].max(if self.is_whole { 0.0 } else { self.folded.sizes[resource] });
        let peak = f64::from(next.cpu_peaks.into_iter().fold(0.0, f32::max));
        Some(if resource == CPU { size.min(peak * (1.0 + MOST_OVER_PEAK)) } else { size })
    }

    /// `None` for a text that is not what [`Serialize`] gave. `now` is in seconds.
    pub fn load(text: &str, now: i64) -> Option<Self> {
        let loaded: Self = serde_json::from_str(text).ok()?;
        let Folded { slots, levels, sizes, rises, peak, band, peaks, cpu_peaks, jump } = &loaded.folded;
        let mut numbers = [*levels, *sizes, *rises, [*peak, *jump]]
            .concat()
            .into_iter()
            .chain(peaks.iter().chain(cpu_peaks).map(|it| (*it).into()));
        let is_sound = numbers.all(|number| (0.0..1e32).contains(&number))
            && (0.0..=BANDS[2]).contains(band)
            && *slots < 1 << 32
            && loaded.open.is_none_or(|(slot, used)| slot <= now / SLOT + 1 && used.iter().all(|amount| *amount >= 0));
        is_sound.then_some(loaded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds a sample a minute, and returns the sizes after each.
    fn play(adaptive: &mut Adaptive, minutes: std::ops::Range<i64>, used: Pair) -> Vec<[f64; 2]> {
        let each = minutes.map(|minute| {
            adaptive.add(minute * 60, 60, used);
            [CPU, MEMORY].map(|resource| adaptive.size(resource).unwrap())
        });
        each.collect()
    }

    #[test]
    fn it_rises_at_once_and_cpu_falls_within_hours_and_memory_within_days() {
        let mut adaptive = Adaptive::default();
        let calm = play(&mut adaptive, 0..1440, [1000, 1000]);
        assert!(calm[1439].iter().all(|size| (1030.0..1100.0).contains(size)), "{:?}", calm[1439]);
        assert!(play(&mut adaptive, 1440..1441, [2000, 2000])[0].iter().all(|size| *size > 2000.0));
        let after = play(&mut adaptive, 1441..12_000, [1000, 1000]);
        assert!(after[10][CPU] > 1500.0 && after[240][CPU] < 1250.0, "{:?}", [after[10], after[240]]);
        assert!(after[1440][MEMORY] > 2000.0 && after[10_500][MEMORY] < 1200.0, "{:?}", [after[1440], after[10_500]]);
    }

    #[test]
    fn a_gap_lowers_nothing_and_a_checkpoint_changes_nothing() {
        let mut adaptive = Adaptive::default();
        play(&mut adaptive, 0..60, [2000, 2000]);
        let mut loaded = Adaptive::load(&serde_json::json!(adaptive).to_string(), 3600).unwrap();
        let rounded = |sizes: Vec<[f64; 2]>| sizes.into_iter().flatten().map(f64::round).collect::<Vec<_>>();
        assert_eq!(rounded(play(&mut loaded, 100_000..100_100, [9, 9])), rounded(play(&mut adaptive, 60..160, [9, 9])));
        assert!(Adaptive::load(r#"{"folded": {"band": -1}}"#, 0).is_none());
    }
}

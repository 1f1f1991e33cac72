//! A histogram with buckets that widen by 5%, in which newer samples weigh more.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonnage_api::crd::vertical::SavedHistogram;
use tonnage_api::field::FieldError;

const BUCKETS: usize = 176;
const GROWTH: f64 = 1.05;
/// In millicores and in bytes.
const FIRST_WIDTHS: [f64; 2] = [10.0, 1e7];
/// A bucket that weighs less counts as empty.
const TRACE: f64 = 0.0001;
/// Past this many doublings the reference moves, so that no weight overflows.
const MOST_HALF_LIVES: f64 = 100.0;
const HEAVIEST_SAVED: f64 = 10_000.0;

#[derive(Clone)]
pub struct Histogram {
    /// Up to the highest bucket that has been used.
    weights: Vec<f64>,
    first_width: f64,
    /// In seconds, as is the next.
    half_life: i64,
    reference: i64,
}

impl Histogram {
    pub fn new(resource: usize, half_life: i64) -> Self {
        Self { weights: Vec::new(), first_width: FIRST_WIDTHS[resource], half_life: half_life.max(1), reference: 0 }
    }

    fn start_of(&self, bucket: usize) -> f64 {
        self.first_width * (GROWTH.powi(bucket as i32) - 1.0) / (GROWTH - 1.0)
    }

    fn bucket_of(&self, value: i64) -> usize {
        ((value as f64 * (GROWTH - 1.0) / self.first_width + 1.0).log(GROWTH) as usize).min(BUCKETS - 1)
    }

    fn half_lives(&self, time: i64) -> f64 {
        (time - self.reference) as f64 / self.half_life as f64
    }

    /// A negative weight takes an earlier sample back.
    pub fn add(&mut self, value: i64, weight: f64, time: i64) {
        if self.half_lives(time) > MOST_HALF_LIVES {
            let reference = (time + self.half_life / 2).div_euclid(self.half_life) * self.half_life;
            let shrink = (-self.half_lives(reference)).exp2();
            for weight in &mut self.weights {
                *weight *= shrink;
            }
            self.reference = reference;
        }
        let (bucket, weight) = (self.bucket_of(value), weight * self.half_lives(time).exp2());
        self.weights.resize(self.weights.len().max(bucket + 1), 0.0);
        self.weights[bucket] += weight;
        // What a subtraction leaves over is rounding, and grows with the weights.
        if weight < 0.0 && self.weights[bucket] < TRACE.max(-weight * 1e-9) {
            self.weights[bucket] = 0.0;
        }
    }

    /// The upper edge of the bucket in which that share of the weight is reached. `None` if it is empty.
    pub fn percentile(&self, share: f64) -> Option<i64> {
        let is_used = |weight: &f64| *weight >= TRACE;
        let (first, last) = (self.weights.iter().position(is_used)?, self.weights.iter().rposition(is_used)?);
        let (wanted, mut reached) = (share * self.weights.iter().sum::<f64>(), 0.0);
        let bucket = (first..last).find(|&bucket| {
            reached += self.weights[bucket];
            reached >= wanted
        });
        Some(self.start_of((bucket.unwrap_or(last) + 1).min(BUCKETS - 1)) as i64)
    }

    pub fn save(&self) -> SavedHistogram {
        let heaviest = self.weights.iter().copied().fold(TRACE, f64::max);
        let scaled = self.weights.iter().map(|weight| (weight * HEAVIEST_SAVED / heaviest).round() as u32).enumerate();
        SavedHistogram {
            reference_timestamp: Timestamp::from_second(self.reference).ok().filter(|_| self.reference != 0).map(Time),
            total_weight: Some(self.weights.iter().sum::<f64>()).filter(|total| *total > 0.0),
            bucket_weights: Some(
                scaled.filter(|(_, weight)| *weight > 0).map(|(at, weight)| (at.to_string(), weight)).collect(),
            ),
        }
    }

    /// `latest` is the last time that any sample can have. The error names a field of the saved form.
    pub fn load(&mut self, saved: &SavedHistogram, latest: i64) -> Result<(), FieldError> {
        let (total, none) = (saved.total_weight.unwrap_or(0.0), BTreeMap::new());
        if !(0.0..1e100).contains(&total) {
            return Err(FieldError::new("totalWeight", format!("{total} is out of range")));
        }
        self.reference = saved.reference_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        if self.reference > latest + self.half_life {
            return Err(FieldError::new("referenceTimestamp", "it is in the future"));
        }
        let buckets = saved.bucket_weights.as_ref().unwrap_or(&none);
        let sum: f64 = buckets.values().copied().map(f64::from).sum();
        for (index, weight) in buckets {
            let bucket = index.parse::<usize>().ok().filter(|bucket| *bucket < BUCKETS);
            let bucket = bucket.ok_or_else(|| {
                FieldError::new("bucketWeights", format!("{index:?} is not an index below {BUCKETS}"))
            })?;
            self.weights.resize(self.weights.len().max(bucket + 1), 0.0);
            self.weights[bucket] += f64::from(*weight) * total / sum.max(1.0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;
    const NOW: i64 = 20_000 * DAY;

    #[test]
    fn a_percentile_is_the_upper_edge_of_its_bucket() {
        let of = |value| {
            let mut cpu = Histogram::new(0, DAY);
            cpu.add(value, 0.1, NOW);
            cpu.percentile(0.9)
        };
        // Bucket 36 runs from 958.4 to 1016.3, and the last starts at 1,021,109.4.
        assert_eq!([0, 15, 959, 1016, 1017, i64::MAX].map(of), [10, 20, 1016, 1016, 1077, 1_021_109].map(Some));
        assert_eq!(Histogram::new(0, DAY).percentile(0.9), None);
    }

    #[test]
    fn a_sample_counts_half_after_a_half_life_however_far_the_reference_has_moved() {
        for start in [NOW, NOW + 100 * DAY] {
            let mut cpu = Histogram::new(0, DAY);
            cpu.add(5, 1e-9, NOW);
            cpu.add(1000, 1.0, start);
            cpu.add(15, 1.0, start + DAY);
            assert_eq!([0.66, 0.67].map(|share| cpu.percentile(share)), [Some(20), Some(1016)]);
            cpu.add(1000, -1.0, start);
            assert_eq!(cpu.percentile(1.0), Some(20));
        }
    }

    #[test]
    fn the_saved_form_scales_the_heaviest_bucket_and_keeps_the_total() {
        let mut cpu = Histogram::new(0, DAY);
        for (value, weight) in [(5, 3.0), (15, 1.0), (1000, 1e-5)] {
            cpu.add(value, weight, NOW);
        }
        let saved = cpu.save();
        assert_eq!(saved.bucket_weights, Some([("0".into(), 10_000), ("1".into(), 3333)].into()));
        let mut loaded = Histogram::new(0, DAY);
        loaded.load(&saved, NOW).unwrap();
        assert_eq!((loaded.reference, (loaded.weights[0] * 1000.0).round()), (NOW, 3000.0));
    }
}

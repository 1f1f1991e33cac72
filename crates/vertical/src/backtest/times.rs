//! A column of times, as programs and spreadsheets write it.

use itertools::{Itertools, iproduct};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tonnage_manifests::sheet::with_point;

/// In seconds, some 3,000 years. A larger number is in a finer unit.
const LATEST: f64 = 1e11;
const DATES: [&str; 7] = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
/// The years 2000 to 2100, in the days by which a spreadsheet counts. As seconds they would be half a day.
const SERIAL_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("in {0:?} the day or the month may come first; write dates as 2026-01-31")]
    AmbiguousDate(String),
    #[error("{0:?} is neither a number of seconds nor a time such as 2026-01-31T12:00:00Z")]
    NotTime(String),
}

pub struct Times {
    /// Of a number, in seconds.
    unit: Option<f64>,
    mark: Option<char>,
    /// Of a date that is not written as in ISO 8601.
    format: Option<String>,
}

fn number(cell: &str, mark: Option<char>) -> Option<f64> {
    with_point(cell, mark).ok()?.parse().ok()
}

fn formatted(format: &str, cell: &str) -> Option<DateTime> {
    DateTime::strptime(format, cell).ok().filter(|time| time.year() >= 1970)
}

impl Times {
    /// All the cells together say how each is to be read. `unit` is the heading's, and `mark` the decimal mark.
    pub fn of(cells: &[String], unit: Option<f64>, mark: Option<char>) -> Result<Self, TimeError> {
        let Some(first) = cells.first() else { return Ok(Self { unit, mark, format: None }) };
        let numbers = || cells.iter().map_while(|cell| number(cell, mark));
        let is_serial = numbers().all(|days| SERIAL_DAYS.contains(&days)) && numbers().any(|days| days.fract() > 0.0);
        let unit = unit.or(is_serial.then_some(86_400.0));

        let formats =
            iproduct!(DATES, [" ", ", "], CLOCKS).map(|(date, between, clock)| [date, between, clock].concat());
        let fitting = formats.filter(|format| formatted(format, first).is_some());
        let best = fitting.max_set_by_key(|format| cells.iter().filter_map(|cell| formatted(format, cell)).count());
        if let [one, other, ..] = &best[..]
            && let Some(cell) = cells.iter().find(|cell| formatted(one, cell) != formatted(other, cell))
        {
            return Err(TimeError::AmbiguousDate(cell.clone()));
        }
        Ok(Self { unit, mark, format: best.into_iter().next() })
    }

    /// In milliseconds. A time without a zone is in UTC.
    pub fn read(&self, cell: &str) -> Result<i64, TimeError> {
        let seconds = number(cell, self.mark).and_then(|number| {
            let scales = [self.unit.unwrap_or(1.0), 1e-3, 1e-6, 1e-9];
            scales.into_iter().map(|scale| number * scale).find(|seconds| (0.0..LATEST).contains(seconds))
        });
        let written = || {
            let cell = cell.trim_end_matches(" UTC");
            let civil = || cell.parse().ok().or_else(|| formatted(self.format.as_ref()?, cell));
            let time = cell.parse::<Timestamp>().ok().or_else(|| TimeZone::UTC.to_timestamp(civil()?).ok());
            time.map(|time| time.as_millisecond().max(0))
        };
        let millis = seconds.map(|seconds| (seconds * 1e3).round() as i64).or_else(written);
        millis.ok_or_else(|| TimeError::NotTime(cell.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds from the first to the second.
    fn between(cells: [&str; 2]) -> Result<i64, TimeError> {
        let times = Times::of(&cells.map(String::from), None, None)?;
        Ok((times.read(cells[1])? - times.read(cells[0])?) / 1000)
    }

    #[test]
    fn a_column_is_read_in_the_one_way_that_fits_all_its_dates() {
        for cells in [
            ["12/01/2026 12:00", "13/01/2026 18:00"],
            ["1/12/2026 12:00:00", "1/13/2026 18:00:00"],
            ["9/20/2026, 12:00:00.000 PM", "9/21/2026, 6:00:00.000 PM"],
            ["01.02.2026 12:00:00", "02.02.2026 18:00:00"],
            ["2026/01/02 12:00:00", "2026/01/03 18:00:00"],
            ["1 Feb 2026 12:00:00", "2 Feb 2026 18:00:00"],
            ["46035.5", "46036.75"],
            ["40000", "148000"],
        ] {
            assert_eq!(between(cells), Ok(30 * 3600), "{cells:?}");
        }
        assert!(
            between(["01/02/2026 12:00", "01/03/2026 12:00"]).unwrap_err().to_string().contains("day or the month")
        );
    }
}

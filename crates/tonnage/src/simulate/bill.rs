//! The recorded bill that a simulation is shown beside.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use tonnage_manifests::sheet::{self, Sheet};
use tonnage_manifests::{InputError, text};
use tonnage_sim::Figures;

pub const FILE: &str = "bill.csv";
/// The first two are needed.
pub const COLUMNS: [&str; 4] = ["seconds", "pricePerHour", "nodes", "unpricedNodes"];
const MOST_MIB: u64 = 256;

/// Each row holds until the next.
pub struct Bill(Vec<Row>);

struct Row {
    seconds: f64,
    price: f64,
    unpriced_nodes: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recorded {
    pub mean_price_per_hour: f64,
    pub cost: f64,
    /// The most nodes at one time whose type was not in the catalog. They count as free.
    pub unpriced_nodes: u64,
    /// The mean price in each of the simulation's periods.
    pub periods: Vec<f64>,
}

impl Bill {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let content = text::read_file(path, MOST_MIB)?;
        let error = |line, message: String| InputError { file: path.to_string_lossy().into(), line, message };
        let column = |header: &[&str], name: &str| header.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        let sheet = Sheet::find(&content, |header| COLUMNS[..2].iter().all(|name| column(header, name).is_some()));
        let advice = || format!("it is read as a recorded bill, and has no header with {}", COLUMNS[..2].join(","));
        let sheet = sheet.ok_or_else(|| error(Some(1), advice()))?;
        let header = sheet.header.iter().collect_vec();
        let columns = [COLUMNS[0], COLUMNS[1], COLUMNS[3]].map(|name| (name, column(&header, name)));
        let mark = sheet.decimal_mark(&columns.iter().filter_map(|(_, at)| *at).collect_vec());
        let mut rows: Vec<Row> = Vec::new();
        for row in sheet.rows() {
            let wrong = |message| error(sheet::line_of(&row, &content), message);
            if row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                return Err(wrong("it has more cells than the header".into()));
            }
            let [seconds, price, unpriced_nodes] = columns.map(|(name, at)| {
                let cell = at.map_or("0", |at| row.get(at).unwrap_or_default().trim_start_matches('$'));
                let number = sheet::with_point(cell, mark).map_err(|cause| wrong(format!("{name}: {cause}")))?;
                let number = number.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
                number.ok_or_else(|| wrong(format!("{name}: {cell:?} is not a number from 0 up")))
            });
            let next = Row { seconds: seconds?, price: price?, unpriced_nodes: unpriced_nodes? };
            match rows.last() {
                None if next.seconds > 0.0 => return Err(wrong("seconds: the first row must be at 0".into())),
                Some(above) if next.seconds < above.seconds => {
                    return Err(wrong("seconds: it is earlier than the row above; sort the rows by time".into()));
                }
                _ => rows.push(next),
            }
        }
        if rows.is_empty() { Err(error(None, "it has no rows".into())) } else { Ok(Self(rows)) }
    }

    /// In dollars an hour times seconds.
    fn area(&self, from: f64, to: f64) -> f64 {
        let rows = &self.0[self.0.partition_point(|row| row.seconds <= from).saturating_sub(1)..];
        let ends = rows.iter().skip(1).map(|row| row.seconds).chain([to]);
        let spans = rows.iter().zip(ends).take_while(|(row, _)| row.seconds < to);
        spans.map(|(row, end)| row.price * (end.min(to) - row.seconds.max(from))).sum()
    }

    pub fn beside(&self, figures: &Figures) -> Recorded {
        let (area, length) = (self.area(0.0, figures.seconds), figures.seconds / figures.periods.len() as f64);
        let periods = figures.periods.iter().map(|period| self.area(period.seconds, period.seconds + length) / length);
        let rounded = |dollars: f64| (dollars * 1e6).round() / 1e6;
        Recorded {
            mean_price_per_hour: rounded(area / figures.seconds),
            cost: rounded(area / 3600.0),
            unpriced_nodes: self.0.iter().map(|row| row.unpriced_nodes as u64).max().unwrap_or(0),
            periods: periods.map(rounded).collect(),
        }
    }
}

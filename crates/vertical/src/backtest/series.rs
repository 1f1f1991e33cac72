//! One container's usage, from a CSV file as monitoring tools and spreadsheets export it.

use itertools::Itertools;
use tonnage_manifests::sheet::{Sheet, line_of, with_point};
use tonnage_model::Quantity;
use tonnage_state::vertical::{CPU, MEMORY, Pair, amount};

use super::error::{ColumnError, SeriesError};
use super::times::Times;
use super::units::{self, Unit};

/// Series may count from zero, which to a history means "never".
const EPOCH: i64 = 20_000 * 86_400;
/// What exports write where there is no sample.
const NO_VALUE: [&str; 9] = ["", "-", "nan", "null", "none", "undefined", "na", "n/a", "#n/a"];
/// A column without a unit is in cores or bytes. Past these, it surely is not.
const MOST_MILLICORES: i64 = 512_000;
const LEAST_BYTES: i64 = 1 << 20;

/// How the name of each column starts, or else a word of it.
const TIME_NAMES: &[&str] = &["time", "t_", "date", "epoch", "ts"];
const RESOURCE_NAMES: [&[&str]; 2] = [&["cpu", "mcpu", "vcpu"], &["mem", "ram"]];

/// The line, and the cause.
type Fault = (Option<usize>, SeriesError);

pub struct Series {
    /// Seconds, and what was used then, oldest first.
    pub samples: Vec<(i64, Pair)>,
    /// Cells with no value. The value before each stands in for it.
    pub empty_cells: usize,
}

fn is_value(cell: &str) -> bool {
    !NO_VALUE.iter().any(|none| none.eq_ignore_ascii_case(cell))
}

/// Exactly one column must match, by the closest rule that any does.
fn column(header: &[&str], names: &[&'static str]) -> Result<usize, SeriesError> {
    let starts = |heading: &str, names: &[&str]| names.iter().any(|name| heading.to_lowercase().starts_with(name));
    let rules: [&dyn Fn(&str) -> bool; 3] =
        [&|heading| starts(heading, &names[..1]), &|heading| starts(heading, names), &|heading| {
            units::words(heading).iter().any(|word| starts(word, &names[..1]))
        }];
    let mut found = rules.iter().map(|rule| header.iter().positions(|heading| rule(heading)).collect_vec());
    match found.find(|all| !all.is_empty()).as_deref() {
        Some(&[only]) => Ok(only),
        None => Err(SeriesError::NoColumn(names[0])),
        Some(all) => Err(SeriesError::SeveralColumns {
            name: names[0],
            headings: all.iter().map(|&at| header[at].into()).collect(),
        }),
    }
}

/// In millicores or bytes, and whether the cell or its heading names a unit. The cell's comes first.
fn used(
    cell: &str,
    resource: usize,
    heading: Option<Unit>,
    machine: i64,
    mark: Option<char>,
) -> Result<(i64, bool), ColumnError> {
    let cell = with_point(cell, mark)?;
    let number = cell.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
    let (number, suffix) = (number.trim_end(), &cell[number.len()..]);
    let whole = cell.parse::<Quantity>();
    let unit = match (&whole, suffix) {
        (_, "") => heading,
        (Ok(_), _) => None,
        (Err(_), _) => units::of_word(resource, &suffix.to_lowercase()),
    };
    let (Some(unit), Ok(number)) = (unit, number.parse::<Quantity>()) else {
        return whole.map(|used| (amount(resource, used), !suffix.is_empty())).map_err(ColumnError::from);
    };
    let size = if let Unit::Fixed(size) = unit { size } else { machine as f64 / 100.0 };
    Ok(((number.nanos() as f64 * size / 1e9) as i64, true))
}

/// Why a column whose largest value is `most`, with no unit anywhere, cannot be in cores or bytes.
fn lacks_unit(resource: usize, heading: &str, most: i64) -> Option<ColumnError> {
    let (reading, example) = match resource {
        CPU if most > MOST_MILLICORES => (format!("{} cores", most / 1000), "millicores"),
        MEMORY if most < LEAST_BYTES => (format!("{most} bytes at most"), "MiB"),
        _ => return None,
    };
    Some(ColumnError::NoUnit { reading, example: format!("{heading} ({example})") })
}

/// A CSV text with a header, and columns for time, CPU and memory. Percentages are of `machine`.
pub fn parse(text: &str, machine: Pair) -> Result<Series, Fault> {
    let finds = |resources: &[usize], row: &[&str]| resources.iter().all(|&at| column(row, RESOURCE_NAMES[at]).is_ok());
    let sheet = Sheet::find(text, |row| finds(&[CPU, MEMORY], row) && column(row, TIME_NAMES).is_ok())
        .or_else(|| Sheet::find(text, |row| row.iter().any(|cell| finds(&[CPU], &[cell]))))
        .ok_or((Some(1), SeriesError::NoHeader))?;
    let header = sheet.header.iter().collect_vec();
    let in_header = |cause| (line_of(&sheet.header, text), cause);
    let in_column = |at: usize, source| SeriesError::Column { heading: header[at].into(), source };
    let at_time = column(&header, TIME_NAMES).map_err(in_header)?;
    let columns = [
        column(&header, RESOURCE_NAMES[CPU]).map_err(in_header)?,
        column(&header, RESOURCE_NAMES[MEMORY]).map_err(in_header)?,
    ];
    if units::is_counter(header[columns[CPU]]) {
        return Err(in_header(in_column(columns[CPU], ColumnError::Counter)));
    }
    let units = [CPU, MEMORY].map(|resource| units::of_heading(resource, header[columns[resource]]));
    // A time is often written by a program, whatever the locale of the numbers beside it.
    let [time_mark, marks @ ..] = [at_time, columns[CPU], columns[MEMORY]]
        .map(|at| sheet.evident_mark(&[at]).or_else(|| sheet.decimal_mark(&columns)));
    let times = sheet
        .rows()
        .filter_map(|row| Some(row.get(at_time).filter(|cell| is_value(cell) && *cell != header[at_time])?.to_owned()));
    let times = Times::of(&times.collect_vec(), units::of_time_heading(header[at_time]), time_mark)
        .map_err(|cause| in_header(in_column(at_time, cause.into())))?;

    let (mut rows, mut empty_cells, mut most_without_unit) = (Vec::new(), 0, [None; 2]);
    // Exports that were joined repeat their header.
    for (number, row) in sheet.rows().enumerate().filter(|(_, row)| *row != sheet.header) {
        let fault = |at, cause| (line_of(&row, text), in_column(at, cause));
        if row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err((line_of(&row, text), SeriesError::LongRow { found: row.len(), expected: header.len() }));
        }
        let cell = |at: usize| {
            let cell = row.get(at).ok_or_else(|| fault(at, ColumnError::ShortRow))?;
            Ok(Some(cell).filter(|cell| is_value(cell)))
        };
        let when = cell(at_time)?.map(|cell| times.read(cell)).transpose();
        let (when, mut values) = (when.map_err(|cause| fault(at_time, cause.into()))?, [None; 2]);
        for (resource, at) in columns.into_iter().enumerate() {
            let Some(cell) = cell(at)? else { continue };
            let (value, has_unit) = used(cell, resource, units[resource], machine[resource], marks[resource])
                .map_err(|cause| fault(at, cause))?;
            most_without_unit[resource] = most_without_unit[resource].max((!has_unit).then_some(value));
            values[resource] = Some(value);
        }
        empty_cells += [when, values[CPU], values[MEMORY]].iter().filter(|cell| cell.is_none()).count();
        if let Some(when) = when
            && values != [None; 2]
        {
            rows.push((when, number, values));
        }
    }
    for (resource, at) in columns.into_iter().enumerate() {
        if let Some(cause) = most_without_unit[resource].and_then(|most| lacks_unit(resource, header[at], most)) {
            return Err(in_header(in_column(at, cause)));
        }
        if !rows.is_empty() && rows.iter().all(|(.., values)| values[resource].is_none()) {
            return Err(in_header(in_column(at, ColumnError::Empty)));
        }
    }

    rows.sort_unstable();
    let differ =
        |a: &[Option<i64>; 2], b: &[Option<i64>; 2]| (0..2).any(|at| a[at].zip(b[at]).is_some_and(|(a, b)| a != b));
    if let Some((first, second)) = rows.iter().tuple_windows().find(|(a, b)| a.0 == b.0 && differ(&a.2, &b.2)) {
        let [first, second] = [first.1, second.1].map(|number| line_of(&sheet.rows().nth(number)?, text));
        return Err((second, in_column(at_time, ColumnError::RepeatedTime(first.unwrap_or(0)))));
    }
    let filled = rows.into_iter().scan([None; 2], |last: &mut [Option<i64>; 2], (millis, _, values)| {
        *last = [CPU, MEMORY].map(|at| values[at].or(last[at]));
        Some(last[CPU].zip(last[MEMORY]).map(|used| (EPOCH + millis / 1000, used.into())))
    });
    Ok(Series { samples: filled.flatten().dedup_by(|a, b| a.0 == b.0).collect(), empty_cells })
}

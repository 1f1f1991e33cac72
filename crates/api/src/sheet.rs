//! A CSV text as spreadsheets save it: with any usual delimiter, and perhaps a title above its header.

use csv::StringRecord;
use itertools::Itertools;

/// Lines that may come before the header.
const MOST_TITLE_LINES: usize = 20;

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Text in memory, with rows of any length, leaves the reader no way to fail.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok)
}

pub fn line_of(record: &StringRecord, text: &str) -> Option<usize> {
    // The reader's position is where the previous record ended, before any blank lines.
    let end = record.position()?.byte() as usize;
    let start = end + text.as_bytes().get(end..)?.iter().take_while(|byte| b"\r\n".contains(byte)).count();
    Some(text.as_bytes()[..start].iter().filter(|byte| **byte == b'\n').count() + 1)
}

pub struct Sheet<'t> {
    pub header: StringRecord,
    pub delimiter: u8,
    text: &'t str,
    header_at: usize,
}

impl<'t> Sheet<'t> {
    /// The header is the first row of several cells in which one passes the test.
    pub fn find(text: &'t str, is_heading: impl Fn(&str) -> bool) -> Option<Self> {
        let is_header = |record: &StringRecord| record.len() > 1 && record.iter().any(&is_heading);
        [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
            let (header_at, header) = records(text, delimiter).take(MOST_TITLE_LINES).find_position(is_header)?;
            Some(Self { header, delimiter, text, header_at })
        })
    }

    /// Without those that are empty or start with `#`.
    pub fn rows(&self) -> impl Iterator<Item = StringRecord> {
        let is_filled = |row: &StringRecord| row.iter().any(|cell| !cell.is_empty()) && !row[0].starts_with('#');
        records(self.text, self.delimiter).skip(self.header_at + 1).filter(is_filled)
    }
}

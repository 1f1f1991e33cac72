//! A CSV text as spreadsheets save it: with any usual delimiter, and perhaps a title above its header.

use std::borrow::Cow;

use csv::StringRecord;
use itertools::Itertools;

/// Lines that may come before the header.
const MOST_TITLE_LINES: usize = 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("in {0:?} the comma may mark decimals or thousands; write the number without it")]
pub struct AmbiguousComma(String);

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
    let before = text.get(..start)?;
    Some(before.matches(['\r', '\n']).count() - before.matches("\r\n").count() + 1)
}

/// The mark before the decimals of a number that can be read in only one way.
fn evident_mark(cell: &str) -> Option<char> {
    let number = cell.trim_start_matches(|c: char| "$€£ ".contains(c));
    let (digits, rest) =
        number.split_at(number.find(|c: char| !c.is_ascii_digit() && !",.".contains(c)).unwrap_or(number.len()));
    let (whole, decimals) = digits
        .rsplit_once([',', '.'])
        .filter(|_| !rest.contains([',', '.', ':', ' ']) || !rest.contains(|c: char| c.is_ascii_digit()))?;
    let mark = char::from(digits.as_bytes()[whole.len()]);
    let may_be_thousands = decimals.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    (!whole.contains(mark) && !decimals.is_empty() && !may_be_thousands).then_some(mark)
}

/// Turns a decimal comma into a point, and drops marks between thousands. `usual` is the sheet's decimal mark.
pub fn with_point(cell: &str, usual: Option<char>) -> Result<Cow<'_, str>, AmbiguousComma> {
    // Some locales group digits with a space that does not break, or an apostrophe.
    let joined = cell.replace(['\u{a0}', '\u{202f}', '\''], "");
    if joined.len() < cell.len() {
        return with_point(&joined, usual).map(|number| number.into_owned().into());
    }
    let is_grouped = |mark| {
        let mut groups = cell.split(mark).skip(1).peekable();
        groups.peek().is_some() && groups.all(|group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3)
    };
    let repeated = [(',', '.'), ('.', ',')].into_iter().find(|(mark, _)| cell.matches(*mark).count() > 1);
    let (decimal, thousands) = match evident_mark(cell).or(repeated.map(|(_, other)| other)).or(usual) {
        Some(',') => (',', '.'),
        None if is_grouped(',') => {
            return Err(AmbiguousComma(cell.into()));
        }
        _ => ('.', ','),
    };
    Ok(match (is_grouped(thousands), decimal == ',' && cell.contains(',')) {
        (false, false) => cell.into(),
        (true, _) => cell.replace(thousands, "").replace(decimal, ".").into(),
        (false, true) => cell.replace(decimal, ".").into(),
    })
}

/// A spreadsheet's error values, such as `#N/A` and `#REF!`, start like a comment. Their rows must not be skipped.
fn is_comment(first_cell: &str) -> bool {
    let Some(rest) = first_cell.strip_prefix('#') else { return false };
    let is_one_word = !rest.contains(|c: char| c.is_whitespace() || c.is_lowercase());
    !(is_one_word && (rest.ends_with(['!', '?']) || rest.starts_with("N/") || rest == "NV"))
}

pub struct Sheet<'t> {
    pub header: StringRecord,
    delimiter: u8,
    text: &'t str,
    header_at: usize,
}

impl<'t> Sheet<'t> {
    /// The header is the first row of several cells that passes the test.
    pub fn find(text: &'t str, is_header: impl Fn(&[&str]) -> bool) -> Option<Self> {
        let is_header = |record: &StringRecord| record.len() > 1 && is_header(&record.iter().collect_vec());
        [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
            let (header_at, header) = records(text, delimiter).take(MOST_TITLE_LINES).find_position(is_header)?;
            Some(Self { header, delimiter, text, header_at })
        })
    }

    /// What the numbers of these columns use, where they are not ambiguous.
    pub fn evident_mark(&self, columns: &[usize]) -> Option<char> {
        let marks =
            self.rows().flat_map(|row| columns.iter().filter_map(|at| evident_mark(row.get(*at)?)).collect_vec());
        marks.unique().take(2).exactly_one().ok()
    }

    /// The same, or else a comma in a sheet that is delimited by semicolons.
    pub fn decimal_mark(&self, columns: &[usize]) -> Option<char> {
        let has_comma =
            |row: StringRecord| columns.iter().any(|at| row.get(*at).is_some_and(|cell| cell.contains(',')));
        self.evident_mark(columns).or_else(|| (self.delimiter == b';' && self.rows().any(has_comma)).then_some(','))
    }

    /// Without those that are empty or comments.
    pub fn rows(&self) -> impl Iterator<Item = StringRecord> {
        let is_filled = |row: &StringRecord| row.iter().any(|cell| !cell.is_empty()) && !is_comment(&row[0]);
        records(self.text, self.delimiter).skip(self.header_at + 1).filter(is_filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_skipped_and_error_values_are_not() {
        let text = "a,b\n# Why?,1\n#5,2\n#N/A,3\n#DIV/0!,4\n#NAME?,5\n7,6\n";
        let sheet = Sheet::find(text, |cells| cells[0] == "a").unwrap();
        assert_eq!(sheet.rows().map(|row| row[1].to_owned()).collect_vec(), ["3", "4", "5", "6"]);
    }

    #[test]
    fn a_number_is_read_by_its_own_marks_or_else_by_the_sheets() {
        for (cell, usual, expected) in [
            ("0,25", None, "0.25"),
            ("0,125", Some('.'), "0.125"),
            ("1,200.5", Some(','), "1200.5"),
            ("1.200,5", None, "1200.5"),
            ("1,234,567", None, "1234567"),
            ("1.234.567", None, "1234567"),
            ("1,234", Some(','), "1.234"),
            ("1,234", Some('.'), "1234"),
            ("1.234", Some(','), "1234"),
            ("1.234", None, "1.234"),
            ("1\u{a0}200,5", None, "1200.5"),
            ("1,5Gi", None, "1.5Gi"),
            ("1,5E+09", None, "1.5E+09"),
            ("1.2.3", None, "1.2.3"),
        ] {
            assert_eq!(with_point(cell, usual).as_deref(), Ok(expected), "{cell}");
        }
        assert!(with_point("1,234", None).is_err());
    }
}

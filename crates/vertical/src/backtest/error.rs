//! Why a file is no series of usage.

use tonnage_manifests::sheet::AmbiguousComma;
use tonnage_model::QuantityError;

use super::times::TimeError;

#[derive(Debug, thiserror::Error)]
pub enum SeriesError {
    #[error("there is no header row with columns for time, cpu and memory")]
    NoHeader,
    #[error("there is no column for {0}; start its name with that")]
    NoColumn(&'static str),
    #[error("there are {} columns for {name} ({}); keep one", headings.len(), headings.join(", "))]
    SeveralColumns { name: &'static str, headings: Vec<String> },
    #[error("the row has {found} cells, but the header has {expected}")]
    LongRow { found: usize, expected: usize },
    #[error("{heading}: {source}")]
    Column { heading: String, source: ColumnError },
}

/// What is wrong with a column as a whole, or with one of its cells.
#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error(transparent)]
    Comma(#[from] AmbiguousComma),
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("this is a counter of seconds; export its rate, under a name such as cpu")]
    Counter,
    #[error("the row ends before this column")]
    ShortRow,
    #[error("it has no unit, and would be {reading}; name one, as in \"{example}\"")]
    NoUnit { reading: String, example: String },
    #[error("the column is empty")]
    Empty,
    #[error("line {0} has the same time and other values; give each container a file")]
    RepeatedTime(usize),
}

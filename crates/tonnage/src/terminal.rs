//! Data goes to stdout, and everything else to stderr.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use comfy_table::{CellAlignment, Table, presets};

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn report(level: &str, message: &str) {
    // With stderr gone there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{level}: {}", inert(message));
}

/// Names come from the input, and must not move the cursor or start a line of their own.
pub fn inert(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The columns from `first_number` on are numbers.
pub fn table<const N: usize>(
    header: [&str; N],
    first_number: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| inert(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < first_number { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

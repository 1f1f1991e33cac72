//! Data goes to stdout, and everything else to stderr.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;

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

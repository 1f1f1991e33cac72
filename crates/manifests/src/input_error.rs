//! An error that says where in a file the fault is.

use std::fmt;

/// A fault in a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct InputError {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl InputError {
    pub(crate) fn new(file: &str, line: Option<usize>, message: impl fmt::Display) -> Self {
        Self { file: file.into(), line, message: message.to_string() }
    }
}

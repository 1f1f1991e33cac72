//! Errors that say where in an object the fault is.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// A field of one object, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub path: Vec<Step>,
    pub cause: String,
}

impl FieldError {
    /// `field` is a dotted path.
    pub fn new(field: &str, cause: impl fmt::Display) -> Self {
        Self { path: Vec::new(), cause: cause.to_string() }.under(field)
    }

    pub fn under(mut self, field: &str) -> Self {
        let index = |key: &str| key.strip_prefix('[')?.strip_suffix(']')?.parse().ok();
        let step = |key: &str| index(key).map_or_else(|| Step::Key(key.into()), Step::Index);
        self.path.splice(..0, field.split('.').filter(|key| !key.is_empty()).map(step));
        self
    }

    /// For a map's key, which may hold dots.
    pub fn under_key(mut self, key: &str) -> Self {
        self.path.insert(0, Step::Key(key.into()));
        self
    }

    pub fn field(&self) -> String {
        let mut text = String::new();
        for step in &self.path {
            match step {
                Step::Index(index) => text += &format!("[{index}]"),
                Step::Key(key) if text.is_empty() => text += key,
                Step::Key(key) => text += &format!(".{key}"),
            }
        }
        text
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.cause) } else { write!(f, "{}: {}", self.field(), self.cause) }
    }
}

impl std::error::Error for FieldError {}

impl<E: fmt::Display> From<serde_path_to_error::Error<E>> for FieldError {
    fn from(error: serde_path_to_error::Error<E>) -> Self {
        let steps = error.path().iter().filter_map(|segment| match segment {
            serde_path_to_error::Segment::Seq { index } => Some(Step::Index(*index)),
            serde_path_to_error::Segment::Map { key } => Some(Step::Key(key.clone())),
            _ => None,
        });
        Self { path: steps.collect(), cause: plain_words(&error.inner().to_string()) }
    }
}

/// serde's messages name Rust types, which mean nothing to someone who writes YAML.
fn plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let found = found.trim_start_matches("invalid type: ").trim_start_matches("invalid value: ");
    let expected = match expected {
        "i32" | "i64" => "a whole number in range",
        "u16" => "a number from 0 to 65535",
        "a sequence" => "a list",
        "a string" if !["map", "sequence"].contains(&found) => "a string; put it in quotes",
        other if other.starts_with("struct ") => "a map",
        other => other,
    };
    let found = if found == "sequence" { "a list".into() } else { found.chars().take(80).collect::<String>() };
    format!("found {found}, but expected {expected}")
}

pub trait Under<T> {
    fn under(self, field: &str) -> Result<T, FieldError>;
}

impl<T> Under<T> for Result<T, FieldError> {
    fn under(self, field: &str) -> Self {
        self.map_err(|error| error.under(field))
    }
}

/// Converts each item of the list at `field`.
pub fn each<'a, I, T>(
    field: &str,
    items: &'a [I],
    mut convert: impl FnMut(&'a I) -> Result<T, FieldError>,
) -> Result<Vec<T>, FieldError> {
    let results = items.iter().enumerate().map(|(index, item)| {
        convert(item).map_err(|mut error| {
            error.path.insert(0, Step::Index(index));
            error.under(field)
        })
    });
    results.collect()
}

pub fn ensure(holds: bool, field: &str, cause: impl fmt::Display) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(field, cause)) }
}

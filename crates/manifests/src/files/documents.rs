//! One object of a file, before its kind is known.

use std::ops::ControlFlow;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tonnage_api::field::{FieldError, Step};

use super::{limits, locate};

pub enum Body<'a> {
    /// Large dumps are JSON, which goes straight into the slim types with no tree between.
    Json(&'a str),
    Tree(Value),
}

pub struct Document<'a> {
    pub body: Body<'a>,
    /// The whole file.
    pub text: &'a str,
    /// The byte at which the object starts in JSON; the number of the event that starts it in YAML.
    pub start: usize,
    pub line: usize,
    /// In YAML, whose tree keeps only one value: the first key that has two, and the line of the second.
    pub repeated: Option<(String, usize)>,
    /// The `apiVersion` and item kind of the typed list that it came in, which its items need not repeat.
    pub implied: Option<(String, String)>,
}

/// A file that cannot be read any further.
pub struct SyntaxError {
    pub line: usize,
    pub cause: String,
}

pub type Sink<'s, 'a> = &'s mut dyn FnMut(Document<'a>) -> ControlFlow<()>;

/// What the items of a list of this kind are, or `None` if it is no list.
pub fn item_kind(kind: &str) -> Option<&str> {
    kind.strip_suffix("List")
}

/// Kubernetes reads a null as an absent field, and 3.0 as 3.
pub fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                normalize(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                normalize(item);
            }
        }
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

impl Document<'_> {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FieldError> {
        let with_path = |mut tree: Value| {
            normalize(&mut tree);
            serde_path_to_error::deserialize(tree).map_err(FieldError::from)
        };
        match &self.body {
            Body::Tree(tree) => T::deserialize(tree).or_else(|_| with_path(tree.clone())),
            Body::Json(json) => serde_json::from_str(json).or_else(|_| {
                let too_deep =
                    |_| FieldError::new("", format!("it nests deeper than the limit of {}", limits::NESTING));
                with_path(serde_json::from_str(json).map_err(too_deep)?)
            }),
        }
    }

    pub fn is_map(&self) -> bool {
        match &self.body {
            Body::Json(json) => json.starts_with('{'),
            Body::Tree(tree) => tree.is_object(),
        }
    }

    /// The line of the field, or of the nearest thing around it that is written.
    pub fn line_of(&self, path: &[Step]) -> usize {
        self.locate(path, false)
    }

    /// The line on which the field appears for the second time.
    pub fn line_of_repeat(&self, path: &[Step]) -> usize {
        self.locate(path, true)
    }

    fn locate(&self, path: &[Step], is_repeat: bool) -> usize {
        match self.body {
            Body::Json(json) => self.line - 1 + locate::line(json, 0, path, is_repeat),
            Body::Tree(_) => locate::line(self.text, self.start, path, is_repeat),
        }
    }
}

//! Chooses between the JSON and the YAML reader.

use super::documents::{Sink, SyntaxError};
use super::{json, yaml};

/// Hands over each object of the file in turn. Lists give their items.
pub fn documents<'a>(name: &str, text: &'a str, sink: Sink<'_, 'a>) -> Result<(), SyntaxError> {
    // In YAML, a comment of JSON's dialects would pass for text.
    if !text.trim_start().starts_with(['{', '[', '/']) {
        return yaml::split(text, sink);
    }
    match json::values(text) {
        Ok(values) => {
            json::split(text, values, sink);
            Ok(())
        }
        Err(error) if name.to_lowercase().ends_with(".json") => Err(error),
        Err(_) => yaml::split(text, sink),
    }
}

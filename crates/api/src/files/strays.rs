//! Fields that a custom resource does not have. A misspelled limit or requirement would change a plan unseen.

use serde_json::Value;

fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|all| all.is_empty())
}

/// The paths of what was `written` and is missing from what was `read`.
pub fn strays(path: &str, written: &Value, read: &Value) -> Vec<String> {
    match written {
        Value::Object(fields) => {
            let each =
                fields.iter().filter(|(_, value)| !is_blank(value)).flat_map(|(key, value)| match read.get(key) {
                    Some(kept) => strays(&format!("{path}.{key}"), value, kept),
                    None => vec![format!("{path}.{key}")],
                });
            each.collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| strays(&format!("{path}[{at}]"), item, &read[at])).collect()
        }
        _ => Vec::new(),
    }
}

//! Filters and pages.

use serde_json::{Value, json};

use super::wire::{Fault, number};
use crate::{items, text};

pub fn is_like(pattern: &str, value: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == value };
    let left = value.strip_prefix(start);
    left.is_some_and(|left| (0..=left.len()).any(|at| left.get(at..).is_some_and(|end| is_like(rest, end))))
}

/// The texts at a dotted path, through any lists.
fn values_at<'v>(value: &'v Value, path: &str) -> Vec<&'v str> {
    let (field, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(all) => all.iter().flat_map(|item| values_at(item, path)).collect(),
        Value::Object(_) => values_at(&value[field], rest),
        _ => value.as_str().into_iter().collect(),
    }
}

/// `known` has each filter that the action takes, as `name=path`. Any other is refused.
pub fn matches(listed: &Value, fields: &Value, known: &str) -> Result<bool, Fault> {
    items(&fields["Filter"]).iter().try_fold(true, |so_far, filter| {
        let (name, wanted) = (text(&filter["Name"]), items(&filter["Value"]));
        let path = known.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let found = match (name.strip_prefix("tag:"), path) {
            _ if wanted.is_empty() || wanted.len() > 200 => return Err(Fault::new("FilterLimitExceeded", name)),
            (Some(key), _) => {
                items(&listed["tagSet"]).iter().filter(|tag| tag["key"] == key).map(|tag| text(&tag["value"])).collect()
            }
            _ if name == "tag-key" => values_at(listed, "tagSet.key"),
            (_, Some(path)) => values_at(listed, path),
            _ => return Err(Fault::new("InvalidParameterValue", format!("The filter '{name}' is invalid"))),
        };
        Ok(so_far && found.iter().any(|value| wanted.iter().any(|pattern| is_like(text(pattern), value))))
    })
}

/// `names` are those of the list, of the token that is sent and of the one that is answered.
pub fn page(all: Vec<&Value>, fields: &Value, most: usize, [list, sent, answered]: [&str; 3]) -> Value {
    let asked = ["MaxResults", "MaxRecords"].iter().map(|name| number(&fields[name]) as usize).find(|size| *size > 0);
    let (from, size) = (number(&fields[sent]) as usize, asked.unwrap_or(most).min(most));
    let next = (from + size < all.len()).then(|| (from + size).to_string());
    json!({list: all.into_iter().skip(from).take(size).cloned().collect::<Value>(), answered: next})
}

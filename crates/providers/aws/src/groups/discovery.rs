//! Which Auto Scaling groups to manage.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tonnage_provider::groups::{Named, SettingError, after_scheme};

#[derive(Clone, Default)]
pub struct Discovery {
    pub named: Vec<Named>,
    /// A group must have them all. `None` takes any value.
    pub tags: Vec<(String, Option<String>)>,
}

impl Discovery {
    /// `flags` are the values of `--node-group-auto-discovery`.
    pub fn new(named: Vec<Named>, flags: &[String]) -> Result<Self, SettingError> {
        let mut tags = Vec::new();
        for flag in flags {
            let not_term = |term: &str| SettingError::NotTerm { flag: flag.clone(), term: term.into() };
            let terms = after_scheme(flag, "asg")?;
            for term in terms.strip_prefix("tag=").ok_or_else(|| not_term(terms))?.split(',') {
                let (key, value) =
                    term.split_once('=').map_or((term.trim(), ""), |(key, value)| (key.trim(), value.trim()));
                if key.is_empty() {
                    return Err(not_term(term));
                }
                tags.push((key.into(), (!value.is_empty()).then(|| value.into())));
            }
        }
        Ok(Self { named, tags })
    }

    /// `None` if no group is found by tags. AWS takes only a few filters, so the rest are checked on its reply.
    pub fn filters(&self) -> Option<Value> {
        let each = self.tags.iter().take(5).map(|(key, value)| match value {
            Some(value) => json!({"Name": format!("tag:{key}"), "Values": [value]}),
            None => json!({"Name": "tag-key", "Values": [key]}),
        });
        (!self.tags.is_empty()).then(|| each.collect())
    }

    pub fn bounds(&self, group: &str) -> Option<(u32, u32)> {
        self.named.iter().find(|named| named.name == group).map(|named| (named.min, named.max))
    }

    pub fn selects(&self, group: &str, tags: &BTreeMap<String, String>) -> bool {
        let has = |(key, value): &(String, Option<String>)| {
            tags.get(key).is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
        };
        self.bounds(group).is_some() || (!self.tags.is_empty() && self.tags.iter().all(has))
    }
}

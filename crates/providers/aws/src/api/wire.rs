//! Forms and XML, to and from JSON values.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

/// No reply of AWS nests nearly this deep.
const MOST_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("the reply is not XML")]
pub struct NotXml;

/// The root's contents. Elements named `item` or `member` make a list, and all else is text.
pub fn parse_xml(body: &[u8]) -> Result<Value, NotXml> {
    fn value(node: roxmltree::Node, depth: usize) -> Value {
        let mut children = node.children().filter(|child| child.is_element() && depth < MOST_DEPTH).peekable();
        match children.peek().map(|first| first.tag_name().name()) {
            None => node.text().unwrap_or_default().into(),
            Some("item" | "member") => children.map(|child| value(child, depth + 1)).collect(),
            Some(_) => children.map(|child| (child.tag_name().name(), value(child, depth + 1))).collect(),
        }
    }
    let text = std::str::from_utf8(body).map_err(|_| NotXml)?;
    Ok(value(roxmltree::Document::parse(text).map_err(|_| NotXml)?.root_element(), 0))
}

/// Nulls are left out. `list_infix` comes between a list's name and each number.
pub fn form(fields: &Value, list_infix: &str) -> String {
    fn add(form: &mut form_urlencoded::Serializer<String>, name: &str, value: &Value, infix: &str) {
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                for (field, value) in fields {
                    add(form, format!("{name}.{field}").trim_start_matches('.'), value, infix);
                }
            }
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    add(form, &format!("{name}{infix}.{}", at + 1), item, infix);
                }
            }
            Value::String(text) => drop(form.append_pair(name, text)),
            other => drop(form.append_pair(name, &other.to_string())),
        }
    }
    let mut form = form_urlencoded::Serializer::new(String::new());
    add(&mut form, "", fields, list_infix);
    form.finish()
}

/// Reads a reply leniently: a field that is missing is empty.
pub trait Fields {
    fn text(&self, field: &str) -> &str;
    fn given(&self, field: &str) -> Option<&str>;
    fn list(&self, field: &str) -> &[Value];
    fn texts(&self, field: &str) -> impl Iterator<Item = &str>;
    fn decimal(&self, field: &str) -> Option<f64>;
    fn number(&self, field: &str) -> i64;
    fn is_true(&self, field: &str) -> bool;
    fn time(&self, field: &str) -> Option<Timestamp>;
    fn tags(&self, field: &str) -> BTreeMap<String, String>;
}

impl Fields for Value {
    fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_default()
    }

    fn given(&self, field: &str) -> Option<&str> {
        self[field].as_str().filter(|text| !text.is_empty())
    }

    fn list(&self, field: &str) -> &[Value] {
        self[field].as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, field: &str) -> impl Iterator<Item = &str> {
        self.list(field).iter().filter_map(Value::as_str)
    }

    fn decimal(&self, field: &str) -> Option<f64> {
        self[field].as_f64().or_else(|| self.text(field).parse().ok()).filter(|number: &f64| number.abs() < 1e12)
    }

    fn number(&self, field: &str) -> i64 {
        self.decimal(field).unwrap_or_default() as i64
    }

    fn is_true(&self, field: &str) -> bool {
        self[field] == true || self.text(field).eq_ignore_ascii_case("true")
    }

    fn time(&self, field: &str) -> Option<Timestamp> {
        self.text(field).parse().ok()
    }

    fn tags(&self, field: &str) -> BTreeMap<String, String> {
        let either = |tag: &Value, names: [&str; 2]| tag.given(names[0]).unwrap_or(tag.text(names[1])).to_string();
        self.list(field).iter().map(|tag| (either(tag, ["key", "Key"]), either(tag, ["value", "Value"]))).collect()
    }
}

pub fn filter<T: AsRef<str>>(name: &str, values: impl IntoIterator<Item = T>) -> Value {
    json!({"Name": name, "Value": values.into_iter().map(|value| Value::from(value.as_ref())).collect::<Value>()})
}

/// A value of `*` asks only for the key.
pub fn tag_filters(tags: &BTreeMap<String, String>) -> Vec<Value> {
    let each = |(key, value): (&String, &String)| {
        if value == "*" { filter("tag-key", [key]) } else { filter(&format!("tag:{key}"), [value]) }
    };
    tags.iter().map(each).collect()
}

pub fn tag_list(tags: &BTreeMap<String, String>) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

pub fn tag_specifications(resources: &[&str], tags: &BTreeMap<String, String>) -> Value {
    resources.iter().map(|resource| json!({"ResourceType": resource, "Tag": tag_list(tags)})).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_numbers_its_lists_and_keeps_text_as_text() {
        let fields = json!({"A": [{"B": "x&y=z"}, {"B": 2}], "C": null, "D": {"E": false}});
        assert_eq!(form(&fields, ""), "A.1.B=x%26y%3Dz&A.2.B=2&D.E=false");
        assert_eq!(form(&json!({"A": ["x"]}), ".member"), "A.member.1=x");
    }

    #[test]
    fn a_list_of_one_is_a_list_and_an_empty_one_has_no_items() {
        let reply = parse_xml(b"<R xmlns='a'>\n <set><item><id>a&amp;b</id></item></set><none>\n</none></R>").unwrap();
        assert_eq!((reply.list("set")[0].text("id"), reply.list("none").len()), ("a&b", 0));
    }
}

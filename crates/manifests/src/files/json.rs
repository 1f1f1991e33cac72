//! Splits JSON into objects without building them.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::documents::{Body, Document, Sink, SyntaxError, item_kind};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct List<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Without the position.
pub fn cause_of(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
        "recursion limit exceeded" => format!("it nests deeper than the limit of {}", super::limits::NESTING),
        cause => cause.into(),
    }
}

/// The top-level values, of which there are several after `cat *.json`.
pub fn values(text: &str) -> Result<Vec<&RawValue>, SyntaxError> {
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().map_err(|error| {
        let cause = cause_of(&error);
        SyntaxError { line: error.line(), cause: format!("not valid JSON at column {}: {cause}", error.column()) }
    })
}

pub fn split<'a>(text: &'a str, values: Vec<&'a RawValue>, sink: Sink<'_, 'a>) {
    let (mut counted, mut line) = (0, 1);
    let mut send = |value: &'a RawValue, implied| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        sink(Document { body: Body::Json(value.get()), text, start, line, repeated: None, implied })
    };
    let mut send_all = |value: &'a RawValue| -> ControlFlow<()> {
        let list: List = serde_json::from_str(value.get()).unwrap_or_default();
        let Some(kind) = item_kind(&list.kind).filter(|kind| kind.is_empty() || list.items.is_some()) else {
            return send(value, None);
        };
        let implied = (!kind.is_empty()).then(|| (list.api_version.clone(), kind.to_owned()));
        list.items.iter().flatten().try_for_each(|item| send(item, implied.clone()))
    };
    for value in values {
        let flow = match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(array) => array.into_iter().try_for_each(&mut send_all),
            Err(_) => send_all(value),
        };
        if flow.is_break() {
            return;
        }
    }
}

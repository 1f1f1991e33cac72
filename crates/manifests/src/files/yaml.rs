//! Builds one object at a time from a stream of YAML events, within limits.

use std::ops::ControlFlow;

use granit_parser::{Event, Parser, ScalarStyle};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::documents::{Body, Document, Sink, SyntaxError, item_kind};
use super::limits;
use super::locate::is_content;

/// Why reading stopped: a fault, or the sink's own wish.
type Stop = Option<SyntaxError>;

struct Anchored {
    value: Value,
    size: usize,
    depth: usize,
}

struct Reader<'s, 'a, P> {
    text: &'a str,
    parser: P,
    sink: Sink<'s, 'a>,
    events_read: usize,
    line: usize,
    /// In the object that is being read.
    repeated: Option<(String, usize)>,
    anchors: FxHashMap<usize, Anchored>,
    alias_budget: usize,
    /// The size of everything built so far, and the deepest level reached, from which anchors are measured.
    size: usize,
    deepest: usize,
}

pub fn split<'a>(text: &'a str, sink: Sink<'_, 'a>) -> Result<(), SyntaxError> {
    let mut reader = Reader {
        text,
        parser: Parser::new_from_str(text),
        sink,
        events_read: 0,
        line: 1,
        repeated: None,
        anchors: FxHashMap::default(),
        alias_budget: limits::ALIAS_VALUES + text.len(),
        size: 0,
        deepest: 0,
    };
    loop {
        if let Err(stop) = reader.document() {
            return stop.map_or(Ok(()), Err);
        }
    }
}

fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '+' | '.')) => {
            let float = || text.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number);
            text.parse::<i64>().ok().map(Value::from).or_else(float).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    }
}

impl<'a, P> Reader<'_, 'a, P>
where
    P: Iterator<Item = Result<(Event<'a>, granit_parser::Span), granit_parser::ScanError>>,
{
    fn fault(&self, cause: impl Into<String>) -> Stop {
        Some(SyntaxError { line: self.line, cause: cause.into() })
    }

    fn next(&mut self) -> Result<Event<'a>, Stop> {
        loop {
            let (event, span) = self.parser.next().ok_or(None)?.map_err(|error| {
                let line = error.marker().line();
                // The fault may show only on the line after its cause.
                let near = || self.text.lines().take(line).skip(line.saturating_sub(2));
                let hints = [("{{", TEMPLATE_HINT), ("\u{a0}", "; this line or the one before has a no-break space")];
                let hint =
                    hints.iter().find(|(sign, _)| near().any(|text| text.contains(sign))).map_or("", |hint| hint.1);
                Some(SyntaxError { line, cause: format!("not valid YAML: {}{hint}", error.info()) })
            })?;
            (self.events_read, self.line) = (self.events_read + 1, span.start.line());
            if is_content(&event) {
                return Ok(event);
            }
        }
    }

    /// `start` is the number of its first event, and the line of that.
    fn finish(&mut self, tree: Value, (start, line): (usize, usize)) -> Document<'a> {
        Document { body: Body::Tree(tree), text: self.text, start, line, repeated: self.repeated.take(), implied: None }
    }

    fn send(&mut self, document: Document<'a>) -> Result<(), Stop> {
        match (self.sink)(document) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(None),
        }
    }

    fn document(&mut self) -> Result<(), Stop> {
        let first = self.next()?;
        let start = (self.events_read - 1, self.line);
        let mut held = Vec::new();
        let tree = match first {
            Event::MappingStart { .. } => self.mapping(0, Some(&mut held))?,
            Event::SequenceStart { .. } => self.items(&mut held).map(|()| Value::Null)?,
            other => self.value(other, 0)?,
        };
        let text_of = |key: &str| tree[key].as_str().unwrap_or_default().to_owned();
        let kind = text_of("kind");
        let listed = item_kind(&kind).filter(|item| item.is_empty() || tree.get("items").is_some());
        if listed.is_none() && !tree.is_null() {
            let document = self.finish(tree, start);
            return self.send(document);
        }
        self.repeated = None;
        let implied = listed.filter(|item| !item.is_empty()).map(|item| (text_of("apiVersion"), item.to_owned()));
        held.into_iter().try_for_each(|item| self.send(Document { implied: implied.clone(), ..item }))
    }

    /// Sends each item as it is read, so that a dump is never in memory whole. One without a kind must wait for
    /// its list's, which may come last.
    fn items(&mut self, held: &mut Vec<Document<'a>>) -> Result<(), Stop> {
        loop {
            let first = self.next()?;
            if matches!(first, Event::SequenceEnd { .. }) {
                return Ok(());
            }
            let start = (self.events_read - 1, self.line);
            let item = self.value(first, 1)?;
            let (is_null, has_kind) = (item.is_null(), item.get("kind").is_some());
            match self.finish(item, start) {
                _ if is_null => {}
                item if has_kind => self.send(item)?,
                item => held.push(item),
            }
        }
    }

    fn value(&mut self, first: Event<'a>, depth: usize) -> Result<Value, Stop> {
        let (size_before, deepest_before) = (self.size, std::mem::replace(&mut self.deepest, 0));
        self.reach(depth)?;
        self.size += 1;
        let (value, anchor) = match first {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.size += value.len() / 32;
                let is_plain =
                    matches!(style, ScalarStyle::Plain { .. }) && tag.is_none_or(|tag| tag.suffix() != "str");
                (if is_plain { plain_scalar(&value) } else { Value::String(value.into_owned()) }, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => (self.mapping(depth, None)?, anchor_id),
            Event::SequenceStart { anchor_id, .. } => (self.sequence(depth)?, anchor_id),
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth)?, 0),
            _ => return Err(self.fault("not valid YAML: a value is missing")),
        };
        if anchor > 0 {
            let size = self.size - size_before;
            self.spend(size)?;
            self.anchors.insert(anchor, Anchored { value: value.clone(), size, depth: self.deepest - depth });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn reach(&mut self, depth: usize) -> Result<(), Stop> {
        self.deepest = self.deepest.max(depth);
        let too_deep = || self.fault(format!("it nests deeper than the limit of {}", limits::NESTING));
        if depth > limits::NESTING { Err(too_deep()) } else { Ok(()) }
    }

    fn spend(&mut self, size: usize) -> Result<(), Stop> {
        let most = limits::ALIAS_VALUES + self.text.len();
        let spent =
            || self.fault(format!("its aliases expand past the limit of {most} values for a file of this size"));
        self.alias_budget = self.alias_budget.checked_sub(size).ok_or_else(spent)?;
        Ok(())
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Value, Stop> {
        let found = self.anchors.get(&id).map(|anchored| (anchored.size, anchored.depth));
        let (size, own_depth) = found.ok_or_else(|| self.fault("an alias refers to a value that contains it"))?;
        self.spend(size)?;
        self.reach(depth + own_depth)?;
        self.size += size;
        Ok(self.anchors[&id].value.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Stop> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(Value::Array(items)),
                first => items.push(self.value(first, depth + 1)?),
            }
        }
    }

    /// `held` is given for a document's top level, whose `items` are sent on rather than kept.
    fn mapping(&mut self, depth: usize, mut held: Option<&mut Vec<Document<'a>>>) -> Result<Value, Stop> {
        let (mut fields, mut merged) = (Map::new(), Vec::new());
        loop {
            let key = match self.next()? {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, anchor_id: 0, .. } => value.into_owned(),
                other => match self.value(other, depth + 1)? {
                    Value::String(key) => key,
                    Value::Array(_) | Value::Object(_) => {
                        return Err(self.fault(format!("a key must be text{TEMPLATE_HINT}")));
                    }
                    other => other.to_string(),
                },
            };
            if held.is_some() && fields.contains_key(&key) {
                return Err(self.fault(format!("{key}: it appears twice; is a `---` line missing between objects?")));
            }
            self.size += key.len() / 32;
            let line = self.line;
            let value = match (self.next()?, held.as_deref_mut()) {
                (Event::SequenceStart { .. }, Some(held)) if key == "items" => {
                    self.items(held).map(|()| true.into())?
                }
                (first, _) => self.value(first, depth + 1)?,
            };
            match value {
                Value::Array(sources) if key == "<<" => merged.extend(sources),
                source if key == "<<" => merged.push(source),
                value => {
                    // Charts often render one label twice, which is harmless.
                    if fields.get(&key).is_some_and(|first| *first != value) {
                        self.repeated.get_or_insert((key.clone(), line));
                    }
                    fields.insert(key, value);
                }
            }
        }
        for source in merged {
            let Value::Object(source) = source else { return Err(self.fault("<<: only maps can be merged")) };
            for (key, value) in source {
                fields.entry(key).or_insert(value);
            }
        }
        // Kubernetes reads a null as an absent field.
        fields.retain(|_, value| !value.is_null());
        Ok(Value::Object(fields))
    }
}

const TEMPLATE_HINT: &str = "; if this is a chart, pipe in the output of `helm template`";

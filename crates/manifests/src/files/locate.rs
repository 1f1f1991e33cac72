//! Finds the line of a field. Only errors need it, so the file is read again rather than every line kept.

use granit_parser::{Event, Parser};
use tonnage_api::field::Step;

type Events<'e, 'a> = &'e mut dyn Iterator<Item = (Event<'a>, usize)>;

pub fn is_content(event: &Event) -> bool {
    matches!(
        event,
        Event::Scalar { .. }
            | Event::Alias { .. }
            | Event::MappingStart { .. }
            | Event::MappingEnd { .. }
            | Event::SequenceStart { .. }
            | Event::SequenceEnd { .. }
    )
}

fn depth_change(event: &Event) -> isize {
    match event {
        Event::MappingStart { .. } | Event::SequenceStart { .. } => 1,
        Event::MappingEnd { .. } | Event::SequenceEnd { .. } => -1,
        _ => 0,
    }
}

fn skip_value<'a>(first: &Event<'a>, events: Events<'_, 'a>) -> Option<()> {
    let mut depth = depth_change(first);
    while depth > 0 {
        depth += depth_change(&events.next()?.0);
    }
    Some(())
}

/// Moves to the child of the value that `parent` opened. Returns its first event, and its line or its key's.
fn enter<'a>(parent: &Event<'a>, step: &Step, events: Events<'_, 'a>) -> Option<(Event<'a>, usize)> {
    for index in 0.. {
        let (first, line) = events.next().filter(|(event, _)| depth_change(event) >= 0)?;
        match (parent, step) {
            (Event::SequenceStart { .. }, Step::Index(wanted)) if index == *wanted => return Some((first, line)),
            (Event::SequenceStart { .. }, Step::Index(_)) => skip_value(&first, events)?,
            (Event::MappingStart { .. }, Step::Key(wanted)) => {
                let (value, _) = events.next()?;
                if matches!(&first, Event::Scalar { value: key, .. } if key == wanted) {
                    return Some((value, line));
                }
                skip_value(&value, events)?;
            }
            _ => break,
        }
    }
    None
}

/// `start` counts the events before the object's first. Zero stands for the first value of the text.
pub fn line(text: &str, start: usize, path: &[Step], is_repeat: bool) -> usize {
    let all = Parser::new_from_str(text).map_while(Result::ok).map(|(event, span)| (event, span.start.line()));
    let mut events = all.skip(start).filter(|(event, _)| is_content(event));
    let Some((mut event, mut line)) = events.next() else { return 1 };
    for (at, step) in path.iter().enumerate() {
        let mut found = enter(&event, step, &mut events);
        if is_repeat && at + 1 == path.len() {
            found = found.and_then(|(first, _)| skip_value(&first, &mut events).and(enter(&event, step, &mut events)));
        }
        match found {
            Some(child) => (event, line) = child,
            None => break,
        }
    }
    line
}

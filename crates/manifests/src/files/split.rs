//! Splits a file into its objects, with the JSON or the YAML reader.

use std::ops::ControlFlow;
use std::sync::mpsc;

use super::documents::{Document, Sink, SyntaxError};
use super::{json, yaml};

/// Documents that go from one thread to the other at once.
const BATCH: usize = 16;

/// As [`documents`], but reads ahead on a second thread, since reading takes about as long as using them.
pub fn documents_ahead(
    name: &str,
    text: &str,
    mut visit: impl FnMut(&Document) -> ControlFlow<()>,
) -> Result<(), SyntaxError> {
    let ((to_visit, read), (to_free, visited)) = (mpsc::sync_channel(2), mpsc::channel::<Vec<Document>>());
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let mut batch = Vec::new();
            let result = documents(name, text, &mut |document| {
                batch.push(document);
                if batch.len() < BATCH {
                    return ControlFlow::Continue(());
                }
                // Freeing them on the other thread would contend for this one's allocator.
                let mut next = visited.try_recv().unwrap_or_default();
                next.clear();
                let is_sent = to_visit.send(std::mem::replace(&mut batch, next)).is_ok();
                if is_sent { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            // It fails only once the visits have stopped.
            let _ = to_visit.send(batch);
            result
        });
        for batch in read {
            if batch.iter().try_for_each(&mut visit).is_break() {
                return Ok(());
            }
            // After the reader has ended, they are freed here.
            let _ = to_free.send(batch);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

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

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines of the documents visited, up to `most`, and the line of the error.
    fn read_ahead(text: &str, most: usize) -> (Vec<usize>, Option<usize>) {
        let mut lines = Vec::new();
        let result = documents_ahead("f.yaml", text, |document| {
            lines.push(document.line);
            if lines.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        (lines, result.err().map(|error| error.line))
    }

    #[test]
    fn reading_ahead_visits_each_document_before_an_error_in_order_and_can_stop() {
        for count in [1, BATCH - 1, BATCH, BATCH + 1, 10 * BATCH] {
            let (good, lines) = ("a: 1\n---\n".repeat(count), Vec::from_iter((1..2 * count).step_by(2)));
            let bad = format!("{good}a: b: c\n");
            assert_eq!(read_ahead(&good, usize::MAX), (lines.clone(), None));
            assert_eq!(read_ahead(&bad, usize::MAX), (lines, Some(2 * count + 1)));
            assert_eq!(read_ahead(&bad, 1), (vec![1], None));
        }
    }
}

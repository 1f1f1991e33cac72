//! Objects of one kind and name that appear more than once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tonnage_api::field::FieldError;
use tonnage_model::Name;
use tonnage_state::Key;

const OFFER: &str = "give each input a namespace, as in -f NAMESPACE=PATH";

pub struct Sighting {
    pub file: Arc<str>,
    pub line: usize,
    /// Empty unless it came from an API server.
    pub uid: Name,
    pub fingerprint: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    /// Two manifests that say the same.
    Copy,
    /// Two listings of one object.
    Relisted,
    /// A manifest, and the object that it would be applied to.
    Applied,
    Conflict,
}

fn relation(first: &Sighting, later: &Sighting) -> Relation {
    match (first.uid.is_empty(), later.uid.is_empty()) {
        (true, true) if first.fingerprint == later.fingerprint => Relation::Copy,
        (false, false) if first.uid == later.uid => Relation::Relisted,
        (true, false) | (false, true) => Relation::Applied,
        _ => Relation::Conflict,
    }
}

type Files = [Arc<str>; 2];

#[derive(Default)]
pub struct Duplicates {
    seen: FxHashMap<(Name, Key), Sighting>,
    /// By pair of files: the first such object, and how many there are.
    repeats: BTreeMap<(Relation, Files), (String, usize)>,
}

impl Duplicates {
    /// The key of a cluster-scoped object has no namespace.
    pub fn add(&mut self, kind: &str, key: Key, later: Sighting) -> Result<(), FieldError> {
        let (is_namespaced, id) = (!key.namespace.is_empty(), (kind.into(), key));
        if let Some(first) = self.seen.get(&id) {
            match relation(first, &later) {
                Relation::Conflict => {
                    let offer = if is_namespaced { format!(", or {OFFER}") } else { String::new() };
                    let (file, line) = (&first.file, first.line);
                    let cause = format!("{file}:{line} has a different {kind} of this name; drop one{offer}");
                    return Err(FieldError::new("metadata.name", cause));
                }
                Relation::Relisted => {}
                Relation::Copy if first.file == later.file || !is_namespaced => {}
                relation => {
                    let pair = (relation, [first.file.clone(), later.file.clone()]);
                    self.repeats.entry(pair).or_insert_with(|| (format!("{} {}", id.0, id.1), 0)).1 += 1;
                }
            }
        }
        self.seen.insert(id, later);
        Ok(())
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        self.repeats.into_iter().map(|((relation, [first, later]), (object, count))| {
            let objects = if count > 1 { format!("{object} and {} more", count - 1) } else { object };
            match relation {
                Relation::Copy => format!(
                    "What is the same in {first} and {later} counts once: {objects}. To count it twice, {OFFER}."
                ),
                _ => format!("What is in both {first} and {later} counts as {later} has it: {objects}."),
            }
        })
    }
}

//! One process's watches, which may run late or be restarted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tonnage_api::field::FieldError;
use tonnage_decide::{Autoscaler, Event};
use tonnage_state::Key;

use super::kinds::{self, Kind};
use crate::scenario::ObjectError;
use crate::store::{Change, Store};
use crate::time::Time;
use crate::timers::earliest;

const LATENCY: Duration = Duration::from_millis(15);

struct Interruption {
    until: Time,
    /// The changes that come late. `None` if they are lost, and the kind is listed again.
    held: Option<Vec<Change>>,
}

pub struct Watches {
    kinds: Vec<Kind>,
    /// Each with when it arrives and the position of its kind.
    under_way: VecDeque<(Time, usize, Change)>,
    /// By position of kind.
    interruptions: BTreeMap<usize, Interruption>,
}

fn unreadable(kind: &Kind, key: Key, cause: FieldError) -> ObjectError {
    ObjectError { kind: kind.name.to_string(), key, cause }
}

fn deliver(kind: &Kind, autoscaler: &mut Autoscaler, change: &Change) -> Result<(), ObjectError> {
    kind.deliver(autoscaler, change).map_err(|cause| unreadable(kind, change.key(), cause))
}

/// Only a complete listing shows that an object is gone.
fn list(kind: &Kind, autoscaler: &mut Autoscaler, store: &Store) -> Result<(), ObjectError> {
    let mut unseen: BTreeSet<Key> = (kind.keys)(&autoscaler.state().cluster).into_iter().collect();
    for object in store.list(&kind.name) {
        unseen.remove(&object.key());
        deliver(kind, autoscaler, &object)?;
    }
    for key in unseen {
        kind.deliver_json(autoscaler, &key, None).map_err(|cause| unreadable(kind, key, cause))?;
    }
    autoscaler.handle(Event::Listed { kind: kind.name.to_string() });
    Ok(())
}

impl Watches {
    /// Lists the kinds in no fixed order, as concurrent watches would.
    pub fn start(autoscaler: &mut Autoscaler, store: &Store, rng: &mut fastrand::Rng) -> Result<Self, ObjectError> {
        let class_kinds = autoscaler.suppliers().class_kinds().into_iter().map(|resource| resource.kind.into());
        let mut kinds = kinds::watched(autoscaler.settings(), class_kinds);
        rng.shuffle(&mut kinds);
        for kind in &kinds {
            list(kind, autoscaler, store)?;
        }
        autoscaler.handle(Event::Synced);
        Ok(Self { kinds, under_way: VecDeque::new(), interruptions: BTreeMap::new() })
    }

    pub fn note(&mut self, now: Time, change: &Change) {
        let name = change.kind();
        if let Some(position) = self.kinds.iter().position(|kind| kind.name == name) {
            self.under_way.push_back((now + LATENCY, position, change.clone()));
        }
    }

    /// Stops one kind's watch for a while, or with `None` all of them.
    pub fn interrupt(&mut self, name: Option<&str>, until: Time, is_restarted: bool) {
        for (position, _) in self.kinds.iter().enumerate().filter(|(_, kind)| name.is_none_or(|name| kind.name == name))
        {
            let interruption =
                self.interruptions.entry(position).or_insert(Interruption { until, held: Some(Vec::new()) });
            interruption.until = interruption.until.max(until);
            if is_restarted {
                interruption.held = None;
            }
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        let resumed = self.interruptions.values().map(|interruption| interruption.until).min();
        earliest([self.under_way.front().map(|(due, ..)| *due), resumed])
    }

    pub fn run(&mut self, autoscaler: &mut Autoscaler, store: &Store) -> Result<(), ObjectError> {
        let now = store.log.now;
        while let Some((_, position, change)) = self.under_way.pop_front_if(|(due, ..)| *due <= now) {
            match self.interruptions.get_mut(&position) {
                Some(Interruption { held: Some(held), .. }) => held.push(change),
                Some(_) => {}
                None => deliver(&self.kinds[position], autoscaler, &change)?,
            }
        }
        for (position, interruption) in self.interruptions.extract_if(.., |_, interruption| interruption.until <= now) {
            let kind = &self.kinds[position];
            if let Some(held) = interruption.held {
                for change in held {
                    deliver(kind, autoscaler, &change)?;
                }
            } else {
                self.under_way.retain(|(_, of_kind, _)| *of_kind != position);
                list(kind, autoscaler, store)?;
            }
        }
        Ok(())
    }
}

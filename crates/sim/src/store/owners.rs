//! All owners of pods.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::log::{Change, Log};
use super::owner::{Owner, OwnerId};

#[derive(Default)]
pub struct Owners(BTreeMap<OwnerId, Rc<Owner>>);

impl Owners {
    pub fn get(&self, id: OwnerId) -> Option<&Rc<Owner>> {
        self.0.get(&id)
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &Rc<Owner>> {
        self.0.values()
    }

    /// Adds it, or replaces the one with its ID.
    pub fn put(&mut self, log: &mut Log, owner: Owner) {
        let owner = Rc::new(owner);
        let before = self.0.insert(owner.id, owner.clone());
        log.changes.push(Change::Owner { before, after: Some(owner) });
    }

    pub fn update(&mut self, log: &mut Log, id: OwnerId, edit: impl FnOnce(&mut Owner)) {
        if let Some(stored) = self.get(id) {
            let mut owner = Owner::clone(stored);
            edit(&mut owner);
            self.put(log, owner);
        }
    }

    pub fn remove(&mut self, log: &mut Log, id: OwnerId) {
        if let Some(owner) = self.0.remove(&id) {
            log.changes.push(Change::Owner { before: Some(owner), after: None });
        }
    }
}

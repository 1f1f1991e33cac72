//! What is left to do for Nodes whose group's machine has no claim any more.

use std::collections::BTreeMap;

use tonnage_model::Name;
use tonnage_state::{Host, NodeRecord};

use crate::context::Context;

#[derive(Clone, Copy, PartialEq)]
pub enum Leftover {
    /// Its machine is gone. A cloud controller would delete it too, where there is one.
    Delete,
    /// Its group is no longer ours.
    Reopen,
}

/// By node, with its UID.
#[derive(Default)]
pub struct Leftovers(BTreeMap<Name, (Name, Leftover)>);

impl Leftovers {
    pub(crate) fn add(&mut self, context: &Context, node: &NodeRecord, leftover: Leftover) {
        self.0.insert(node.name.clone(), (node.uid.clone(), leftover));
        context.wake_lifecycle(Host::Node(node.name.clone()));
    }

    pub fn of(&self, node: &NodeRecord) -> Option<Leftover> {
        self.0.get(&node.name).filter(|(uid, _)| *uid == node.uid).map(|(_, leftover)| *leftover)
    }

    pub fn remove(&mut self, node: &str) {
        self.0.remove(node);
    }
}

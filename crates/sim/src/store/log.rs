//! The record of writes, from which every watch is fed.

use std::fmt;
use std::rc::Rc;

use itertools::Itertools;
use serde_json::Value;
use tonnage_model::Name;
use tonnage_state::Key;

use super::node::Node;
use super::owner::{Owner, OwnerKind};
use super::pod::Pod;
use crate::time::Time;

/// One write. `before` is `None` for a new object, and `after` for one that is gone.
#[derive(Clone)]
pub enum Change {
    Pod { before: Option<Rc<Pod>>, after: Option<Rc<Pod>> },
    Node { before: Option<Rc<Node>>, after: Option<Rc<Node>> },
    Owner { before: Option<Rc<Owner>>, after: Option<Rc<Owner>> },
    Object { kind: Name, key: Key, before: Option<Rc<Value>>, after: Option<Rc<Value>> },
}

impl Change {
    /// Empty for what is no object of the API.
    pub fn kind(&self) -> &str {
        match self {
            Self::Pod { .. } => "Pod",
            Self::Node { .. } => "Node",
            Self::Owner { before, after } => match after.as_ref().or(before.as_ref()).map(|owner| owner.kind) {
                None | Some(OwnerKind::Pod) => "",
                Some(kind) => kind.into(),
            },
            Self::Object { kind, .. } => kind,
        }
    }

    pub fn key(&self) -> Key {
        let key = match self {
            Self::Pod { before, after } => after.as_ref().or(before.as_ref()).map(|pod| pod.key.clone()),
            Self::Node { before, after } => {
                after.as_ref().or(before.as_ref()).map(|node| Key::of(&node.object.metadata))
            }
            Self::Owner { before, after } => after.as_ref().or(before.as_ref()).map(|owner| owner.key.clone()),
            Self::Object { key, .. } => Some(key.clone()),
        };
        key.unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Log {
    pub now: Time,
    version: u64,
    /// Those that nobody has been told of yet.
    pub changes: Vec<Change>,
}

impl Log {
    /// A number that has not been used before, for a `resourceVersion` or a UID.
    pub fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.key())?;
        match self {
            Self::Pod { after: Some(pod), .. } => {
                let state = match (pod.is_terminating(), pod.ready, pod.started, pod.unschedulable) {
                    (true, ..) => "terminating",
                    (_, Some(_), ..) => "ready",
                    (_, _, Some(_), _) => "running",
                    (.., Some(_)) => "unschedulable",
                    _ => "pending",
                };
                write!(f, " is {state} on {}", pod.node.as_deref().unwrap_or("no node"))
            }
            Self::Node { after: Some(node), .. } => write!(f, " has the taints [{}]", node.taints.iter().join(", ")),
            Self::Owner { after: Some(owner), .. } => write!(f, " wants {} pods", owner.replicas),
            Self::Object { after: Some(_), .. } => f.write_str(" is written"),
            _ => f.write_str(" is gone"),
        }
    }
}

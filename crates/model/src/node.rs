//! A node that exists, or is on its way.

use crate::{Labels, Name, Residents, Resources, Taint, keys};

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: Name,
    /// Includes the host name and [`keys::NODE_NAME`].
    pub labels: Labels,
    /// The taints that pods must tolerate. Those that lift once a node has started are left out.
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Volumes that can be attached, by CSI driver. A driver without an entry has no limit.
    pub attach_limits: Resources,
    /// Pods that run here or are about to, daemons yet to arrive included.
    pub residents: Residents,
    /// On its way out: it takes no pods, and counts against no limit.
    pub departing: bool,
}

impl Node {
    pub fn pool(&self) -> Option<&Name> {
        self.labels.get(keys::NODE_POOL)
    }
}

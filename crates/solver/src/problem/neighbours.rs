//! Finds the nodes whose pods could matter to a rule, so that a few new pods cost no walk over a whole cluster.

use itertools::Itertools;
use tonnage_model::{Residents, Snapshot};

use super::{Mask, mask_of};

/// With more demands than this, looking at every pod is quicker than testing every node for each demand.
const FEW_DEMANDS: usize = 32;

pub fn nodes_that_matter(snapshot: &Snapshot) -> Mask {
    let shapes = || snapshot.demands.iter().map(|demand| &demand.shape);
    if snapshot.demands.len() > FEW_DEMANDS
        || shapes().any(|shape| !shape.host_ports.is_empty() || !shape.volumes.is_empty())
    {
        return mask_of(snapshot.nodes.len(), |_| true);
    }
    let counted =
        shapes().flat_map(|shape| shape.terms()).map(|term| Residents::may_match(&term.selector)).collect_vec();
    let repelling = shapes().map(|shape| Residents::may_avoid(&shape.labels)).collect_vec();
    mask_of(snapshot.nodes.len(), |node| {
        let residents = &snapshot.nodes[node].residents;
        counted.iter().any(|test| test(residents)) || repelling.iter().any(|test| test(residents))
    })
}

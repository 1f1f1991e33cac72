//! How large a pod can become and still get a node.

use std::sync::Arc;

use tonnage_model::{Demand, Name, Shape, Snapshot};
use tonnage_state::vertical::{Pair, RESOURCES};

/// For each shape, the largest sizes that some node of the market could hold.
pub fn largest_rooms(market: Snapshot, shapes: Vec<Arc<Shape>>) -> Vec<Vec<Pair>> {
    let smallest = |shape: Arc<Shape>| {
        let mut shape = Arc::unwrap_or_clone(shape);
        for resource in RESOURCES {
            shape.requests.add(resource, 1 - shape.requests.get(resource));
        }
        Demand { workload: Name::default(), shape: Arc::new(shape), count: 1 }
    };
    tonnage_solver::largest_rooms(&Snapshot { demands: shapes.into_iter().map(smallest).collect(), ..market })
}

//! Kubernetes objects and files, turned into the model. Internal to Tonnage: no stable API.
//!
//! Files and watches fill the same [`Inventory`], so a plan from a dump equals a plan from the cluster.
//! Nothing here uses a network.

pub mod catalog;
mod convert;
pub mod crd;
mod field;
pub mod files;
mod inventory;
pub mod marks;
pub mod objects;
pub mod requests;
pub mod sheet;
pub mod text;
pub mod vertical;

pub use convert::{
    Choice, choices, go_duration, label_selector, node_labels, pool, resources, selector_of_requirements, taints,
};
pub use convert::{Consolidation, Disruption, HASH_VERSION, disruption, duration_or_never, template_hash};
pub use field::{FieldError, InputError};
pub use inventory::{
    Allowance, Blueprint, Caution, ClaimRecord, Host, Ignored, Inventory, Kept, Key, NodeRecord, Obstacle, Pending,
    PodRecord, Role, Stance, Stored, Survey, View, WhyIgnored, market_of,
};
pub use inventory::{Blockers, Controller, GroupDemand, Template, Unremovable};
pub use inventory::{Booking, Need, Unbuildable};
pub use inventory::{Crew, Flock, Kill, Member, Owner};

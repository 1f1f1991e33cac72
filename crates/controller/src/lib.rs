//! Runs `tonnage_decide` against a real cluster. Internal to Tonnage: no stable API.
//!
//! Watches hand each object to the autoscaler, the executor carries out its actions, and Leases say when it may act.
//! Nothing here decides what to launch, evict or remove.

mod cleanup;
mod client;
mod context;
mod election;
mod error;
mod event_queue;
mod executor;
mod heartbeat;
mod leadership;
mod lease;
mod metrics;
pub mod prometheus_flags;
mod providers;
mod read_once;
mod registry;
mod run;
mod server;
mod settings;
mod tasks;
mod throttle;
pub mod usage_history;
mod vertical;
mod vertical_flags;
mod watch;

pub use cleanup::{lift_holds, unmark_pods};
pub use client::{await_readiness, bounded, check_definitions, connect};
pub use error::Error;
pub use leadership::Leadership;
pub use metrics::all_metrics;
pub use providers::Providers;
pub use read_once::read_cluster;
pub use registry::MetricInfo;
pub use run::run;
pub use settings::{GROUP_LEASE, KARPENTER_LEASE, LeaseSettings, LeaseTiming, OWN_LEASE, Settings};
pub use vertical_flags::{Part, VerticalRules};

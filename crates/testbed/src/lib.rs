//! A real Kubernetes control plane on loopback, for tests, benchmarks and the demo. Internal to Tonnage.
//!
//! Calls that a test expects to work panic when they fail, with the logs that explain why.

mod api;
mod autoscaler;
mod browser;
mod cadvisor;
mod cargo;
mod chart;
pub mod clouds;
mod conda;
mod control_plane;
pub mod devices;
mod install;
mod json;
mod kubelets;
pub mod manifests;
mod metrics_api;
mod ports;
mod processes;
mod prometheus;
mod proxy;
pub mod random;
pub mod random_devices;
mod replay;
mod search_path;

pub use autoscaler::{Autoscaler, NO_NODES, get, metric_at};
pub use browser::output_of_page;
pub use cadvisor::{ContainerRun, until_now};
pub use cargo::cargo;
pub use control_plane::ControlPlane;
pub use install::program;
pub use json::{items, name, strays, text};
pub use metrics_api::MetricsApi;
pub use ports::free_ports;
pub use processes::{Group as Processes, Process};
pub use prometheus::Prometheus;
pub use proxy::{Proxy, Trouble, Writers};
pub use replay::Replay;

/// How often something that is awaited is asked for.
const POLL: std::time::Duration = std::time::Duration::from_millis(100);

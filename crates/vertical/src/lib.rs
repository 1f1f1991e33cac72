//! Vertical autoscaling: what to recommend, how to admit a pod, and which pods to resize. Internal to Tonnage.
//!
//! Nothing here uses a network, and the time of a pass is an argument.

mod adaptive;
pub mod admission;
pub mod backtest;
mod cap;
mod checkpoint;
mod floor;
mod following;
mod forecast;
mod histogram;
mod history;
pub mod past;
mod pod_names;
mod recommendation;
mod recommender;
mod status;
pub mod switch;
mod tolerance;
mod tuning;
mod update;
mod usage;

pub use checkpoint::Save;
pub use forecast::{Forecast, forecast, why_held};
pub use recommender::Recommender;
pub use status::NewStatus;
pub use tolerance::Tolerance;
pub use tuning::{Estimator, Tuning};
pub use update::{Action, Attempts, Proposal, UpdateRules, propose};
pub use usage::Usage;

/// For sums with a span, which saturate.
fn seconds(span: std::time::Duration) -> i64 {
    span.as_secs().min(1 << 40) as i64
}

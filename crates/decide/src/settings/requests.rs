//! The flags for ProvisioningRequests.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgAction, Args};
use tonnage_state::convert::go_duration;

use super::flags::switch;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "ProvisioningRequests")]
pub struct RequestRules {
    /// Serve ProvisioningRequests
    #[arg(long = "enable-provisioning-requests", env = "ENABLE_PROVISIONING_REQUESTS", value_name = "BOOL")]
    #[arg(default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = switch, hide_possible_values = true)]
    pub is_enabled: bool,
    /// How long the room of a provisioned request is kept
    #[arg(long = "provisioning-request-booking-time", value_name = "TIME", default_value = "10m", value_parser = go_duration)]
    pub booking_time: Duration,
    /// The wait before a refused request is tried again. It doubles with each refusal
    #[arg(long = "provisioning-request-initial-backoff-time", value_name = "TIME", default_value = "1m", value_parser = go_duration)]
    pub first_backoff: Duration,
    /// The longest such wait
    #[arg(long = "provisioning-request-max-backoff-time", value_name = "TIME", default_value = "10m", value_parser = go_duration)]
    pub longest_backoff: Duration,
    /// For how many requests that wait is remembered
    #[arg(long = "provisioning-request-max-backoff-cache-size", value_name = "N", default_value = "1000")]
    pub backoffs_kept: NonZeroUsize,
    /// Decide several check-capacity requests in a round, and write their answers together
    #[arg(long = "check-capacity-batch-processing", value_name = "BOOL")]
    #[arg(default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = switch, hide_possible_values = true)]
    pub batches_checks: bool,
    /// The most in such a batch
    #[arg(long = "check-capacity-provisioning-request-max-batch-size", value_name = "N", default_value = "10")]
    pub batch_size: usize,
    /// A batch takes no more requests after this long
    #[arg(long = "check-capacity-provisioning-request-batch-timebox", value_name = "TIME", default_value = "10s", value_parser = go_duration)]
    pub batch_time: Duration,
    /// Serve only the check-capacity requests that have this processorInstance
    #[arg(
        long = "check-capacity-processor-instance",
        value_name = "NAME",
        default_value = "",
        hide_default_value = true
    )]
    pub instance: String,
}

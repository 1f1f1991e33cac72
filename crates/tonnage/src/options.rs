//! Flags that `plan` and `run` share.

use clap::{Args, ValueEnum};
use tonnage_model::{MinValuesPolicy, Policy, PreferencePolicy};

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Preferences {
    Respect,
    Ignore,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum MinValues {
    Strict,
    BestEffort,
}

#[derive(Args)]
pub struct PolicyOptions {
    /// Trades time for price: 0 is the quickest. From 1 to 20, each step searches more and never costs more
    #[arg(long, env = "PLAN_EFFORT", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(..=20))]
    effort: u32,
    /// Whether preferred affinity and ScheduleAnyway spread are kept where they can be
    #[arg(long, env, value_name = "POLICY", default_value = "Respect", ignore_case = true)]
    preference_policy: Preferences,
    /// Whether a pool's minValues may be lowered when too few types fit
    #[arg(long, env, value_name = "POLICY", default_value = "Strict", ignore_case = true)]
    min_values_policy: MinValues,
}

impl PolicyOptions {
    pub fn policy(&self) -> Policy {
        Policy {
            effort: self.effort,
            preferences: match self.preference_policy {
                Preferences::Respect => PreferencePolicy::Respect,
                Preferences::Ignore => PreferencePolicy::Ignore,
            },
            min_values: match self.min_values_policy {
                MinValues::Strict => MinValuesPolicy::Strict,
                MinValues::BestEffort => MinValuesPolicy::BestEffort,
            },
        }
    }
}

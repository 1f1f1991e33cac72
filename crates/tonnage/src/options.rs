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

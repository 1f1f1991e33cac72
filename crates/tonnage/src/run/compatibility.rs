//! Karpenter's flags that change little or nothing here. They are accepted, so that a deployment carries over.

use anyhow::bail;
use clap::Args;

const RESERVED_CAPACITY: &str = "ReservedCapacity";
const UNSUPPORTED_GATES: [&str; 5] =
    ["SpotToSpotConsolidation", "NodeRepair", "NodeOverlay", "StaticCapacity", "CapacityBuffer"];

macro_rules! inert_flags {
    ($($flag:ident),*) => {
        #[derive(Args)]
        struct Inert {
            $(#[arg(long, env, hide = true, num_args = 0..=1, default_missing_value = "true", allow_negative_numbers = true)]
            $flag: Option<String>),*
        }

        impl Inert {
            fn given(&self) -> Vec<String> {
                let flags = [$((stringify!($flag), &self.$flag)),*].into_iter();
                let given = flags.filter(|(_, value)| value.as_ref().is_some_and(|value| !value.is_empty()));
                given.map(|(name, _)| format!("--{}", name.replace('_', "-"))).collect()
            }
        }
    };
}

inert_flags!(
    cpu_requests,
    disable_controller_warmup,
    disable_leader_election,
    enable_profiling,
    karpenter_service,
    leader_election_name,
    leader_election_namespace,
    memory_limit,
    scheduler_config
);

#[derive(Args)]
pub struct CompatibilityOptions {
    /// Name=true or Name=false, with commas between. ReservedCapacity=false leaves reserved prices unused
    #[arg(long, env, value_name = "GATES", value_delimiter = ',')]
    feature_gates: Vec<String>,
    #[command(flatten)]
    inert: Inert,
}

impl CompatibilityOptions {
    /// Warns of each setting that has no effect, and returns whether reserved capacity may be used.
    pub fn review(&self) -> anyhow::Result<bool> {
        for flag in self.inert.given() {
            tracing::warn!(flag, "this flag has no effect");
        }
        let mut uses_reserved = true;
        for gate in self.feature_gates.iter().map(|gate| gate.trim()).filter(|gate| !gate.is_empty()) {
            match gate.split_once('=').and_then(|(name, value)| Some((name, value.to_lowercase().parse().ok()?))) {
                Some((RESERVED_CAPACITY, is_on)) => uses_reserved = is_on,
                Some((gate, true)) if UNSUPPORTED_GATES.contains(&gate) => {
                    tracing::warn!(gate, "this feature gate has no effect")
                }
                Some(_) => {}
                None => bail!("--feature-gates: {gate:?} is not Name=true or Name=false"),
            }
        }
        Ok(uses_reserved)
    }
}

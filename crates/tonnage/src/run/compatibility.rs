//! Karpenter's flags that change nothing here. They are accepted, so that a deployment carries over.

use clap::Args;

macro_rules! inert_flags {
    ($($flag:ident),*) => {
        #[derive(Args)]
        pub struct CompatibilityOptions {
            $(#[arg(long, env, hide = true, num_args = 0..=1, default_missing_value = "true", allow_negative_numbers = true)]
            $flag: Option<String>),*
        }

        impl CompatibilityOptions {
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
    enable_profiling,
    karpenter_service,
    memory_limit,
    scheduler_config
);

impl CompatibilityOptions {
    pub fn warn(&self) {
        for flag in self.given() {
            tracing::warn!(flag, "this flag has no effect");
        }
    }
}

//! The flags of leader election.

use std::time::Duration;

use clap::{ArgAction, Args};
use tonnage_controller::{GROUP_LEASE, KARPENTER_LEASE, LeaseSettings, LeaseTiming};
use tonnage_state::convert::go_duration;

const LONGEST_LEASE: Duration = Duration::from_hours(24);

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
pub struct Election {
    /// Take no Lease. Nothing then keeps a second copy, or Karpenter, from acting at the same time
    #[arg(long, env, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = switch, hide_possible_values = true)]
    disable_leader_election: bool,
    /// Wait for a Lease that the role may not have, rather than run without an election. For several replicas
    #[arg(long)]
    pub leader_election_required: bool,
    /// The name of Karpenter's Lease
    #[arg(long, env, value_name = "NAME", default_value = KARPENTER_LEASE, value_parser = lease_name)]
    leader_election_name: String,
    /// Where the Leases are [default: where Karpenter's is found, else the pod's namespace or kube-system]
    #[arg(long, env, value_name = "NAME", default_value = "", hide_default_value = true, value_parser = lease_name)]
    #[arg(alias = "leader-elect-resource-namespace")]
    leader_election_namespace: String,
    /// False is the same as --disable-leader-election
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = tonnage_decide::switch, hide_possible_values = true)]
    leader_elect: bool,
    /// The name of Cluster Autoscaler's Lease, which is the only one for node groups
    #[arg(long, value_name = "NAME", default_value = GROUP_LEASE, value_parser = lease_name)]
    leader_elect_resource_name: String,
    /// Another replica takes over a Lease that has not been renewed for this long
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = go_duration)]
    leader_elect_lease_duration: Duration,
    /// The leader stops writing if it has not renewed its Lease for this long. It must be below the lease duration
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = go_duration)]
    leader_elect_renew_deadline: Duration,
    /// The time between two tries at taking or renewing a Lease. It must be below the renew deadline
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = go_duration)]
    leader_elect_retry_period: Duration,
}

/// A chart may pass an empty variable.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    if text.is_empty() { Ok(false) } else { tonnage_decide::switch(text) }
}

fn lease_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.');
    if is_valid { Ok(text.into()) } else { Err("a name has only lower-case letters, digits, - and .") }
}

pub fn host() -> String {
    std::env::var("HOSTNAME").unwrap_or("tonnage".into())
}

impl Election {
    pub fn is_on(&self) -> bool {
        self.leader_elect && !self.disable_leader_election
    }

    pub fn timing(&self) -> LeaseTiming {
        LeaseTiming {
            duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        }
    }

    /// Otherwise two replicas could both write, or the leader could never.
    pub fn check(&self) -> anyhow::Result<()> {
        let LeaseTiming { duration, renew_deadline, retry_period } = self.timing();
        anyhow::ensure!(duration <= LONGEST_LEASE, "--leader-elect-lease-duration: write at most 24h");
        anyhow::ensure!(
            renew_deadline < duration,
            "--leader-elect-renew-deadline: {renew_deadline:?} is not below --leader-elect-lease-duration, which is {duration:?}"
        );
        anyhow::ensure!(
            !retry_period.is_zero() && retry_period < renew_deadline,
            "--leader-elect-retry-period: {retry_period:?} is not above zero and below --leader-elect-renew-deadline, which is {renew_deadline:?}"
        );
        Ok(())
    }

    pub fn of_groups(&self, namespace: &str) -> Option<LeaseSettings> {
        let name =
            Some(self.leader_elect_resource_name.as_str()).filter(|name| !name.is_empty()).unwrap_or(GROUP_LEASE);
        self.of_pools(namespace).map(|settings| LeaseSettings { name: name.into(), ..settings })
    }

    /// `home` is the namespace for Leases that are in no other.
    pub fn of_pools(&self, home: &str) -> Option<LeaseSettings> {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        self.is_on().then(|| LeaseSettings {
            name: given(&self.leader_election_name).unwrap_or(KARPENTER_LEASE.into()),
            namespace: given(&self.leader_election_namespace),
            home: home.into(),
        })
    }
}

//! Which subnet has addresses for a new node and its pods.

use std::collections::HashMap;
use std::time::Duration;

use tonnage_transport::Moment;

use crate::selectors::network::Subnet;

/// By then a node has started its pods, and a listing shows the addresses that they took.
const LISTED_AFTER: Duration = Duration::from_mins(3);
const FULL_FOR: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct SubnetLedger {
    /// By claim: its subnet, how many addresses it needs, and since when.
    promised: HashMap<String, (String, i64, Moment)>,
    /// When EC2 last said that each was full.
    full: HashMap<String, Moment>,
}

impl SubnetLedger {
    /// The zone's roomiest subnet, with the addresses that it has left.
    pub fn roomiest<'s>(&mut self, subnets: &'s [Subnet], zone: &str, now: Moment) -> Option<(&'s Subnet, i64)> {
        self.promised.retain(|_, (.., since)| now.saturating_sub(*since) < LISTED_AFTER);
        self.full.retain(|_, since| now.saturating_sub(*since) < FULL_FOR);
        let left = |subnet: &Subnet| match self.full.contains_key(&subnet.id) {
            true => 0,
            false if subnet.is_ipv6_only => i64::MAX,
            false => {
                subnet.free_addresses
                    - self.promised.values().filter(|(id, ..)| *id == subnet.id).map(|(_, count, _)| count).sum::<i64>()
            }
        };
        subnets
            .iter()
            .rev()
            .filter(|subnet| subnet.zone == zone)
            .map(|subnet| (subnet, left(subnet)))
            .max_by_key(|(_, left)| *left)
    }

    pub fn promise(&mut self, claim: &str, subnet: &str, addresses: i64, now: Moment) {
        self.promised.insert(claim.into(), (subnet.into(), addresses, now));
    }

    /// For a machine that has landed elsewhere than its first choice.
    pub fn move_promise(&mut self, claim: &str, subnet: &str) {
        if let Some((promised, ..)) = self.promised.get_mut(claim) {
            *promised = subnet.into();
        }
    }

    pub fn release(&mut self, claim: &str) {
        self.promised.remove(claim);
    }

    pub fn note_full(&mut self, subnet: &str, now: Moment) {
        self.full.insert(subnet.into(), now);
    }
}

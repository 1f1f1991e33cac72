//! A booking as text in its request's status, from which a restart restores it.
//!
//! Each machine is a word such as `node-a=2,0,1`: its name, and its nominations for each pod set. A `+` before the name says
//! that it was bought for the request. A booking whose consumers have all come is the word `spent`.

use std::collections::BTreeMap;

use itertools::Itertools;
use tonnage_api::crd::ProvisioningRequest;
use tonnage_api::marks;
use tonnage_model::{Name, keys};

use crate::cluster::{ClusterState, Host, Key};

const SPENT: &str = "spent";
/// The schema's limit for one value.
const PAGE: usize = 32_768;
/// An object must stay well under etcd's limit. Nominations past this are found afresh after a restart.
const MOST_PAGES: usize = 16;

const MOST_ON_A_NODE: i64 = 1024;

fn page_key(page: usize) -> String {
    if page == 0 { marks::BOOKING.into() } else { format!("{}-{}", marks::BOOKING, page + 1) }
}

fn words(request: &ProvisioningRequest) -> impl Iterator<Item = &str> {
    let pages =
        (0..MOST_PAGES).map_while(|page| request.status.as_ref()?.provisioning_class_details.get(&page_key(page)));
    pages.flat_map(|page| page.split(' '))
}

/// Whether the request has on record that every consumer has come.
pub fn is_spent(request: &ProvisioningRequest) -> bool {
    words(request).any(|word| word == SPENT)
}

impl ClusterState {
    /// Empty if there is no booking.
    pub fn record_of(&self, request: &Key) -> BTreeMap<String, String> {
        let Some(booking) = self.bookings.all.get(request) else { return BTreeMap::new() };
        let words = self.hosts_booked_for(request).map(|host| {
            let counts = (0..booking.sets.len()).map(|set| self.booked_count(request, host, set)).join(",");
            let (Host::Claim(name) | Host::Node(name)) = host;
            let name = self.parts_of(host).1.map_or(name, |node| &node.name);
            format!("{}{name}={counts}", if booking.bought.contains(host) { "+" } else { "" })
        });
        let pages = words.chain(booking.is_spent().then(|| SPENT.into())).coalesce(|page, word| {
            if page.len() + word.len() < PAGE { Ok(page + " " + &word) } else { Err((page, word)) }
        });
        (0..MOST_PAGES).map(page_key).zip(pages).collect()
    }

    /// Gives a booking that has just begun the nominations on record, as far as their machines are still there.
    pub(super) fn restore_nominations(&mut self, key: &Key, request: &ProvisioningRequest) {
        let mut unclaimed: BTreeMap<Name, Vec<Host>> = BTreeMap::new();
        let entries = words(request).filter_map(|word| word.rsplit_once('='));
        // A group's machine had no name until it had a Node. Any that nothing else has a use for stands in for it.
        for (name, counts) in entries.sorted_by_key(|(name, _)| name.contains('#')) {
            let (name, is_bought) = name.strip_prefix('+').map_or((name, false), |name| (name, true));
            let host = match name.rsplit_once('#') {
                _ if self.claims.contains_key(name) => Some(Host::Claim(name.into())),
                _ if self.nodes.contains_key(name) => Some(self.host_of(name)),
                Some((group, _)) => {
                    unclaimed.entry(group.into()).or_insert_with(|| self.unused_in(group, request)).pop()
                }
                None => None,
            };
            let (Some(host), Some(booking)) = (host, self.bookings.all.get_mut(key)) else { continue };
            if is_bought {
                booking.bought.insert(host.clone());
            }
            // Anybody who may write the status may have written any number.
            let most = self
                .planned_node(&host)
                .allocatable
                .stated(keys::PODS)
                .unwrap_or(MOST_ON_A_NODE)
                .clamp(0, MOST_ON_A_NODE);
            for (set, count) in counts.split(',').enumerate() {
                let room = (most as u32).saturating_sub(self.booked_pods_on(&host));
                self.add_nominations(key, &host, set, count.parse().unwrap_or(0).min(room));
            }
        }
        if let Some(booking) = self.bookings.all.get_mut(key).filter(|_| is_spent(request)) {
            for set in &mut booking.sets {
                set.to_come = 0;
            }
        }
    }

    fn unused_in(&self, group: &str, request: &ProvisioningRequest) -> Vec<Host> {
        let in_group = self.claims.values().filter(|claim| claim.group().is_some_and(|name| name == group));
        let new = in_group.filter(|claim| {
            self.nodes_of(claim).all(|node| {
                node.created >= Some(request.created()) && self.pods_on(&node.name).all(|(_, pod)| pod.is_fixture())
            })
        });
        let hosts = new.map(|claim| Host::Claim(claim.name.clone()));
        hosts.filter(|host| !self.is_departing(host) && !self.is_awaited(host)).collect()
    }
}

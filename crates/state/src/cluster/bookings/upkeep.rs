//! Gives up the nominations whose room is no longer there.

use itertools::Itertools;
use tonnage_model::{Node, Shape};

use crate::cluster::buffers::clashes;
use crate::cluster::{ClusterState, Host, Key};

pub(super) fn suits(shape: &Shape, node: &Node) -> bool {
    let rules = &shape.node_rules;
    !node.departing
        && rules.selects(&node.labels)
        && rules.reaches_volumes(&node.labels)
        && rules.repelled_by(&node.taints).is_none()
}

impl ClusterState {
    /// A machine may have gone, turned out smaller than planned, or been given other pods by the scheduler.
    pub fn check_nominations(&mut self) {
        self.drop_lost_nominations(self.booked_hosts().cloned().collect());
    }

    pub fn check_nominations_of(&mut self, request: &Key) {
        self.drop_lost_nominations(self.hosts_booked_for(request).cloned().collect());
    }

    fn drop_lost_nominations(&mut self, hosts: Vec<Host>) {
        self.match_consumers();
        for host in hosts {
            let host = self.follow_claim(host);
            // Requests that are provisioned lose their room last.
            let requests = self.bookings_on(&host).sorted_by_key(|(_, booking)| booking.is_open);
            for request in requests.map(|(key, _)| key.clone()).collect_vec() {
                for set in 0..self.bookings.all[&request].sets.len() {
                    while self.is_lost(&request, &host, set) {
                        self.change_nominations(&request, &host, set, |before| before - 1);
                    }
                }
            }
        }
    }

    /// Moves a node's nominations to its claim, once it has one.
    fn follow_claim(&mut self, host: Host) -> Host {
        let Host::Node(node) = &host else { return host };
        let now = self.host_of(node);
        if now == host {
            return now;
        }
        for request in self.bookings_on(&host).map(|(request, _)| request.clone()).collect_vec() {
            for set in 0..self.bookings.all[&request].sets.len() {
                let count = self.booked_count(&request, &host, set);
                self.change_nominations(&request, &host, set, |_| 0);
                self.add_nominations(&request, &now, set, count);
            }
            if let Some(booking) = self.bookings.all.get_mut(&request).filter(|booking| booking.bought.contains(&host))
            {
                booking.bought.insert(now.clone());
            }
        }
        now
    }

    fn is_lost(&mut self, request: &Key, host: &Host, set: usize) -> bool {
        let booking = &self.bookings.all[request];
        if self.booked_count(request, host, set) == 0 {
            return false;
        }
        let shape = booking.sets[set].shape.clone();
        let (planned, actual) = (self.planned_node(host), self.actual_node(host));
        // A node that is starting may report less than it will have.
        if !self.has_started(host) {
            return planned.departing;
        }
        let is_overdrawn = |name| planned.residents.requested().get(name) > planned.allocatable.get(name);
        !suits(&shape, &planned)
            || shape.requests.iter().any(|(name, _)| is_overdrawn(name))
            || actual.residents.iter().any(|other| clashes(&shape, &other.shape) || clashes(&other.shape, &shape))
    }
}

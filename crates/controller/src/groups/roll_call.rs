//! Matches a group's machines with Nodes, and keeps one claim for each machine that exists or is awaited.

use std::time::Instant;

use itertools::Itertools;
use kube::ResourceExt;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_api::crd::NodeClaim;
use tonnage_api::marks;
use tonnage_model::{Name, keys};
use tonnage_provider::groups::{Failure, GroupProvider, Instance, State};
use tonnage_state::{ClaimRecord, ClusterState, Host, NodeRecord};

use super::account::{Account, REMOVED, TERMINATING, Unregistered};
use super::{claims, report};
use crate::Context;
use crate::events::Subject;

/// So that an absurd target cannot exhaust memory.
const MOST_AWAITED: usize = 5000;

/// The names of Nodes, by each thing that an instance may be known by.
pub struct Directory {
    by_key: FxHashMap<Name, Vec<Name>>,
    by_machine: FxHashMap<Name, Name>,
}

enum Presence {
    Absent,
    /// It may have a Node, but none that is surely its own. It is never removed.
    Unsure,
    Node(Name),
}

impl Directory {
    pub fn new(provider: &dyn GroupProvider, inventory: &ClusterState) -> Self {
        let (nodes, mut by_key) = (|| inventory.nodes().values(), FxHashMap::<Name, Vec<Name>>::default());
        for node in nodes().filter(|node| !node.provider_id.is_empty()) {
            by_key.entry(provider.machine_key(&node.provider_id)).or_default().push(node.name.clone());
        }
        Self {
            by_key,
            by_machine: nodes().filter_map(|node| Some((node.machine.clone()?, node.name.clone()))).collect(),
        }
    }

    fn find(&self, instance: &Instance, inventory: &ClusterState) -> Presence {
        let keyed = instance.key.as_ref().and_then(|key| self.by_key.get(key)).map_or(&[][..], Vec::as_slice);
        let names = instance
            .node
            .iter()
            .chain(keyed.iter().filter(|_| keyed.len() == 1))
            .chain(self.by_machine.get(&instance.id));
        match names.filter_map(|name| inventory.nodes().get(name)).next() {
            Some(node) if !node.provider_id.is_empty() => Presence::Node(node.name.clone()),
            None if keyed.is_empty()
                && instance.node.is_none()
                && instance.host_name.as_ref().is_none_or(|name| !inventory.nodes().contains_key(name)) =>
            {
                Presence::Absent
            }
            _ => Presence::Unsure,
        }
    }
}

pub struct RollCall<'r> {
    pub context: &'r Context,
    pub inventory: &'r mut ClusterState,
    pub account: &'r mut Account,
    /// The claims whose task has something to do.
    pub changed: &'r mut Vec<Name>,
    /// The Nodes whose machine we have removed.
    pub left_behind: &'r mut Vec<NodeRecord>,
}

impl RollCall<'_> {
    pub fn take(&mut self, directory: &Directory) {
        let inventory = &*self.inventory;
        self.account
            .pipeline
            .all_mut()
            .into_iter()
            .for_each(|claims| claims.retain(|name| inventory.claims().contains_key(name)));
        let Some(size) = self.account.size().cloned() else { return self.drop_overdue() };
        let mut absent = std::mem::take(&mut self.account.members);
        let mut earlier = std::mem::take(&mut self.account.unregistered);
        for instance in &size.instances {
            match directory.find(instance, self.inventory) {
                Presence::Node(node) => self.seat(instance, &node, &mut absent),
                _ if instance.state == State::Deleting => {}
                presence => {
                    // A Node may get its provider ID a while after it registers.
                    let is_absent = matches!(presence, Presence::Absent);
                    let is_awaited =
                        !absent.contains_key(&instance.id) && (is_absent || !self.account.pipeline.awaited.is_empty());
                    let own = earlier.remove(&instance.id).unwrap_or(Unregistered {
                        since: Instant::now(),
                        is_awaited,
                        is_absent,
                    });
                    self.await_node(instance, Unregistered { is_absent, ..own });
                }
            }
        }
        let listed: FxHashSet<_> = size.instances.iter().map(|instance| &instance.id).collect();
        for (id, claim) in absent {
            self.note_loss(&claim, listed.contains(&id));
            claims::forget(self.context, self.inventory, [claim]);
        }
        self.account.removals.retain(|id, _| listed.contains(id));
        self.count_gaps(size.target.saturating_sub(size.living()) as usize);
        self.match_awaited();
    }

    /// For a group that cannot be read, whose pods must not wait for ever.
    fn drop_overdue(&mut self) {
        let limit = self.account.provision_time(&self.context.settings.groups);
        let is_overdue = |name: &mut Name| {
            self.inventory.claims().get(name).is_some_and(|claim| claim.age(jiff::Timestamp::now()) >= limit)
        };
        let overdue = self.account.pipeline.awaited.extract_if(.., is_overdue).collect_vec();
        if !overdue.is_empty() {
            claims::forget(self.context, self.inventory, overdue);
            self.time_out();
        }
    }

    /// The awaited claim that a new node takes: one planned for its zone, and one with pods before one without.
    fn claim_for(&mut self, node: &NodeRecord) -> Name {
        let suits = |name: &Name| {
            let planned = self
                .inventory
                .claims()
                .get(name)
                .and_then(|claim| claim.annotation(marks::PLANNED)?.rsplit(' ').next());
            (planned == Some(node.labels.text(keys::ZONE)), planned.is_some())
        };
        match self.account.pipeline.awaited.iter().rev().position_max_by_key(|name| suits(name)) {
            Some(from_end) => self.account.pipeline.awaited.remove(self.account.pipeline.awaited.len() - 1 - from_end),
            None => claims::add(self.account, self.inventory, NodeClaim::default()).name_any().into(),
        }
    }

    fn seat(&mut self, instance: &Instance, node: &Name, absent: &mut std::collections::BTreeMap<Name, Name>) {
        let node = &self.inventory.nodes()[node];
        let name = match self.inventory.claim_of(node).map(|claim| &claim.name) {
            Some(name) if absent.get(&instance.id) == Some(name) => absent.remove(&instance.id).unwrap_or_default(),
            // It is another autoscaler's, or another group lists it too.
            Some(_) => return,
            None => {
                let node = node.clone();
                let name = self.claim_for(&node);
                let id = Some(node.provider_id.to_string());
                self.inventory.edit_member(&name, |claim| claim.object.status.get_or_insert_default().provider_id = id);
                self.changed.push(name.clone());
                name
            }
        };
        self.account.members.insert(instance.id.clone(), name.clone());
        if self.inventory.claims().get(&name).and_then(ClaimRecord::pool) != self.account.pool.as_ref() {
            let labels = claims::blueprint(self.account, self.inventory).labels;
            self.inventory.edit_member(&name, |claim| claim.labels = labels);
            self.changed.push(name.clone());
        }
        self.follow_state(instance, &name);
    }

    fn follow_state(&mut self, instance: &Instance, name: &Name) {
        let (Some(claim), Some(node)) = self.inventory.parts_of(&Host::Claim(name.clone())) else { return };
        let is_going = instance.state == State::Deleting || self.account.removals.contains_key(&instance.id);
        // A node that is Ready runs pods, whatever its provider says.
        let is_evicted =
            instance.state == State::Evicted && node.is_ready != Some(true) && !claim.has_reached(TERMINATING);
        let may_clear = self.context.settings.groups.scale_down_enabled
            && !node.is_scale_down_disabled
            && self.account.next_try[2] <= Instant::now();
        match (is_going, claim.has_reached(REMOVED)) {
            (true, false) => {
                claims::delete(self.inventory, name);
                [TERMINATING, REMOVED].iter().for_each(|condition| claims::set_true(self.inventory, name, condition));
            }
            (false, true) => {
                claims::give_up(self.context, self.inventory, self.account, name, "Its machine was not removed")
            }
            (false, false)
                if is_evicted
                    && may_clear
                    && (claim.is_deleting() || self.account.room_to_shrink(self.inventory) > 0) =>
            {
                report::spot_eviction(self.context, self.account, Some(node));
                claims::delete(self.inventory, name);
                claims::set_true(self.inventory, name, TERMINATING);
            }
            _ => return,
        }
        self.context.batch.trigger();
        self.changed.push(name.clone());
    }

    fn await_node(&mut self, instance: &Instance, mut own: Unregistered) {
        let is_overdue = own.since.elapsed() >= self.account.provision_time(&self.context.settings.groups);
        if own.is_awaited && (is_overdue || !matches!(instance.state, State::Creating | State::Running)) {
            own.is_awaited = false;
            match &instance.state {
                State::Failed(failure) => report::growth_failed(self.context, self.account, failure.clone()),
                State::Evicted => report::spot_eviction(self.context, self.account, None),
                State::Stopped => {}
                _ => self.time_out(),
            }
        }
        self.account.unregistered.insert(instance.id.clone(), own);
    }

    fn time_out(&mut self) {
        let waited = self.account.provision_time(&self.context.settings.groups).as_secs();
        report::growth_failed(
            self.context,
            self.account,
            Failure::new(report::TIMEOUT, format!("a machine had no Node after {waited} s")),
        );
    }

    /// For a claim whose machine or Node is gone.
    fn note_loss(&mut self, name: &Name, is_listed: bool) {
        let (Some(claim), Some(node)) = self.inventory.parts_of(&Host::Claim(name.clone())) else { return };
        match claim.has_reached(REMOVED) {
            _ if is_listed => {}
            true => self.left_behind.push(node.clone()),
            false if self.account.group.is_spot => report::spot_eviction(self.context, self.account, Some(node)),
            false => self.context.events.warning(
                Subject::node(node),
                "MachineGone",
                "Its group no longer lists its machine".into(),
            ),
        }
    }

    fn count_gaps(&mut self, missing: usize) {
        let account = &mut *self.account;
        account.written_off = account.written_off.min(missing);
        let awaited = (missing - account.written_off).min(MOST_AWAITED);
        account.gaps.drain(..account.gaps.len().saturating_sub(awaited));
        account.gaps.resize(awaited, Instant::now());
        let limit = account.provision_time(&self.context.settings.groups);
        let overdue = account.gaps.iter().take_while(|since| since.elapsed() >= limit).count();
        if overdue > 0 {
            account.gaps.drain(..overdue);
            account.written_off += overdue;
            self.time_out();
        }
    }

    fn match_awaited(&mut self) {
        let wanted = self.account.gaps.len() + self.account.unregistered.values().filter(|own| own.is_awaited).count();
        while self.account.pipeline.awaited.len() < wanted {
            let name = claims::add(self.account, self.inventory, NodeClaim::default()).name_any();
            self.account.pipeline.awaited.push(name.into());
        }
        let awaited = &mut self.account.pipeline.awaited;
        if awaited.len() > wanted {
            awaited.sort_by_cached_key(|name| !self.inventory.is_awaited(&Host::Claim(name.clone())));
            claims::forget(self.context, self.inventory, awaited.split_off(wanted));
        }
    }
}

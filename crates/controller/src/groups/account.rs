//! What is known of one group, and which claims stand for its machines.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use tonnage_model::Name;
use tonnage_provider::groups::{Failure, Group, Size, State};
use tonnage_state::{ClaimRecord, ClusterState, NodeRecord};

use super::GroupRules;
use super::learning::Learned;

/// On a claim: its provider has been asked to remove its machine, or is doing so anyway.
pub const REMOVED: &str = "InstanceRemoved";
/// On a claim: it is drained, and waits for that.
pub const TERMINATING: &str = "InstanceTerminating";

#[derive(Default)]
pub struct Backoff {
    /// When the group last failed, and how long it rests for that.
    last: Option<(Instant, Duration)>,
    until: Option<(Instant, Failure)>,
}

impl Backoff {
    /// Failures of one scale-up come in numbers, and count once.
    pub fn fail(&mut self, failure: Failure, rules: &GroupRules, now: Instant) {
        if self.last.is_none_or(|(since, rest)| now - since >= rest) {
            let earlier = self.last.filter(|(since, _)| now - *since < rules.node_group_backoff_reset_timeout);
            let rest = earlier.map_or(rules.initial_node_group_backoff_duration, |(_, rest)| {
                rest.saturating_mul(2).min(rules.max_node_group_backoff_duration)
            });
            (self.last, self.until) = (Some((now, rest)), Some((now + rest, failure)));
        }
    }

    /// For a cause that is not the group's fault.
    pub fn pause(&mut self, failure: Failure, span: Duration) {
        self.until = Some((Instant::now() + span, failure));
    }

    pub fn cause(&self, now: Instant) -> Option<&Failure> {
        self.until.as_ref().filter(|(until, _)| now < *until).map(|(_, failure)| failure)
    }
}

/// A machine without a Node.
pub struct Unregistered {
    pub since: Instant,
    /// False once it has failed or is overdue, or if it had a Node before.
    pub is_awaited: bool,
    /// False if it may have a Node after all.
    pub is_absent: bool,
}

pub struct Removal {
    /// If its machine is still listed then, the removal has failed.
    pub until: Instant,
    /// False if the call got no answer.
    pub is_certain: bool,
}

/// The claims of machines that have no Node yet, from the plan to the provider.
#[derive(Default)]
pub struct Pipeline {
    /// Their move is yet to close the nodes that they replace.
    pub planned: Vec<Name>,
    pub ordered: Vec<Name>,
    pub sending: Vec<Name>,
    /// The group's target counts these.
    pub awaited: Vec<Name>,
}

impl Pipeline {
    pub fn unsent(&self) -> u32 {
        (self.planned.len() + self.ordered.len() + self.sending.len()) as u32
    }

    pub fn all_mut(&mut self) -> [&mut Vec<Name>; 4] {
        [&mut self.planned, &mut self.ordered, &mut self.sending, &mut self.awaited]
    }
}

/// When the last of each happened.
#[derive(Clone, Copy, Default)]
pub struct History {
    pub growth: Option<Instant>,
    pub removal: Option<Instant>,
    pub failed_removal: Option<Instant>,
}

pub struct Account {
    /// As last listed, with our writes since.
    pub group: Group,
    pub learned: Learned,
    /// The NodePool that selects it.
    pub pool: Option<Name>,
    pub backoff: Backoff,
    pub pipeline: Pipeline,
    /// The claim of each instance that has a Node.
    pub members: BTreeMap<Name, Name>,
    /// By instance, as is the next.
    pub unregistered: BTreeMap<Name, Unregistered>,
    pub removals: BTreeMap<Name, Removal>,
    /// Since when each machine that the target counts and no listing shows has been awaited, oldest first.
    pub gaps: VecDeque<Instant>,
    /// Those that no longer are.
    pub written_off: usize,
    /// The target that a write without an answer would have made, until when it may still, and what it got instead.
    pub expected: Option<(u32, Instant, String)>,
    /// The instances whose removal is being sent.
    pub removing: Vec<Name>,
    /// Rises as each write begins and ends, so that a listing which overlaps one is dropped.
    pub revision: u64,
    pub is_writing: bool,
    /// Not before these: growth, the removal of drained nodes, and clearing away what never came.
    pub next_try: [Instant; 3],
    pub history: History,
}

impl Account {
    pub fn new(group: Group) -> Self {
        Self {
            group,
            learned: Learned::default(),
            pool: None,
            backoff: Backoff::default(),
            pipeline: Pipeline::default(),
            members: BTreeMap::new(),
            unregistered: BTreeMap::new(),
            removals: BTreeMap::new(),
            gaps: VecDeque::new(),
            written_off: 0,
            expected: None,
            removing: Vec::new(),
            revision: 0,
            is_writing: false,
            next_try: [Instant::now(); 3],
            history: History::default(),
        }
    }

    /// Some providers go on listing a machine as running while they delete it.
    pub fn list(&mut self, mut group: Group) {
        if let Ok(size) = &mut group.size {
            self.removals.retain(|_, removal| Instant::now() < removal.until);
            let is_removed = |id: &Name| self.removals.get(id).is_some_and(|removal| removal.is_certain);
            size.instances.iter_mut().filter(|own| is_removed(&own.id)).for_each(|own| own.state = State::Deleting);
            if size.target < size.living() && group.keeps_machines.is_none() {
                group.size = Err(format!("its target is {}, but it has {} machines", size.target, size.living()));
            }
        }
        self.group = group;
    }

    pub fn size(&self) -> Option<&Size> {
        self.group.size.as_ref().ok()
    }

    /// With the machines that are about to be asked for.
    pub fn target(&self) -> u32 {
        self.size().map_or(self.members.len() as u32, |size| size.target).saturating_add(self.pipeline.unsent())
    }

    pub fn claims<'i>(&self, inventory: &'i ClusterState) -> impl Iterator<Item = &'i ClaimRecord> {
        self.members.values().filter_map(|name| inventory.claims().get(name))
    }

    pub fn nodes<'i>(&self, inventory: &'i ClusterState) -> impl Iterator<Item = (&'i ClaimRecord, &'i NodeRecord)> {
        self.claims(inventory).filter_map(|claim| Some((claim, inventory.nodes_of(claim).next()?)))
    }

    /// The closed nodes whose machine nobody has asked to remove.
    pub fn still_there<'i>(&self, inventory: &'i ClusterState) -> impl Iterator<Item = &'i NodeRecord> {
        let unsent =
            self.members.iter().filter(|(id, _)| !self.removing.contains(id) && !self.removals.contains_key(*id));
        let claims =
            unsent.filter_map(|(_, name)| inventory.claims().get(name)).filter(|claim| !claim.has_reached(REMOVED));
        claims.flat_map(|claim| inventory.nodes_of(claim))
    }

    /// How many more may be chosen for removal. Negative if too many have been.
    pub fn room_to_shrink(&self, inventory: &ClusterState) -> i64 {
        let Some(size) = self.size().filter(|_| self.group.keeps_machines.is_none()) else { return -1 };
        let leaving = self.claims(inventory).filter(|claim| is_leaving(claim)).count();
        // Machines that may never come do not make up a minimum.
        let staying =
            (size.target as usize).saturating_sub(self.gaps.len() + self.written_off + self.unregistered.len());
        staying as i64 - leaving as i64 - i64::from(self.group.min)
    }

    pub fn provision_time(&self, rules: &GroupRules) -> Duration {
        self.group.overrides.provision_time.unwrap_or(rules.max_node_provision_time)
    }

    pub fn startup_time(&self, rules: &GroupRules) -> Duration {
        self.group.overrides.startup_time.unwrap_or(rules.max_node_startup_time)
    }

    /// Why it is not asked for machines now.
    pub fn hold(&self) -> Option<&Failure> {
        self.backoff.cause(Instant::now()).or(self.group.hold.as_ref())
    }
}

/// Whether it is on its way out, and its group's target still counts it.
pub fn is_leaving(claim: &ClaimRecord) -> bool {
    (claim.is_chosen || claim.is_deleting()) && !claim.has_reached(REMOVED)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_backoff_doubles_to_its_cap_and_is_forgotten_in_time() {
        let rules =
            GroupRules::from_arg_matches(&GroupRules::augment_args(Command::new("")).get_matches_from([""])).unwrap();
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        let at = |minutes: u64| start + Duration::from_secs(60 * minutes);
        let rests = [0, 1, 5, 15, 35, 65, 300].map(|failed| {
            backoff.fail(Failure::default(), &rules, at(failed));
            (failed..).find(|minute| backoff.cause(at(*minute)).is_none()).unwrap() - failed
        });
        assert_eq!(rests, [5, 4, 10, 20, 30, 30, 5]);
    }
}

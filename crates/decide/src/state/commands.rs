//! The disruptions that are under way, and what is remembered of earlier ones.

/// How long later commands wait for a command to give its budget back.
const RECENTLY: Duration = Duration::from_secs(120);
const POOL_BACKOFF: Duration = Duration::from_secs(30);
/// The first and the longest. It doubles with each failure.
const NODE_BACKOFFS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];

/// One disruption: some nodes go, and their pods move to other nodes or to replacements.
pub struct Command {
    pub id: u64,
    pub reason: Reason,
    /// By name of claim, as are the replacements.
    pub removed: Vec<Name>,
    pub pools: Vec<Name>,
    pub replacements: Vec<Name>,
    /// The UIDs of the pods that it counts on moving.
    pub pods: FxHashSet<Name>,
    /// The machines to hold while pods move, the replacements among them. Empty if the scheduler is left to it.
    pub held: Vec<Host>,
    /// Whether provisioning finds its pods a place where they have none, as opposed to that ending the command.
    pub replans_pods: bool,
}

impl Command {
    /// The replacements that are held as soon as they register, so that no stray pod takes their room.
    pub fn held_from_the_start(&self) -> Vec<Host> {
        self.replacements.iter().filter(|_| !self.held.is_empty()).cloned().map(Host::Claim).collect()
    }

    /// The `decision`, `reason` and `consolidation_type` of the metrics.
    pub fn labels(&self) -> [&'static str; 3] {
        let decision = if self.replacements.is_empty() { "delete" } else { "replace" };
        [decision, reason_label(self.reason), consolidation_type(self.reason, self.removed.len())]
    }
}

pub fn reason_label(reason: Reason) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Drifted => "drifted",
        Reason::Underutilized => "underutilized",
    }
}

pub fn consolidation_type(reason: Reason, nodes: usize) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Drifted => "",
        Reason::Underutilized if nodes == 1 => "single",
        Reason::Underutilized => "multi",
    }
}

#[derive(Default)]
pub struct Commands {
    /// Those whose state machine has yet to run.
    pub new: BTreeMap<u64, Command>,
    /// The claims whose pods are being steered to held nodes.
    pub steered: FxHashSet<Name>,
    /// The claims that have passed their last validation, and may not show as deleted yet.
    pub committed: BTreeSet<Name>,
    /// By pool, as is the next. Empty nodes do not count.
    pub last_begun: FxHashMap<Name, Timestamp>,
    pool_backoffs: FxHashMap<Name, Timestamp>,
    /// By claim: the end of its backoff, and its length.
    node_backoffs: FxHashMap<Name, (Timestamp, Duration)>,
}

impl Commands {
    pub fn has_begun_recently(&self, pool: &Name, now: Timestamp) -> bool {
        self.last_begun.get(pool).is_some_and(|begun| now < schedule::add(*begun, RECENTLY))
    }

    pub fn note_failure(&mut self, claims: &[Name], pools: &[Name], now: Timestamp) {
        let [first, longest] = NODE_BACKOFFS;
        self.node_backoffs.retain(|_, (end, span)| now < schedule::add(*end, 2 * longest - *span));
        for claim in claims {
            let span = self.node_backoffs.get(claim).map_or(first, |(_, last)| longest.min(2 * *last));
            self.node_backoffs.insert(claim.clone(), (schedule::add(now, span), span));
        }
        self.pool_backoffs.extend(pools.iter().map(|pool| (pool.clone(), schedule::add(now, POOL_BACKOFF))));
    }

    pub fn has_failed_recently(&self, claim: &Name, now: Timestamp) -> bool {
        self.node_backoffs.get(claim).is_some_and(|(end, _)| now < *end)
    }

    pub fn is_in_backoff(&self, claim: &Name, pool: &Name, reason: Reason, now: Timestamp) -> bool {
        self.has_failed_recently(claim, now)
            || (reason != Reason::Empty && self.pool_backoffs.get(pool).is_some_and(|end| now < *end))
    }
}

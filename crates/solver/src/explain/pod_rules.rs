//! Reasons to do with other pods: host ports, affinity and spread.

use itertools::Itertools;
use tonnage_model::{Blocker, Operator, Pool, Requirement, keys};

use super::{Explainer, Explanation, some_of};
use crate::pack::Place;
use crate::problem::{Class, Mask, NO_DOMAIN, Rule, Subject, Test};

impl Explainer<'_, '_, '_> {
    fn selector_of(&self, rule: &Rule) -> String {
        let counters = &self.problem.counters;
        let (Subject::Selected { matcher } | Subject::Repelling { matcher, .. }) = counters.list[rule.counter].subject
        else {
            return String::new();
        };
        let mut terms = counters.matchers[matcher].to_vec();
        // The selector as it was written: the exceptions' own ends with the values of its `NotIn`.
        if let Some(Subject::Selected { matcher }) = rule.except.map(|except| counters.list[except].subject)
            && let Some((key, values)) = counters.matchers[matcher][0].selector.anchors().last()
        {
            terms[0].selector.0.push(Requirement { key: key.clone(), operator: Operator::NotIn(values.to_vec()) });
        }
        let but = match counters.list[rule.counter].subject {
            Subject::Repelling { but: Some((key, _)), .. } => format!(" and its value of {key}"),
            _ => String::new(),
        };
        terms.iter().map(|term| term.selector.to_string()).unique().join(" and ") + &but
    }

    pub(super) fn hostile_daemon(&self, class: &Class, pool: &Pool, open: &Mask) -> Explanation {
        let (snapshot, counters) = (self.problem.snapshot, &self.problem.counters);
        let present =
            snapshot.daemons.iter().zip(&self.problem.offerings.with_daemon).filter(|(_, on)| !on.is_disjoint(open));
        let mut clashes = present.filter_map(|(daemon, _)| {
            let raised = counters.raised_by(snapshot, &daemon.shape);
            Some((daemon, class.rules.iter().find(|rule| rule.bars_host(self.problem) && rule.count_in(&raised) > 0)?))
        });
        let reason = clashes.next().map_or_else(String::new, |(daemon, rule)| {
            let (daemon, pool) = (&daemon.name, pool.title());
            match counters.list[rule.counter].subject {
                Subject::Binding(port) => format!(
                    "Its host port {}/{} is taken by DaemonSet {daemon} on every node of {pool}; use another port.",
                    port.port, port.protocol
                ),
                _ => format!(
                    "Anti-affinity to pods with {} keeps it apart from DaemonSet {daemon}, which runs on every node of \
                     {pool}; narrow that rule.",
                    self.selector_of(rule)
                ),
            }
        });
        (Blocker::Daemon, reason)
    }

    pub(super) fn barred_by_pods(&self, index: usize, pool: &Pool, open: &Mask) -> Explanation {
        let class = &self.problem.classes[index];
        let mut cells = self.packing.cells_of(open);
        for (at, rule) in class.rules.iter().enumerate().filter(|(_, rule)| rule.weight.is_none()) {
            let allows = |cell: &usize| self.packing.rule_allowance(index, at, Place::Fresh(*cell)) > 0;
            if !cells.iter().any(allows) {
                return (Blocker::PodRule, self.describe(index, at, rule, pool, &cells));
            }
            cells.retain(allows);
        }
        let reason = format!(
            "A node of {} for it would break the spread or affinity of pods already planned; loosen those rules.",
            pool.title()
        );
        (Blocker::PodRule, reason)
    }

    /// The claim whose pods the rule keeps together, if it is such a rule.
    fn shared_claim(&self, rule: &Rule) -> Option<&str> {
        let counters = &self.problem.counters;
        let Subject::Selected { matcher } = counters.list[rule.counter].subject else { return None };
        counters.matchers[matcher].first()?.selector.0.first()?.key.strip_prefix(keys::MOUNTS_PREFIX)
    }

    fn describe(&self, class: usize, at: usize, rule: &Rule, pool: &Pool, cells: &[usize]) -> String {
        let (counters, sites) = (&self.problem.counters, &self.problem.sites);
        let counter = &counters.list[rule.counter];
        let (key, pool, selector) = (counters.keys[counter.key], pool.title(), self.selector_of(rule));
        let needed = counter.scope.map_or(vec![counter.key], |scope| counters.scopes[scope].needs_keys.clone());
        if let Some(&missing) =
            needed.iter().find(|&&key| cells.iter().all(|&cell| sites.list[cell].domains[key] == NO_DOMAIN))
        {
            let key = counters.keys[missing];
            return format!(
                "It needs nodes with the topology key {key}, which {pool} does not set; add that label to the pool."
            );
        }
        let names = &sites.domain_names[counter.key];
        let offered = cells.iter().filter_map(|&cell| names.get_index(sites.list[cell].domains[counter.key] as usize));
        let offered = some_of(offered.unique());
        let tally = &self.packing.tallies[rule.counter];
        match (rule.test, counter.subject) {
            (Test::Absent, Subject::Repelling { .. }) => format!(
                "In every {key} that {pool} offers it ({offered}), another pod has anti-affinity to pods with \
                 {selector}; add a domain, or make that rule preferred."
            ),
            (Test::Absent, _) => format!(
                "Its anti-affinity avoids pods with {selector}, and every {key} that {pool} offers it ({offered}) \
                 has one; add a domain, or make the rule preferred."
            ),
            (Test::Near, _) if let Some(claim) = self.shared_claim(rule) => {
                let place = if rule.is_on_host(self.problem) { "node" } else { "zone" };
                format!(
                    "It shares the ReadWriteOnce claim {claim} with other pods, and no {place} can take them all; give each its own claim, or use ReadWriteMany."
                )
            }
            (Test::Near, _) if tally.total == 0 => {
                format!(
                    "Its affinity needs a pod with {selector}, but none is running or planned; deploy one, or make the rule preferred."
                )
            }
            (Test::Near, _) if rule.is_on_host(self.problem) => format!(
                "Its affinity needs a node with a pod with {selector}, and none of the {} such nodes can take it; \
                 run those pods on more nodes, or make the rule preferred.",
                tally.hosts_in_use
            ),
            (Test::Near, _) => format!(
                "Its affinity needs the {key} of a pod with {selector} ({}), but {pool} offers it only {offered}; \
                 allow one of those, or make the rule preferred.",
                some_of(names.iter().zip(&tally.in_domain).filter(|(_, count)| **count > 0).map(|(name, _)| name))
            ),
            (Test::Skew { max, .. }, _) if rule.is_on_host(self.problem) => format!(
                "Its spread over hosts also counts DaemonSet pods with {selector}, which use up maxSkew {max} on a new node \
                 of {pool}; narrow the selector."
            ),
            (Test::Skew { max, min_domains }, _) => {
                let domains = self.packing.other_domains(class, at, usize::MAX).collect_vec();
                let counts = some_of(domains.iter().map(|&(domain, count)| format!("{count} in {}", names[domain])));
                if (domains.len() as u32) < min_domains {
                    format!(
                        "Its spread over {key} asks for minDomains {min_domains}, but with {pool} there are {} \
                         ({counts}), each held to maxSkew {max}; add a domain, or lower minDomains.",
                        domains.len()
                    )
                } else {
                    format!(
                        "Its spread over {key} would pass maxSkew {max} ({counts}), as {pool} offers it only \
                         {offered}; let it run in the emptiest domain, or raise maxSkew."
                    )
                }
            }
        }
    }
}

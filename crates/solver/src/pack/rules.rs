//! How many pods of a class the rules between pods allow in one place.

use super::Packing;
use super::state::Load;
use crate::problem::{HOST, NO_DOMAIN, Rule, Test};

#[derive(Clone, Copy)]
pub enum Place {
    Bin(usize),
    /// A node not yet opened, in this cell.
    Fresh(usize),
}

impl Packing<'_, '_> {
    /// `soft` lists the preferred rules to hold to, by their position among the class's rules.
    pub fn allowance(&self, class: usize, place: Place, soft: &[usize]) -> u32 {
        let mut most = if self.is_outside_confinement(place) { 0 } else { self.remaining[class] };
        for (at, rule) in self.problem.classes[class].rules.iter().enumerate() {
            if most > 0 && (rule.weight.is_none() || soft.contains(&at)) {
                most = most.min(self.rule_allowance(class, at, place));
            }
        }
        if most == 0 {
            return 0;
        }
        let bin = if let Place::Bin(bin) = place { Some((bin, &self.bins[bin].loads[..])) } else { None };
        let on_node = |(bin, loads): (usize, &[Load])| {
            (bin, loads.iter().filter(|load| load.class == class).map(|load| load.count).sum())
        };
        most.min(self.replica_caps.allowance(self.problem, class, self.site_of(place), || bin.map(on_node)))
    }

    fn site_of(&self, place: Place) -> usize {
        match place {
            Place::Bin(bin) => self.bins[bin].site,
            Place::Fresh(cell) => cell,
        }
    }

    pub fn is_outside_confinement(&self, place: Place) -> bool {
        self.confined.is_some_and(|(key, domain)| self.problem.sites.list[self.site_of(place)].domains[key] != domain)
    }

    pub fn rule_allowance(&self, class: usize, at: usize, place: Place) -> u32 {
        let rule = &self.problem.classes[class].rules[at];
        let counter = &self.problem.counters.list[rule.counter];
        let site = &self.problem.sites.list[self.site_of(place)];
        let domain = site.domains[counter.key];
        if domain == NO_DOMAIN || counter.scope.is_some_and(|scope| !site.scopes.contains(scope)) {
            return if rule.test == Test::Absent { u32::MAX } else { 0 };
        }
        let here = rule.count(|counter| self.count(counter, place, domain));
        match rule.test {
            Test::Absent if here > 0 => 0,
            Test::Absent if rule.counts_self => 1,
            Test::Absent => u32::MAX,
            Test::Near if here > 0 || self.may_be_first(class, rule, place, domain) => u32::MAX,
            Test::Near => 0,
            Test::Skew { max, min_domains } if counter.key == HOST => {
                let floor = self.emptiest_host(class, at, place, min_domains);
                within_skew(rule, here, floor, max)
            }
            Test::Skew { max, min_domains } => {
                self.spread_allowance(class, at, domain as usize, here, (max, min_domains))
            }
        }
    }

    fn count(&self, counter: usize, place: Place, domain: u32) -> u32 {
        let in_domain = self.tallies[counter].in_domain.get(domain as usize).copied();
        match place {
            Place::Bin(bin) => in_domain.unwrap_or_else(|| self.bins[bin].counts.get(&counter).copied().unwrap_or(0)),
            Place::Fresh(cell) => {
                let daemons =
                    self.problem.sites.cells[cell].raised_by_daemons.iter().filter(|&&raised| raised == counter);
                in_domain.unwrap_or(0) + daemons.count() as u32
            }
        }
    }

    /// The first pod of a group that attracts itself may go anywhere. On new nodes it goes where the rest can follow.
    fn may_be_first(&self, class: usize, rule: &Rule, place: Place, domain: u32) -> bool {
        let rules = &self.problem.classes[class].rules;
        let subject = |rule: &Rule| self.problem.counters.list[rule.counter].subject;
        let is_of_set =
            |r: &Rule| r.test == Test::Near && r.weight.or(rule.weight).is_none() && subject(r) == subject(rule);
        let mut together = rules.iter().filter(|r| *r == rule || is_of_set(r));
        let is_existing = matches!(place, Place::Bin(bin) if self.bins[bin].offering.is_none());
        let suits_group =
            self.domains.shared_by_group.get(&rule.counter).is_none_or(|all| all.contains(domain as usize));
        rule.counts_self && together.all(|r| self.tallies[r.counter].total == 0) && (is_existing || suits_group)
    }

    /// The lowest count on any other host, or `None` if there is no other.
    fn emptiest_host(&self, class: usize, at: usize, place: Place, min_domains: u32) -> Option<u32> {
        let id = self.problem.classes[class].rules[at].counter;
        let scope = self.problem.counters.list[id].scope?;
        let hosts = self.nodes_in_scope[scope][0];
        let Place::Bin(this_bin) = place else { return Some(0) };
        let is_bare = !self.bins[this_bin].counts.contains_key(&id);
        let other_is_bare = self.tallies[id].hosts_in_use + u32::from(is_bare) < hosts;
        if other_is_bare || hosts < min_domains || !self.domains.launchable(class, at).is_clear() {
            return Some(0);
        }
        let others = self.bins.iter().enumerate().filter(|(index, bin)| *index != this_bin && bin.is_open);
        let in_scope = others.filter(|(_, bin)| self.problem.sites.list[bin.site].scopes.contains(scope));
        in_scope.map(|(_, bin)| bin.counts.get(&id).copied().unwrap_or(0)).min()
    }

    /// The domains that count for a spread, other than `this_domain`, each with its count.
    pub fn other_domains(
        &self,
        class: usize,
        at: usize,
        this_domain: usize,
    ) -> impl Iterator<Item = (usize, u32)> + Clone {
        let id = self.problem.classes[class].rules[at].counter;
        let nodes = self.problem.counters.list[id].scope.map_or(&[][..], |scope| &self.nodes_in_scope[scope]);
        let launchable = self.domains.launchable(class, at);
        let counts = self.tallies[id].in_domain.iter().copied().enumerate();
        counts.filter(move |&(domain, _)| domain != this_domain && (nodes[domain] > 0 || launchable.contains(domain)))
    }

    fn spread_allowance(
        &self,
        class: usize,
        at: usize,
        this_domain: usize,
        here: u32,
        (max, min_domains): (u32, u32),
    ) -> u32 {
        let rule = &self.problem.classes[class].rules[at];
        let others = self.other_domains(class, at, this_domain);
        if (others.clone().count() as u32 + 1) < min_domains {
            return within_skew(rule, here, Some(0), max);
        }
        if !self.may_borrow || !rule.counts_self {
            return within_skew(rule, here, others.map(|(_, count)| count).min(), max);
        }

        // Nodes are filled one at a time, so a domain runs ahead. That is fine while enough pods wait to lift the
        // others: with 7 pods, 3 zones and a skew of 1, a zone may take 3, since 4 are left to give the others 2.
        let tally = &self.tallies[rule.counter];
        let led = others.clone().filter(|&(domain, _)| tally.spread_in_domain[domain] > 0);
        let lead = led.map(|(_, count)| count).max().unwrap_or(0);
        let is_payable = |taken: u32| {
            let level = lead.max(here + taken).saturating_sub(max);
            let counts = others.clone().map(|(_, count)| count).chain([here + taken]);
            let debt: u64 = counts.map(|count| u64::from(level.saturating_sub(count))).sum();
            debt + u64::from(taken) <= u64::from(tally.waiting_to_spread)
        };
        let owed_here = lead.saturating_sub(max).saturating_sub(here);
        largest(self.remaining[class], is_payable).max(owed_here)
    }
}

/// The scheduler's own test, for as many pods in a row as pass it. `floor` is the lowest count elsewhere.
fn within_skew(rule: &Rule, here: u32, floor: Option<u32>, max: u32) -> u32 {
    match floor.map(|floor| floor.saturating_add(max)) {
        Some(ceiling) if rule.counts_self => ceiling.saturating_sub(here),
        Some(ceiling) if here > ceiling => 0,
        _ => u32::MAX,
    }
}

/// The largest number up to `most` that passes a test which every smaller one passes too.
pub fn largest(most: u32, passes: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = if high == most { high } else { high - (high - low) / 2 };
        if passes(middle) { low = middle } else { high = middle - 1 }
    }
    low
}

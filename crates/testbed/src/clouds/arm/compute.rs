//! What each call to Microsoft.Compute does.

use serde_json::{Value, json};

use super::{Asked, Call, Reply, SUBSCRIPTION, Service, bodies};
use crate::clouds::{Group, Phase};
use crate::{items, text};

const PAGE: usize = 20;

pub struct Operation {
    pub set: String,
    /// The numbers of the machines that it makes or deletes.
    pub machines: Vec<u32>,
    pub is_deletion: bool,
    /// What is yet to come off the capacity when it ends.
    pub unlowered: u32,
    /// Once it has ended, any error's code.
    pub outcome: Option<Option<String>>,
}

fn not_found() -> Reply {
    Reply::new(404, bodies::error("ResourceNotFound", "The resource was not found."))
}

/// The second page of a long list is empty.
pub fn page(asked: &Asked, all: Vec<Value>, [list, link]: [&str; 2]) -> Reply {
    let at: usize = asked.query("$skiptoken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let start = PAGE * at.saturating_sub(1);
    let mut body = json!({list: all.iter().skip(start).take(if at == 1 { 0 } else { PAGE }).collect::<Vec<_>>()});
    if at == 1 || start + PAGE < all.len() {
        let first = asked.url.as_str().split("&$skiptoken").next().unwrap_or_default();
        body[link] = format!("{first}&$skiptoken={}", at + 1).into();
    }
    Reply::new(200, body)
}

fn charged(group: &Group) -> Vec<String> {
    if group.is("Spot") { vec!["lowPriorityCores".into()] } else { vec![bodies::family(group), "cores".into()] }
}

impl Service {
    fn used(&self, quota: &str) -> u32 {
        self.fleet
            .books()
            .groups
            .iter()
            .filter(|group| charged(group).iter().any(|name| name == quota))
            .map(|group| group.cpu * group.target.max(group.reserved))
            .sum()
    }

    pub fn is_idle(&mut self) -> bool {
        self.finish_operations();
        self.operations.iter().all(|operation| operation.outcome.is_some())
    }

    /// Ends the operations whose machines have come to rest.
    pub fn finish_operations(&mut self) {
        let books = &mut *self.fleet.books();
        for operation in self.operations.iter_mut().filter(|operation| operation.outcome.is_none()) {
            let Some(group) = books.groups.iter_mut().find(|group| group.name == operation.set) else { continue };
            let mut phases = group
                .machines
                .iter()
                .filter(|machine| operation.machines.contains(&machine.number))
                .map(|machine| &machine.phase);
            if phases.clone().all(|phase| ![Phase::Creating, Phase::Deleting].contains(phase)) {
                let fault =
                    phases.find_map(|phase| if let Phase::Failed(code) = phase { Some(code.clone()) } else { None });
                operation.outcome = Some(fault.filter(|_| !operation.is_deletion));
                group.target = group.target.saturating_sub(operation.unlowered).max(group.living().count() as u32);
            }
        }
    }

    fn begin(&mut self, asked: &Asked, mut reply: Reply, operation: Operation) -> Reply {
        let path = format!(
            "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/eastus/operations/{}",
            self.operations.len()
        );
        let url = format!(
            "{}{path}?api-version={}&s=SIGNED-_{}",
            asked.url.origin().ascii_serialization(),
            asked.query("api-version").unwrap_or_default(),
            "c".repeat(3000)
        );
        if operation.is_deletion {
            reply.headers.push(("location", format!("{url}&monitor=true")));
        }
        if !operation.is_deletion || !self.omits_status_url {
            reply.headers.push(("azure-asyncoperation", url));
        }
        self.operations.push(operation);
        reply
    }

    /// With `failure`, it is accepted, does nothing, and ends with that code.
    fn resize(&mut self, asked: &Asked, group: Group, failure: Option<&str>) -> Reply {
        let Some(capacity) = asked.body["sku"]["capacity"].as_u64().map(|capacity| capacity as u32) else {
            return Reply::new(400, bodies::error("InvalidParameter", "sku.capacity is missing."));
        };
        let etag = format!("\"{}\"", group.revision);
        if let Some(given) = asked.if_match.as_ref().filter(|given| **given != etag) {
            return Reply::new(
                412,
                bodies::error("PreconditionFailed", &format!("The etag {given} is not the resource's, {etag}.")),
            );
        }
        // A reservation has taken the quota for its machines.
        let added = capacity.saturating_sub(group.target.max(group.reserved)) * group.cpu;
        let limits = charged(&group).into_iter().filter_map(|name| Some((*self.quotas.get(&name)?, name)));
        if let Some((limit, name)) =
            limits.into_iter().find(|(limit, name)| added > 0 && self.used(name) + added > *limit)
        {
            return Reply::new(409, bodies::over_quota(&name, limit));
        }
        // Deletions that are yet to be counted would otherwise be replaced.
        let unlowered: u32 = self
            .operations
            .iter()
            .filter(|other| other.set == group.name && other.outcome.is_none())
            .map(|other| other.unlowered)
            .sum();
        if failure.is_none() {
            self.fleet.group(&group.name).target -= unlowered.min(group.target);
            self.fleet.books().resize(&group.name, capacity.saturating_sub(unlowered));
            self.fleet.group(&group.name).target += unlowered;
        }
        let after = self.fleet.group(&group.name).clone();
        let mut reply = Reply::new(200, bodies::set(&after, true));
        reply.headers.push(("etag", format!("\"{}\"", after.revision)));
        let (machines, outcome) =
            ((group.next_number..after.next_number).collect(), failure.map(|code| Some(code.into())));
        self.begin(asked, reply, Operation { set: group.name, machines, is_deletion: false, unlowered: 0, outcome })
    }

    fn delete(&mut self, asked: &Asked, group: Group, failure: Option<&str>) -> Reply {
        if group.is("Isolated") && asked.query("forceDeletion").is_some_and(|is_forced| is_forced == "true") {
            return Reply::new(
                409,
                bodies::error("OperationNotAllowed", "Force deletion is not supported for this size."),
            );
        }
        let find = |id: &Value| {
            group.machines.iter().find(|machine| bodies::short_id(machine) == text(id)).map(|machine| machine.number)
        };
        let Some(machines) = items(&asked.body["instanceIds"]).iter().map(find).collect::<Option<Vec<_>>>() else {
            return Reply::new(
                400,
                bodies::error("InvalidParameter", "The provided instanceId is not an active instanceId."),
            );
        };
        let count = if failure.is_none() {
            self.fleet.books().delete(&group.name, |machine| machines.contains(&machine.number))
        } else {
            0
        };
        let unlowered = if self.lowers_late { count } else { 0 };
        self.fleet.group(&group.name).target -= count - unlowered;
        let operation = Operation {
            set: group.name,
            machines,
            is_deletion: true,
            unlowered,
            outcome: failure.map(|code| Some(code.into())),
        };
        self.begin(asked, Reply::new(202, Value::Null), operation)
    }

    fn poll(&self, asked: &Asked) -> Reply {
        let operation = asked.resource.parse().ok().and_then(|at: usize| self.operations.get(at));
        let Some(operation) = operation.filter(|_| asked.url.as_str().contains("s=SIGNED-_")) else {
            return not_found();
        };
        match (asked.query("monitor"), &operation.outcome) {
            (None, outcome) => {
                Reply::new(200, bodies::operation(&asked.resource, outcome.as_ref().map(Option::as_deref)))
            }
            (Some(_), None) => Reply::new(202, Value::Null),
            (Some(_), Some(None)) => Reply::new(200, Value::Null),
            (Some(_), Some(Some(code))) => Reply::new(409, bodies::error(code, "The operation has failed.")),
        }
    }

    /// Azure Stack Hub stops at older versions, in which a set has no ETag.
    pub fn compute(&mut self, asked: &Asked, failure: Option<&str>) -> Reply {
        let version = asked.query("api-version").unwrap_or_default();
        if self.is_stack && version.as_str() > if asked.call == Call::Sizes { "2019-04-01" } else { "2020-06-01" } {
            let message = format!("No registered resource provider was found for API version '{version}'.");
            return Reply::new(400, bodies::error("NoRegisteredProviderFound", &message));
        }
        let mut reply = self.answer(asked, failure);
        if self.is_stack {
            reply.headers.retain(|(name, _)| *name != "etag");
            let sets = match reply.body.get("value") {
                Some(_) => reply.body["value"].as_array_mut().into_iter().flatten().collect(),
                None => vec![&mut reply.body],
            };
            for set in sets.into_iter().filter_map(Value::as_object_mut) {
                set.remove("etag");
            }
        }
        reply
    }

    fn answer(&mut self, asked: &Asked, failure: Option<&str>) -> Reply {
        let groups = self.fleet.books().groups.clone();
        let list = |all: Vec<Value>| page(asked, all, ["value", "nextLink"]);
        let set = |group: &Group| {
            bodies::set(
                group,
                self.operations.iter().any(|operation| operation.set == group.name && operation.outcome.is_none()),
            )
        };
        let group = groups.iter().find(|group| group.name.eq_ignore_ascii_case(&asked.resource));
        match (asked.call, group) {
            (Call::ListSets, _) => list(groups.iter().map(set).collect()),
            (Call::Sizes, _) => list(groups.iter().map(bodies::sku).chain(self.more_skus.clone()).collect()),
            (Call::Usages, _) => {
                let usage = |(name, limit): (&String, _)| json!({"name": {"value": name}, "unit": "Count", "currentValue": self.used(name), "limit": limit});
                list(self.quotas.iter().map(usage).collect())
            }
            (Call::Poll, _) => self.poll(asked),
            (Call::GetSet, Some(group)) => {
                Reply { headers: vec![("etag", format!("\"{}\"", group.revision))], ..Reply::new(200, set(group)) }
            }
            (Call::ListUniform, Some(group)) if group.is("Flexible") => {
                Reply::new(400, bodies::error("BadRequest", "It is a Flexible set."))
            }
            // `$expand` is allowed only beside this one filter.
            (Call::ListFlexible, _)
                if asked
                    .query("$filter")
                    .is_none_or(|filter| !filter.starts_with("'virtualMachineScaleSet/id' eq '/subscriptions/")) =>
            {
                Reply::new(400, bodies::error("BadRequest", "The filter is not supported."))
            }
            (Call::ListUniform | Call::ListFlexible, Some(group)) => {
                let has_view = asked.query("$expand").is_some_and(|what| what == "instanceView");
                list(group.machines.iter().map(|machine| bodies::machine(group, machine, has_view)).collect())
            }
            (Call::Resize, Some(group)) => self.resize(asked, group.clone(), failure),
            (Call::Delete, Some(group)) => self.delete(asked, group.clone(), failure),
            _ => not_found(),
        }
    }
}

//! Creates and deletes instances by name. A group is never resized, since Google would then choose which ones go.

use std::collections::BTreeSet;
use std::time::Duration;

use backon::Retryable;
use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_provider::groups::{Change, Error, Grant, Member};
use tonnage_transport::retry::PollSchedule;
use tonnage_transport::{Moment, http, retry};

use crate::api::{Call, CallError, Request};
use crate::cache::{Entry, Operation};
use crate::discovery::fitness;
use crate::instances::Instance;
use crate::membership::READS_MAY_LAG;
use crate::names::{GroupName, is_name, last_segment};
use crate::operations::outcome;
use crate::{Gce, wire};

const MOST_IN_A_CALL: usize = 1000;
const SOON: Duration = Duration::from_secs(2);

fn gone(group: &str) -> Error {
    Error::refused("ResourceNotFound", format!("{group} is no longer a node group"))
}

/// As the group would name them. Its base name may end in a pattern for numbers, such as `-###`.
fn new_names(entry: &Entry, count: u32) -> Vec<String> {
    let base = entry.manager.base_instance_name.split("-#").next().filter(|base| is_name(base));
    let base: String = base.unwrap_or(&entry.manager.name).chars().take(58).collect();
    let draws = std::iter::repeat_with(|| format!("{base}-{}", (0..4).map(|_| fastrand::digit(36)).join("")));
    draws.filter(|name| !entry.members.knows(name)).unique().take(count as usize).collect()
}

/// Fails if the machine is not the one that was judged: it may have a Node by now, or pods that nobody has drained.
fn check_unchanged(member: &Member, instance: &Instance, now: Moment) -> Result<(), Error> {
    let is_recent = |moment: Option<Moment>| moment.is_some_and(|moment| now < moment + READS_MAY_LAG);
    match member.node.is_empty() {
        true if is_recent(instance.started) => Err(Error::Later(SOON, format!("{} has just started", instance.name))),
        false if is_recent(instance.recreated) => {
            Err(Error::refused("InstanceRecreated", format!("its group has just made {} again", instance.name)))
        }
        _ => Ok(()),
    }
}

impl Gce {
    /// Reads the group afresh, since Google's writes have no precondition, and lets `decide` look at it.
    async fn on_fresh_read<T>(
        &self,
        group: &GroupName,
        decide: impl FnOnce(&Entry) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.read_members(group, None, false).await.map_err(|error| Error::from(error).unwritten())?;
        let cache = self.cache.lock();
        let entry = cache.groups.get(group).filter(|_| self.admit(&cache).0.contains(group));
        let entry = entry.ok_or_else(|| gone(&group.name))?;
        fitness(&entry.manager).map_err(|cause| Error::refused("InvalidGroup", cause))?;
        decide(entry)
    }

    fn known(&self, id: &str) -> Result<GroupName, Error> {
        GroupName::parse(id).filter(|group| self.cache.lock().groups.contains_key(group)).ok_or_else(|| gone(id))
    }

    /// Repeats it until it is answered. Google carries out a `requestId` only once.
    async fn post(&self, change: Change<'_>, path: &str, body: Value) -> Result<wire::Operation, CallError> {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid().to_string();
        let url = http::url(&self.api.config.endpoints.compute, path, &[("requestId", &id)]);
        let request = Request { body: Some(body), change: Some(change), ..Request::new(Call::Write, url, false) };
        let send = async || match self.api.send::<wire::Operation>(&request).await? {
            operation if is_name(&operation.name) => Ok(operation),
            _ => Err(CallError::unreadable("the reply names no operation")),
        };
        let mut is_in_doubt = false;
        let repeated = send.retry(retry::transient()).sleep(self.api.clock.clone()).when(CallError::is_unanswered);
        let result = repeated.notify(|_, _| is_in_doubt = true).await;
        result.map_err(|error| if is_in_doubt || error.is_unanswered() { CallError::unreadable(error) } else { error })
    }

    async fn write(
        &self,
        change: Change<'_>,
        group: &GroupName,
        instances: Vec<String>,
        (is_creation, body): (bool, Value),
    ) -> Result<(), Error> {
        let method = if is_creation { "createInstances" } else { "deleteInstances" };
        let posted = self.post(change, &format!("{}/{method}", group.path()), body).await;
        let posted = posted.and_then(|operation| match outcome(&operation) {
            Some(Err(fault)) => Err(CallError::Rejected(fault)),
            _ => Ok(operation.name),
        });
        let (cache, now) = (&mut *self.cache.lock(), self.api.clock.now());
        cache.expire(group);
        let may_land = posted.as_ref().err().is_none_or(CallError::is_unanswered);
        if let Some(entry) = cache.groups.get_mut(group).filter(|_| may_land) {
            entry.members.note_write(&instances, is_creation, posted.is_ok(), now);
        }
        match &posted {
            Ok(name) => {
                let (group, name, polls) = (group.clone(), name.clone(), PollSchedule::default());
                cache.operations.push(Operation { group, name, instances, is_creation, started: now, polls });
            }
            Err(CallError::Rejected(fault)) if is_creation => cache.hold(group, fault, now),
            Err(_) => {}
        }
        Ok(posted.map(drop)?)
    }

    pub(crate) async fn create(&self, change: Change<'_>, count: u32) -> Result<Grant, Error> {
        let group = self.known(change.group)?;
        self.read_region(group.zone.region_path()).await;
        let quotas = self.cache.lock().buyer(&group).map(|buyer| buyer.quotas()).unwrap_or_default();
        let grant = Grant::within(quotas, count.min(MOST_IN_A_CALL as u32));
        let names = self.on_fresh_read(&group, |entry| {
            let size = entry.members.size(&group.zone, "").unwrap_or_default();
            change.within_maximum(size.target, count, entry.bounds.1)?;
            let waits = |_| Error::Later(Duration::from_secs(5), format!("{group} is yet to show its last changes"));
            change.within_maximum(entry.members.most(), count, entry.bounds.1).map_err(waits)?;
            Ok(new_names(entry, grant.count))
        });
        let names = names.await?;
        if names.is_empty() {
            return Err(Error::Refused(grant.shortfall.unwrap_or_default()));
        }
        let body = json!({"instances": names.iter().map(|name| json!({"name": name})).collect_vec()});
        self.write(change, &group, names, (true, body)).await.map(|()| grant)
    }

    pub(crate) async fn delete(
        &self,
        change: Change<'_>,
        members: &[Member],
        ignores_minimum: bool,
    ) -> Result<(), Error> {
        let group = self.known(change.group)?;
        let chosen = self.on_fresh_read(&group, |entry| {
            let mut chosen = Vec::new();
            for member in members.iter().unique_by(|member| &member.id) {
                let name = last_segment(&member.id);
                if group.zone.provider_id(name) != member.id {
                    return Err(Error::refused("NotAMember", format!("{} is not a machine of {group}", member.id)));
                }
                if entry.members.awaits(name) {
                    return Err(Error::Later(SOON, format!("{name} is not listed yet")));
                }
                // One that is no longer listed has gone already.
                if let Some(instance) = entry.members.instances.get(name).filter(|_| entry.members.is_staying(name)) {
                    check_unchanged(member, instance, self.api.clock.now())?;
                    chosen.push((instance.has_url, name));
                }
            }
            if !chosen.is_empty() && !ignores_minimum {
                let left = entry.members.least_without(&BTreeSet::from_iter(chosen.iter().map(|(_, name)| *name)));
                change.within_minimum(left + chosen.len() as u32, chosen.len(), entry.bounds.0)?;
            }
            Ok(chosen)
        });
        let chosen = chosen.await?.into_iter().sorted().collect_vec();
        // A queued instance has only a name, and one call cannot mix names with URLs.
        let batches = chosen.chunk_by(|a, b| a.0 == b.0).flat_map(|alike| alike.chunks(MOST_IN_A_CALL)).collect_vec();
        for (at, batch) in batches.into_iter().enumerate() {
            let prefix = if batch[0].0 { format!("zones/{}/instances/", group.zone.name) } else { String::new() };
            let instances = batch.iter().map(|(_, name)| format!("{prefix}{name}")).collect_vec();
            // Otherwise one instance that has just begun to leave fails the whole call.
            let body = json!({"instances": instances, "skipInstancesOnValidationError": true});
            let names = batch.iter().map(|(_, name)| name.to_string()).collect();
            let written = self.write(change, &group, names, (false, body)).await;
            written.map_err(|error| if at == 0 { error } else { Error::Unknown(error.to_string()) })?;
        }
        Ok(())
    }
}

//! Keeps the groups' instances, templates and quotas current.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde_json::Value;
use tonnage_model::Name;
use tonnage_provider::groups::{Failure, Setback};

use crate::Gce;
use crate::api::{Call, CallError, Request};
use crate::blueprint::Blueprint;
use crate::cache::Entry;
use crate::machines::Machine;
use crate::names::{GroupName, Zone, is_name, template_path};
use crate::wire::{InstanceTemplate, MachineType, ManagedInstance, Manager};

const AT_ONCE: usize = 16;
const RETRY: Duration = Duration::from_secs(30);
const INSTANCES_LAST: Duration = Duration::from_secs(300);
const USAGES_LAST: Duration = Duration::from_secs(120);

async fn run_all(calls: Vec<impl Future<Output = ()>>) {
    stream::iter(calls).buffer_unordered(AT_ONCE).collect().await
}

impl Gce {
    async fn read_manager(&self, group: &GroupName, is_routine: bool) -> Result<Manager, CallError> {
        let manager: Manager = self.api.read(&self.api.request(Call::Read, &group.path(), is_routine)).await?;
        let is_whole = manager.name == group.name;
        is_whole.then_some(manager).ok_or_else(|| CallError::unreadable(format!("the reply is not about {group}")))
    }

    /// The group, unless it has just been listed, and then its instances.
    async fn fetch_members(
        &self,
        group: &GroupName,
        listed: Option<Manager>,
        is_routine: bool,
    ) -> Result<(Manager, u32, Vec<ManagedInstance>), CallError> {
        let manager = match listed {
            Some(manager) => manager,
            None => self.read_manager(group, is_routine).await?,
        };
        let target = manager.target().ok_or_else(|| CallError::unreadable("it reports no target size"))?;
        // The target may be stale, so only a list can say that known instances have gone.
        let was_empty = self.cache.lock().groups.get(group).is_some_and(|entry| entry.members.is_empty());
        if is_routine && was_empty && target == 0 && manager.status.is_stable {
            return Ok((manager, target, Vec::new()));
        }
        let request = self.api.request(Call::List, &format!("{}/listManagedInstances", group.path()), is_routine);
        Ok((manager, target, self.api.list(&Request { body: Some(Value::Null), ..request }).await?))
    }

    pub(crate) async fn read_members(
        &self,
        group: &GroupName,
        listed: Option<Manager>,
        is_routine: bool,
    ) -> Result<(), CallError> {
        let read = self.cache.lock().next_read();
        let fetched = self.fetch_members(group, listed, is_routine).await;
        let (cache, now) = (&mut *self.cache.lock(), self.api.clock.now());
        let Some(entry) = cache.groups.get_mut(group).filter(|entry| entry.members_read < read) else {
            return fetched.map(drop);
        };
        let mut news = None;
        let outcome = fetched.map(|(manager, target, instances)| {
            entry.note_manager(manager, read);
            let is_spot = entry.blueprint.value.as_ref().is_some_and(|blueprint| blueprint.is_spot);
            (news, entry.members_read) = (Some(entry.members.note_list(target, &instances, is_spot, now)), read);
        });
        // The jitter keeps groups that were found together from being listed together for ever.
        entry.listing.note(outcome.clone(), now, [INSTANCES_LAST.mul_f64(0.5 + fastrand::f64()), Duration::ZERO]);
        entry.relist.note_poll(now);
        let news = news.unwrap_or_default();
        for fault in &news.faults {
            cache.hold(group, fault, now);
        }
        cache.setbacks.extend(news.lost_growth.map(|failure| (group.id().into(), Setback::Growth(failure))));
        if !news.kept.is_empty() {
            let ids = news.kept.iter().map(|name| group.zone.provider_id(name)).collect();
            let failure = Failure::new("InstanceKept", "its group still lists it, and is not deleting it");
            cache.setbacks.push((group.id().into(), Setback::Removal(ids, failure)));
        }
        outcome
    }

    async fn read_template(&self, group: GroupName, manager: Manager) {
        let read = async {
            let path = template_path(manager.template());
            let path = path.ok_or_else(|| CallError::unreadable("its link is not that of an instance template"))?;
            let template: InstanceTemplate = self.api.read(&self.api.request(Call::Read, &path, true)).await?;
            let blueprint = Some(Blueprint::new(&manager, &template.properties));
            blueprint
                .filter(|it| is_name(&it.machine_type))
                .ok_or_else(|| CallError::unreadable("it has no machine type"))
        };
        let read = read.await;
        if let Some(entry) = self.cache.lock().groups.get_mut(&group).filter(|entry| entry.manager.id == manager.id) {
            entry.blueprint.note(read, self.api.clock.now(), [Duration::MAX, RETRY]);
        }
    }

    async fn read_machine_type(&self, zone: Zone, name: String) {
        let request = self.api.request(Call::Read, &format!("{}/machineTypes/{name}", zone.path()), true);
        let read = match Machine::custom(&name) {
            Some(machine) => Ok(machine),
            None => self.api.read::<MachineType>(&request).await.and_then(|kind| {
                Machine::of(&kind).ok_or_else(|| CallError::unreadable("it has no vCPUs or no memory"))
            }),
        };
        self.cache.lock().machine_types.entry((zone, name)).or_default().note(
            read,
            self.api.clock.now(),
            [Duration::MAX, RETRY],
        );
    }

    pub(crate) async fn read_region(&self, path: String) {
        let read = self.api.read(&self.api.request(Call::Read, &path, true)).await;
        self.cache.lock().regions.entry(path).or_default().note(read, self.api.clock.now(), [USAGES_LAST, RETRY]);
    }

    async fn refresh_regions(&self) {
        let homes = self.home.iter().map(|home| &home.zone);
        let zones = homes.chain(self.discovery.named.keys().map(|group| &group.zone));
        let now = self.api.clock.now();
        let is_due = |path: &String| self.cache.lock().regions.get(path).is_none_or(|region| region.due <= now);
        let due = zones.map(Zone::region_path).unique().filter(is_due).collect_vec();
        join_all(due.into_iter().map(|path| self.read_region(path))).await;
    }

    fn each_group<T>(&self, choose: impl Fn(&GroupName, &Entry) -> Option<T>) -> Vec<T> {
        self.cache.lock().groups.iter().filter_map(|(group, entry)| choose(group, entry)).collect()
    }

    async fn refresh_templates(&self) {
        let now = self.api.clock.now();
        let due = self.each_group(|group, entry| {
            (entry.blueprint.due <= now).then(|| self.read_template(group.clone(), entry.manager.clone()))
        });
        run_all(due).await;
        let used = self.each_group(|group, entry| {
            Some((group.zone.clone(), entry.blueprint.value.as_ref()?.machine_type.clone()))
        });
        let used = BTreeSet::from_iter(used);
        self.cache.lock().machine_types.retain(|key, _| used.contains(key));
        let is_due = |key: &(Zone, String)| self.cache.lock().machine_types.get(key).is_none_or(|kind| kind.due <= now);
        let due = used.into_iter().filter(is_due);
        run_all(due.map(|(zone, name)| self.read_machine_type(zone, name)).collect()).await;
    }

    async fn refresh_groups(&self, watched: &[Name]) {
        self.poll_operations().await;
        self.refresh_regions().await;
        let earlier = self.cache.lock().next_read();
        self.search().await;
        self.refresh_templates().await;
        let watched: BTreeSet<_> = watched.iter().filter_map(|id| GroupName::parse(id)).collect();
        let (now, admitted) = (self.api.clock.now(), self.admit(&self.cache.lock()).0);
        let mut due = self.each_group(|group, entry| {
            let expects_news =
                watched.contains(group) || entry.members.is_changing() || !entry.manager.status.is_stable;
            let is_due = entry.relist.due <= now && (expects_news || entry.listing.due <= now);
            let listed = || (entry.manager_read > earlier).then(|| entry.manager.clone());
            (is_due && admitted.contains(group)).then(|| (group.clone(), listed()))
        });
        // The rate may not suffice for all of them.
        due.sort_by_key(|(group, _)| !watched.contains(group));
        let read = |(group, listed): (GroupName, Option<Manager>)| async move {
            if let Err(error) = self.read_members(&group, listed, true).await {
                tracing::debug!(%group, %error, "cannot list a group's instances");
            }
        };
        run_all(due.into_iter().map(read).collect()).await;
    }

    pub(crate) async fn refresh(&self, watched: &[Name]) {
        tokio::join!(self.refresh_groups(watched), self.refresh_prices());
    }
}

//! Keeps the cached sets and their machines current. A read that fails leaves the cache as it was.

use futures::{StreamExt, stream};
use itertools::Itertools;
use serde_json::Value;
use tonnage_model::Name;
use tonnage_provider::groups::Error;

use crate::arm::{CallError, Request};
use crate::cache::Entry;
use crate::limits::Call;
use crate::wire::Set;
use crate::{Azure, instances};

const SETS_AT_ONCE: usize = 8;

impl Azure {
    pub(crate) async fn read_set(&self, name: &str, is_routine: bool) -> Result<Set, CallError> {
        let (url, writes) =
            (self.arm.url(&self.arm.set_path(name), &[]), self.cache.lock().entry(name).map(|entry| entry.writes));
        let read = self.arm.read::<Set>(&Request::new(Call::GetSet, name, url, is_routine)).await;
        let read = read.and_then(|set| match set.name.eq_ignore_ascii_case(name) {
            true => Ok(set),
            false => Err(CallError::Other(Error::Unknown(format!("the reply is not about {name}")))),
        });
        let cache = &mut *self.cache.lock();
        match (&read, cache.entry(name).filter(|entry| Some(entry.writes) == writes)) {
            (Ok(set), Some(entry)) => entry.note_set(set.clone(), self.arm.clock.now()),
            (Err(error), _) if error.has_status(404) => {
                cache.sets.remove(&name.to_lowercase());
            }
            _ => {}
        }
        read
    }

    pub(crate) async fn read_instances(&self, name: &str, is_routine: bool) -> Result<(), CallError> {
        let Some(Entry { set, instances, writes, .. }) = self.cache.lock().entry(name).cloned() else { return Ok(()) };
        let listed = instances::list(&self.arm, &set, &instances.unwrap_or_default(), is_routine).await;
        let (cache, config, now) = (&mut *self.cache.lock(), &self.arm.config, self.arm.clock.now());
        let Some(entry) = cache.entry(name).filter(|entry| entry.writes == writes) else { return listed.map(drop) };
        entry.relist.note_poll(now);
        let listed = match listed {
            Ok(listed) => listed,
            Err(error) => {
                entry.fault = error.to_string();
                return Err(error);
            }
        };
        let lasts = config.instances_last.saturating_sub(config.instances_jitter.mul_f64(fastrand::f64()));
        entry.note_instances(listed, now + lasts, now);
        Ok(())
    }

    pub(crate) async fn list_sets(&self) -> Result<(), CallError> {
        let writes = self.cache.lock().sets.iter().map(|(key, entry)| (key.clone(), entry.writes)).collect::<Vec<_>>();
        let url = self.arm.url(&format!("{}/virtualMachineScaleSets", self.arm.compute(true)), &[]);
        let listed: Vec<Value> = self.arm.list(Request::new(Call::ListSets, "", url, true)).await?;
        let (cache, now) = (&mut *self.cache.lock(), self.arm.clock.now());
        let (mut before, mut skipped) = (std::mem::take(&mut cache.sets), Vec::new());
        for value in &listed {
            let name = value["name"].as_str().unwrap_or_default();
            let set: Set = match serde_path_to_error::deserialize(value) {
                Ok(set) => set,
                Err(error) => {
                    skipped.push(format!("{name} is skipped: it cannot be read at {}", error.path()));
                    continue;
                }
            };
            match self.bounds(&set) {
                Some(Ok(bounds)) => {
                    let (key, known) = (name.to_lowercase(), before.remove(&name.to_lowercase()));
                    let is_current = known.as_ref().is_none_or(|entry| writes.contains(&(key.clone(), entry.writes)));
                    let entry = cache.sets.entry(key).or_insert(Entry { bounds, ..known.unwrap_or_default() });
                    if is_current {
                        entry.note_set(set, now);
                    }
                }
                None => {}
                Some(Err(cause)) => skipped.push(format!("{name} is skipped: {cause}")),
            }
        }
        let absent = self.discovery.named.iter().filter(|named| !cache.sets.contains_key(&named.name.to_lowercase()));
        skipped
            .extend(absent.map(|named| format!("{} is skipped: the resource group has no such scale set", named.name)));
        (cache.skipped, cache.sets_expire) = (skipped, Some(now + self.arm.config.sets_last));
        Ok(())
    }

    async fn refresh_set(&self, name: String, is_watched: bool) {
        let now = self.arm.clock.now();
        let entry_is = |test: &dyn Fn(&Entry) -> bool| self.cache.lock().entry(&name).is_some_and(|entry| test(entry));
        // An eviction lowers a spot set's capacity without a word.
        let is_aged = |entry: &Entry| entry.set.is_spot() && entry.set_read + self.arm.config.spot_sizes_last <= now;
        let is_at_odds =
            |entry: &Entry| entry.instances.is_some() && entry.size().map_or(true, |size| size.living() != size.target);
        if entry_is(&|entry| is_aged(entry) || (is_at_odds(entry) && entry.relist.due <= now))
            && let Err(error) = self.read_set(&name, true).await
        {
            tracing::debug!(set = name, %error, "cannot read a scale set");
        }
        if entry_is(&|entry| {
            entry.relist.due <= now && (entry.instances_expire <= now || is_watched || entry.is_changing())
        }) && let Err(error) = self.read_instances(&name, true).await
        {
            tracing::debug!(set = name, %error, "cannot list a scale set's machines");
        }
    }

    /// Fails only if the sets have never been listed. Otherwise it returns why they could not be this time.
    pub(crate) async fn refresh(&self, watched: &[Name]) -> Result<Option<Error>, Error> {
        self.poll_operations().await;
        let (expire, mut stale) = (self.cache.lock().sets_expire, None);
        if expire.is_none_or(|end| end <= self.arm.clock.now()) {
            stale = self.list_sets().await.err().map(Error::from);
        }
        if let Some(error) = stale.take_if(|_| expire.is_none()) {
            return Err(error);
        }
        let sets =
            self.cache.lock().sets.values().map(|entry| (entry.set.name.clone(), entry.set.region())).collect_vec();
        let regions = sets.iter().map(|(_, region)| region).filter(|region| !region.is_empty()).unique().collect_vec();
        let each = sets
            .iter()
            .map(|(name, _)| self.refresh_set(name.clone(), watched.iter().any(|group| group == name)))
            .collect_vec();
        tokio::join!(
            stream::iter(each).buffer_unordered(SETS_AT_ONCE).collect::<()>(),
            futures::future::join_all(regions.into_iter().map(|region| self.refresh_region(region)))
        );
        Ok(stale)
    }
}

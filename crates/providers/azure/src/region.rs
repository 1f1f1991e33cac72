//! What a region offers and allows: sizes, prices and quotas.

use std::collections::BTreeMap;
use std::time::Duration;

use tonnage_provider::groups::{Failure, Quota};
use tonnage_transport::Moment;

use crate::Azure;
use crate::arm::{CallError, Request};
use crate::limits::Call;
use crate::prices::{PriceError, Prices};
use crate::sizes::Sizes;
use crate::wire::{Set, Usage};

const OFFERS_LAST: Duration = Duration::from_secs(12 * 3600);
const USAGES_LAST: Duration = Duration::from_secs(120);
const LONGEST_FETCH: Duration = Duration::from_secs(90);
const RETRY_SIZES: Duration = Duration::from_secs(30);
const RETRY_PRICES: Duration = Duration::from_secs(300);

/// Why a region's sizes, prices or quotas could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Prices(#[from] PriceError),
    #[error("it takes too long")]
    TimedOut,
    #[error("there are none")]
    Empty,
}

#[derive(Default)]
pub struct Region {
    pub sizes: Sizes,
    pub prices: Prices,
    /// By lower-case name.
    usages: BTreeMap<String, Usage>,
    sizes_expire: Moment,
    prices_expire: Moment,
    pub usages_expire: Moment,
    /// By what could not be read.
    pub faults: BTreeMap<&'static str, ReadError>,
}

impl Region {
    /// A capacity reservation has taken its quota already, so only Azure can tell what such a set may have.
    pub fn quotas(&self, set: &Set) -> Vec<Quota> {
        let Some(size) = self.sizes.get(&set.sku.name).filter(|_| !set.has_capacity_reservation()) else {
            return Vec::new();
        };
        let names = if set.is_spot() { vec!["lowPriorityCores"] } else { vec![size.family.as_str(), "cores"] };
        let usages = names.into_iter().filter_map(|name| self.usages.get(&name.to_lowercase()));
        let quota = |usage: &Usage| Quota {
            name: format!("{} in {}", usage.name.value, set.region()),
            left: usage.limit.saturating_sub(usage.current_value).max(0),
            each: size.cores,
        };
        usages.filter(|usage| usage.limit >= 0).map(quota).collect()
    }

    /// Counts new machines before Azure does.
    pub fn spend(&mut self, set: &Set, count: u32) {
        for Quota { name, each, .. } in self.quotas(set) {
            let usage = self.usages.get_mut(&name.rsplit_once(" in ").unwrap_or_default().0.to_lowercase());
            if let Some(usage) = usage {
                usage.current_value = usage.current_value.saturating_add(each * i64::from(count));
            }
        }
    }

    /// Why the subscription may not have this size in the set's zones.
    pub fn restriction(&self, set: &Set) -> Option<Failure> {
        let size = self.sizes.get(&set.sku.name)?;
        let is_barred =
            size.is_barred || (!set.zones.is_empty() && set.zones.iter().all(|zone| size.barred_zones.contains(zone)));
        let message = format!("the subscription may not have {} there", size.name);
        is_barred.then(|| Failure { is_shortage: true, ..Failure::new("SkuNotAvailable", message) })
    }

    /// The value, if it was read. Otherwise the error is kept as a warning.
    fn note<T>(&mut self, what: &'static str, outcome: Result<T, ReadError>) -> Option<T> {
        match outcome {
            Ok(value) => {
                self.faults.remove(what);
                Some(value)
            }
            Err(error) => {
                self.faults.insert(what, error);
                None
            }
        }
    }
}

async fn bounded<T, E: Into<ReadError>>(fetch: impl Future<Output = Result<T, E>>) -> Result<T, ReadError> {
    tokio::time::timeout(LONGEST_FETCH, fetch).await.map_err(|_| ReadError::TimedOut)?.map_err(Into::into)
}

impl Azure {
    fn region<T>(&self, name: &str, visit: impl FnOnce(&mut Region) -> T) -> T {
        visit(self.cache.lock().regions.entry(name.into()).or_default())
    }

    pub(crate) async fn read_usages(&self, name: &str) {
        let url = self.arm.url(&format!("{}/locations/{name}/usages", self.arm.compute(false)), &[]);
        let usages = self.arm.list::<Usage>(Request::new(Call::Usages, name, url, true)).await.map_err(ReadError::from);
        self.region(name, |region| {
            // An old reading could keep a set from growing for ever, and Azure enforces its quotas anyway.
            let usages = region.note("quotas", usages).unwrap_or_default();
            region.usages = usages.into_iter().map(|usage| (usage.name.value.to_lowercase(), usage)).collect();
            region.usages_expire = self.arm.clock.now() + USAGES_LAST;
        });
    }

    /// When to repeat a read that began at `start` and failed. One that hangs takes at most a fifth of the time.
    fn retry_at(&self, start: Moment, pause: Duration) -> Moment {
        start + pause.max((self.arm.clock.now() - start) * 5)
    }

    async fn refresh_sizes(&self, name: &str, now: Moment) {
        if self.region(name, |region| now < region.sizes_expire) {
            return;
        }
        let fetched = bounded(Sizes::fetch(&self.arm, name)).await;
        self.region(name, |region| match region.note("sizes", fetched) {
            Some(sizes) => (region.sizes, region.sizes_expire) = (sizes, now + OFFERS_LAST),
            None => region.sizes_expire = self.retry_at(now, RETRY_SIZES),
        });
    }

    async fn refresh_prices(&self, name: &str, now: Moment) {
        let Some(base) = &self.arm.config.endpoints.prices else { return };
        if self.region(name, |region| now < region.prices_expire) {
            return;
        }
        let fetched = bounded(Prices::fetch(&self.arm, base, name)).await;
        let fetched = fetched.and_then(|prices| if prices.is_empty() { Err(ReadError::Empty) } else { Ok(prices) });
        self.region(name, |region| match region.note("prices", fetched) {
            Some(prices) => (region.prices, region.prices_expire) = (prices, now + OFFERS_LAST),
            None => region.prices_expire = self.retry_at(now, RETRY_PRICES),
        });
    }

    async fn refresh_usages(&self, name: &str, now: Moment) {
        if self.region(name, |region| region.usages_expire <= now) {
            self.read_usages(name).await;
        }
    }

    /// Sizes and prices that cannot be read keep their old values.
    pub(crate) async fn refresh_region(&self, name: &str) {
        let now = self.arm.clock.now();
        tokio::join!(self.refresh_sizes(name, now), self.refresh_prices(name, now), self.refresh_usages(name, now));
    }
}

//! What a region offers and allows: sizes, prices and quotas.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryFutureExt;
use tonnage_provider::groups::{Error, Failure, Quota};

use super::Azure;
use super::arm::{Miss, Request};
use super::clock::Moment;
use super::limiter::Call;
use super::prices::Prices;
use super::sizes::Sizes;
use super::wire::{Set, Usage};

const OFFERS_LAST: Duration = Duration::from_secs(12 * 3600);
const USAGES_LAST: Duration = Duration::from_secs(120);
const LONGEST_FETCH: Duration = Duration::from_secs(90);
const RETRY_SIZES: Duration = Duration::from_secs(30);
const RETRY_PRICES: Duration = Duration::from_secs(300);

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
    pub faults: BTreeMap<&'static str, String>,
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
            usage
                .into_iter()
                .for_each(|usage| usage.current_value = usage.current_value.saturating_add(each * i64::from(count)));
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

    /// What fails to be read keeps its old value. Returns whether it was read.
    fn note<T>(&mut self, what: &'static str, outcome: Result<T, String>, store: impl FnOnce(&mut Self, T)) -> bool {
        self.faults.remove(what);
        outcome.map(|value| store(self, value)).map_err(|cause| self.faults.insert(what, cause)).is_ok()
    }
}

fn text(miss: Miss) -> String {
    Error::from(miss).to_string()
}

async fn bounded<T>(fetch: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(LONGEST_FETCH, fetch).await.unwrap_or(Err("it takes too long".into()))
}

impl Azure {
    fn region<T>(&self, name: &str, look: impl FnOnce(&mut Region) -> T) -> T {
        look(self.cache.lock().regions.entry(name.into()).or_default())
    }

    pub(super) async fn read_usages(&self, name: &str) {
        let url = self.arm.url(&format!("{}/locations/{name}/usages", self.arm.compute(false)), &[]);
        let usages = self.arm.list::<Usage>(Request::new(Call::Usages, name, url, true)).await.map_err(text);
        self.region(name, |region| {
            let by_name =
                |all: Vec<Usage>| all.into_iter().map(|usage| (usage.name.value.to_lowercase(), usage)).collect();
            // An old reading could keep a set from growing for ever, and Azure enforces its quotas anyway.
            region.usages.clear();
            region.note("quotas", usages, |region, all| region.usages = by_name(all));
            region.usages_expire = self.arm.clock.now() + USAGES_LAST;
        });
    }

    pub(super) async fn refresh_region(&self, name: &str) {
        let (arm, now) = (&self.arm, self.arm.clock.now());
        let [sizes, prices, usages] =
            self.region(name, |own| [own.sizes_expire, own.prices_expire, own.usages_expire].map(|end| end <= now));
        // One that hangs takes no more than a fifth of the time from the scans.
        let retry_at = |pause: Duration| now + pause.max((arm.clock.now() - now) * 5);
        let sizes = async {
            let fetched = bounded(sizes.then_some(Sizes::fetch(arm, name).map_err(text))?).await;
            self.region(name, |region| {
                let is_read = region.note("sizes", fetched, |region, sizes| region.sizes = sizes);
                region.sizes_expire = if is_read { now + OFFERS_LAST } else { retry_at(RETRY_SIZES) };
            });
            Some(())
        };
        let prices = async {
            let fetched =
                bounded(Prices::fetch(arm, arm.config.endpoints.prices.as_ref().filter(|_| prices)?, name)).await;
            let fetched =
                fetched.and_then(|prices| if prices.is_empty() { Err("there are none".into()) } else { Ok(prices) });
            self.region(name, |region| {
                let is_read = region.note("prices", fetched, |region, prices| region.prices = prices);
                region.prices_expire = if is_read { now + OFFERS_LAST } else { retry_at(RETRY_PRICES) };
            });
            Some(())
        };
        tokio::join!(sizes, prices, futures::future::OptionFuture::from(usages.then(|| self.read_usages(name))));
    }
}

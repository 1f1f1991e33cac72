//! The region's instance types, with their zones and prices.

pub mod hardware;
pub mod prices;
pub mod sizing;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tonnage_model::{Catalog, Name};

use self::hardware::Hardware;
use self::prices::{OnDemand, Prices, Spot, Stated};
use crate::api::Api;
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, ErrorKind};
use crate::api::wire::{Fields, filter};

const KEPT: Duration = Duration::from_hours(12);
const SPOT_KEPT: Duration = Duration::from_hours(1);

pub type Types = BTreeMap<Name, Hardware>;
/// Each type with a zone that has it.
pub type Offerings = HashSet<(Name, Name)>;

pub struct Region {
    pub api: Arc<Api>,
    /// Whether the Pricing API can be reached.
    has_pricing: bool,
    stated: Arc<Stated>,
    built_in: (Arc<OnDemand>, bool),
    types: Cache<(), Types>,
    offerings: Cache<(), Offerings>,
    on_demand: Cache<(), OnDemand>,
    spot: Cache<(), Spot>,
}

/// No region has no types, so such an answer must not replace a good one.
fn not_empty<T, C: FromIterator<T>>(action: Action, found: Vec<T>) -> Result<C, ApiError> {
    match found.is_empty() {
        true => Err(ApiError::new(action, ErrorKind::Unknown, "it lists no instance type")),
        false => Ok(found.into_iter().collect()),
    }
}

impl Region {
    /// The prices of `catalog` come before any other.
    pub fn new(api: Arc<Api>, is_isolated: bool, catalog: &Catalog) -> Self {
        let (built_in, is_real) = prices::built_in(api.region());
        let (types, offerings, on_demand, spot) = Default::default();
        let has_pricing = !is_isolated && !api.region().starts_with("us-gov-");
        Self {
            api,
            has_pricing,
            stated: Arc::new(prices::stated(catalog)),
            built_in: (Arc::new(built_in), is_real),
            types,
            offerings,
            on_demand,
            spot,
        }
    }

    pub fn has_pricing(&self) -> bool {
        self.has_pricing
    }

    pub async fn types(&self) -> Result<Arc<Types>, ApiError> {
        let fetch = async {
            let filters = [
                filter("supported-virtualization-type", ["hvm"]),
                filter("processor-info.supported-architecture", ["x86_64", "arm64"]),
            ];
            let (action, query) = (Action::DescribeInstanceTypes, json!({"Filter": filters, "MaxResults": 100}));
            let read = |info: &Value| Hardware::read(info).map(|hardware| (hardware.name.clone(), hardware));
            not_empty(action, self.api.list(action, query, "instanceTypeSet", read).await?)
        };
        self.types.get(&self.api.clock, (), KEPT, fetch).await
    }

    pub async fn offerings(&self) -> Result<Arc<Offerings>, ApiError> {
        let fetch = async {
            let (action, query) = (
                Action::DescribeInstanceTypeOfferings,
                json!({"LocationType": "availability-zone", "MaxResults": 1000}),
            );
            let read = |row: &Value| Some((row.given("instanceType")?.into(), row.given("location")?.into()));
            not_empty(action, self.api.list(action, query, "instanceTypeOfferingSet", read).await?)
        };
        self.offerings.get(&self.api.clock, (), KEPT, fetch).await
    }

    /// A call that fails is logged, and leaves the earlier or the built-in prices.
    pub async fn prices(&self) -> Prices {
        let (api, clock) = (&*self.api, &self.api.clock);
        let on_demand = async {
            if self.has_pricing {
                self.on_demand.get(clock, (), KEPT, prices::fetch_on_demand(api)).await.ok()
            } else {
                None
            }
        };
        let (on_demand, spot) = tokio::join!(on_demand, self.spot.get(clock, (), SPOT_KEPT, prices::fetch_spot(api)));
        let (on_demand, is_on_demand_real) = on_demand.map_or(self.built_in.clone(), |prices| (prices, true));
        Prices { stated: self.stated.clone(), on_demand, is_on_demand_real, spot: spot.ok() }
    }
}

//! Pay-as-you-go prices, from the Retail Prices API.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use reqwest::{Method, Url};
use tonnage_manifests::catalog::HOURS_IN_A_MONTH;
use tonnage_model::Price;
use tonnage_transport::http;

use crate::arm::Arm;
use crate::wire::{Page, PriceRow};

const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_PAGES: usize = 500;

/// A lower-case size, whether it is spot, and whether it includes a Windows licence.
type Key = (String, bool, bool);

#[derive(Debug, thiserror::Error)]
pub enum PriceError {
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error("HTTP {0}")]
    Status(u16),
    #[error("a page links to another host")]
    ForeignLink,
    #[error("the list does not end")]
    Endless,
}

#[derive(Default)]
pub struct Prices(BTreeMap<Key, Price>);

/// `None` unless the row is the hourly price of a machine. Only its names tell, and they follow no one pattern.
fn key_of(row: &PriceRow) -> Option<Key> {
    let names = [&row.product_name, &row.sku_name, &row.meter_name].map(|name| name.to_lowercase()).join(" ");
    let words: Vec<_> = names.split(|letter: char| !letter.is_alphanumeric()).collect();
    let joined = words.concat();
    let is_other = ["cloudservices", "dedicatedhost", "lowpriority"].iter().any(|other| joined.contains(other));
    let is_windows = joined.contains("windows") || words.contains(&"win");
    (row.r#type == "Consumption" && !is_other && row.retail_price > 0.0 && row.retail_price < 1e6)
        .then(|| (row.arm_sku_name.to_lowercase(), words.contains(&"spot"), is_windows))
}

/// Visits each pay-as-you-go row of the region that meets the filter.
async fn list(
    arm: &Arm,
    base: &Url,
    region: &str,
    filter: &str,
    mut visit: impl FnMut(&PriceRow),
) -> Result<(), PriceError> {
    let filter = format!("{filter} and armRegionName eq '{region}' and priceType eq 'Consumption'");
    let path = if base.path() == "/" { "/api/retail/prices" } else { "" };
    let mut url = http::url(base, path, &[("api-version", "2023-01-01-preview"), ("$filter", &filter)]);
    let mut followed = HashSet::new();
    loop {
        let reply = http::send(arm.http.request(Method::GET, url, PAGE_TIMEOUT)).await?;
        if reply.status != 200 {
            return Err(PriceError::Status(reply.status));
        }
        let page: Page<PriceRow> = reply.json()?;
        for item in &page.value {
            visit(item);
        }
        let Some(next) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(()) };
        url = Url::parse(&next).ok().filter(|next| next.origin() == base.origin()).ok_or(PriceError::ForeignLink)?;
        if !followed.insert(next) || followed.len() > MOST_PAGES {
            return Err(PriceError::Endless);
        }
    }
}

/// Of a Premium SSD of 128 GiB.
pub async fn fetch_disk_price(arm: &Arm, base: &Url, region: &str) -> Result<Option<Price>, PriceError> {
    let (product, meter, mut found) = ("Premium SSD Managed Disks", "P10 LRS Disk", None);
    let visit = |row: &PriceRow| {
        if row.product_name == product && row.meter_name == meter && (0.0..1e6).contains(&row.retail_price) {
            found = Some(Price::from_dollars(row.retail_price / HOURS_IN_A_MONTH));
        }
    };
    list(arm, base, region, &format!("productName eq '{product}' and meterName eq '{meter}'"), visit).await?;
    Ok(found)
}

impl Prices {
    pub async fn fetch(arm: &Arm, base: &Url, region: &str) -> Result<Self, PriceError> {
        let mut prices = Self::default();
        let visit = |row: &PriceRow| {
            if let Some(key) = key_of(row) {
                // Of two rows, the dearer includes some licence.
                let price = Price::from_dollars(row.retail_price);
                prices.0.entry(key).and_modify(|known| *known = price.min(*known)).or_insert(price);
            }
        };
        list(arm, base, region, "serviceName eq 'Virtual Machines'", visit).await?;
        Ok(prices)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, size: &str, is_spot: bool, is_windows: bool) -> Option<Price> {
        self.0.get(&(size.to_lowercase(), is_spot, is_windows)).copied()
    }
}

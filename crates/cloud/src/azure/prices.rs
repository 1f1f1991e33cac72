//! Pay-as-you-go prices, from the Retail Prices API.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use reqwest::{Method, Url};
use tonnage_model::Price;

use super::arm::Arm;
use super::http;
use super::wire::{Page, PriceRow};

const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_PAGES: usize = 500;

/// By lower-case size, whether it is spot, and whether it runs Windows.
#[derive(Default)]
pub struct Prices(BTreeMap<(String, bool, bool), Price>);

fn is_hourly_machine(row: &PriceRow) -> bool {
    let is_cloud_service = row.product_name.replace(' ', "").contains("CloudServices");
    row.r#type == "Consumption"
        && !row.meter_name.ends_with(" Low Priority")
        && !is_cloud_service
        && row.retail_price > 0.0
        && row.retail_price < 1e6
}

impl Prices {
    pub async fn fetch(arm: &Arm, base: &Url, region: &str) -> Result<Self, String> {
        let filter =
            format!("serviceName eq 'Virtual Machines' and armRegionName eq '{region}' and priceType eq 'Consumption'");
        let path = if base.path() == "/" { "/api/retail/prices" } else { "" };
        let mut url = http::url(base, path, &[("api-version", "2023-01-01-preview"), ("$filter", &filter)]);
        let (mut prices, mut followed) = (Self::default(), HashSet::new());
        loop {
            let reply = http::send(arm.http.request(Method::GET, url, PAGE_TIMEOUT)).await?;
            let page: Page<PriceRow> =
                if reply.status == 200 { reply.json()? } else { return Err(format!("HTTP {}", reply.status)) };
            for row in page.value.iter().filter(|row| is_hourly_machine(row)) {
                let key = (
                    row.arm_sku_name.to_lowercase(),
                    row.sku_name.ends_with(" Spot"),
                    row.product_name.ends_with(" Windows"),
                );
                let known = prices.0.entry(key).or_default();
                *known = Price::from_dollars(row.retail_price).max(*known);
            }
            let Some(next) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(prices) };
            url = Url::parse(&next)
                .ok()
                .filter(|next| next.origin() == base.origin())
                .ok_or("a page links to another host")?;
            if !followed.insert(next) || followed.len() > MOST_PAGES {
                return Err("the list does not end".into());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, size: &str, is_spot: bool, is_windows: bool) -> Option<Price> {
        self.0.get(&(size.to_lowercase(), is_spot, is_windows)).copied()
    }
}

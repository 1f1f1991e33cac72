//! A region's sizes and prices as a catalog file.

use itertools::Itertools;
use tonnage_model::{Resources, keys};
use tonnage_transport::Clock;

use crate::arm::{Arm, CallError, ConnectError};
use crate::config::Config;
use crate::prices::{PriceError, Prices};
use crate::settings::is_name;
use crate::sizes::{AMD_GPU, DEFAULT_PODS, DISK_DRIVER, NVIDIA_GPU, Size, Sizes, allocatable};

/// That of an AKS node, unless its pool says otherwise.
const DISK_GIB: i64 = 128;
const RESOURCES: [&str; 6] = [keys::CPU, keys::MEMORY, keys::PODS, keys::EPHEMERAL_STORAGE, NVIDIA_GPU, AMD_GPU];
const SKU_LABELS: [&str; 6] = ["name", "family", "version", "cpu", "memory", "gpu-count"];

#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("only the public cloud has a price list; set AZURE_PRICES_URL to use another")]
    NoPriceList,
    #[error("cannot list the sizes of {region}: {cause}")]
    Sizes { region: String, cause: CallError },
    #[error("cannot list the prices of {region}: {cause}")]
    Prices { region: String, cause: PriceError },
    #[error("no size has a price in {0}; check the region's name")]
    Empty(String),
    #[error("cannot write the catalog")]
    Csv(#[from] csv::Error),
}

/// The values of [`SKU_LABELS`]. `Standard_D4s_v5` is of the family D, version 5.
fn sku_labels(size: &Size) -> [String; 6] {
    let family = size.name.split('_').nth(1).unwrap_or_default().chars().take(1).collect();
    let version =
        size.name.split('_').skip(2).find_map(|part| part.strip_prefix('v')?.parse::<u32>().ok()).unwrap_or(1);
    let gpus = if size.gpus > 0 { size.gpus.to_string() } else { String::new() };
    [size.name.clone(), family, version.to_string(), size.cpus.to_string(), (size.memory >> 20).to_string(), gpus]
}

fn row(size: &Size, prices: &Prices, region: &str) -> Option<Vec<String>> {
    let [regular, spot] =
        [false, true].map(|is_spot| prices.get(&size.name, is_spot, false).filter(|_| !is_spot || size.may_be_spot));
    regular.or(spot).filter(|_| !size.is_barred && is_name(&size.name))?;
    let capacity = size.capacity(DISK_GIB, DEFAULT_PODS, false);
    let amount = |all: &Resources, name| {
        Some(all.get(name))
            .filter(|amount| *amount > 0 || name == keys::MEMORY)
            .map(|amount| Resources::quantity_of(name, amount).to_string())
    };
    let zones = size.zones.iter().filter(|zone| is_name(zone)).map(|zone| format!("{region}-{zone}")).join(" ");
    let cells = [Some(size.name.clone()), Some(zones)]
        .into_iter()
        .chain([regular, spot].map(|price| price.map(|price| price.dollars().to_string())))
        .chain([keys::CPU, keys::MEMORY].map(|name| amount(&capacity, name)))
        .chain(RESOURCES.map(|name| amount(&allocatable(&capacity, DEFAULT_PODS, false), name)))
        .chain([size.disks.map(|disks| disks.to_string()), Some(size.arch().into()), Some(region.into())])
        .chain(sku_labels(size).map(Some))
        .map(Option::unwrap_or_default);
    Some(cells.collect())
}

fn header() -> Vec<String> {
    let mut names = ["name", "zones", "price:on-demand", "price:spot", "capacity:cpu", "capacity:memory"]
        .map(String::from)
        .to_vec();
    names.extend(RESOURCES.map(|name| format!("allocatable:{name}")));
    names.push(format!("attach-limit:{DISK_DRIVER}"));
    names.extend([keys::ARCH, keys::REGION].map(|key| format!("label:{key}")));
    names.extend(SKU_LABELS.map(|name| format!("label:karpenter.azure.com/sku-{name}")));
    names
}

/// The Linux sizes that the subscription may use in the region, and that have a price.
pub async fn fetch_catalog(config: Config, region: &str, clock: Clock) -> Result<Vec<u8>, CatalogError> {
    let arm = Arm::connect(config, clock).await?;
    let base = arm.config.endpoints.prices.as_ref().ok_or(CatalogError::NoPriceList)?;
    let sizes =
        Sizes::fetch(&arm, region).await.map_err(|cause| CatalogError::Sizes { region: region.into(), cause })?;
    let prices = Prices::fetch(&arm, base, region)
        .await
        .map_err(|cause| CatalogError::Prices { region: region.into(), cause })?;
    let rows = sizes.0.values().filter_map(|size| row(size, &prices, region)).collect_vec();
    if rows.is_empty() {
        return Err(CatalogError::Empty(region.into()));
    }
    let today = jiff::Timestamp::now().strftime("%F");
    let mut file = format!("# Azure sizes in {region} at pay-as-you-go prices of {today}\n").into_bytes();
    let mut writer = csv::Writer::from_writer(&mut file);
    for record in [header()].into_iter().chain(rows) {
        writer.write_record(record)?;
    }
    // This flushes it, which cannot fail for a vector.
    drop(writer);
    Ok(file)
}

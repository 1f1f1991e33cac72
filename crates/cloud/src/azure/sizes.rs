//! Machine sizes, from the SKU API.

use std::collections::{BTreeMap, BTreeSet};

use tonnage_model::{Resources, keys};

use super::arm::{Arm, Miss, Request};
use super::limiter::Call;
use super::wire::Sku;

pub const GPU: &str = "nvidia.com/gpu";
pub const DISK_DRIVER: &str = "disk.csi.azure.com";
pub const DEFAULT_PODS: i64 = 110;
const MIB: i64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Size {
    pub name: String,
    /// The name of its quota.
    pub family: String,
    /// What the quota counts, which is more than `cpus` for a constrained size.
    pub cores: i64,
    pub cpus: i64,
    pub memory: i64,
    pub gpus: i64,
    pub disks: Option<i64>,
    pub is_arm: bool,
    pub may_be_spot: bool,
    pub zones: BTreeSet<String>,
    pub barred_zones: BTreeSet<String>,
    pub is_barred: bool,
}

/// By lower-case name.
#[derive(Default)]
pub struct Sizes(pub BTreeMap<String, Size>);

impl Size {
    fn of(sku: Sku) -> Option<Self> {
        let stated = |name: &str| {
            sku.capabilities.iter().find(|own| own.name.eq_ignore_ascii_case(name)).map(|own| own.value.as_str())
        };
        let number = |name| stated(name)?.parse::<f64>().ok().filter(|number| *number > 0.0 && *number < 1e6);
        let count = |name| number(name).map(|number| number as i64);
        let of_type =
            |kind: &'static str| sku.restrictions.iter().filter(move |own| own.r#type.eq_ignore_ascii_case(kind));
        let barred_zones: BTreeSet<_> = of_type("Zone").flat_map(|own| own.restriction_info.zones.clone()).collect();
        sku.resource_type.eq_ignore_ascii_case("virtualMachines").then_some(Self {
            cores: count("vCPUs")?,
            cpus: count("vCPUsAvailable").or(count("vCPUs"))?,
            memory: (number("MemoryGB")? * 1024.0) as i64 * MIB,
            // These hold FPGAs.
            gpus: count("GPUs").filter(|_| !sku.name.to_lowercase().starts_with("standard_np")).unwrap_or(0),
            disks: count("MaxDataDiskCount"),
            is_arm: stated("CpuArchitectureType").is_some_and(|arch| arch.eq_ignore_ascii_case("Arm64")),
            may_be_spot: stated("LowPriorityCapable").is_some_and(|capable| capable.eq_ignore_ascii_case("True")),
            zones: sku
                .location_info
                .iter()
                .flat_map(|info| info.zones.clone())
                .filter(|zone| !barred_zones.contains(zone))
                .collect(),
            is_barred: of_type("Location").next().is_some(),
            barred_zones,
            name: sku.name.clone(),
            family: sku.family.clone(),
        })
    }

    pub fn arch(&self) -> &'static str {
        if self.is_arm { "arm64" } else { "amd64" }
    }

    pub fn capacity(&self, disk_gib: i64) -> Resources {
        let mut capacity = Resources::default();
        let disk = disk_gib.saturating_mul(1024 * MIB);
        let all = [
            (keys::CPU, self.cpus * 1000),
            (keys::MEMORY, self.memory),
            (keys::PODS, DEFAULT_PODS),
            (keys::EPHEMERAL_STORAGE, disk),
        ];
        all.into_iter()
            .chain([(GPU, self.gpus)])
            .filter(|(_, amount)| *amount > 0)
            .for_each(|(name, amount)| capacity.add(name, amount));
        capacity
    }
}

/// What is left after the reservations of AKS 1.29 and later.
pub fn allocatable(capacity: &Resources, is_windows: bool) -> Resources {
    let cpu = match capacity.get(keys::CPU) / 1000 {
        ..=1 => 60,
        2 => 100,
        3 => 120,
        cores => 140 + 10 * (cores - 4),
    };
    let for_pods = capacity.get(keys::PODS).saturating_mul(20).saturating_add(50).saturating_mul(MIB);
    let memory = for_pods.min(capacity.get(keys::MEMORY) / 4) + (100 + if is_windows { 2048 } else { 0 }) * MIB;
    let mut allocatable = capacity.clone();
    // The kubelet evicts pods once nine tenths of the disk are full.
    for (name, reserved) in [
        (keys::CPU, cpu),
        (keys::MEMORY, memory),
        (keys::EPHEMERAL_STORAGE, capacity.get(keys::EPHEMERAL_STORAGE) / 10),
    ] {
        allocatable.add(name, -reserved.min(capacity.get(name)));
    }
    allocatable
}

impl Sizes {
    pub async fn fetch(arm: &Arm, region: &str) -> Result<Self, Miss> {
        let query = [("api-version", "2021-07-01"), ("$filter", &format!("location eq '{region}'"))];
        let url = arm.url(&format!("{}/skus", arm.compute(false)), &query);
        let skus = arm.list(Request::new(Call::Sizes, region, url, false)).await?;
        Ok(Self(skus.into_iter().filter_map(Size::of).map(|size| (size.name.to_lowercase(), size)).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&Size> {
        let name = name.to_lowercase();
        self.0.get(&name).or_else(|| self.0.get(name.strip_suffix("_promo")?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aks_keeps_a_share_of_each_machine() {
        let left = |cpus, gib: i64, is_windows| {
            let left = allocatable(&Size { cpus, memory: gib << 30, ..Size::default() }.capacity(100), is_windows);
            (left.get(keys::CPU), left.get(keys::MEMORY) / MIB)
        };
        assert_eq!([left(2, 8, false), left(8, 32, false), left(1, 2, true)], [(1900, 6044), (7820, 30418), (940, 0)]);
    }
}

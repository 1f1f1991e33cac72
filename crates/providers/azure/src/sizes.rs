//! Machine sizes, from the SKU API.

use std::collections::{BTreeMap, BTreeSet};

use tonnage_model::{Resources, keys};

use crate::arm::{Arm, CallError, Request};
use crate::limits::Call;
use crate::wire::Sku;

pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const AMD_GPU: &str = "amd.com/gpu";
/// A Windows node has its GPUs under this name, whoever made them.
const DIRECTX: &str = "microsoft.com/directx";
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

/// What a Linux node calls the devices that a size counts as `GPUs`. The SKU API does not name their maker.
pub fn gpu_resource(size: &str) -> Option<&'static str> {
    let size = size.to_lowercase();
    let parts: Vec<_> = size.split('_').skip(1).collect();
    let is_amd_model = |part: &&str| {
        let number = part.strip_prefix("mi").or(part.strip_prefix('v').filter(|_| !part.starts_with("v100")));
        number.is_some_and(|number| number.chars().take_while(char::is_ascii_digit).count() >= 2)
    };
    match (parts.first().and_then(|first| first.get(..2)), parts.get(1..).unwrap_or_default()) {
        // These hold FPGAs and video encoders.
        (Some("np" | "nm"), _) => None,
        (Some("ng"), _) | (Some("nv"), ["v4", ..]) => Some(AMD_GPU),
        (_, rest) if rest.iter().any(is_amd_model) => Some(AMD_GPU),
        _ => Some(NVIDIA_GPU),
    }
}

impl Size {
    fn of(sku: Sku) -> Option<Self> {
        let stated = |name: &str| {
            sku.capabilities
                .iter()
                .find(|capability| capability.name.eq_ignore_ascii_case(name))
                .map(|capability| capability.value.as_str())
        };
        let number = |name| stated(name)?.parse::<f64>().ok().filter(|number| *number > 0.0 && *number < 1e6);
        let count = |name| number(name).map(|number| number as i64);
        let of_type = |kind: &'static str| {
            sku.restrictions.iter().filter(move |restriction| restriction.r#type.eq_ignore_ascii_case(kind))
        };
        let barred_zones: BTreeSet<_> =
            of_type("Zone").flat_map(|restriction| restriction.restriction_info.zones.clone()).collect();
        sku.resource_type.eq_ignore_ascii_case("virtualMachines").then_some(Self {
            cores: count("vCPUs")?,
            cpus: count("vCPUsAvailable").or(count("vCPUs"))?,
            memory: (number("MemoryGB")? * 1024.0) as i64 * MIB,
            gpus: count("GPUs").filter(|_| gpu_resource(&sku.name).is_some()).unwrap_or(0),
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

    pub fn capacity(&self, disk_gib: i64, pods: i64, is_windows: bool) -> Resources {
        let mut capacity = Resources::default();
        let disk = disk_gib.saturating_mul(1024 * MIB);
        let all = [
            (keys::CPU, self.cpus * 1000),
            (keys::MEMORY, self.memory),
            (keys::PODS, pods),
            (keys::EPHEMERAL_STORAGE, disk),
        ];
        for (name, amount) in all
            .into_iter()
            .chain(gpu_resource(&self.name).map(|name| (if is_windows { DIRECTX } else { name }, self.gpus)))
            .filter(|(_, amount)| *amount > 0)
        {
            capacity.add(name, amount);
        }
        capacity
    }
}

/// What is left after the reservations of AKS 1.29 and later, which grow with the kubelet's `max_pods`.
pub fn allocatable(capacity: &Resources, max_pods: i64, is_windows: bool) -> Resources {
    let cpu = match capacity.get(keys::CPU) / 1000 {
        ..=1 => 60,
        2 => 100,
        3 => 120,
        cores => 140 + 10 * (cores - 4),
    };
    let for_pods = max_pods.saturating_mul(20).saturating_add(50).saturating_mul(MIB);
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
    pub async fn fetch(arm: &Arm, region: &str) -> Result<Self, CallError> {
        let query = [("api-version", arm.config.api_versions.skus), ("$filter", &format!("location eq '{region}'"))];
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
    fn a_size_is_promised_the_gpus_of_its_maker() {
        for (sizes, resource) in [
            ("NV6 NV12s_v3 NV36ads_A10_v5 NC24ads_A100_v4 ND96asr_v4 NC4as_T4_v3 NC6s_V100_v3", Some(NVIDIA_GPU)),
            ("NV4as_v4 NV32ahs_v4 NV24ads_V710_v5 NG8ads_V620_v1 ND96isr_MI300X_v5", Some(AMD_GPU)),
            ("NP10s NM16ads_MA35D", None),
        ] {
            for size in sizes.split(' ') {
                assert_eq!(gpu_resource(&format!("Standard_{size}")), resource, "{size}");
            }
        }
    }

    #[test]
    fn aks_keeps_a_share_of_each_machine() {
        let left = |cpus, gib: i64, is_windows| {
            let left = allocatable(
                &Size { cpus, memory: gib << 30, ..Size::default() }.capacity(100, 110, false),
                110,
                is_windows,
            );
            (left.get(keys::CPU), left.get(keys::MEMORY) / MIB)
        };
        assert_eq!([left(2, 8, false), left(8, 32, false), left(1, 2, true)], [(1900, 6044), (7820, 30418), (940, 0)]);
    }
}

//! How much of an instance is left for pods.

use tonnage_api::crd::ec2_node_class::{Kubelet, Tags};
use tonnage_model::keys::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use tonnage_model::{Quantity, Resources};

use super::hardware::Hardware;
use crate::class::Class;
use crate::class::checks::percent;
use crate::class::family::Family;
use crate::{keys, user_data};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const WINDOWS_PODS: i64 = 110;

/// Flags that hold for every class.
#[derive(Clone, Copy, Debug)]
pub struct Overhead {
    /// The share of the nominal memory that the kernel does not see.
    pub memory_share: f64,
    /// Interfaces that give pods no addresses.
    pub reserved_interfaces: i64,
}

impl Default for Overhead {
    fn default() -> Self {
        Self { memory_share: 0.075, reserved_interfaces: 0 }
    }
}

/// All by which a node's size depends on more than its type.
pub struct Sizing {
    pub family: Family,
    pub kubelet: Kubelet,
    pub disk_gib: i64,
    pub uses_local_disks: bool,
    /// The card of each `efa-only` interface, if the class lists its interfaces.
    pub efa_only: Option<Vec<i64>>,
    pub overhead: Overhead,
}

fn pods_by_addresses(hardware: &Hardware, unusable_interfaces: i64) -> i64 {
    match hardware.cards.get(&hardware.default_card).unwrap_or(&0) - unusable_interfaces {
        ..=0 => 0,
        interfaces => interfaces * (hardware.addresses_per_interface - 1).max(0) + 2,
    }
}

/// In millicores.
fn reserved_cpu(cpus: i64) -> i64 {
    let share = |from: i64, to: i64, per_ten_cpus: i64| (cpus.clamp(from, to) - from) * per_ten_cpus / 10;
    share(0, 1, 600) + share(1, 2, 100) + share(2, 4, 50) + share(4, i32::MAX.into(), 25)
}

fn amount(settings: &Tags, resource: &str) -> Option<i64> {
    Some(Resources::amount_of(resource, settings.get(resource)?.parse::<Quantity>().ok()?).max(0))
}

impl Sizing {
    /// With the defaults of the family, and no class.
    pub fn plain(family: Family, overhead: Overhead) -> Self {
        Self {
            family,
            kubelet: Kubelet::default(),
            disk_gib: family.data_disk().1,
            uses_local_disks: false,
            efa_only: None,
            overhead,
        }
    }

    pub fn of(class: &Class, overhead: Overhead) -> Self {
        let interfaces = &class.spec.network_interfaces;
        let efa_only =
            interfaces.iter().filter(|it| it.interface_type == "efa-only").filter_map(|it| it.network_card_index);
        Self {
            family: class.family,
            kubelet: user_data::effective_kubelet(class),
            disk_gib: class.data_disk_gib(),
            uses_local_disks: class.uses_local_disks(),
            efa_only: (!interfaces.is_empty()).then(|| efa_only.collect()),
            overhead,
        }
    }

    pub fn pods(&self, hardware: &Hardware) -> i64 {
        let without_addresses = self.efa_only.iter().flatten().filter(|card| **card == 0).count() as i64;
        let pods = self.kubelet.max_pods.unwrap_or_else(|| match self.family.is_windows() {
            true => WINDOWS_PODS,
            false => pods_by_addresses(hardware, self.overhead.reserved_interfaces + without_addresses),
        });
        let per_core = self.kubelet.pods_per_core.filter(|count| *count > 0 && self.family != Family::Bottlerocket);
        per_core.map_or(pods, |count| pods.min(count.saturating_mul(hardware.cpus)))
    }

    pub fn capacity(&self, hardware: &Hardware) -> Resources {
        let nominal = hardware.memory_mib - if hardware.is_arm() { 64 } else { 0 };
        let storage = match self.uses_local_disks && hardware.local_disk_gb > 0 {
            true => hardware.local_disk_gb * 1_000_000_000,
            false => self.disk_gib * GIB,
        };
        let mut capacity = Resources::default();
        capacity.add(CPU, hardware.cpus * 1000);
        capacity.add(MEMORY, (nominal - (nominal as f64 * self.overhead.memory_share).ceil() as i64) * MIB);
        capacity.add(PODS, self.pods(hardware));
        capacity.add(EPHEMERAL_STORAGE, storage);
        let others = [
            (keys::POD_ENI, hardware.branch_interfaces),
            (keys::EFA, self.efa_only.as_ref().map_or(hardware.efa_interfaces, |cards| cards.len() as i64)),
            (keys::WINDOWS_ADDRESSES, if self.family.is_windows() { hardware.addresses_per_interface - 1 } else { 0 }),
        ];
        for (resource, count) in hardware.devices.iter().copied().chain(others).filter(|(_, count)| *count > 0) {
            capacity.add(resource, count);
        }
        capacity
    }

    pub fn allocatable(&self, hardware: &Hardware, capacity: &Resources) -> Resources {
        // Amazon Linux reserves by the type's interfaces, whatever the pod limit.
        let counts_limit = self.family == Family::Bottlerocket || self.family.is_windows();
        let pods = if counts_limit { capacity.get(PODS) } else { pods_by_addresses(hardware, 0) };
        let mut allocatable = capacity.clone();
        for (resource, reserved, eviction) in [
            (CPU, reserved_cpu(hardware.cpus), None),
            (MEMORY, pods.saturating_mul(11 * MIB).saturating_add(255 * MIB), Some(("memory.available", "100Mi"))),
            (EPHEMERAL_STORAGE, GIB, Some(("nodefs.available", "10%"))),
        ] {
            let whole = capacity.get(resource);
            let threshold = eviction
                .map(|(signal, default)| self.kubelet.eviction_hard.get(signal).map_or(default, String::as_str));
            let threshold = threshold.map_or(0, |text| match percent(text) {
                // That switches the signal off.
                Some(100.0) => 0,
                Some(share) => (whole as f64 / 100.0 * share).ceil() as i64,
                None => text.parse::<Quantity>().map_or(0, Quantity::units),
            });
            let parts = [
                amount(&self.kubelet.kube_reserved, resource).unwrap_or(reserved),
                amount(&self.kubelet.system_reserved, resource).unwrap_or(0),
                threshold,
            ];
            allocatable.add(resource, -parts.into_iter().fold(0, i64::saturating_add).clamp(0, whole.max(0)));
        }
        allocatable
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The millicores, MiB, pods and GiB of an m5d.large.
    fn offered(fields: Value) -> [i64; 4] {
        let hardware = Hardware {
            cpus: 2,
            memory_mib: 8192,
            cards: [(0, 3)].into(),
            addresses_per_interface: 10,
            local_disk_gb: 75,
            ..Hardware::default()
        };
        let sizing = Sizing::of(&crate::class::tests::read(fields).unwrap(), Overhead::default());
        let left = sizing.allocatable(&hardware, &sizing.capacity(&hardware));
        [left.get(CPU), left.get(MEMORY) / MIB, left.get(PODS), left.get(EPHEMERAL_STORAGE) / GIB]
    }

    #[test]
    fn each_setting_changes_what_is_left() {
        assert_eq!(offered(json!({})), [1930, 6903, 29, 17]);
        assert_eq!(offered(json!({"kubelet": {"maxPods": 110}})), [1930, 6903, 110, 17]);
        assert_eq!(
            offered(json!({"kubelet": {"podsPerCore": 4, "systemReserved": {"cpu": "130m"}}})),
            [1800, 6903, 8, 17]
        );
        assert_eq!(offered(json!({"kubelet": {"evictionHard": {"memory.available": "100%"}}})), [1930, 7003, 29, 17]);
        assert_eq!(offered(json!({"instanceStorePolicy": "RAID0"}))[3], 61);
        let disk = json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}]);
        assert_eq!(offered(json!({"blockDeviceMappings": disk}))[3], 89);
        let bottlerocket = json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "kubelet": {"maxPods": 110}, "blockDeviceMappings": disk});
        assert_eq!(offered(bottlerocket), [1930, 6012, 110, 17]);
    }

    #[test]
    fn reservations_in_user_data_count_unless_the_class_overrides_them() {
        let config = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {systemReserved: {cpu: 430m, memory: 1Gi}}}}";
        assert_eq!(offered(json!({"userData": config})), [1500, 5879, 29, 17]);
        assert_eq!(
            offered(json!({"userData": config, "kubelet": {"systemReserved": {"cpu": "30m"}}})),
            [1900, 5879, 29, 17]
        );
        let toml = "[settings.kubernetes.kube-reserved]\nmemory = '1Gi'";
        assert_eq!(offered(json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": toml}))[1], 6453);
    }
}

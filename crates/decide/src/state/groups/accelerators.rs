//! Which resources are GPUs or other accelerators, and whether a node reports those that its group promises.

use tonnage_model::keys::is_gpu;
use tonnage_model::{Name, Resources};

/// The starts of resource names. NVIDIA's plugin also names GPUs by MIG profile or by model.
const VENDORS: [&str; 7] = [
    "nvidia.com/",
    "amd.com/",
    "habana.ai/",
    "aws.amazon.com/neuron",
    "google.com/tpu",
    "xilinx.com/",
    "huawei.com/Ascend",
];
/// The same vendors' network devices.
const NETWORK_WORDS: [&str; 5] = ["hostdev", "mlnx", "rdma", "sriov", "nic"];

fn find(resources: &Resources, is_wanted: impl Fn(&str) -> bool) -> Option<&Name> {
    resources.iter().find(|(name, amount)| *amount > 0 && is_wanted(name)).map(|(name, _)| name)
}

/// The name of its whole GPUs, if it has any.
pub fn gpu_of(resources: &Resources) -> Option<&Name> {
    find(resources, is_gpu)
}

/// The name of any accelerator or share of one that it has.
pub fn accelerator_of(resources: &Resources) -> Option<&Name> {
    find(resources, |name| {
        let is_network = NETWORK_WORDS.iter().any(|word| name.contains(word));
        is_gpu(name) || name.contains("gpu") || (VENDORS.iter().any(|start| name.starts_with(start)) && !is_network)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerators {
    /// Under any name, or none were promised.
    Reported,
    /// They may be yet to come, or be offered in another way, such as through device claims.
    Unreported,
    /// Its device plugin counts none, or the group's other nodes do report them.
    Faulty,
}

/// `is_seen` tells that `promised` is what a real node of the group has, and not only what the provider says.
pub fn accelerators(promised: &Resources, is_seen: bool, reported: &Resources) -> Accelerators {
    match accelerator_of(promised).filter(|_| accelerator_of(reported).is_none()) {
        None => Accelerators::Reported,
        Some(name) if is_seen || reported.stated(name).is_some() => Accelerators::Faulty,
        Some(_) => Accelerators::Unreported,
    }
}

#[cfg(test)]
mod tests {
    use super::Accelerators::*;
    use super::*;

    #[test]
    fn accelerators_count_under_any_name_and_are_faulty_only_with_proof() {
        let one = |name: &str, amount| {
            let mut resources = Resources::default();
            resources.add(name, amount);
            resources
        };
        let gpu = one("nvidia.com/gpu", 1);
        for name in [
            "nvidia.com/mig-1g.5gb",
            "nvidia.com/gpu.shared",
            "amd.com/gpu",
            "habana.ai/gaudi",
            "volcano.sh/vgpu-number",
        ] {
            assert_eq!(accelerators(&gpu, true, &one(name, 1)), Reported, "{name}");
        }
        for name in ["cpu", "vpc.amazonaws.com/pod-eni", "nvidia.com/hostdev"] {
            assert_eq!([false, true].map(|is_seen| accelerators(&gpu, is_seen, &one(name, 1))), [Unreported, Faulty]);
        }
        assert_eq!(accelerators(&gpu, false, &one("nvidia.com/gpu", 0)), Faulty);
        assert_eq!(accelerators(&one("nvidia.com/mig-1g.5gb", 7), false, &one("cpu", 1)), Unreported);
        assert_eq!(accelerators(&one("cpu", 1), true, &one("cpu", 1)), Reported);
    }
}

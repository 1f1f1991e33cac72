//! What differs among the families of images.

use strum::{Display, EnumString, VariantNames};
use tonnage_api::crd::ec2_node_class::{BlockDevice, Ebs};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, VariantNames)]
pub enum Family {
    #[strum(serialize = "AL2")]
    Al2,
    #[strum(serialize = "AL2023")]
    Al2023,
    Bottlerocket,
    Custom,
    Windows2019,
    Windows2022,
    Windows2025,
}

impl Family {
    /// The part of an alias before its `@`.
    pub fn of_alias(name: &str) -> Option<Self> {
        let known = <Self as VariantNames>::VARIANTS.iter().find(|known| known.to_lowercase() == name);
        known?.parse().ok().filter(|family| *family != Self::Custom)
    }

    /// The year and build of a Windows family.
    pub fn windows(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Windows2019 => Some(("2019", "10.0.17763")),
            Self::Windows2022 => Some(("2022", "10.0.20348")),
            Self::Windows2025 => Some(("2025", "10.0.26100")),
            _ => None,
        }
    }

    pub fn is_windows(self) -> bool {
        self.windows().is_some()
    }

    /// The disk that holds the kubelet's data, with its default size in GiB.
    pub fn data_disk(self) -> (&'static str, i64) {
        match self {
            Self::Bottlerocket => ("/dev/xvdb", 20),
            _ if self.is_windows() => ("/dev/sda1", 50),
            _ => ("/dev/xvda", 20),
        }
    }

    pub fn default_disks(self) -> Vec<BlockDevice> {
        let system = (self == Self::Bottlerocket).then_some(("/dev/xvda", 4));
        let disks = system.into_iter().chain([self.data_disk()]).filter(|_| self != Self::Custom);
        let ebs = |gib| Ebs {
            volume_size: Some(format!("{gib}Gi")),
            volume_type: Some("gp3".into()),
            encrypted: Some(true),
            ..Ebs::default()
        };
        disks.map(|(name, gib)| BlockDevice { device_name: name.into(), root_volume: false, ebs: ebs(gib) }).collect()
    }
}

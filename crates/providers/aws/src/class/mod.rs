//! An EC2NodeClass whose fields have been checked.

pub mod checks;
pub mod family;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use strum::VariantNames;
use tonnage_api::crd::ec2_node_class::{BlockDevice, Ec2NodeClassSpec, Kubelet, MetadataOptions};
use tonnage_api::field::{FieldError, Under, ensure};

use self::family::Family;

/// Karpenter restamps the claims of a class that shows a version other than its own.
pub const HASH_VERSION: &str = "tonnage-v1";
/// They do not make a node drift by themselves: what they select is compared instead.
const UNHASHED: [&str; 5] = [
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "amiSelectorTerms",
    "capacityReservationSelectorTerms",
    "ipPrefixCount",
];

#[derive(Clone, Debug)]
pub struct Class {
    pub name: String,
    pub spec: Ec2NodeClassSpec,
    pub family: Family,
    /// The family and the version.
    pub alias: Option<(Family, String)>,
}

fn alias(text: &str) -> Result<(Family, String), FieldError> {
    let parts = text.split_once('@').filter(|(_, version)| !version.is_empty());
    let parts = parts.and_then(|(name, version)| Some((Family::of_alias(name)?, version.to_string())));
    let usage = "write family@version, with al2, al2023, bottlerocket, windows2019, windows2022 or windows2025";
    let (family, version) = parts.ok_or_else(|| FieldError::new("", usage))?;
    ensure(!family.is_windows() || version == "latest", "", "Windows has only the version latest")?;
    Ok((family, version))
}

impl Class {
    pub fn read(name: &str, written: &Value) -> Result<Self, FieldError> {
        let spec: Ec2NodeClassSpec =
            serde_path_to_error::deserialize(written).map_err(FieldError::from).under("spec")?;
        checks::all_known(written, &json!(spec)).and_then(|()| checks::fields(&spec)).under("spec")?;
        checks::tags(&spec.tags)?;
        let term = spec.ami_selector_terms.first().filter(|term| !term.alias.is_empty());
        let alias = term.map(|term| alias(&term.alias)).transpose().under("spec.amiSelectorTerms[0].alias")?;
        let invalid = |cause: &str| FieldError::new("spec.amiFamily", cause);
        let stated = spec.ami_family.as_deref().map(str::parse::<Family>).transpose();
        let stated = stated.map_err(|_| invalid(&format!("write one of {}", Family::VARIANTS.join(", "))))?;
        let family = match (stated, &alias) {
            (None, None) => return Err(invalid("it is needed without an alias")),
            (Some(stated), Some((implied, _))) if ![Family::Custom, *implied].contains(&stated) => {
                return Err(invalid(&format!("with this alias it must be {implied} or Custom")));
            }
            (Some(family), _) | (None, &Some((family, _))) => family,
        };
        Ok(Self { name: name.into(), spec, family, alias })
    }

    pub fn disks(&self) -> Vec<BlockDevice> {
        let stated = &self.spec.block_device_mappings;
        if stated.is_empty() { self.family.default_disks() } else { stated.clone() }
    }

    /// The size of the disk that holds the kubelet's data.
    pub fn data_disk_gib(&self) -> i64 {
        let (devices, (name, default)) = (&self.spec.block_device_mappings, self.family.data_disk());
        let of_family = if self.family == Family::Custom {
            devices.last()
        } else {
            devices.iter().find(|it| it.device_name == name)
        };
        let root = devices.iter().find(|device| device.root_volume);
        root.into_iter().chain(of_family).find_map(checks::disk_gib).unwrap_or(default)
    }

    pub fn uses_local_disks(&self) -> bool {
        self.spec.instance_store_policy.is_some()
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.spec.kubelet
    }

    /// With the defaults that Karpenter's CRD fills in.
    pub fn metadata_options(&self) -> MetadataOptions {
        let stated = self.spec.metadata_options.clone();
        MetadataOptions {
            http_endpoint: stated.http_endpoint.or(Some("enabled".into())),
            http_protocol_ipv6: stated.http_protocol_ipv6.or(Some("disabled".into())),
            http_put_response_hop_limit: stated.http_put_response_hop_limit.or(Some(1)),
            http_tokens: stated.http_tokens.or(Some("required".into())),
        }
    }

    /// Claims store it, so it must stay the same for the same class. It ignores order, and fields that are not set.
    pub fn hash(&self, certificate_authority: &str) -> String {
        let mut spec = json!(Ec2NodeClassSpec {
            ami_family: Some(self.family.to_string()),
            metadata_options: self.metadata_options(),
            detailed_monitoring: self.spec.detailed_monitoring.filter(|is_on| *is_on),
            user_data: self.spec.user_data.clone().filter(|text| !text.is_empty()),
            ..self.spec.clone()
        });
        for field in UNHASHED {
            spec[field] = Value::Null;
        }
        digest(&format!("{} {certificate_authority}", canonical(&spec)))
    }
}

fn canonical(value: &Value) -> String {
    let mut parts: Vec<String> = match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.map(|(field, value)| format!("{}:{}", json!(field), canonical(value))).collect()
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        other => return other.to_string(),
    };
    parts.sort();
    format!("({})", parts.join(","))
}

/// In decimal digits, as Karpenter's hashes are.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(8).fold(0_u64, |number, byte| number << 8 | u64::from(*byte)).to_string()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn read(fields: Value) -> Result<Class, FieldError> {
        let mut spec = json!({
            "role": "nodes",
            "subnetSelectorTerms": [{"id": "subnet-1"}],
            "securityGroupSelectorTerms": [{"id": "sg-1"}],
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
        });
        for (field, value) in fields.as_object().unwrap() {
            spec[field] = value.clone();
        }
        Class::read("default", &spec)
    }

    #[test]
    fn a_bad_field_is_named() {
        for (fields, expected) in [
            (json!({"subnetSelectorTerms": [{}]}), "spec.subnetSelectorTerms[0]: it selects by nothing"),
            (
                json!({"subnetSelectorTerms": [{"tag": {"a": "b"}}]}),
                "spec.subnetSelectorTerms[0].tag: Tonnage does not know",
            ),
            (json!({"kubelet": {"maxPods": "many"}}), "spec.kubelet.maxPods: "),
            (
                json!({"kubelet": {"topologyManagerPolicy": "none"}}),
                "spec.kubelet.topologyManagerPolicy: Tonnage does not",
            ),
            (
                json!({"kubelet": {"kubeReserved": {"memory": "1 GB"}}}),
                "spec.kubelet.kubeReserved.memory: \"1 GB\" is not",
            ),
            (json!({"instanceProfile": "too"}), "spec.role: set it or instanceProfile"),
            (json!({"amiFamily": "AL2"}), "spec.amiFamily: with this alias it must be AL2023 or Custom"),
            (json!({"amiSelectorTerms": [{"id": "ami-1"}]}), "spec.amiFamily: it is needed"),
            (
                json!({"amiSelectorTerms": [{"alias": "ubuntu@1"}]}),
                "spec.amiSelectorTerms[0].alias: write family@version",
            ),
            (
                json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100"}}]}),
                "spec.blockDeviceMappings[0].ebs.volumeSize",
            ),
            (json!({"tags": {"karpenter.sh/nodepool": "x"}}), "spec.tags"),
        ] {
            let error = read(fields).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn the_hash_ignores_selectors_order_and_defaults_and_stays_as_released() {
        let hash = |fields| read(fields).unwrap().hash("ca");
        let plain = hash(json!({}));
        assert_eq!(plain, "10891348104050593152");
        assert_eq!(
            hash(json!({"subnetSelectorTerms": [{"id": "subnet-2"}], "amiFamily": "AL2023", "tags": {}})),
            plain
        );
        assert_eq!(hash(json!({"metadataOptions": {"httpTokens": "required"}, "detailedMonitoring": false})), plain);
        let dns = |addresses: [&str; 2]| hash(json!({"kubelet": {"clusterDNS": addresses}}));
        assert_eq!(dns(["10.0.0.1", "10.0.0.2"]), dns(["10.0.0.2", "10.0.0.1"]));
        for changed in [json!({"role": "other"}), json!({"userData": "x"}), json!({"associatePublicIPAddress": false})]
        {
            assert_ne!(hash(changed), plain);
        }
        assert_ne!(read(json!({})).unwrap().hash("other"), plain);
    }
}

//! What makes an instance join the cluster, merged with the user's own data.

mod bottlerocket;
pub mod mime;
mod nodeadm;
mod scripts;
mod settings;

use std::collections::BTreeMap;

use itertools::Itertools;
pub use settings::{Cluster, UserDataError};
use tonnage_api::crd::ec2_node_class::Kubelet;
use tonnage_api::marks;
use tonnage_api::objects::Taint;

use self::settings::Bootstrap;
use crate::class::Class;
use crate::class::family::Family;

const MOST_BYTES: usize = 16 << 10;

/// All that differs among a class's nodes. Nothing in it is of one claim alone, so that claims share templates.
#[derive(Clone, Default)]
pub struct NodeSettings {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub max_pods: i64,
}

/// Without what a Windows editor adds, since no shell takes that.
fn own_text(class: &Class) -> String {
    class.spec.user_data.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// A kubelet may not give itself such a label. Registration adds it.
fn is_restricted(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io"].iter().any(|it| domain == *it || domain.ends_with(&format!(".{it}")))
}

pub fn write(class: &Class, cluster: &Cluster, node: &NodeSettings) -> Result<String, UserDataError> {
    let mut labels = node.labels.clone();
    labels.retain(|key, _| !is_restricted(key));
    labels.insert(marks::DO_NOT_SYNC_TAINTS.into(), "true".into());
    let taints = node.taints.iter().cloned().chain([Taint::new(marks::UNREGISTERED, "NoExecute")]);
    let taints = taints.map(|taint| Taint { value: taint.value, ..Taint::new(&taint.key, &taint.effect) });
    let taints = taints.unique_by(|taint| (taint.key.clone(), taint.effect.clone())).collect();
    let mut kubelet = Kubelet { max_pods: Some(node.max_pods), ..class.kubelet().clone() };
    if kubelet.cluster_dns.is_empty() {
        kubelet.cluster_dns.extend(cluster.dns_address.clone());
    }
    let version = class.alias.as_ref().map(|(_, version)| version.as_str());
    let bootstrap = Bootstrap { cluster, labels, taints, kubelet, uses_local_disks: class.uses_local_disks(), version };
    let written = match class.family {
        Family::Custom => class.spec.user_data.clone().unwrap_or_default(),
        Family::Al2023 => nodeadm::write(&bootstrap, &own_text(class))?,
        Family::Al2 => scripts::write_al2(&bootstrap, &own_text(class))?,
        Family::Bottlerocket => bottlerocket::write(&bootstrap, &own_text(class))?,
        Family::Windows2019 | Family::Windows2022 | Family::Windows2025 => {
            scripts::write_windows(&bootstrap, &own_text(class))
        }
    };
    if written.len() > MOST_BYTES { Err(UserDataError::TooLarge(written.len())) } else { Ok(written) }
}

/// `spec.kubelet`, and whatever else the user data reserves. What a script does shows only on the first node.
pub fn effective_kubelet(class: &Class) -> Kubelet {
    let configs = match class.family {
        Family::Al2023 => nodeadm::kubelet_configs(&own_text(class)),
        Family::Bottlerocket => vec![bottlerocket::kubelet_config(&own_text(class))],
        _ => Vec::new(),
    };
    let mut kubelet = class.kubelet().clone();
    for config in configs.iter().rev() {
        kubelet.pods_per_core = kubelet.pods_per_core.or(config["podsPerCore"].as_i64());
        for (field, settings) in [
            ("kubeReserved", &mut kubelet.kube_reserved),
            ("systemReserved", &mut kubelet.system_reserved),
            ("evictionHard", &mut kubelet.eviction_hard),
        ] {
            for (key, value) in config[field].as_object().into_iter().flatten() {
                settings
                    .entry(key.clone())
                    .or_insert_with(|| value.as_str().map_or_else(|| value.to_string(), String::from));
            }
        }
    }
    kubelet
}

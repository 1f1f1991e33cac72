//! Bottlerocket, whose user data is TOML.

use itertools::Itertools;
use serde_json::json;
use toml::{Table, Value};

use super::settings::{Bootstrap, UserDataError};

/// From this version on, `bind` knows its directories.
const BINDS_BY_ITSELF: (u32, u32) = (1, 46);

fn parse(text: &str) -> Result<Table, UserDataError> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        UserDataError::NotToml(before.matches('\n').count() + 1, error.message().into())
    })
}

fn table<'t>(root: &'t mut Table, path: &[&str]) -> Result<&'t mut Table, UserDataError> {
    path.iter().try_fold(root, |table, name| {
        let inner = table.entry(*name).or_insert_with(|| Table::new().into());
        inner.as_table_mut().ok_or_else(|| UserDataError::NotTable(path.join(".")))
    })
}

/// The user's settings, under the names of the kubelet's own configuration.
pub fn kubelet_config(text: &str) -> serde_json::Value {
    let root = json!(parse(text).unwrap_or_default());
    let settings = &root["settings"]["kubernetes"];
    json!({"kubeReserved": settings["kube-reserved"], "systemReserved": settings["system-reserved"], "evictionHard": settings["eviction-hard"]})
}

fn local_disk_commands(version: Option<&str>) -> serde_json::Value {
    let mut numbers = version.unwrap_or_default().trim_start_matches('v').split('.').map(|number| number.parse().ok());
    let pinned = numbers.next().flatten().zip(numbers.next().flatten());
    let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
    // Without an alias the version is not known, and every version takes the directories.
    if version.is_none() || pinned.is_some_and(|pinned| pinned < BINDS_BY_ITSELF) {
        bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
    }
    json!({"commands": [["apiclient", "ephemeral-storage", "init"], bind], "essential": true, "mode": "always"})
}

pub fn write(bootstrap: &Bootstrap, text: &str) -> Result<String, UserDataError> {
    let (cluster, kubelet, mut root) = (bootstrap.cluster, &bootstrap.kubelet, parse(text)?);
    let unwritable = |error: toml::ser::Error| UserDataError::Unwritable(error.to_string());
    let taints = bootstrap.taints.iter().map(|taint| (&taint.key, format!("{}:{}", taint.value, taint.effect)));
    let fields = [
        ("api-server", json!(cluster.endpoint)),
        ("cluster-certificate", json!(cluster.certificate_authority)),
        ("cluster-name", json!(cluster.name)),
        ("cluster-dns-ip", json!(kubelet.cluster_dns.first())),
        ("max-pods", json!(kubelet.max_pods)),
        ("eviction-max-pod-grace-period", json!(kubelet.eviction_max_pod_grace_period)),
        ("image-gc-high-threshold-percent", json!(kubelet.image_gc_high_threshold_percent.map(|it| it.to_string()))),
        ("image-gc-low-threshold-percent", json!(kubelet.image_gc_low_threshold_percent.map(|it| it.to_string()))),
        ("cpu-cfs-quota-enforced", json!(kubelet.cpu_cfs_quota)),
        ("node-taints", json!(std::collections::BTreeMap::from_iter(taints.into_group_map()))),
    ];
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        table(&mut root, &["settings", "kubernetes"])?.insert(name.into(), Value::try_from(value).map_err(unwritable)?);
    }
    let merged = [
        ("node-labels", &bootstrap.labels),
        ("kube-reserved", &kubelet.kube_reserved),
        ("system-reserved", &kubelet.system_reserved),
        ("eviction-hard", &kubelet.eviction_hard),
        ("eviction-soft", &kubelet.eviction_soft),
        ("eviction-soft-grace-period", &kubelet.eviction_soft_grace_period),
    ];
    for (name, entries) in merged.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        let entries = entries.iter().map(|(key, value)| (key.clone(), Value::from(value.as_str())));
        table(&mut root, &["settings", "kubernetes", name])?.extend(entries);
    }
    if bootstrap.uses_local_disks {
        let command = Value::try_from(local_disk_commands(bootstrap.version)).map_err(unwritable)?;
        table(&mut root, &["settings", "bootstrap-commands"])?.insert("000-mount-instance-storage".into(), command);
    }
    toml::to_string(&root).map_err(unwritable)
}

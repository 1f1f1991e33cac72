//! Amazon Linux 2023, which nodeadm sets up from NodeConfig documents.

use serde_json::{Value, json};

use super::mime::{self, NODE_CONFIG, Part, SCRIPT};
use super::settings::{Bootstrap, UserDataError};

fn document(text: &str) -> Option<Value> {
    tonnage_manifests::files::parse_one::<Value>(text).ok().filter(Value::is_object)
}

fn user_parts(text: &str) -> Result<Vec<Part>, UserDataError> {
    let says_config = text.lines().any(|line| line.starts_with("apiVersion: node.eks.aws/")) && !text.starts_with("#!");
    match text.trim() {
        "" => Ok(Vec::new()),
        _ if mime::is_mime(text) => mime::split(text),
        _ if !text.starts_with("#!") && document(text).is_some() => Ok(vec![Part::new(NODE_CONFIG, text)]),
        _ if says_config => Err(UserDataError::NotYaml),
        _ => Ok(vec![Part::new(SCRIPT, text)]),
    }
}

/// The kubelet's configuration in each of the user's NodeConfigs, in order.
pub fn kubelet_configs(text: &str) -> Vec<Value> {
    let parts = user_parts(text).unwrap_or_default();
    let configs = parts.iter().filter_map(Part::contents).filter(|(kind, _)| kind == NODE_CONFIG);
    configs.filter_map(|(_, body)| Some(document(&body)?["spec"]["kubelet"]["config"].clone())).collect()
}

pub fn write(bootstrap: &Bootstrap, text: &str) -> Result<String, UserDataError> {
    let (cluster, mut config) = (bootstrap.cluster, json!(bootstrap.kubelet));
    config["registerWithTaints"] = json!(bootstrap.taints);
    let mut spec = json!({
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.certificate_authority,
            "cidr": cluster.cidr,
        },
        "kubelet": {"config": config, "flags": [bootstrap.labels_flag()]},
    });
    if bootstrap.uses_local_disks {
        spec["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    // JSON is YAML, and no value in it can be taken for another type.
    let config = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec});
    let mut parts = user_parts(text)?;
    parts.push(Part::new(NODE_CONFIG, &format!("{config}\n")));
    Ok(mime::join(&parts))
}

//! Amazon Linux 2 and Windows, which a script sets up from the kubelet's flags.

use itertools::Itertools;
use tonnage_api::crd::ec2_node_class::Tags;

use super::mime::{self, Part, SCRIPT};
use super::settings::{Bootstrap, UserDataError};

fn kubelet_flags(bootstrap: &Bootstrap) -> String {
    let kubelet = &bootstrap.kubelet;
    let taints = bootstrap.taints.iter().map(|taint| {
        format!("{}{}{}:{}", taint.key, if taint.value.is_empty() { "" } else { "=" }, taint.value, taint.effect)
    });
    let pairs = |map: &Tags, sign: &str| {
        (!map.is_empty())
            .then(|| format!("\"{}\"", map.iter().map(|(key, value)| format!("{key}{sign}{value}")).join(",")))
    };
    let number = |value: Option<i64>| value.map(|value| value.to_string());
    let flags = [
        ("register-with-taints", Some(format!("\"{}\"", taints.sorted().join(",")))),
        ("max-pods", number(kubelet.max_pods)),
        ("pods-per-core", number(kubelet.pods_per_core)),
        ("system-reserved", pairs(&kubelet.system_reserved, "=")),
        ("kube-reserved", pairs(&kubelet.kube_reserved, "=")),
        ("eviction-hard", pairs(&kubelet.eviction_hard, "<")),
        ("eviction-soft", pairs(&kubelet.eviction_soft, "<")),
        ("eviction-soft-grace-period", pairs(&kubelet.eviction_soft_grace_period, "=")),
        ("eviction-max-pod-grace-period", number(kubelet.eviction_max_pod_grace_period)),
        ("image-gc-high-threshold", number(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold", number(kubelet.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota", kubelet.cpu_cfs_quota.map(|is_on| is_on.to_string())),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    std::iter::once(bootstrap.labels_flag()).chain(flags).join(" ")
}

pub fn write_al2(bootstrap: &Bootstrap, text: &str) -> Result<String, UserDataError> {
    let (cluster, quoted) = (bootstrap.cluster, |text: &str| format!("'{}'", text.replace('\'', r"'\''")));
    let arguments = [
        Some(format!("/etc/eks/bootstrap.sh {}", quoted(&cluster.name))),
        Some(format!("--apiserver-endpoint {}", quoted(&cluster.endpoint))),
        Some(format!("--b64-cluster-ca {}", quoted(&cluster.certificate_authority))),
        bootstrap
            .kubelet
            .cluster_dns
            .first()
            .filter(|address| address.contains(':'))
            .map(|_| "--ip-family ipv6".into()),
        bootstrap.kubelet.cluster_dns.first().map(|address| format!("--dns-cluster-ip {}", quoted(address))),
        Some("--use-max-pods false".into()),
        Some(format!("--kubelet-extra-args {}", quoted(&kubelet_flags(bootstrap)))),
        bootstrap.uses_local_disks.then(|| "--local-disks raid0".into()),
    ];
    let logging = "exec > >(tee /var/log/user-data.log|logger -t user-data -s 2>/dev/console) 2>&1";
    let script = format!("#!/bin/bash -xe\n{logging}\n{}", arguments.into_iter().flatten().join(" \\\n"));
    let mut parts = match text.trim() {
        "" => Vec::new(),
        _ if mime::is_mime(text) => mime::split(text)?,
        _ => vec![Part::new(SCRIPT, text)],
    };
    parts.push(Part::new(SCRIPT, &script));
    Ok(mime::join(&parts))
}

pub fn write_windows(bootstrap: &Bootstrap, text: &str) -> String {
    let (cluster, quoted) = (bootstrap.cluster, |text: &str| format!("'{}'", text.replace('\'', "''")));
    let arguments = [
        ("EKSClusterName", Some(&cluster.name)),
        ("APIServerEndpoint", Some(&cluster.endpoint)),
        ("Base64ClusterCA", Some(&cluster.certificate_authority)),
        ("KubeletExtraArgs", Some(&kubelet_flags(bootstrap))),
        ("DNSClusterIP", bootstrap.kubelet.cluster_dns.first()),
    ];
    let arguments =
        arguments.iter().filter_map(|(name, value)| Some(format!("-{name} {}", quoted((*value)?)))).join(" ");
    // EC2's own examples have these tags, and a second pair would end the script early.
    let own =
        text.trim().strip_prefix("<powershell>").and_then(|rest| rest.strip_suffix("</powershell>")).unwrap_or(text);
    let script = r#"[string]$EKSBootstrapScriptFile = "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1""#;
    let lines =
        ["<powershell>", own.trim(), script, &format!("& $EKSBootstrapScriptFile {arguments}"), "</powershell>"];
    lines.iter().filter(|line| !line.is_empty()).join("\n")
}

//! The public SSM parameters behind each alias, and the instance types that each one's image suits.

use tonnage_api::crd::NodeRequirement;
use tonnage_model::keys::{ARCH, OS};

use crate::class::family::Family;
use crate::keys;

#[derive(Clone, Copy)]
enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

pub struct Parameter {
    pub name: String,
    /// Besides the architecture. An image may serve several sets.
    pub requirements: Vec<Vec<NodeRequirement>>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no {0} image for Kubernetes {1}")]
pub struct Unsupported(Family, String);

pub fn requirement(key: &str, operator: &str, values: &[&str]) -> NodeRequirement {
    NodeRequirement {
        key: key.into(),
        operator: operator.into(),
        values: values.iter().map(|value| (*value).into()).collect(),
        min_values: None,
    }
}

pub fn architecture_requirement(architecture: &str) -> NodeRequirement {
    requirement(ARCH, "In", &[architecture])
}

fn parameter(path: String, variants: &[Variant]) -> Parameter {
    let requirements = variants.iter().map(|variant| match variant {
        Variant::Standard => {
            [keys::ACCELERATOR_COUNT, keys::GPU_COUNT].map(|key| requirement(key, "DoesNotExist", &[])).into()
        }
        Variant::Nvidia => vec![requirement(keys::GPU_COUNT, "Exists", &[])],
        Variant::Neuron => vec![requirement(keys::ACCELERATOR_COUNT, "Exists", &[])],
    });
    Parameter { name: format!("/aws/service/{path}/image_id"), requirements: requirements.collect() }
}

pub fn parameters(family: Family, version: &str, kubernetes: &str) -> Result<Vec<Parameter>, Unsupported> {
    use Variant::{Neuron, Nvidia, Standard};
    let minor: u32 = kubernetes.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
    if (family == Family::Al2 && minor >= 33) || (family == Family::Windows2025 && minor < 35) {
        return Err(Unsupported(family, kubernetes.into()));
    }
    let eks = format!("eks/optimized-ami/{kubernetes}");
    let release = |pinned: String| {
        if version == "latest" { "recommended".into() } else { format!("{pinned}-{kubernetes}-{version}") }
    };
    Ok(match (family, family.windows()) {
        (_, Some((year, build))) => {
            let path = format!("ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}");
            let mut only = parameter(path, &[Standard]);
            only.requirements[0]
                .extend([requirement(OS, "In", &["windows"]), requirement(keys::WINDOWS_BUILD, "In", &[build])]);
            vec![only]
        }
        (Family::Al2, _) => [("", &[Standard][..]), ("-arm64", &[Standard]), ("-gpu", &[Nvidia, Neuron])]
            .map(|(suffix, variants)| {
                parameter(
                    format!("{eks}/amazon-linux-2{suffix}/{}", release(format!("amazon-eks{suffix}-node"))),
                    variants,
                )
            })
            .into(),
        (Family::Bottlerocket, _) => [
            ("", "x86_64", &[Standard, Neuron][..]),
            ("", "arm64", &[Standard]),
            ("-nvidia", "x86_64", &[Nvidia]),
            ("-nvidia", "arm64", &[Nvidia]),
        ]
        .map(|(suffix, arch, variants)| {
            parameter(
                format!("bottlerocket/aws-k8s-{kubernetes}{suffix}/{arch}/{}", version.trim_start_matches('v')),
                variants,
            )
        })
        .into(),
        _ => [
            ("x86_64", "standard", Standard),
            ("x86_64", "nvidia", Nvidia),
            ("x86_64", "neuron", Neuron),
            ("arm64", "standard", Standard),
            ("arm64", "nvidia", Nvidia),
        ]
        .map(|(arch, name, variant)| {
            let release = release(format!("amazon-eks-node-al2023-{arch}-{name}"));
            parameter(format!("{eks}/amazon-linux-2023/{arch}/{name}/{release}"), &[variant])
        })
        .into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_its_path_pinned_or_not() {
        let first = |family, version, kubernetes| {
            parameters(family, version, kubernetes).map(|all| all[0].name.replace("/aws/service/", ""))
        };
        for (family, version, expected) in [
            (Family::Al2023, "latest", "eks/optimized-ami/1.32/amazon-linux-2023/x86_64/standard/recommended"),
            (
                Family::Al2023,
                "v20260101",
                "eks/optimized-ami/1.32/amazon-linux-2023/x86_64/standard/amazon-eks-node-al2023-x86_64-standard-1.32-v20260101",
            ),
            (Family::Al2, "v20250101", "eks/optimized-ami/1.32/amazon-linux-2/amazon-eks-node-1.32-v20250101"),
            (Family::Bottlerocket, "v1.46.0", "bottlerocket/aws-k8s-1.32/x86_64/1.46.0"),
            (Family::Windows2022, "latest", "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32"),
        ] {
            assert_eq!(first(family, version, "1.32").unwrap(), format!("{expected}/image_id"));
        }
        assert!(first(Family::Al2, "latest", "1.33").is_err() && first(Family::Windows2025, "latest", "1.34").is_err());
    }
}

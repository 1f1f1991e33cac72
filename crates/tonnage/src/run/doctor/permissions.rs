//! Asks the API server for each permission that the chart would grant.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Deserialize;

use super::Finding;

const PERMISSIONS: &str = include_str!("../../../../../deploy/chart/permissions.yaml");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    r#in: Option<String>,
    api_groups: Vec<String>,
    resources: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
    verbs: Vec<String>,
}

async fn is_allowed(client: &Client, attributes: ResourceAttributes) -> kube::Result<bool> {
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = Api::<SelfSubjectAccessReview>::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// `features` are keys of the table, and `own` is the namespace of the Leases.
pub async fn check(
    client: &Client,
    features: &[String],
    own_namespace: &str,
    is_dry: bool,
) -> anyhow::Result<Vec<Finding>> {
    let table: BTreeMap<String, Vec<Rule>> = tonnage_manifests::files::parse_one(PERMISSIONS)?;
    let mut findings = Vec::new();
    for rule in features.iter().filter_map(|feature| table.get(feature)).flatten() {
        let namespace = rule.r#in.as_deref().map(|named| if named == "own" { own_namespace } else { named });
        for (group, whole) in rule.api_groups.iter().cartesian_product(&rule.resources) {
            let (resource, subresource) = whole.split_once('/').unwrap_or((whole, ""));
            let mut denied = Vec::new();
            for verb in rule.verbs.iter().filter(|verb| !is_dry || ["get", "list", "watch"].contains(&verb.as_str())) {
                let attributes = ResourceAttributes {
                    group: Some(group.clone()),
                    resource: Some(resource.into()),
                    subresource: Some(subresource.into()),
                    name: rule.resource_names.first().cloned(),
                    namespace: namespace.map(String::from),
                    verb: Some(verb.clone()),
                    ..Default::default()
                };
                if !is_allowed(client, attributes).await? {
                    denied.push(verb);
                }
            }
            let parts = [
                (" of ", Some(group.as_str()).filter(|group| !group.is_empty())),
                (" named ", rule.resource_names.first().map(String::as_str)),
                (" in ", namespace),
            ];
            let place = parts.into_iter().filter_map(|(word, part)| Some(format!("{word}{}", part?))).join("");
            let what = format!("It may not {} {whole}{place}", denied.iter().join(", "));
            if !denied.is_empty() {
                findings.push(Finding::Fault(what, "Add that to its role, as the chart does.".into()));
            }
        }
    }
    if findings.is_empty() {
        findings.push(Finding::Fine("It has every permission that these flags need".into()));
    }
    Ok(findings)
}

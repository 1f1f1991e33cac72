//! Tries AWS's permissions, and each EC2NodeClass's selectors.

use std::sync::Arc;

use itertools::Itertools;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use tonnage_api::crd::EC2NodeClass;
use tonnage_aws::AutoScaling;
use tonnage_aws::doctor::{Check, Verdict, check_groups, check_pools};

use super::Finding;
use crate::run::options::Options;

const MEND: &str = "docs/aws.md has the IAM policy, and what each of a class's conditions means.";

/// Checks with one outcome share a line, since a missing credential fails them all.
fn findings(checks: Vec<Check>) -> Vec<Finding> {
    let outcome = |(subject, verdict): &Check| match verdict {
        Verdict::Passed(text) => (0, text.clone()),
        Verdict::Untested(text) => (1, text.clone()),
        Verdict::Warning(text) => (2, text.replacen(&format!("{subject}: "), "", 1)),
        Verdict::Failed(text) => (3, text.replacen(&format!("{subject}: "), "", 1)),
    };
    let each = checks.iter().map(outcome).unique().sorted_by_key(|(rank, _)| *rank).map(|(rank, text)| {
        let subjects =
            checks.iter().filter(|check| outcome(check) == (rank, text.clone())).map(|(subject, _)| subject).join(", ");
        let what = format!("{subjects}: {}", text.trim_end_matches('.'));
        match rank {
            0 => Finding::Fine(what),
            1 => Finding::Doubt(what, "That was not tried, since doctor changes nothing.".into()),
            2 => Finding::Doubt(what, MEND.into()),
            _ => Finding::Fault(what, MEND.into()),
        }
    });
    each.collect()
}

/// `trusted` are the API server's certificates.
pub async fn check(options: &Options, client: &Client, trusted: Option<&[Vec<u8>]>) -> anyhow::Result<Vec<Finding>> {
    let prices = options.catalog.as_deref().map(|source| options.deciding.gates.catalog(source)).transpose()?;
    // The probes of the queue count as writes, though they leave it as it is.
    let region = options.aws.region(options.sources.file(), &prices.unwrap_or_default(), Arc::new(|| true)).await?;
    let mut checks = Vec::new();
    if options.has_ec2_pools() {
        let classes = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<EC2NodeClass>(&()));
        // The checks of the API and of the role tell why there are none.
        let classes = classes.list(&ListParams::default()).await.map(|list| list.items).unwrap_or_default();
        let ec2 =
            options.aws.pools(region.clone(), client.clone(), trusted, options.deciding.gates.uses_reservations())?;
        checks.extend(check_pools(&ec2, &classes).await);
    }
    if options.group_provider().is_some() {
        let groups = AutoScaling::new(region.clone(), options.sources.aws()?, options.aws.overhead());
        checks.extend(check_groups(&region.api, &groups).await);
    }
    Ok(findings(checks))
}

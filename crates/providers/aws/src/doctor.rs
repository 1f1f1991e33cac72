//! Tries each permission and selector, and changes nothing.

use kube_core::{DynamicObject, ResourceExt};
use serde_json::{Value, json};
use tonnage_provider::groups::GroupProvider;
use tonnage_provider::{ClassQuery, Provider};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::{ApiError, ErrorKind, unless};
use crate::api::wire::{Fields, filter};
use crate::groups::AutoScaling;
use crate::pools::Ec2;
use crate::validation::Trial;

pub enum Verdict {
    Passed(String),
    /// It cannot be tried without changing something.
    Untested(String),
    Warning(String),
    Failed(String),
}

/// What was checked, and what came of it.
pub type Check = (String, Verdict);

/// A name that nothing has, so that a call is allowed or denied and has no effect.
const NOTHING: &str = "tonnage-doctor";

/// `without` says what is lost without an optional permission.
fn verdict(action: Action, result: Result<(), ApiError>, without: Option<&str>) -> Check {
    let verdict = match (result, without) {
        (Ok(()), _) => Verdict::Passed("allowed".into()),
        (Err(error), _) if error.kind == ErrorKind::Invalid && !action.is_read() => {
            Verdict::Untested(format!("{}: {}", error.code, error.message))
        }
        (Err(error), Some(loss)) => Verdict::Warning(format!("{error}; without it, {loss}")),
        (Err(error), None) => Verdict::Failed(error.to_string()),
    };
    (action.permission(), verdict)
}

async fn read(api: &Api, action: Action, fields: Value, without: Option<&str>) -> Check {
    let result =
        unless(api.call(action, fields).await, |error| error.is_not_found() && action != Action::DescribeCluster);
    verdict(action, result.map(drop), without)
}

fn untested(actions: &[Action], why: &str) -> Vec<Check> {
    actions.iter().map(|action| (action.permission(), Verdict::Untested(why.into()))).collect()
}

async fn reads(ec2: &Ec2, classes: &[DynamicObject]) -> Vec<Check> {
    let (api, settings, page) = (&*ec2.api, &ec2.settings, || json!({"MaxResults": 5}));
    let uses = |field: &str| classes.iter().any(|class| class.data["spec"].get(field).is_some());
    let mut asked = vec![
        (
            Action::DescribeCluster,
            json!(["clusters", settings.cluster_name]),
            settings.cluster_endpoint.as_ref().map(|_| "AL2023 cannot be used"),
        ),
        (Action::DescribeImages, json!({"Filter": [filter("name", [NOTHING])], "Owner": ["self"]}), None),
        (Action::DescribeInstanceStatus, page(), Some("failed status checks go unnoticed")),
        (Action::DescribeSpotPriceHistory, page(), Some("spot nodes are never replaced to save")),
        (
            Action::GetParameter,
            json!({"Name": format!("/aws/service/eks/optimized-ami/{NOTHING}")}),
            Some("no alias can be used"),
        ),
    ];
    let always = [
        Action::DescribeInstances,
        Action::DescribeInstanceTypes,
        Action::DescribeInstanceTypeOfferings,
        Action::DescribeLaunchTemplates,
        Action::DescribeSecurityGroups,
        Action::DescribeSubnets,
    ];
    asked.extend(always.map(|action| (action, page(), None)));
    let pricing = json!({"ServiceCode": "AmazonEC2", "MaxResults": 1});
    let conditional = [
        (uses("capacityReservationSelectorTerms"), (Action::DescribeCapacityReservations, page(), None)),
        (uses("placementGroupSelector"), (Action::DescribePlacementGroups, json!({}), None)),
        (uses("role"), (Action::GetInstanceProfile, json!({"InstanceProfileName": NOTHING}), None)),
        (uses("role"), (Action::ListInstanceProfiles, json!({"PathPrefix": ec2.resolver.profiles.path()}), None)),
        (ec2.resolver.region.has_pricing(), (Action::GetProducts, pricing, Some("built-in prices are used"))),
    ];
    asked.extend(conditional.into_iter().filter_map(|(is_used, call)| is_used.then_some(call)));
    let mut checks = futures::future::join_all(
        asked.into_iter().map(|(action, fields, without)| read(api, action, fields, without)),
    )
    .await;
    if settings.follows_zonal_shift {
        checks.push(verdict(Action::GetManagedResource, ec2.resolver.facts.fetch_shifts().await.map(drop), None));
    }
    if uses("role") {
        let writes = [
            Action::CreateInstanceProfile,
            Action::AddRoleToInstanceProfile,
            Action::RemoveRoleFromInstanceProfile,
            Action::DeleteInstanceProfile,
        ];
        checks
            .extend(untested(&writes, "IAM has no dry run; a class's InstanceProfileReady condition shows a refusal"));
    }
    checks
}

async fn queue(ec2: &Ec2) -> Vec<Check> {
    let Some(queue) = &ec2.queue else {
        return vec![(
            "--interruption-queue".into(),
            Verdict::Warning("there is none, so spot nodes end without a drain".into()),
        )];
    };
    let url = match queue.url().await {
        Ok(url) => url,
        Err(error) => return vec![verdict(Action::GetQueueUrl, Err(error), None)],
    };
    // Whatever it gets is visible to the real reader again at once.
    let received = ec2
        .api
        .call(Action::ReceiveMessage, json!({"QueueUrl": url, "VisibilityTimeout": 0, "WaitTimeSeconds": 0}))
        .await;
    let deleted = ec2.api.call(Action::DeleteMessage, json!({"QueueUrl": url, "ReceiptHandle": NOTHING})).await;
    if let Err(error) = &received
        && error.kind == ErrorKind::Invalid
    {
        return vec![("--interruption-queue".into(), Verdict::Failed(error.to_string()))];
    }
    let deleted = unless(deleted, |error| error.kind == ErrorKind::Invalid);
    let named = (ec2.settings.queue.as_ref() != Some(url)).then(|| verdict(Action::GetQueueUrl, Ok(()), None));
    let used = [(Action::ReceiveMessage, received), (Action::DeleteMessage, deleted)];
    named.into_iter().chain(used.map(|(action, result)| verdict(action, result.map(drop), None))).collect()
}

/// Policies allow these by a resource's tags, so they can be tried only on resources of this cluster.
async fn dry_runs(ec2: &Ec2, trial: Option<Trial<'_>>) -> Vec<Check> {
    let (api, mut checks) = (&*ec2.api, Vec::new());
    let template = ec2.resolver.templates.list().await.unwrap_or_default().pop().map(|(name, _)| name);
    match &trial {
        Some(trial) => checks.push(verdict(Action::CreateLaunchTemplate, trial.create_template_dry(api).await, None)),
        None => checks.extend(untested(&[Action::CreateLaunchTemplate], "no class can be resolved")),
    }
    match trial.zip(template) {
        Some((trial, template)) => checks.extend([
            verdict(Action::CreateFleet, trial.create_fleet_dry(api, template.clone()).await, None),
            verdict(Action::RunInstances, trial.run_instances_dry(api, &template).await, None),
            verdict(
                Action::DeleteLaunchTemplate,
                api.dry_run(Action::DeleteLaunchTemplate, json!({"LaunchTemplateName": template})).await,
                None,
            ),
        ]),
        None => {
            let why = "the cluster has no launch template now; a class's ValidationSucceeded condition shows a refusal";
            checks.extend(untested(&[Action::CreateFleet, Action::RunInstances, Action::DeleteLaunchTemplate], why));
        }
    }
    let listing = ec2.instances.list().await.unwrap_or_default();
    match listing.values().find(|instance| !instance.is_ending()) {
        Some(instance) => {
            let tag = json!({"ResourceId": [instance.id], "Tag": [{"Key": "Name", "Value": instance.tags.get("Name").map_or(NOTHING, String::as_str)}]});
            checks.push(verdict(Action::CreateTags, api.dry_run(Action::CreateTags, tag).await, None));
            checks.push(verdict(
                Action::TerminateInstances,
                api.dry_run(Action::TerminateInstances, json!({"InstanceId": [instance.id]})).await,
                None,
            ));
        }
        None => checks.extend(untested(
            &[Action::CreateTags, Action::TerminateInstances],
            "the cluster has no instance of a NodePool",
        )),
    }
    checks
}

async fn class(ec2: &Ec2, class: &DynamicObject) -> Vec<Check> {
    let (subject, query) = (
        format!("EC2NodeClass {}", class.name_any()),
        ClassQuery { class: class.clone(), claims: Vec::new(), is_read_only: true },
    );
    let resolved = match ec2.resolve(&query).await {
        Ok(resolved) => resolved,
        Err(error) => return vec![(subject, Verdict::Failed(error.to_string()))],
    };
    let status = resolved.status.unwrap_or_default();
    let is_cause = |it: &&Value| {
        it.text("status") != "True"
            && it.text("type") != "Ready"
            && !["DependenciesNotReady", "AwaitingReconciliation"].contains(&it.text("reason"))
    };
    let unmet = status.list("conditions").iter().filter(is_cause);
    let mut checks: Vec<_> = unmet.map(|it| (subject.clone(), Verdict::Failed(it.text("message").into()))).collect();
    if checks.is_empty() {
        let counts = [
            ("subnets", "subnets"),
            ("securityGroups", "security groups"),
            ("amis", "images"),
            ("capacityReservations", "reservations"),
        ];
        let counts = counts.map(|(field, name)| format!("{name}: {}", status.list(field).len())).join(", ");
        checks.push((
            subject.clone(),
            Verdict::Passed(format!("{counts}, instance types: {}", resolved.catalog.types.len())),
        ));
        let placeholders = resolved.catalog.placeholder_prices.iter();
        checks.extend(placeholders.map(|kind| {
            (
                subject.clone(),
                Verdict::Warning(format!(
                    "{kind} prices are placeholders, so no node is replaced to save; pass --catalog"
                )),
            )
        }));
    }
    checks
}

pub async fn check_pools(ec2: &Ec2, classes: &[DynamicObject]) -> Vec<Check> {
    let (mut checks, ()) = tokio::join!(reads(ec2, classes), ec2.resolver.region.fetch_prices());
    checks.extend(queue(ec2).await);
    let mut of_classes = Vec::new();
    for object in classes {
        of_classes.extend(class(ec2, object).await);
    }
    let resolution = classes.iter().find_map(|class| ec2.resolver.resolution(class));
    checks.extend(dry_runs(ec2, resolution.as_ref().and_then(|it| Trial::new(it, &ec2.settings).ok())).await);
    checks.extend(of_classes);
    checks
}

pub async fn check_groups(api: &Api, groups: &AutoScaling) -> Vec<Check> {
    let page = || json!({"MaxRecords": 1});
    let mut checks = vec![
        read(api, Action::DescribeAutoScalingGroups, page(), None).await,
        read(api, Action::DescribeScalingActivities, page(), Some("a failed launch shows only once it times out"))
            .await,
    ];
    checks.extend(untested(
        &[Action::SetDesiredCapacity, Action::TerminateInstanceInAutoScalingGroup],
        "Auto Scaling has no dry run",
    ));
    let subject = || "Auto Scaling groups".to_string();
    match groups.list(&[]).await {
        Err(error) => checks.push((subject(), Verdict::Failed(error.to_string()))),
        Ok(listing) if listing.groups.is_empty() => {
            checks.push((subject(), Verdict::Failed("none matches --nodes or --node-group-auto-discovery".into())))
        }
        Ok(listing) => {
            checks.extend(listing.groups.iter().map(|group| {
                let verdict = match &group.size {
                    Ok(size) => Verdict::Passed(format!(
                        "it has {} instances, and may have {} to {}",
                        size.living(),
                        group.min,
                        group.max
                    )),
                    Err(cause) => Verdict::Warning(cause.to_string()),
                };
                (format!("Auto Scaling group {}", group.id), verdict)
            }));
            checks.extend(listing.warnings.into_iter().map(|warning| (subject(), Verdict::Warning(warning))));
        }
    }
    checks
}

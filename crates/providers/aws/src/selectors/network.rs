//! The subnets, security groups and placement group that a class selects.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};
use tonnage_api::crd::ec2_node_class::{PlacementGroupSelector, SecurityGroupTerm, SubnetTerm};
use tonnage_model::Name;

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::ApiError;
use crate::api::wire::{Fields, filter, tag_filters};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Subnet {
    pub id: String,
    pub zone: Name,
    #[serde(rename = "zoneID", skip_serializing_if = "str::is_empty")]
    pub zone_id: String,
    #[serde(skip)]
    pub free_addresses: i64,
    #[serde(skip)]
    pub is_ipv6_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlacementGroup {
    pub id: String,
    pub strategy: String,
    pub partitions: i64,
}

/// One query for each term with tags, and one for all the terms that give only an ID.
pub fn queries<'t>(id_filter: &str, terms: impl Iterator<Item = (&'t str, Vec<Value>)>) -> Vec<Vec<Value>> {
    let (by_id, by_filters): (Vec<_>, Vec<_>) = terms.partition(|(id, _)| !id.is_empty());
    let ids = (!by_id.is_empty()).then(|| vec![filter(id_filter, by_id.iter().map(|(id, _)| id))]);
    by_filters.into_iter().map(|(_, filters)| filters).chain(ids).collect()
}

pub async fn list_each<T>(
    api: &Api,
    action: Action,
    queries: Vec<Vec<Value>>,
    items: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    for filters in queries {
        all.extend(api.list(action, json!({"Filter": filters, "MaxResults": 500}), items, &read).await?);
    }
    Ok(all)
}

/// Most free addresses first.
pub async fn subnets(api: &Api, terms: &[SubnetTerm]) -> Result<Vec<Subnet>, ApiError> {
    let queries = queries("subnet-id", terms.iter().map(|term| (term.id.as_str(), tag_filters(&term.tags))));
    let read = |subnet: &Value| {
        Some(Subnet {
            id: subnet.given("subnetId")?.into(),
            zone: subnet.given("availabilityZone")?.into(),
            zone_id: subnet.text("availabilityZoneId").into(),
            free_addresses: subnet.number("availableIpAddressCount"),
            is_ipv6_only: subnet.is_true("ipv6Native"),
        })
    };
    let found = list_each(api, Action::DescribeSubnets, queries, "subnetSet", read).await?.into_iter();
    Ok(found
        .unique_by(|subnet| subnet.id.clone())
        .sorted_by_key(|subnet| (-subnet.free_addresses, subnet.id.clone()))
        .collect())
}

/// By ID.
pub async fn security_groups(api: &Api, terms: &[SecurityGroupTerm]) -> Result<Vec<SecurityGroup>, ApiError> {
    let filters = |term: &SecurityGroupTerm| {
        tag_filters(&term.tags)
            .into_iter()
            .chain((!term.name.is_empty()).then(|| filter("group-name", [&term.name])))
            .collect()
    };
    let queries = queries("group-id", terms.iter().map(|term| (term.id.as_str(), filters(term))));
    let read = |group: &Value| {
        Some(SecurityGroup { id: group.given("groupId")?.into(), name: group.text("groupName").into() })
    };
    let found = list_each(api, Action::DescribeSecurityGroups, queries, "securityGroupInfo", read).await?;
    Ok(found.into_iter().sorted_by_key(|group| group.id.clone()).dedup().collect())
}

pub async fn placement_group(api: &Api, selector: &PlacementGroupSelector) -> Result<Option<PlacementGroup>, ApiError> {
    let query =
        if selector.id.is_empty() { json!({"GroupName": [selector.name]}) } else { json!({"GroupId": [selector.id]}) };
    let read = |group: &Value| {
        let (strategy, partitions) = (group.text("strategy").into(), group.number("partitionCount").clamp(0, 7));
        Some(PlacementGroup { id: group.given("groupId")?.into(), strategy, partitions })
            .filter(|_| group.text("state") == "available")
    };
    let found = api.list(Action::DescribePlacementGroups, query, "placementGroupSet", read).await;
    let is_missing = |error: &ApiError| error.code == "InvalidPlacementGroup.Unknown" || error.is_not_found();
    Ok(crate::api::error::unless(found, is_missing)?.pop())
}

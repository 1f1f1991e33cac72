//! The images that a class selects, chosen as Karpenter chooses, since otherwise every adopted node would drift.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonnage_api::crd::NodeRequirement;
use tonnage_api::crd::ec2_node_class::ImageTerm;
use tonnage_model::Labels;
use tonnage_state::convert::selector_of_requirements;

use super::aliases::{Parameter, architecture_requirement};
use crate::api::Api;
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, unless};
use crate::api::wire::{Fields, filter, tag_filters};
use crate::types::hardware::architecture;

pub const ALIAS_KEPT: Duration = Duration::from_hours(24);
const PARAMETER_KEPT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    pub requirements: Vec<NodeRequirement>,
    #[serde(skip)]
    created: Option<Timestamp>,
}

/// The first that suits a type with these labels.
pub fn image_for<'i>(images: &'i [Image], labels: &Labels) -> Option<&'i Image> {
    images
        .iter()
        .find(|image| selector_of_requirements(&image.requirements).is_ok_and(|selector| selector.matches(labels)))
}

/// By name, each parameter's value if it has one.
#[derive(Default)]
pub struct Parameters(Cache<String, Option<String>>);

impl Parameters {
    /// Only a parameter that does not exist is passed over. Any other failure would change the choice.
    async fn get(&self, api: &Api, name: &str, kept: Duration) -> Result<Option<String>, ApiError> {
        let fetch = async {
            let reply = unless(api.call(Action::GetParameter, json!({"Name": name})).await, ApiError::is_not_found)?;
            Ok(reply["Parameter"].given("Value").map(String::from))
        };
        let value = Option::clone(&*self.0.get(&api.clock, name.into(), kept, fetch).await?);
        if value.is_none() {
            self.0.forget(&name.into());
        }
        Ok(value)
    }
}

async fn describe(api: &Api, mut filters: Vec<Value>, owners: &[&str]) -> Result<Vec<Image>, ApiError> {
    filters.push(filter("state", ["available"]));
    let query = json!({"Filter": filters, "Owner": owners, "IncludeDeprecated": true, "MaxResults": 1000});
    let read = |image: &Value| {
        Some(Image {
            id: image.given("imageId")?.into(),
            name: image.text("name").into(),
            deprecated: image.time("deprecationTime").is_some_and(|time| time <= Timestamp::now()),
            requirements: vec![architecture_requirement(architecture(image.text("architecture"))?)],
            created: image.time("creationDate"),
        })
    };
    api.list(Action::DescribeImages, query, "imagesSet", read).await
}

async fn with_ids(api: &Api, ids: &[String]) -> Result<Vec<Image>, ApiError> {
    if ids.is_empty() { Ok(Vec::new()) } else { describe(api, vec![filter("image-id", ids)], &[]).await }
}

/// One for each set of requirements, newest first.
fn winners(images: Vec<Image>) -> Vec<Image> {
    let best_first =
        images.into_iter().sorted_by_key(|image| (image.deprecated, Reverse((image.created, image.name.clone()))));
    let winners = best_first.unique_by(|image| json!(image.requirements).to_string());
    winners.sorted_by_key(|image| (Reverse(image.created), image.id.clone())).collect()
}

pub async fn of_alias(api: &Api, known: &Parameters, parameters: &[Parameter]) -> Result<Vec<Image>, ApiError> {
    let mut named = Vec::new();
    for parameter in parameters {
        named.extend(known.get(api, &parameter.name, ALIAS_KEPT).await?.map(|id| (id, parameter)));
    }
    let found = with_ids(api, &named.iter().map(|(id, _)| id.clone()).collect_vec()).await?;
    let mut all = Vec::new();
    for (id, parameter) in named {
        let image = found.iter().find(|image| image.id == id);
        if image.is_none_or(|image| image.deprecated) {
            known.0.forget(&parameter.name);
        }
        let variants = image.into_iter().cartesian_product(&parameter.requirements);
        all.extend(
            variants
                .map(|(image, more)| Image { requirements: [&image.requirements[..], more].concat(), ..image.clone() }),
        );
    }
    Ok(winners(all))
}

pub async fn of_terms(api: &Api, known: &Parameters, terms: &[ImageTerm]) -> Result<Vec<Image>, ApiError> {
    let (mut ids, mut all) = (Vec::new(), Vec::new());
    for term in terms {
        if !term.id.is_empty() {
            ids.push(term.id.clone());
        } else if !term.ssm_parameter.is_empty() {
            ids.extend(known.get(api, &term.ssm_parameter, PARAMETER_KEPT).await?);
        } else {
            let by_name = (!term.name.is_empty()).then(|| filter("name", [&term.name]));
            let owners = match term.owner.as_str() {
                "" if by_name.is_some() => vec!["self", "amazon"],
                "" => Vec::new(),
                owner => vec![owner],
            };
            all.extend(describe(api, tag_filters(&term.tags).into_iter().chain(by_name).collect(), &owners).await?);
        }
    }
    all.extend(with_ids(api, &ids).await?);
    Ok(winners(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_undeprecated_wins_then_the_newest_then_the_greatest_name() {
        let image = |name: &str, arch, second, deprecated| Image {
            id: name.into(),
            name: name.into(),
            deprecated,
            requirements: vec![architecture_requirement(arch)],
            created: Timestamp::from_second(second).ok(),
        };
        let all = [("old", 1, false), ("a", 2, false), ("b", 2, false), ("new", 3, true)]
            .map(|(name, second, deprecated)| image(name, "amd64", second, deprecated));
        let chosen = winners(all.into_iter().chain([image("arm", "arm64", 4, true)]).collect());
        assert_eq!(chosen.iter().map(|image| &image.name).collect_vec(), ["arm", "b"]);
    }
}

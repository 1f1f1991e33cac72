//! Launch templates: made when a launch needs one, and deleted once none has for a while.

pub mod data;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tonnage_transport::Moment;

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::{ApiError, unless};
use crate::api::wire::{Fields, filter, tag_specifications};
use crate::class::digest;
use crate::keys;
use crate::settings::Settings;

/// Karpenter's own start with this too, and go on with digits.
const PREFIX: &str = "karpenter.k8s.aws/";
/// Longer than a launch is repeated.
const IDLE: Duration = Duration::from_mins(6);

pub struct Templates {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// When each was last needed, or else first listed. It is held while one is made or deleted.
    known: Mutex<HashMap<String, Moment>>,
}

impl Templates {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self { api, settings, known: Mutex::default() }
    }

    pub fn request(data: Value, tags: &BTreeMap<String, String>) -> Value {
        let name = format!("{PREFIX}tonnage-{}", digest(&data.to_string()));
        json!({"LaunchTemplateName": name, "LaunchTemplateData": data, "TagSpecification": tag_specifications(&["launch-template"], tags)})
    }

    /// Returns its name, which follows from its contents, so no retry can make a second one.
    pub async fn ensure(&self, data: Value, tags: &BTreeMap<String, String>) -> Result<String, ApiError> {
        let (request, mut known) = (Self::request(data, tags), self.known.lock().await);
        let name = request.text("LaunchTemplateName").to_string();
        if !known.contains_key(&name) {
            unless(self.api.call(Action::CreateLaunchTemplate, request).await, |error| {
                error.code.contains("AlreadyExists")
            })?;
        }
        known.insert(name.clone(), self.api.clock.now());
        Ok(name)
    }

    pub async fn forget(&self, name: &str) {
        self.known.lock().await.remove(name);
    }

    /// Each of this cluster's with its class, Karpenter's among them.
    pub async fn list(&self) -> Result<Vec<(String, String)>, ApiError> {
        let filters = [filter(&format!("tag:{}", keys::CLUSTER_TAG), [&self.settings.cluster_name])];
        let keep = |template: &Value| {
            let (name, tags) = (template.text("launchTemplateName"), template.tags("tagSet"));
            (name.starts_with(PREFIX) && self.settings.owns(&tags)).then(|| (name.into(), tags[keys::CLASS].clone()))
        };
        self.api
            .list(
                Action::DescribeLaunchTemplates,
                json!({"Filter": filters, "MaxResults": 200}),
                "launchTemplates",
                keep,
            )
            .await
    }

    /// Deletes the idle ones, or with a class all of that class's.
    pub async fn collect(&self, of_class: Option<&str>) -> Result<(), ApiError> {
        for (name, class) in self.list().await? {
            let (mut known, now) = (self.known.lock().await, self.api.clock.now());
            let idle = now.saturating_sub(*known.entry(name.clone()).or_insert(now));
            if of_class.map_or(idle >= IDLE, |of_class| of_class == class) {
                known.remove(&name);
                let deleted = self.api.call(Action::DeleteLaunchTemplate, json!({"LaunchTemplateName": name})).await;
                unless(deleted, ApiError::is_not_found)?;
            }
        }
        Ok(())
    }
}

//! The instance profiles that Tonnage makes for classes that name a role.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tonnage_model::keys::REGION;
use tonnage_transport::Moment;

use crate::api::Api;
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, unless};
use crate::api::wire::{Fields, tag_list};
use crate::class::{Class, digest};
use crate::keys;
use crate::settings::Settings;

const CHECKED_EVERY: Duration = Duration::from_mins(15);
/// A profile goes once nothing has named it for this long.
const UNUSED_FOR: Duration = Duration::from_hours(1);
/// With the number after it, a name has at most 128 characters.
const LONGEST_PREFIX: usize = 100;

pub struct Profiles {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// By class UID and role.
    ensured: Cache<(String, String), String>,
    /// When each was last named, or else first listed.
    last_used: Mutex<HashMap<String, Moment>>,
}

/// IAM lists a role without its path.
fn short(role: &str) -> &str {
    role.rsplit('/').next().unwrap_or(role)
}

fn roles(profile: &Value) -> impl Iterator<Item = &str> {
    profile.list("Roles").iter().map(|role| role.text("RoleName"))
}

impl Profiles {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self { api, settings, ensured: Cache::default(), last_used: Mutex::default() }
    }

    /// Karpenter's, so that its IAM policy and its own clean-up cover ours.
    pub fn path(&self) -> String {
        format!("/karpenter/{}/{}/", self.api.region(), self.settings.cluster_name)
    }

    pub fn note_use<'n>(&self, names: impl IntoIterator<Item = &'n str>) {
        let (mut last_used, now) = (self.last_used.lock(), self.api.clock.now());
        last_used.extend(names.into_iter().map(|name| (name.into(), now)));
    }

    async fn get(&self, name: &str) -> Result<Option<Value>, ApiError> {
        let reply = self.api.call(Action::GetInstanceProfile, json!({"InstanceProfileName": name})).await;
        unless(reply.map(|mut reply| Some(reply["InstanceProfile"].take())), ApiError::is_not_found)
    }

    /// Whether it was made for the class, as opposed to one that the user has named.
    fn is_managed(&self, profile: &Value, class: &str) -> bool {
        let tags = profile.tags("Tags");
        self.settings.owns(&tags) && tags[keys::CLASS] == class
    }

    fn name_for(&self, uid: &str, role: &str) -> String {
        let prefix: String = self.settings.cluster_name.chars().take(LONGEST_PREFIX).collect();
        format!("{prefix}_{}", digest(&format!("{uid} {}", short(role))))
    }

    /// The name follows from the class and the role, so no retry can make a second profile.
    pub async fn ensure(
        &self,
        class: &Class,
        uid: &str,
        role: &str,
        current: Option<&str>,
    ) -> Result<String, ApiError> {
        let ensure = async {
            if let Some(current) = current
                && let Some(profile) = self.get(current).await?
                && self.is_managed(&profile, &class.name)
                && roles(&profile).eq([short(role)])
            {
                return Ok(current.into());
            }
            let name = self.name_for(uid, role);
            let profile = self.get(&name).await?;
            if profile.is_none() {
                let mut tags = self.settings.tags(class);
                tags.insert(REGION.into(), self.api.region().into());
                let fields = json!({"InstanceProfileName": name, "Path": format!("{}{uid}/", self.path()), "Tags": tag_list(&tags)});
                unless(self.api.call(Action::CreateInstanceProfile, fields).await, |error| {
                    error.code == "EntityAlreadyExists"
                })?;
            }
            if !profile.iter().flat_map(roles).eq([short(role)]) {
                self.remove_roles(profile.as_ref().unwrap_or(&Value::Null)).await?;
                self.api
                    .call(
                        Action::AddRoleToInstanceProfile,
                        json!({"InstanceProfileName": name, "RoleName": short(role)}),
                    )
                    .await?;
            }
            Ok(name)
        };
        let name =
            String::clone(&*self.ensured.get(&self.api.clock, (uid.into(), role.into()), CHECKED_EVERY, ensure).await?);
        self.note_use([name.as_str()]);
        Ok(name)
    }

    async fn remove_roles(&self, profile: &Value) -> Result<(), ApiError> {
        for role in profile.list("Roles") {
            let fields = json!({"InstanceProfileName": profile["InstanceProfileName"], "RoleName": role["RoleName"]});
            unless(self.api.call(Action::RemoveRoleFromInstanceProfile, fields).await, ApiError::is_not_found)?;
        }
        Ok(())
    }

    async fn delete(&self, profile: &Value) -> Result<(), ApiError> {
        self.remove_roles(profile).await?;
        let name = profile.text("InstanceProfileName");
        unless(
            self.api.call(Action::DeleteInstanceProfile, json!({"InstanceProfileName": name})).await,
            ApiError::is_not_found,
        )?;
        tracing::info!(profile = name, "deleted an instance profile");
        Ok(())
    }

    /// The path is checked again, so that a server which ignores the prefix costs nobody a profile.
    async fn under(&self, path: &str) -> Result<Vec<Value>, ApiError> {
        let keep = |profile: &Value| profile.text("Path").starts_with(path).then(|| profile.clone());
        self.api.list(Action::ListInstanceProfiles, json!({"PathPrefix": path}), "InstanceProfiles", keep).await
    }

    /// Deletes those of a class that has no claim left. `current` may be an older Karpenter's, outside the path.
    pub async fn finalize(
        &self,
        class: &str,
        uid: &str,
        has_role: bool,
        current: Option<&str>,
    ) -> Result<(), ApiError> {
        // With a profile of the user's own, the role may well have no access to IAM.
        let is_needless = |error: &ApiError| !has_role && error.is_refusal();
        if self.settings.is_isolated && !has_role {
            return Ok(());
        }
        let mut all = unless(self.under(&format!("{}{uid}/", self.path())).await, is_needless)?;
        if let Some(current) =
            current.filter(|name| has_role && all.iter().all(|it| it["InstanceProfileName"] != *name))
        {
            all.extend(self.get(current).await?.filter(|profile| self.is_managed(profile, class)));
        }
        for profile in all {
            self.delete(&profile).await?;
        }
        Ok(())
    }

    pub async fn collect(&self) -> Result<(), ApiError> {
        let listed = self.under(&self.path()).await?;
        let now = self.api.clock.now();
        for profile in &listed {
            let used = *self.last_used.lock().entry(profile.text("InstanceProfileName").into()).or_insert(now);
            if now.saturating_sub(used) >= UNUSED_FOR {
                self.delete(profile).await?;
            }
        }
        self.last_used.lock().retain(|_, used| now.saturating_sub(*used) < 2 * UNUSED_FOR);
        Ok(())
    }
}

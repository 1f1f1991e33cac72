//! Auto Scaling groups as node groups.
//!
//! AWS has no conditional write, and shrinks a group whose target is below its instances by terminating nodes of its
//! own choice. So each write reads first, none is repeated blindly, and a target is lowered only with an instance or
//! where no running node could be chosen.

pub mod discovery;
mod launch_spec;
mod listing;
mod size;
mod template;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_model::Name;
use tonnage_provider::groups::{Change, Error, Grant, GroupProvider, Listing, Member, Size, State};

use self::discovery::Discovery;
use self::listing::{Groups, is_suspended};
use self::size::{Changes, desired};
use crate::api::action::Action;
use crate::api::wire::Fields;
use crate::types::Region;
use crate::types::sizing::Overhead;

pub struct AutoScaling(Groups);

impl AutoScaling {
    pub fn new(region: Arc<Region>, discovery: Discovery, overhead: Overhead) -> Self {
        Self(Groups::new(region, discovery, overhead))
    }

    fn change<T>(&self, group: &str, edit: impl FnOnce(&mut Changes, Duration) -> T) -> T {
        edit(self.0.changes.lock().entry(group.into()).or_default(), self.0.region.api.clock.now())
    }

    /// The group as it is now. Its size leaves out the machines that were given up.
    async fn read(&self, name: &str) -> Result<(Arc<Value>, Size), Error> {
        let found = self.0.read(&[name]).await.map_err(|error| Error::from(error).unwritten())?.remove(name);
        let group = found.ok_or_else(|| {
            Error::refused("GroupNotFound", format!("there is no Auto Scaling group {name} to manage"))
        })?;
        let size = self.change(name, |changes, now| match changes.unseen_target(&group, now) {
            Some(_) => Err(Error::Later(Duration::from_secs(2), "AWS does not show the last change yet".into())),
            None => changes.size(&group, None, now).map_err(|cause| Error::refused("UnknownSize", cause)),
        })?;
        Ok((group, size))
    }

    async fn write(&self, change: Change<'_>, action: Action, fields: Value, target: u32) -> Result<(), Error> {
        let result = self.0.region.api.call_if(action, fields, change.is_allowed).await.map_err(Error::from);
        self.change(change.group, |changes, now| match &result {
            Ok(_) => changes.note_target(target, now),
            Err(_) => changes.is_doubtful = true,
        });
        result.map(drop)
    }

    async fn set_target(&self, change: Change<'_>, target: u32) -> Result<(), Error> {
        let fields = json!({"AutoScalingGroupName": change.group, "DesiredCapacity": target, "HonorCooldown": false});
        self.write(change, Action::SetDesiredCapacity, fields, target).await
    }
}

#[async_trait]
impl GroupProvider for AutoScaling {
    fn name(&self) -> &'static str {
        "aws"
    }

    async fn list(&self, watched: &[Name]) -> Result<Listing, Error> {
        Ok(self.0.list(watched).await?)
    }

    async fn grow(&self, change: Change<'_>, count: u32) -> Result<Grant, Error> {
        let (group, size) = self.read(change.group).await?;
        if is_suspended(&group, "Launch") {
            return Err(Error::refused("LaunchSuspended", "its Launch process is suspended"));
        }
        let wanted = change.within_maximum(size.target, count, self.0.bounds(change.group, &group).1)?;
        if wanted > desired(&group) {
            self.set_target(change, wanted).await?;
        }
        self.change(change.group, |changes, _| changes.abandoned = changes.abandoned.saturating_sub(count));
        Ok(Grant { count, shortfall: None })
    }

    async fn remove(&self, change: Change<'_>, members: &[Member], ignores_minimum: bool) -> Result<(), Error> {
        let (group, size) = self.read(change.group).await?;
        let state = |member: &Member| {
            size.instances.iter().find(|instance| instance.id == member.id).map(|instance| &instance.state)
        };
        if let Some(stranger) = members.iter().find(|member| state(member).is_none()) {
            return Err(Error::refused("NotInGroup", format!("{} is not in {}", stranger.id, change.group)));
        }
        let living = members.iter().filter(|member| state(member) != Some(&State::Deleting)).collect_vec();
        if !ignores_minimum {
            change.within_minimum(size.target, living.len(), self.0.bounds(change.group, &group).0)?;
        }
        let mut target = desired(&group);
        for (done, member) in living.into_iter().enumerate() {
            // At its own minimum, AWS replaces the instance instead.
            let shrinks = i64::from(target) > group.number("MinSize");
            target -= u32::from(shrinks);
            let fields = json!({"InstanceId": member.id, "ShouldDecrementDesiredCapacity": shrinks});
            match self.write(change, Action::TerminateInstanceInAutoScalingGroup, fields, target).await {
                Ok(()) => self.change(change.group, |changes, now| changes.note_termination(&member.id, now)),
                Err(error) if done > 0 => {
                    return Err(Error::Unknown(format!("{done} of its machines were removed, and then: {error}")));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn cancel(&self, change: Change<'_>, count: u32) -> Result<(), Error> {
        let (group, size) = self.read(change.group).await?;
        let count = count.min(size.target - size.living());
        let is_living = |listed: &&Value| {
            size.instances.iter().any(|it| it.id == listed.text("InstanceId") && it.state != State::Deleting)
        };
        let is_safe =
            group.list("Instances").iter().filter(is_living).all(|instance| instance.is_true("ProtectedFromScaleIn"));
        let target = (size.target - count).max(group.number("MinSize").try_into().unwrap_or(0));
        if is_safe && target < desired(&group) {
            self.set_target(change, target).await?;
            self.change(change.group, |changes, _| changes.abandoned = 0);
        } else if !is_safe {
            self.change(change.group, |changes, _| changes.abandoned += count);
        }
        Ok(())
    }

    fn machine_key(&self, provider_id: &str) -> Name {
        crate::keys::instance_id(provider_id).unwrap_or(provider_id).into()
    }
}

//! Auto Scaling groups, which follow their targets at once.

use itertools::Itertools;
use serde_json::{Value, json};

use super::account::{Account, now, tag_set};
use super::listing::page;
use super::scaling_group::ScalingGroup;
use super::tag;
use super::wire::{Fault, number};
use crate::manifests::merge;
use crate::{items, text};

const GROUP_TAG: &str = "aws:autoscaling:groupName";

impl Account {
    #[track_caller]
    pub fn group(&mut self, name: &str) -> &mut ScalingGroup {
        self.groups.iter_mut().find(|group| group.name == name).unwrap()
    }

    /// The IDs of those that run, oldest first.
    pub fn members(&self, group: &str) -> Vec<String> {
        self.running().iter().filter(|it| tag(&it.listed, GROUP_TAG) == group).map(|it| it.id().into()).collect()
    }

    fn launch_member(&mut self, group: &ScalingGroup, count: usize) {
        let zone = group.zones[count % group.zones.len()];
        let Some(kind) = group.types.iter().find(|kind| self.shortage(kind, zone, "on-demand").is_none()) else {
            let message = format!("We currently do not have sufficient {} capacity in {zone}.", group.types[0]);
            let failed = json!({"ActivityId": self.new_id("activity"), "StatusCode": "Failed", "StatusMessage": message, "StartTime": now()});
            let activities = &mut self.group(&group.name).activities;
            if activities.is_empty() {
                activities.push(failed);
            }
            return;
        };
        let (version, tags) =
            (group.version.to_string(), group.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let tags = tags.chain([(GROUP_TAG, group.name.as_str()), ("aws:ec2launchtemplate:version", &version)]);
        self.add_instance(kind, zone, tag_set(&tags.collect_vec()));
    }

    pub(super) fn follow_targets(&mut self) {
        for group in self.groups.clone() {
            let members = self.members(&group.name);
            for count in members.len()..group.desired as usize {
                self.launch_member(&group, count);
            }
            let surplus =
                if group.protects_instances { 0 } else { members.len().saturating_sub(group.desired as usize) };
            for id in members.into_iter().take(surplus) {
                self.terminate(&id);
                self.scaled_in.push(id);
            }
        }
    }

    fn listing_of(&self, group: &ScalingGroup) -> Value {
        let template = |version: &str| json!({"LaunchTemplateId": format!("lt-{}", group.name), "Version": version});
        let own = self.instances.iter().filter(|it| tag(&it.listed, GROUP_TAG) == group.name);
        let instances = own.filter(|it| it.listed["instanceState"]["name"] != "terminated").map(|it| {
            json!({"InstanceId": it.id(), "AvailabilityZone": it.zone(), "ProtectedFromScaleIn": group.protects_instances,
                "LifecycleState": if it.ends_at.is_some() { "Terminating" } else { "InService" },
                "LaunchTemplate": template(tag(&it.listed, "aws:ec2launchtemplate:version"))})
        });
        let mut listed = json!({
            "AutoScalingGroupName": group.name, "MinSize": group.min, "MaxSize": group.max, "DesiredCapacity": group.desired,
            "AvailabilityZones": group.zones, "Instances": instances.collect_vec(),
            "Tags": group.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect_vec(),
        });
        match &group.types[..] {
            [_] => listed["LaunchTemplate"] = template("$Latest"),
            all => {
                let overrides = all.iter().map(|kind| json!({"InstanceType": kind})).collect_vec();
                listed["MixedInstancesPolicy"]["LaunchTemplate"] =
                    json!({"LaunchTemplateSpecification": template("$Latest"), "Overrides": overrides});
            }
        }
        merge(&mut listed, group.more.clone());
        listed
    }

    fn describe_groups(&self, fields: &Value) -> Value {
        let names = items(&fields["AutoScalingGroupNames"]);
        let passes = |group: &ScalingGroup, filter: &Value| {
            let has = |wanted: &String| items(&filter["Values"]).iter().any(|value| value == wanted);
            let named = text(&filter["Name"]).strip_prefix("tag:");
            group.tags.iter().any(|(key, value)| named.map_or(has(key), |named| named == key && has(value)))
        };
        let found = self.groups.iter().filter(|group| {
            (names.is_empty() || names.iter().any(|name| *name == group.name))
                && items(&fields["Filters"]).iter().all(|filter| passes(group, filter))
        });
        let all = found.map(|group| self.listing_of(group)).collect_vec();
        page(all.iter().collect(), fields, self.page_size, ["AutoScalingGroups", "NextToken", "NextToken"])
    }

    pub(super) fn describe_group_template(&self, fields: &Value) -> Result<Value, Fault> {
        let group = self.groups.iter().find(|group| fields["LaunchTemplateId"] == format!("lt-{}", group.name));
        let group = group.ok_or_else(|| Fault::new("InvalidLaunchTemplateId.NotFound", "It does not exist."))?;
        let data = json!({"instanceType": group.types[0], "imageId": self.alias_images[0]});
        Ok(json!({"launchTemplateVersionSet": [{"versionNumber": group.version, "launchTemplateData": data}]}))
    }

    fn set_target(&mut self, name: &str, target: impl Fn(i64) -> i64) -> Result<(), Fault> {
        let group = self.groups.iter_mut().find(|group| group.name == name);
        let group = group.filter(|group| (group.min..=group.max).contains(&target(group.desired)));
        let group =
            group.ok_or_else(|| Fault::new("ValidationError", "The capacity is outside the group's bounds."))?;
        (group.desired, group.activities) = (target(group.desired), Vec::new());
        Ok(())
    }

    pub(super) fn auto_scaling(&mut self, action: &str, fields: &Value) -> Result<Value, Fault> {
        let name = text(&fields["AutoScalingGroupName"]);
        match action {
            "DescribeAutoScalingGroups" => Ok(self.describe_groups(fields)),
            "DescribeScalingActivities" => {
                let named = self.groups.iter().filter(|group| group.name == name);
                Ok(json!({"Activities": named.flat_map(|group| &group.activities).collect_vec()}))
            }
            "DescribeLaunchConfigurations" => {
                let named = self.groups.iter().filter(|group| fields["LaunchConfigurationNames"][0] == group.name);
                Ok(
                    json!({"LaunchConfigurations": named.map(|group| json!({"InstanceType": group.types[0]})).collect_vec()}),
                )
            }
            "SetDesiredCapacity" => self.set_target(name, |_| number(&fields["DesiredCapacity"])).map(|()| Value::Null),
            "TerminateInstanceInAutoScalingGroup" => {
                let id = text(&fields["InstanceId"]);
                let group =
                    self.running().iter().find(|it| it.id() == id).map(|it| tag(&it.listed, GROUP_TAG).to_owned());
                let less = i64::from(fields["ShouldDecrementDesiredCapacity"] == "true");
                self.set_target(&group.unwrap_or_default(), |desired| desired - less)?;
                self.terminate(id);
                Ok(json!({"Activity": {"StatusCode": "InProgress"}}))
            }
            _ => Err(Fault::unknown(action)),
        }
    }
}

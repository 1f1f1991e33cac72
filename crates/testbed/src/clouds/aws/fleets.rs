//! Instant fleets of one instance.

use itertools::Itertools;
use serde_json::{Value, json};

use super::account::Account;
use super::ec2::{requested_tags, user_data};
use super::types::wire_names;
use super::wire::{Fault, number};
use crate::{items, text};

const RESERVATION: &str = "/CapacityReservationSpecification/CapacityReservationTarget/CapacityReservationId";

impl Account {
    /// Its data, if EC2 knows it and its profile by now.
    pub(super) fn usable_template(&self, named: &Value) -> Result<&Value, Fault> {
        let found = self.templates.get(text(&named["LaunchTemplateName"])).filter(|(.., at)| *at <= self.clock.now());
        let missing = || Fault::new("InvalidLaunchTemplateName.NotFoundException", "The template does not exist.");
        let (_, data, _) = found.ok_or_else(missing)?;
        let profile = text(&data["IamInstanceProfile"]["Name"]);
        match self.profiles.get(profile) {
            Some((listed, at)) if *at <= self.clock.now() && !items(&listed["Roles"]).is_empty() => Ok(data),
            _ => Err(Fault::new("InvalidParameterValue", format!("Invalid IAM Instance Profile name {profile}"))),
        }
    }

    /// The error is a code.
    fn obstacle(&self, data: &Value, wanted: &Value, market: &str) -> Option<&'static str> {
        let [kind, zone] = ["InstanceType", "AvailabilityZone"].map(|field| text(&wanted[field]));
        let subnet =
            self.subnets.iter().find(|it| it["subnetId"] == wanted["SubnetId"] && it["availabilityZone"] == zone);
        let image = self.images.iter().find(|image| image["imageId"] == wanted["ImageId"]);
        let offered = self.types.iter().find(|it| it.name() == kind && it.zones.iter().any(|has| has == zone));
        let (Some(subnet), Some(image), Some(offered)) = (subnet, image, offered) else {
            let codes = [(subnet.is_none(), "InvalidSubnetID.NotFound"), (image.is_none(), "InvalidAMIID.NotFound")];
            return Some(codes.into_iter().find(|(holds, _)| *holds).map_or("Unsupported", |(_, code)| code));
        };
        if !items(&offered.info["processorInfo"]["supportedArchitectures"]).contains(&image["architecture"]) {
            return Some("InvalidParameterValue");
        }
        if number(&subnet["availableIpAddressCount"]) < 1 {
            return Some("InsufficientFreeAddressesInSubnet");
        }
        let Some(id) = data.pointer(RESERVATION) else { return self.shortage(kind, zone, market) };
        let reservation =
            self.reservations.iter().find(|it| it["capacityReservationId"] == *id && it["instanceType"] == kind);
        reservation.is_none_or(|it| self.room_in(it) < 1).then_some("ReservationCapacityExceeded")
    }

    fn launch(&mut self, fields: &Value, data: &Value, wanted: &Value, market: &str) -> String {
        let [kind, zone] = ["InstanceType", "AvailabilityZone"].map(|field| text(&wanted[field]));
        let instance = self.add_instance(kind, zone, requested_tags(fields, "instance"));
        let (listed, groups) = (&mut instance.listed, items(&data["NetworkInterface"][0]["SecurityGroupId"]));
        (listed["imageId"], listed["subnetId"]) = (wanted["ImageId"].clone(), wanted["SubnetId"].clone());
        listed["groupSet"] = groups.iter().map(|id| json!({"groupId": id})).collect();
        listed["iamInstanceProfile"]["arn"] =
            format!("arn:aws:iam::111122223333:instance-profile/{}", text(&data["IamInstanceProfile"]["Name"])).into();
        listed["instanceLifecycle"] = json!((market == "spot").then_some(market));
        listed["capacityReservationId"] = json!(data.pointer(RESERVATION));
        if !data["Placement"]["GroupId"].is_null() {
            listed["placement"]["partitionNumber"] = number(&data["Placement"]["PartitionNumber"]).max(1).into();
        }
        instance.user_data = user_data(data);
        instance.id().into()
    }

    /// It takes the overrides by their priority, and reports each that it has had to pass over.
    fn fulfil(&mut self, fields: &Value) -> Result<Value, Fault> {
        let market = text(&fields["TargetCapacitySpecification"]["DefaultTargetCapacityType"]);
        let mut all = Vec::new();
        for config in items(&fields["LaunchTemplateConfigs"]) {
            let data = self.usable_template(&config["LaunchTemplateSpecification"])?;
            all.extend(items(&config["Overrides"]).iter().map(|wanted| (data.clone(), wanted)));
        }
        if !all.iter().map(|(_, it)| [&it["InstanceType"], &it["SubnetId"]].map(text)).all_unique() {
            return Err(Fault::new("InvalidFleetConfig", "The fleet has two overrides for one pool."));
        }
        let (mut errors, mut launched) = (Vec::new(), Vec::new());
        for (data, wanted) in all.into_iter().sorted_by_key(|(_, wanted)| number(&wanted["Priority"])) {
            let mut entry =
                json!({"launchTemplateAndOverrides": {"overrides": wire_names(wanted)}, "lifecycle": market});
            if let Some(code) = self.obstacle(&data, wanted, market) {
                (entry["errorCode"], entry["errorMessage"]) = (code.into(), "It cannot be launched.".into());
                errors.push(entry);
                continue;
            }
            entry["instanceIds"] = json!([self.launch(fields, &data, wanted, market)]);
            entry["instanceType"] = wanted["InstanceType"].clone();
            launched.push(entry);
            break;
        }
        Ok(json!({"fleetId": self.new_id("fleet"), "errorSet": errors, "fleetInstanceSet": launched}))
    }

    pub(super) fn create_fleet(&mut self, fields: &Value) -> Result<Value, Fault> {
        let token = text(&fields["ClientToken"]);
        if token.len() > 64
            || fields["Type"] != "instant"
            || fields["TargetCapacitySpecification"]["TotalTargetCapacity"] != "1"
        {
            return Err(Fault::new("InvalidParameterValue", "The stand-in makes only instant fleets of one."));
        }
        match self.fleets.get(token).filter(|_| !token.is_empty()) {
            Some((first, reply)) if first == fields => Ok(reply.clone()),
            Some(_) => Err(Fault::new("IdempotentParameterMismatch", "The token was used with other parameters.")),
            None => {
                let reply = self.fulfil(fields)?;
                self.fleets.insert(token.into(), (fields.clone(), reply.clone()));
                Ok(reply)
            }
        }
    }
}

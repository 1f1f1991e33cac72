//! Instance profiles.

use serde_json::{Value, json};

use super::account::Account;
use super::listing::page;
use super::wire::Fault;
use crate::{items, text};

/// The account has every role whose name starts like this.
const KNOWN_ROLES: &str = "KarpenterNodeRole";

impl Account {
    pub fn add_profile(&mut self, name: &str, path: &str, roles: &[&str], tags: Value) {
        let roles: Value = roles.iter().map(|role| json!({"RoleName": role})).collect();
        let listed = json!({"InstanceProfileName": name, "Path": path, "Roles": roles, "Tags": tags});
        self.profiles.insert(name.into(), (listed, self.clock.now() + self.lag));
    }

    fn list_profiles(&self, fields: &Value) -> Value {
        let all = self.profiles.values().map(|(listed, _)| listed);
        let found = all.filter(|listed| text(&listed["Path"]).starts_with(text(&fields["PathPrefix"])));
        let mut reply = page(found.collect(), fields, self.page_size, ["InstanceProfiles", "Marker", "Marker"]);
        // IAM's listing leaves the tags out.
        for listed in reply["InstanceProfiles"].as_array_mut().into_iter().flatten() {
            listed["Tags"] = Value::Null;
        }
        reply["IsTruncated"] = reply["Marker"].is_string().into();
        reply
    }

    pub(super) fn iam(&mut self, action: &str, fields: &Value) -> Result<Value, Fault> {
        let (name, role) = (text(&fields["InstanceProfileName"]), text(&fields["RoleName"]));
        let fault = |status, code| Err(Fault { status, ..Fault::new(code, format!("{action} of {name} {role}")) });
        let profile = self.profiles.get_mut(name).map(|(listed, _)| listed);
        let has_role = profile.as_ref().is_some_and(|profile| !items(&profile["Roles"]).is_empty());
        match (action, profile) {
            ("ListInstanceProfiles", _) => return Ok(self.list_profiles(fields)),
            ("CreateInstanceProfile", Some(_)) => return fault(409, "EntityAlreadyExists"),
            ("CreateInstanceProfile", None) => {
                self.add_profile(name, text(&fields["Path"]), &[], fields["Tags"].clone())
            }
            (_, None) => return fault(404, "NoSuchEntity"),
            ("GetInstanceProfile", Some(profile)) => return Ok(json!({"InstanceProfile": profile})),
            ("AddRoleToInstanceProfile", _) if has_role => return fault(409, "LimitExceeded"),
            ("AddRoleToInstanceProfile", _) if !role.starts_with(KNOWN_ROLES) => return fault(404, "NoSuchEntity"),
            ("AddRoleToInstanceProfile", Some(profile)) => profile["Roles"] = json!([{"RoleName": role}]),
            ("RemoveRoleFromInstanceProfile", Some(profile)) => profile["Roles"] = json!([]),
            ("DeleteInstanceProfile", _) if has_role => return fault(409, "DeleteConflict"),
            ("DeleteInstanceProfile", _) => drop(self.profiles.remove(name)),
            _ => return Err(Fault::unknown(action)),
        }
        Ok(Value::Null)
    }
}

//! The Azure provider over HTTP against the stand-in, on a clock that the tests move.

mod caches;
mod catalog;
mod configuration;
mod endurance;
mod errors;
mod recordings;
mod templates;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_azure::{Azure, Config, Discovery};
use tonnage_provider::groups::{self, Change, Error, Grant, GroupProvider, Listing, Member, Setback, State};
use tonnage_testbed::clouds::*;
use tonnage_testbed::manifests::Manifest;
use tonnage_transport::Clock;

const TAGGED: &str = "label:cluster-autoscaler-enabled=true";

struct Bed {
    fleet: Fleet,
    arm: ArmServer,
    clock: Clock,
    runtime: tokio::runtime::Runtime,
    folder: tempfile::TempDir,
}

/// One run of the provider.
struct Client<'b> {
    bed: &'b Bed,
    azure: Azure,
}

fn pairs(all: &[(&str, &str)]) -> BTreeMap<String, String> {
    all.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// A set with this many machines.
fn set(name: &str, target: u32) -> Group {
    Group { target, ..Group::new(name, 8, 0.4) }
}

impl Bed {
    fn new(groups: impl IntoIterator<Item = Group>) -> Self {
        let (fleet, clock) = (Fleet::new(groups), Clock::Manual(Default::default()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self {
            arm: ArmServer::start(&fleet, clock.clone()),
            fleet,
            clock,
            runtime,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// The stand-in's `azure.json`, with these fields.
    fn config(&self, fields: &str, variables: &[(&str, &str)]) -> anyhow::Result<Config> {
        let file = self.folder.path().join("azure.json");
        std::fs::write(&file, self.arm.config().set("", fields).to_string()).unwrap();
        Ok(Config::load(Some(&file), pairs(variables))?)
    }

    fn try_start(&self, config: Config, discovery: Discovery) -> anyhow::Result<Client<'_>> {
        Ok(Client { bed: self, azure: self.runtime.block_on(Azure::start(config, discovery, self.clock.clone()))? })
    }

    fn start_with(&self, fields: &str) -> Client<'_> {
        let client = self.try_start(self.config(fields, &[]).unwrap(), tagged()).unwrap();
        client.list();
        client
    }

    fn start(&self) -> Client<'_> {
        self.start_with("")
    }

    fn pass(&self, seconds: u64) {
        self.runtime.block_on(self.clock.sleep(Duration::from_secs(seconds)));
    }

    fn inject(&self, call: Call, effect: Effect, times: u32) {
        self.arm.service().inject(call, effect, times);
    }

    fn count(&self, call: Call) -> usize {
        self.arm.service().count(call)
    }
}

fn tagged() -> Discovery {
    Discovery::new(Vec::new(), &[TAGGED.into()]).unwrap()
}

impl Client<'_> {
    fn try_list(&self) -> Result<Listing, Error> {
        self.bed.runtime.block_on(self.azure.list(&[]))
    }

    fn list(&self) -> Listing {
        self.try_list().unwrap()
    }

    fn group(&self, name: &str) -> groups::Group {
        self.list().groups.into_iter().find(|group| group.id == name).unwrap()
    }

    fn target(&self, name: &str) -> u32 {
        self.group(name).size.unwrap().target
    }

    fn states(&self, name: &str) -> Vec<State> {
        self.group(name).size.unwrap().instances.into_iter().map(|instance| instance.state).collect()
    }

    /// The names of the groups that are held.
    fn held(&self) -> String {
        self.list().groups.iter().filter(|group| group.hold.is_some()).map(|group| &group.id).join(" ")
    }

    fn grow(&self, group: &str, count: u32) -> Result<u32, Error> {
        self.grant(group, count).map(|grant| grant.count)
    }

    fn grant(&self, group: &str, count: u32) -> Result<Grant, Error> {
        self.bed.runtime.block_on(self.azure.grow(Change { group, is_allowed: &|| true }, count))
    }

    /// By their positions in the group.
    fn members(&self, group: &str, positions: &[usize]) -> Vec<Member> {
        let instances = self.group(group).size.unwrap().instances;
        positions.iter().map(|at| Member { id: instances[*at].id.clone(), ..Member::default() }).collect()
    }

    fn remove(&self, group: &str, members: &[Member]) -> Result<(), Error> {
        self.bed.runtime.block_on(self.azure.remove(Change { group, is_allowed: &|| true }, members, false))
    }
}

fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    match outcome {
        Err(Error::Refused(failure)) => failure.code,
        Err(Error::Later(..)) => "later".into(),
        Err(Error::Unknown(_)) => "unknown".into(),
        Ok(value) => format!("{value:?}"),
    }
}

//! Random clusters and timelines that use every state machine, for runs with faults.

mod demand;
mod random;
mod supply;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use random::one_in;
use serde_json::{Value, json};
use tonnage_decide::{Gates, Settings, VerticalSettings};
use tonnage_manifests::{InputError, catalog};
use tonnage_model::{CapacityType, Catalog};
use tonnage_state::Key;

use crate::scenario::Scenario;
use crate::simulation::Options;
use crate::store::{NODE_POOL, OwnerKind, named};
use crate::time::Time;
use crate::timeline::{Event, Timeline};

const SECONDS: u64 = 1800;
/// Few faults leave the checks little to excuse, and many pile up on each other.
const FAULTS: [u32; 4] = [20, 60, 150, 300];
const INSTANCE_TYPES: [&str; 6] = ["compute-4", "compute-8", "general-2", "general-4", "general-8", "memory-4"];
const REQUEST_PREFIX: &str = "request-";

/// A cluster in which every pod can get a node, and half an hour of its life.
pub struct Generated {
    pub scenario: Scenario,
    pub timeline: Timeline,
    pub options: Options,
}

/// A few small types, so that there are many nodes and plans are quick.
fn small_catalog() -> Result<Catalog, InputError> {
    let mut catalog = catalog::load("generic")?;
    catalog.types.retain(|kind| INSTANCE_TYPES.contains(&kind.name.as_str()));
    for kind in &mut catalog.types {
        kind.offers.retain(|offer| offer.capacity_type == CapacityType::OnDemand);
    }
    Ok(catalog)
}

/// The seed decides the cluster, the number of faults, and the run.
pub fn generate(seed: u64) -> Result<Generated, InputError> {
    let (mut rng, catalog) = (Rng::with_seed(!seed), Arc::new(small_catalog()?));
    let rng = &mut rng;
    let (has_pools, has_groups) = random::pick(rng, &[(true, false), (true, false), (false, true), (true, true)]);
    let mut objects = if has_pools { supply::pools(rng) } else { Vec::new() };
    let groups = if has_groups { supply::groups(rng, &catalog) } else { Vec::new() };
    if has_groups && one_in(rng, 3) {
        objects.push(supply::group_pool(rng));
    }

    let mut settings = Settings { vertical: rng.bool().then(VerticalSettings::default), ..Settings::default() };
    settings.requests.is_enabled = rng.bool();
    settings.gates = Gates { node_repair: true, static_capacity: true, capacity_buffer: true, node_overlay: false };
    // Each new leader starts these waits again, so at their defaults no node would go while faults last.
    settings.groups.scale_down_unneeded_time = Duration::from_secs(20);
    settings.groups.scale_down_delay_after_add = Duration::from_secs(20);
    settings.groups.scale_down_delay_after_failure = Duration::from_secs(20);
    settings.groups.scale_down_utilization_threshold = 0.7;
    settings.disruption.cooldown = Duration::from_mins(5);
    objects.extend(workloads(rng, &settings));

    let faults = random::pick(rng, &FAULTS);
    let mut scenario = Scenario::new(objects, groups, catalog);
    scenario.has_interruptions = true;
    let timeline = timeline(rng, &scenario);
    Ok(Generated {
        scenario,
        timeline,
        options: Options { settings, seed, faults, skips_floor: true, ..Options::default() },
    })
}

fn workloads(rng: &mut Rng, settings: &Settings) -> Vec<Value> {
    let mut objects = vec![demand::daemon_set("agent"), demand::job(rng, "batch")];
    for number in 0..rng.u32(4..8) {
        let (kind, name) = (if number < 2 { "StatefulSet" } else { "Deployment" }, format!("app-{number}"));
        objects.push(if number < 2 { demand::stateful_set(rng, &name) } else { demand::deployment(rng, &name) });
        if rng.bool() {
            objects.push(demand::pod_budget(rng, &name));
        }
        if kind == "Deployment" && one_in(rng, 10) {
            objects.push(demand::buffer(rng, &name));
        }
        if settings.vertical.is_some() && rng.bool() {
            objects.push(demand::vertical_autoscaler(rng, kind, &name));
        }
    }
    if settings.requests.is_enabled {
        for number in 0..3 {
            objects.extend(demand::consumers(rng, &format!("{REQUEST_PREFIX}{number}")));
        }
    }
    objects
}

fn timeline(rng: &mut Rng, scenario: &Scenario) -> Timeline {
    let mut events: Vec<(u64, Event)> = Vec::new();
    for (workload, described) in scenario.workloads.iter().enumerate() {
        match described.kind {
            OwnerKind::DaemonSet => {}
            OwnerKind::Job => {
                for _ in 0..rng.u32(1..8) {
                    events.push((
                        rng.u64(..SECONDS),
                        Event::Run { workload, time: Duration::from_secs(rng.u64(20..600)) },
                    ));
                }
            }
            _ if described.key.name.starts_with(REQUEST_PREFIX) => {
                events.extend(request_events(rng, workload, &described.key))
            }
            _ => {
                events.push((rng.u64(..120), Event::Replicas { workload, count: rng.u32(1..10) }));
                for _ in 0..rng.u32(1..5) {
                    let event = if one_in(rng, 5) {
                        Event::Rollout { workload }
                    } else {
                        Event::Replicas { workload, count: rng.u32(..12) }
                    };
                    events.push((rng.u64(120..SECONDS), event));
                }
            }
        }
    }
    for (key, _) in scenario.of_kind("VerticalPodAutoscaler") {
        for _ in 0..rng.u32(1..4) {
            let patch = demand::recommendation(rng);
            events.push((rng.u64(..SECONDS), Event::Patch { kind: "VerticalPodAutoscaler", key: key.clone(), patch }));
        }
    }
    for (key, pool) in scenario.of_kind(NODE_POOL) {
        let patch = |patch| Event::Patch { kind: NODE_POOL, key: named(&key.name), patch };
        if pool["spec"]["replicas"].is_number() {
            events.push((rng.u64(..SECONDS), patch(json!({"spec": {"replicas": rng.u32(..4)}}))));
        }
        // A cluster whose nodes keep expiring would never settle.
        if pool["spec"]["template"]["spec"]["expireAfter"].is_string() {
            events.push((
                rng.u64(900..SECONDS),
                patch(json!({"spec": {"template": {"spec": {"expireAfter": "Never"}}}})),
            ));
        }
        if one_in(rng, 3) {
            let drift = json!({"spec": {"template": {"metadata": {"labels": {"example.com/revision": "2"}}}}});
            events.push((rng.u64(300..SECONDS), patch(drift)));
        }
    }
    events.sort_by_key(|(second, _)| *second);
    let events = events.into_iter().map(|(second, event)| (Time::from_secs(second), event));
    Timeline { events: events.collect(), end: Time::from_secs(SECONDS) }
}

/// The request is made, most often consumed, and deleted with its consumers.
fn request_events(rng: &mut Rng, workload: usize, key: &Key) -> [(u64, Event); 4] {
    let (made, count) = (rng.u64(..SECONDS - 900), rng.u32(1..8));
    let (consumed, deleted) = (made + rng.u64(1..180), made + rng.u64(200..900));
    [
        (made, Event::Create(demand::request(rng, &key.name, count))),
        (consumed, Event::Replicas { workload, count: if one_in(rng, 4) { 0 } else { count } }),
        (deleted, Event::Replicas { workload, count: 0 }),
        (deleted, Event::Delete { kind: "ProvisioningRequest", key: key.clone() }),
    ]
}

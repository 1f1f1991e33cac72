//! What providers read: their flags and settings, Azure's answers and tags, Cluster API's annotations, and gRPC replies.

use std::time::Duration;

use tonnage_cloud::azure::{Azure, Clock, Config, Discovery};
use tonnage_cloud::cluster_api::template::template;
use tonnage_cloud::groups::{GroupProvider, Named};
use tonnage_cloud::grpc::{convert, wire};
use tonnage_cloud::simulated::Fault;
use tonnage_testbed::clouds::{ArmServer, Call, Effect, Fleet, Group};

use crate::*;

#[test]
fn flags() {
    fuzz_text(
        5000,
        &["1:20:my-set", "label:team=x,min=1,max=5", "slow-boot,zone=a,delay=3s,after=1,times=2"],
        |text| {
            let outcomes = [
                text.parse::<Named>().is_ok(),
                text.parse::<Fault>().is_ok(),
                Discovery::new(Vec::new(), &[text.into()]).is_ok(),
            ];
            outcomes.contains(&true)
        },
    );
}

#[test]
fn azure_settings_answers_and_tags() {
    let clock = Clock::Manual(Default::default());
    let (arm, file) = (
        ArmServer::start(&Fleet::new([Group::new("a", 8, 0.4)]), clock.clone()),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let load = |settings: &Value| {
        std::fs::write(&file, settings.to_string()).unwrap();
        Config::load(Some(file.path()), Default::default())
    };
    // These are only read, so a changed address is never called.
    fuzz_tree(1000, &arm.config().set("", "vmssCacheTTL: 2, vmssVmsCacheTTL: 9, vmssVmsCacheJitter: 3"), |settings| {
        load(settings).is_ok()
    });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let discovery = Discovery::new(Vec::new(), &["label:team=x".into()]).unwrap();
    let azure = runtime.block_on(Azure::start(load(&arm.config()).unwrap(), discovery, clock.clone())).unwrap();
    let tags = [
        ("label_example.com_a~2b", "c"),
        ("taint_example.com_only", "v:NoSchedule"),
        ("resources_nvidia.com_gpu", "2"),
        ("resources_memory", "9Gi"),
        ("autoscaling-options_scaledownunneededtime", "5m"),
        ("autoscaling-options_scaledownutilizationthreshold", "0.4"),
    ];
    let tags = tags.map(|(key, value)| (format!("k8s.io_cluster-autoscaler_node-template_{key}"), value));
    let mut set = yaml(
        "{name: a, location: eastus, zones: ['1'], etag: '\"1\"', sku: {name: a, capacity: 2}, \
        properties: {orchestrationMode: Uniform, virtualMachineProfile: {priority: Spot, storageProfile: {osDisk: {diskSizeGB: 64}}}}}",
    );
    set["tags"] = tags
        .into_iter()
        .chain([("team", "x"), ("min", "0"), ("max", "9")].map(|(key, value)| (key.into(), value)))
        .collect();
    let instance = yaml(
        "{id: /subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a/virtualMachines/0, instanceId: '0', \
        properties: {provisioningState: Failed, instanceView: {statuses: [{code: ProvisioningState/failed/X, message: m}, {code: PowerState/running}]}}}",
    );
    let size = yaml(
        "{name: a, resourceType: virtualMachines, family: f, capabilities: [{name: vCPUs, value: '8'}, {name: MemoryGB, value: '31.5'}, {name: GPUs, value: '1'}]}",
    );
    let usage = yaml("{name: {value: f}, currentValue: 4, limit: 100}");
    fuzz_tree(300, &json!([set, instance, size, usage]), |answers| {
        arm.service().clear_faults();
        for (at, call) in [Call::ListSets, Call::ListUniform, Call::Sizes, Call::Usages].into_iter().enumerate() {
            arm.service().inject(call, Effect::Answer(json!({"value": [answers[at]]})), 1);
        }
        runtime.block_on(clock.sleep(Duration::from_secs(90_000)));
        runtime
            .block_on(azure.list(&[]))
            .is_ok_and(|listing| listing.warnings.is_empty() && listing.groups.iter().any(|own| own.template.is_some()))
    });
}

#[test]
fn cluster_api_templates() {
    let stated = [
        ("cpu", "4"),
        ("memory", "8G"),
        ("gpu-type", "a/b"),
        ("gpu-count", "1"),
        ("labels", "a=b,c=d"),
        ("taints", "k=v:NoSchedule"),
        ("csi-driver", "d=3"),
    ];
    let annotations: Value = stated
        .map(|(key, value)| (format!("capacity.cluster-autoscaler.kubernetes.io/{key}"), value))
        .into_iter()
        .collect();
    let example = json!({"metadata": {"annotations": annotations}, "status": {"capacity": {"cpu": 2}},
        "spec": {"template": {"spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}}}});
    fuzz_tree(3000, &example, |object| {
        let mut faults = Vec::new();
        let found = serde_json::from_value(object.clone())
            .ok()
            .and_then(|object| template(&object, &object, "amd64", &mut faults));
        found.is_some() && faults.is_empty()
    });
}

#[test]
fn grpc_templates() {
    let example = json!({"labels": {"a/b": "c"}, "taint": {"key": "k", "value": "v", "effect": "NoSchedule"},
        "capacity": {"cpu": "4", "memory": "8Gi", "a/gpu": "1"}, "allocatable": {"cpu": "3900m", "memory": "7Gi"}});
    fuzz_tree(3000, &example, |node| {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let map = |field| node.get(field).and_then(Value::as_object).into_iter().flatten();
        let [capacity, allocatable] = ["capacity", "allocatable"]
            .map(|field| map(field).map(|(name, amount)| (name.clone(), wire::Text { text: word(amount) })).collect());
        let labels = map("labels").map(|(key, value)| (key.clone(), word(value))).collect();
        let [key, value, effect] = ["key", "value", "effect"].map(|field| word(&node["taint"][field]));
        let node = wire::KubeNode {
            metadata: Some(wire::Metadata { labels, ..Default::default() }),
            spec: Some(wire::NodeSpec { taints: vec![wire::Taint { key, value, effect }], ..Default::default() }),
            status: Some(wire::NodeStatus { capacity, allocatable }),
        };
        convert::template(&node).is_ok()
    });
}

#[test]
fn grpc_options() {
    let (shares, counts) = ([0.0, 0.5, 1.0, -0.1, 50.0, f64::INFINITY, f64::NAN], [i64::MIN, -1, 0, 600, i64::MAX]);
    for (([threshold, gpu_threshold], seconds), nanos) in shares
        .into_iter()
        .flat_map(|share| [[share, 0.5], [0.5, share]])
        .cartesian_product(counts)
        .cartesian_product([i32::MIN, 0, i32::MAX])
    {
        let (provision, old_unneeded) = (Some(wire::Seconds { seconds, nanos }), Some(wire::Nanos { nanos: seconds }));
        let given = wire::Options { threshold, gpu_threshold, provision, old_unneeded, ..Default::default() };
        // Any other threshold would make a full node count as unneeded, or is a mistake.
        let is_valid = [threshold, gpu_threshold].iter().all(|share| shares[..3].contains(share));
        match convert::overrides(given) {
            Ok(options) => assert!(is_valid && options.provision_time != Some(Duration::ZERO)),
            Err(error) => assert!(!is_valid && error.to_string().contains("UtilizationThreshold"), "{error}"),
        }
    }
}

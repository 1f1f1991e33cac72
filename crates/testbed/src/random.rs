//! Small clusters whose pods have random rules. One seed always gives one cluster.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::manifests::{Manifest, daemon_set, deployment, node, object, pod, pool};

pub const CATALOG: &str = "\
name,zones,price:on-demand,allocatable:cpu,allocatable:memory,allocatable:pods,attach-limit:disks,label:cores
small,a b c,0.11,2,4Gi,6,2,2
medium,a b c,0.2,4,16Gi,10,2,4
large,a b,0.37,8,16Gi,16,2,8
";
pub const NAMESPACES: [&str; 2] = ["default", "other"];
const ZONE: &str = "topology.kubernetes.io/zone";
const KEYS: [&str; 5] = [ZONE, ZONE, "kubernetes.io/hostname", "kubernetes.io/hostname", "rack"];
const APPS: [&str; 4] = ["w0", "w1", "w2", "w3"];
const VOLUME_ZONES: [&str; 4] = ["a", "a", "a, b", "c"];

/// The namespaces and bound volumes that every random cluster has.
pub fn fixtures() -> Vec<Value> {
    let mut objects = vec![object("v1", "Namespace", NAMESPACES[1], "").set("metadata.labels", "tier: other")];
    for (index, zones) in VOLUME_ZONES.iter().enumerate() {
        let (name, common) = (format!("disk-{index}"), "accessModes: [ReadWriteMany], storageClassName: ''");
        let term = format!("{{matchExpressions: [{{key: {ZONE}, operator: In, values: [{zones}]}}]}}");
        let source = format!(
            "csi: {{driver: disks, volumeHandle: {name}}}, nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}"
        );
        objects.push(
            object("v1", "PersistentVolume", &name, "").with(common).with(&source).with("capacity: {storage: 1Gi}"),
        );
        let request = format!("volumeName: {name}, resources: {{requests: {{storage: 1Gi}}}}");
        objects.push(object("v1", "PersistentVolumeClaim", &name, "").with(common).with(&request));
    }
    objects
}

/// The CSINode that gives a node the catalog's attach limit.
pub fn attach_limit(node: &str) -> Value {
    object("storage.k8s.io/v1", "CSINode", node, "")
        .with("drivers: [{name: disks, nodeID: id, allocatable: {count: 2}}]")
}

struct Dice(Rng);

impl Dice {
    fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())]
    }

    fn some(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.0.usize(1..=most)).map(|_| make(self)).collect()
    }

    fn expression(&mut self) -> Value {
        let (key, operator, values): (_, _, &[&str]) = self.pick(&[
            (ZONE, "In", &["a", "b"][..]),
            (ZONE, "In", &["c"]),
            ("failure-domain.beta.kubernetes.io/zone", "NotIn", &["a"]),
            ("cores", "Gt", &["2"]),
            ("cores", "Lt", &["8"]),
            ("rack", "Exists", &[]),
            ("rack", "DoesNotExist", &[]),
            ("rack", "NotIn", &["r1"]),
        ]);
        json!({"key": key, "operator": operator, "values": values})
    }

    fn selector(&mut self, workload: &str) -> Value {
        match self.0.u8(..10) {
            0..5 => json!({"matchLabels": {"app": workload}}),
            5..7 => json!({"matchLabels": {"app": self.pick(&APPS)}}),
            7 => {
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [workload, self.pick(&APPS)]}]})
            }
            _ => json!({"matchLabels": {"team": self.pick(&["red", "blue"])}}),
        }
    }

    fn term(&mut self, workload: &str) -> Value {
        let term = json!({"topologyKey": self.pick(&KEYS), "labelSelector": self.selector(workload)});
        let scopes = [
            "",
            "",
            "",
            "namespaceSelector: {}",
            "namespaces: [other]",
            "namespaceSelector: {matchLabels: {tier: other}}",
        ];
        term.set("", self.pick(&scopes))
    }

    fn spread(&mut self, workload: &str, key: &str) -> Value {
        let rule = json!({"topologyKey": key, "labelSelector": self.selector(workload), "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule"});
        let twists = [
            "minDomains: 4",
            "minDomains: 2",
            "nodeAffinityPolicy: Ignore",
            "nodeTaintsPolicy: Honor",
            "whenUnsatisfiable: ScheduleAnyway",
        ];
        rule.set("", if self.chance(50) { self.pick(&twists) } else { "" })
    }

    fn rules(&mut self, spec: &mut Value, workload: &str, is_in_default_namespace: bool) {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
        if self.chance(25) {
            let terms = self.some(2, |dice| json!({"matchExpressions": dice.some(2, Self::expression)}));
            spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] = terms;
        }
        if self.chance(15) {
            let preference = json!({"weight": 5, "preference": {"matchExpressions": [self.expression()]}});
            spec["affinity"]["nodeAffinity"][PREFERRED] = json!([preference]);
        }
        for (kind, percent) in [("podAffinity", 18), ("podAntiAffinity", 28)] {
            if self.chance(percent) {
                spec["affinity"][kind][REQUIRED] = self.some(2, |dice| dice.term(workload));
            }
            if self.chance(10) {
                spec["affinity"][kind][PREFERRED] =
                    json!([{"weight": self.0.u8(1..=100), "podAffinityTerm": self.term(workload)}]);
            }
        }
        let keys = [(ZONE, 30), (KEYS[2], 15), ("rack", 6)].map(|(key, percent)| self.chance(percent).then_some(key));
        spec["topologySpreadConstraints"] = keys.into_iter().flatten().map(|key| self.spread(workload, key)).collect();
        if self.chance(50) {
            spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
        }
        if self.chance(12) {
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": self.pick(&[80, 81])}]);
        }
        if self.chance(20) {
            let policy = self.pick(&[Some("Always"), None]);
            let resources = json!({"requests": {"cpu": self.pick(&["200m", "1"])}});
            spec["initContainers"] =
                json!([{"name": "init", "image": "pause", "restartPolicy": policy, "resources": resources}]);
        }
        if is_in_default_namespace && self.chance(20) {
            let claim = json!({"claimName": format!("disk-{}", self.0.usize(..VOLUME_ZONES.len()))});
            spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": claim}]);
        }
    }

    fn workload(&mut self, name: &str, replicas: u32) -> Value {
        let cpu = self.pick(&["100m", "250m", "500m", "500m", "1", "1", "1500m", "3", "9"]);
        let requests = format!("cpu: {cpu}, memory: {}", self.pick(&["128Mi", "1Gi", "1Gi", "3Gi", "6Gi"]));
        let namespace = NAMESPACES[usize::from(self.chance(15))];
        let mut workload = deployment(name, replicas, &requests).set("metadata", &format!("namespace: {namespace}"));
        workload["spec"]["template"]["metadata"]["labels"]["team"] = self.pick(&["red", "blue"]).into();
        self.rules(&mut workload["spec"]["template"]["spec"], name, namespace == NAMESPACES[0]);
        workload
    }

    fn pool(&mut self, name: &str, has_limits: bool) -> Value {
        let zones = |names| format!("{{key: {ZONE}, operator: In, values: [{names}]}}");
        let racks = "{key: rack, operator: In, values: [r1, r2]}";
        let requirements =
            [self.chance(25).then(|| zones(self.pick(&["a", "a, b"]))), self.chance(50).then(|| racks.into())];
        let requirements = requirements.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let mut pool = pool(name).with(&format!("requirements: [{requirements}]"));
        if self.chance(25) {
            pool = pool.with(&format!(
                "taints: [{{key: dedicated, effect: {}}}]",
                self.pick(&["NoSchedule", "PreferNoSchedule"])
            ));
        }
        if has_limits {
            pool = pool.set("spec.limits", self.pick(&["", "cpu: 6", "cpu: 14", "nodes: 2", "nodes: 4, memory: 40Gi"]));
            let variety = json!({"key": "cores", "operator": "Exists", "minValues": 2});
            if let Some(all) = pool["spec"]["template"]["spec"]["requirements"].as_array_mut()
                && self.chance(20)
            {
                all.push(variety);
            }
        }
        pool.set("spec", self.pick(&["", "", "weight: 10"]))
    }
}

/// Pools, nodes with their pods, DaemonSets and Deployments. `prefix` starts the name of each node and running pod.
pub fn cluster(seed: u64, prefix: &str, has_limits: bool) -> Vec<Value> {
    let mut dice = Dice(Rng::with_seed(seed));
    let mut objects: Vec<_> = (0..dice.0.u8(1..=2)).map(|n| dice.pool(&format!("pool-{n}"), has_limits)).collect();
    for index in 0..dice.pick(&[0, 0, 1, 3]) {
        let (name, zone) = (format!("{prefix}old-{index}"), dice.pick(&["a", "b", "c"]));
        let labels = format!(
            "{ZONE}: {zone}, failure-domain.beta.kubernetes.io/zone: {zone}, cores: '4', {}",
            dice.pick(&["", "rack: r1"])
        );
        objects.extend([node(&name, 4, &labels), attach_limit(&name)]);
        let app = dice.pick(&APPS);
        let mut resident =
            pod(&name, "cpu: 1").set("metadata.labels", &format!("app: {app}")).with(&format!("nodeName: {name}"));
        if dice.chance(30) {
            resident["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([dice.term(app)]);
        }
        objects.push(resident);
    }
    if dice.chance(50) {
        let scope = dice.pick(&["", "tolerations: [{key: dedicated, operator: Exists}]", "nodeSelector: {cores: '2'}"]);
        objects.push(daemon_set(&format!("{prefix}agent"), "cpu: 300m").with(scope));
    }
    for name in &APPS[..dice.0.usize(2..=APPS.len())] {
        let replicas = dice.0.u32(1..=7);
        objects.push(dice.workload(name, replicas));
    }
    objects
}

//! A kubelet's admission of a pod that is bound to its node. It judges the packer's work, so it shares no logic with it.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use tonnage_api::objects::{Node, Taint, annotation, label};
use tonnage_model::{Name, Resources, keys};

use crate::pod::Pod;

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const MIRROR: &str = "kubernetes.io/config.mirror";
const ANY_ADDRESS: &str = "0.0.0.0";

/// What admission reads of a Node.
#[derive(PartialEq)]
pub struct NodeInfo {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    allocatable: Resources,
}

/// What admission reads of a pod that the node already has.
pub struct ActivePod {
    requests: Resources,
    ports: Vec<HostPort>,
    priority: i32,
    is_critical: bool,
    /// 0 for BestEffort, 1 for Burstable and 2 for Guaranteed.
    qos_rank: usize,
}

struct HostPort {
    address: String,
    protocol: String,
    number: i32,
}

/// The `reason` and `message` of a Failed pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub message: String,
}

impl Failure {
    fn rejected(reason: &str, cause: &str) -> Self {
        Self { reason: reason.into(), message: format!("Pod was rejected: {cause}") }
    }

    pub fn preempted() -> Self {
        Self { reason: "Preempting".into(), message: "A critical pod needed its room".into() }
    }
}

impl NodeInfo {
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.name_any(),
            labels: node.labels().clone(),
            // The other effects are the scheduler's business.
            taints: node.spec.taints.iter().filter(|taint| taint.effect == "NoExecute").cloned().collect(),
            allocatable: tonnage_state::convert::resources("", &node.status.allocatable).unwrap_or_default(),
        }
    }
}

impl ActivePod {
    pub fn of(pod: &Pod) -> Self {
        let lasting = pod
            .spec
            .containers
            .iter()
            .chain(pod.spec.init_containers.iter().filter(|container| container.is_sidecar()));
        let host_port = |port: &v1::ContainerPort| {
            Some(HostPort {
                number: port.host_port.filter(|number| *number > 0)?,
                address: port.host_ip.clone().filter(|address| !address.is_empty()).unwrap_or(ANY_ADDRESS.into()),
                protocol: port.protocol.clone().unwrap_or("TCP".into()),
            })
        };
        Self {
            requests: pod.requests(),
            ports: lasting.flat_map(|container| &container.ports).filter_map(host_port).collect(),
            priority: pod.spec.priority,
            is_critical: is_static(pod) || pod.spec.priority >= CRITICAL_PRIORITY,
            qos_rank: match pod.status.qos_class.as_str() {
                "BestEffort" => 0,
                "Guaranteed" => 2,
                _ => 1,
            },
        }
    }
}

impl HostPort {
    fn conflicts_with(&self, other: &Self) -> bool {
        let shares_address =
            self.address == other.address || self.address == ANY_ADDRESS || other.address == ANY_ADDRESS;
        self.number == other.number && self.protocol == other.protocol && shares_address
    }
}

fn is_static(pod: &Pod) -> bool {
    annotation(&pod.metadata, MIRROR).is_some()
}

fn meets(requirement: &v1::NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers().is_some_and(|(number, bound)| number < bound),
        _ => false,
    }
}

fn selects(pod: &Pod, node: &NodeInfo) -> bool {
    let matches = |term: &v1::NodeSelectorTerm| {
        let on_labels = term
            .match_expressions
            .iter()
            .flatten()
            .map(|expression| meets(expression, node.labels.get(&expression.key)));
        let on_name = term.match_fields.iter().flatten().map(|field| meets(field, Some(&node.name)));
        // An empty term matches no node.
        on_labels.chain(on_name).reduce(|all, one| all && one).unwrap_or(false)
    };
    let required = &pod.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
    pod.spec.node_selector.iter().all(|(key, value)| node.labels.get(key.as_str()).is_some_and(|found| found == value))
        && required.as_ref().is_none_or(|required| required.node_selector_terms.iter().any(matches))
}

fn tolerates(toleration: &v1::Toleration, taint: &Taint) -> bool {
    let allows =
        |stated: &Option<String>, of_taint: &str| stated.as_ref().is_none_or(|it| it.is_empty() || it == of_taint);
    allows(&toleration.effect, &taint.effect)
        && allows(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value)
}

fn wrong_os(pod: &Pod, node: &NodeInfo) -> Option<Failure> {
    let os = node.labels.get(keys::OS).map_or("linux", String::as_str);
    let reason = if label(&pod.metadata, keys::OS).is_some_and(|wanted| wanted != os) {
        "PodOSSelectorNodeLabelDoesNotMatch"
    } else {
        pod.spec.os.as_ref().filter(|wanted| wanted.name != os).map(|_| "PodOSNotSupported")?
    };
    Some(Failure::rejected(reason, &format!("the node runs {os}")))
}

/// The first of the rules that are not about resources.
fn broken_rule(pod: &Pod, incoming: &ActivePod, node: &NodeInfo, others: &[&ActivePod]) -> Option<Failure> {
    if !selects(pod, node) {
        return Some(Failure::rejected("NodeAffinity", "the node does not match its selector or affinity"));
    }
    let is_taken = |port: &&HostPort| others.iter().flat_map(|other| &other.ports).any(|it| it.conflicts_with(port));
    if let Some(port) = incoming.ports.iter().find(is_taken) {
        return Some(Failure::rejected("NodePorts", &format!("host port {} is taken", port.number)));
    }
    let is_tolerated = |taint: &Taint| is_static(pod) || pod.spec.tolerations.iter().any(|it| tolerates(it, taint));
    let taint = node.taints.iter().find(|taint| !is_tolerated(taint))?;
    Some(Failure::rejected("TaintToleration", &format!("it does not tolerate the taint {}", taint.key)))
}

/// How much is missing of each resource, in the order in which a kubelet looks at them.
fn shortages(incoming: &ActivePod, node: &NodeInfo, others: &[&ActivePod]) -> Vec<(Name, i64)> {
    const FIRST: [&str; 4] = [keys::PODS, keys::CPU, keys::MEMORY, keys::EPHEMERAL_STORAGE];
    // An extended resource that the node does not list may belong to the cluster, or come from a device claim.
    let is_checked = |name: &str| !name.contains('/') || node.allocatable.stated(name).is_some();
    let missing = |(name, asked): (&Name, i64)| {
        let needed = others.iter().fold(asked, |sum, other| sum.saturating_add(other.requests.get(name)));
        (name.clone(), needed - node.allocatable.get(name))
    };
    (incoming.requests.iter().filter(|(name, asked)| *asked > 0 && is_checked(name)).map(missing))
        .filter(|(_, missing)| *missing > 0)
        .sorted_by_key(|(name, _)| FIRST.iter().position(|first| name == first).unwrap_or(FIRST.len()))
        .collect()
}

/// The fewest Guaranteed pods that free enough, then the fewest Burstable ones, then the fewest BestEffort ones.
fn victims(incoming: &ActivePod, shortages: &[(Name, i64)], others: &[&ActivePod]) -> Option<Vec<usize>> {
    let may_go = |at: &usize| !others[*at].is_critical || others[*at].priority < incoming.priority;
    let candidates = (0..others.len()).filter(may_go).collect_vec();
    let missing_without = |gone: &[usize]| {
        let left = |(name, missing): &(Name, i64)| {
            gone.iter().fold(*missing, |left, at| (left - others[*at].requests.get(name)).max(0))
        };
        shortages.iter().map(left).collect_vec()
    };
    let mut chosen = Vec::new();
    for rank in [2, 1, 0] {
        let lower = candidates.iter().copied().filter(|at| others[*at].qos_rank < rank).collect_vec();
        loop {
            let gone = [&lower[..], &chosen].concat();
            let missing = missing_without(&gone);
            if missing.iter().all(|amount| *amount == 0) {
                break;
            }
            // The pod that leaves the least missing, and the smallest of those.
            let cost = |at: usize| {
                let share = |((name, _), missing): (&(Name, i64), &i64)| {
                    ((missing - others[at].requests.get(name)).max(0) as f64 / (*missing).max(1) as f64).powi(2)
                };
                let left: f64 = shortages.iter().zip(&missing).map(share).sum();
                (left.to_bits(), [keys::MEMORY, keys::CPU].map(|name| others[at].requests.get(name)))
            };
            let open = candidates.iter().copied().filter(|at| others[*at].qos_rank == rank && !chosen.contains(at));
            chosen.push(open.min_by_key(|at| cost(*at))?);
        }
    }
    Some(chosen)
}

/// `others` are the node's pods that have not ended, terminating ones too. Returns those that must be preempted.
pub fn admit(pod: &Pod, node: &NodeInfo, others: &[&ActivePod]) -> Result<Vec<usize>, Failure> {
    if let Some(failure) = wrong_os(pod, node) {
        return Err(failure);
    }
    let incoming = ActivePod::of(pod);
    let shortages = shortages(&incoming, node, others);
    if let Some((name, missing)) = shortages.first().filter(|_| !incoming.is_critical) {
        let cause = format!("the node is short of {}", Resources::describe(name, *missing));
        return Err(Failure::rejected(&format!("OutOf{name}"), &cause));
    }
    if let Some(failure) = broken_rule(pod, &incoming, node, others) {
        return Err(failure);
    }
    victims(&incoming, &shortages, others)
        .ok_or_else(|| Failure::rejected("UnexpectedAdmissionError", "no preemption would make room for it"))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn pod(requests: Value, mut spec: Value) -> Pod {
        spec["containers"] =
            json!([{"resources": {"requests": requests}, "ports": spec.get("ports").unwrap_or(&json!([]))}]);
        Pod::deserialize(json!({"spec": spec})).unwrap()
    }

    fn cpu(cores: u32) -> Pod {
        pod(json!({"cpu": cores}), json!({}))
    }

    fn outcome_with(taints: Value, pod: &Pod, others: &[Pod]) -> Result<Vec<usize>, String> {
        let node = json!({"metadata": {"name": "a", "labels": {"size": "8"}}, "spec": {"taints": taints},
            "status": {"allocatable": {"cpu": 8, "memory": "8Gi", "pods": 4, "example.com/gpu": 1, "example.com/dead": 0}}});
        let others = others.iter().map(ActivePod::of).collect_vec();
        let node = NodeInfo::of(&Node::deserialize(node).unwrap());
        admit(pod, &node, &others.iter().collect_vec()).map_err(|failure| failure.reason)
    }

    fn outcome(pod: &Pod, others: &[Pod]) -> Result<Vec<usize>, String> {
        outcome_with(json!([]), pod, others)
    }

    fn reason(pod: &Pod, others: &[Pod]) -> String {
        outcome(pod, others).err().unwrap_or_default()
    }

    #[test]
    fn a_pod_is_rejected_for_the_first_resource_that_is_short() {
        for (requests, expected) in [
            (json!({"cpu": 2, "memory": "8Gi", "example.com/gpu": 1}), ""),
            (json!({"cpu": "2001m", "memory": "9Gi"}), "OutOfcpu"),
            (json!({"memory": "9Gi", "example.com/gpu": 2}), "OutOfmemory"),
            (json!({"ephemeral-storage": 1}), "OutOfephemeral-storage"),
            (json!({"hugepages-2Mi": "2Mi"}), "OutOfhugepages-2Mi"),
            (json!({"example.com/gpu": 2}), "OutOfexample.com/gpu"),
            (json!({"example.com/dead": 1}), "OutOfexample.com/dead"),
            (json!({"example.com/unlisted": 1}), ""),
        ] {
            assert_eq!(reason(&pod(requests.clone(), json!({})), &[cpu(6)]), expected, "{requests}");
        }
        assert_eq!(reason(&cpu(9), &[0; 4].map(cpu)), "OutOfpods");
        assert_eq!(reason(&cpu(0), &[cpu(9)]), "");
    }

    #[test]
    fn a_pod_is_rejected_by_a_node_that_it_does_not_select() {
        let terms = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
        let size = |operator: &str, value: &str| json!({"matchExpressions": [{"key": "size", "operator": operator, "values": [value]}]});
        let named = |name: &str| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        for (spec, expected) in [
            (json!({"nodeSelector": {"size": "8"}}), ""),
            (json!({"nodeSelector": {"size": "4"}}), "NodeAffinity"),
            (terms(json!([size("Lt", "8"), size("Gt", "7")])), ""),
            (terms(json!([size("NotIn", "8"), {}, named("b")])), "NodeAffinity"),
            (terms(json!([named("a")])), ""),
            (json!({"os": {"name": "windows"}}), "PodOSNotSupported"),
        ] {
            assert_eq!(reason(&pod(json!({}), spec.clone()), &[]), expected, "{spec}");
        }
    }

    #[test]
    fn a_host_port_is_taken_for_its_protocol_and_address() {
        let on = |address: &str, protocol: &str| {
            pod(
                json!({}),
                json!({"ports": [{"containerPort": 1, "hostPort": 80, "hostIP": address, "protocol": protocol}]}),
            )
        };
        let pods = [on("", "TCP"), on("10.0.0.1", "TCP"), on("10.0.0.2", "TCP"), on("", "UDP")];
        assert_eq!(pods.map(|pod| reason(&pod, &[on("10.0.0.1", "TCP")])), ["NodePorts", "NodePorts", "", ""]);
    }

    #[test]
    fn only_a_no_execute_taint_rejects() {
        let is_admitted = |effect: &str, tolerations: Value| {
            let taints = json!([{"key": "k", "value": "v", "effect": effect}]);
            outcome_with(taints, &pod(json!({}), json!({"tolerations": tolerations})), &[]).is_ok()
        };
        assert!(is_admitted("NoSchedule", json!([])) && !is_admitted("NoExecute", json!([{"key": "k", "value": "w"}])));
        assert!(is_admitted("NoExecute", json!([{"key": "k", "value": "v"}])));
        assert!(is_admitted("NoExecute", json!([{"operator": "Exists"}])));
    }

    #[test]
    fn a_critical_pod_preempts_as_little_as_it_can() {
        let critical =
            |cores: u32, above: i32| pod(json!({"cpu": cores}), json!({"priority": CRITICAL_PRIORITY + above}));
        let mut guaranteed = cpu(4);
        guaranteed.status.qos_class = "Guaranteed".into();
        let full = [guaranteed, cpu(3), cpu(1)];
        let preempted = [1, 2, 4, 5].map(|cores| outcome(&critical(cores, 0), &full).unwrap());
        assert_eq!(preempted, [vec![2], vec![1], vec![1, 2], vec![0, 2]]);
        assert_eq!(reason(&critical(1, 0), &[critical(8, 0)]), "UnexpectedAdmissionError");
        assert_eq!(outcome(&critical(1, 1000), &[critical(8, 0)]), Ok(vec![0]));
        assert_eq!(reason(&pod(json!({"cpu": 1}), json!({"priority": CRITICAL_PRIORITY - 1})), &full), "OutOfcpu");
        let elsewhere = json!({"priority": CRITICAL_PRIORITY, "nodeSelector": {"size": "4"}});
        assert_eq!(reason(&pod(json!({"cpu": 1}), elsewhere), &full), "NodeAffinity");
    }
}

//! Random scaling, drift, faults and a crash, with every rule checked throughout. `TONNAGE_TEST_ROUNDS` does more.

use std::collections::BTreeSet;

use crate::*;

const BUDGET: usize = 2;
/// The replicas of the Deployment that has a disruption budget of one.
const CAREFUL: usize = 4;
const FAULTS: [&str; 8] = [
    "--simulate=stock-out,type=medium,zone=a",
    "--simulate=launch-error,times=3",
    "--simulate=slow-boot,type=small,delay=4s,times=3",
    "--simulate=failed-boot,zone=b,times=1",
    "--simulate=never-ready,type=small,zone=c,times=1",
    "--registration-timeout=10s",
    "--initialization-timeout=10s",
    "--consolidation-cooldown=0s",
];

struct Witness<'p> {
    plane: &'p ControlPlane,
    protected: Vec<String>,
    ever_disrupted: BTreeSet<String>,
}

impl Witness<'_> {
    /// Checks the rules, and returns whether every pod runs and nothing is leaving.
    fn look(&mut self) -> bool {
        let (nodes, pods) = (self.plane.list("Node"), self.plane.list("Pod"));
        let leaving =
            nodes.iter().filter(|node| is_disrupted(node) && label(node, "karpenter.sh/initialized") == "true");
        let leaving = leaving.map(|node| name(node).to_owned()).collect_vec();
        assert!(leaving.len() <= BUDGET, "{leaving:?}");
        self.ever_disrupted.extend(leaving.iter().cloned());
        let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        let running =
            |app: &str| names(&pods.iter().filter(runs).filter(|pod| label(pod, "app") == app).cloned().collect_vec());
        assert!(running("careful").len() + 1 >= CAREFUL);
        assert_eq!(running("protected"), self.protected);
        leaving.is_empty() && pods.iter().all(|pod| runs(&pod))
    }

    fn until(&mut self, what: &str, mut holds: impl FnMut(bool, &BTreeSet<String>) -> bool) {
        self.plane.wait_until(what, || holds(self.look(), &self.ever_disrupted));
    }
}

#[test]
fn no_budget_is_exceeded_no_protected_pod_evicted_and_no_machine_leaked() {
    let mut plane = cluster(&[
        pool("p").set("spec.disruption", &format!("budgets: [{{nodes: '{BUDGET}'}}]")),
        deployment("careful", CAREFUL as u32, "cpu: 1").with(&spread("careful", ZONE, "")),
        pod_budget("careful", "maxUnavailable: 1"),
        deployment("protected", 1, "cpu: 1").set("spec.template.metadata", PROTECTED),
        deployment("small", 6, "cpu: 500m"),
        deployment("big", 3, "cpu: 3"),
    ]);
    // A node whose move has failed rests for a minute, and then for two.
    plane.patience *= 3;
    let mut tonnage = start(&plane, &FAULTS);
    plane.running("", CAREFUL + 10);
    let mut witness = Witness {
        plane: &plane,
        protected: names(&plane.running("app=protected", 1)),
        ever_disrupted: BTreeSet::new(),
    };
    let rounds = std::env::var("TONNAGE_TEST_ROUNDS").map_or(3, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(rounds);
    for round in 0..rounds {
        for (workload, most) in [("small", 20), ("big", 6)] {
            plane.patch(&format!("Deployment/{workload}"), &format!("spec: {{replicas: {}}}", random.u32(1..=most)));
        }
        let before = witness.ever_disrupted.len();
        if round % 3 == 0 {
            plane.patch("NodePool/p", &format!("spec: {{template: {{metadata: {{labels: {{revision: r{round}}}}}}}}}"));
            witness.until("a move to begin", |_, disrupted| disrupted.len() > before);
        }
        if round % 3 == 1 {
            drop(tonnage);
            tonnage = Autoscaler::spawn(&plane, BINARY.as_ref(), &[&["--catalog", CATALOG], &FAULTS[..]].concat());
            witness.until("a new leader", |_, _| !tonnage.logged("acting as the leader").is_empty());
        }
        witness.until("a calm moment", |is_calm, _| is_calm);
    }

    // In the end only the protected pod's node is drifted, and each machine has its claim, its node and some pod.
    witness.until("the cluster to settle", |is_calm, _| {
        let (claims, nodes, pods) = (plane.list("NodeClaim"), plane.list("Node"), plane.list("Pod"));
        let used = pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).sorted().dedup().collect_vec();
        let drifted = claims.iter().filter(|claim| claim["status"].to_string().contains("NodePoolDrifted")).count();
        is_calm
            && drifted == 1
            && names(&claims) == used
            && names(&nodes) == used
            && nodes.iter().all(|node| taints(node).is_empty())
    });
}

//! Each check fails when a careless autoscaler, which the test plays, breaks its rule.

use tonnage_api::marks;

use super::*;
use crate::cloud::Origin;
use crate::store::{NODE_CLAIM, Part, named};

fn pool(spec: &str) -> Value {
    merged(
        yaml(
            "{kind: NodePool, metadata: {name: p}, spec: {template: {spec: {nodeClassRef: {kind: KWOKNodeClass, name: c}}}}}",
        ),
        spec,
    )
}

impl Cluster {
    fn write_claim(&mut self, name: &str) {
        let claim =
            json!({"metadata": {"name": name, "finalizers": [marks::FINALIZER], "labels": {keys::NODE_POOL: "p"}}});
        let store = &mut self.world.store;
        store.objects.create(&mut store.log, NODE_CLAIM, claim).unwrap();
        self.propagate(Author::Leader);
    }

    fn launch(&mut self, claim: &str) {
        let mut spec = machine("a", 4);
        spec.labels.insert(keys::NODE_POOL, "p");
        let origin = Origin::Claim { name: claim.into(), supplier: 0 };
        self.world.cloud.machines.launch(origin, spec, Duration::ZERO).unwrap();
        self.propagate(Author::Leader);
    }

    fn with_claims(claims: &[&str], objects: &[Value]) -> Self {
        let mut cluster = Self::new(&[], objects);
        for claim in claims {
            cluster.write_claim(claim);
            cluster.launch(claim);
        }
        cluster.run(120);
        cluster
    }

    fn disrupt(&mut self, claim: &str) {
        let (store, key) = (&mut self.world.store, &named(claim));
        let chosen = yaml("status: {conditions: [{type: DisruptionReason, status: 'True', reason: Underutilized}]}");
        store.objects.patch(&mut store.log, NODE_CLAIM, key, &chosen, Part::Status).unwrap();
        store.objects.delete(&mut store.log, NODE_CLAIM, key, None).unwrap();
        self.propagate(Author::Leader);
    }

    fn delete_pod(&mut self, app: &str, author: Author) {
        let (pod, store) = (self.pods(app).into_iter().find(|pod| pod.is_serving()).unwrap(), &mut self.world.store);
        store.pods.delete(&mut store.log, pod.id, None);
        self.propagate(author);
    }

    fn protect(&mut self, app: &str) {
        let pod = self.pods(app)[0].id;
        self.world.store.patch_pod(pod, &json!({"annotations": {marks::DO_NOT_DISRUPT: "true"}})).unwrap();
        self.propagate(Author::Cluster);
    }
}

#[test]
fn a_launch_needs_its_claim_and_a_repeated_one_adds_no_machine() {
    let mut cluster = Cluster::with_claims(&["a"], &[]);
    cluster.launch("a");
    assert_eq!((cluster.broken_rules(), cluster.world.cloud.machines.all().count()), (vec![], 1));
    cluster.launch("b");
    assert_eq!(cluster.broken_rules(), [Rule::LaunchWithoutClaim]);
}

#[test]
fn only_a_replacement_may_pass_the_limit() {
    let mut cluster = Cluster::with_claims(&["a", "b"], &[pool("spec: {limits: {cpu: 8}}")]);
    cluster.disrupt("a");
    for (claim, broken) in [("c", vec![]), ("d", vec![Rule::PoolLimit])] {
        cluster.write_claim(claim);
        cluster.launch(claim);
        assert_eq!(cluster.broken_rules(), broken);
    }
}

#[test]
fn one_drain_too_many_breaks_the_budget() {
    let mut cluster = Cluster::with_claims(
        &["a", "b", "c"],
        &[pool("spec: {disruption: {budgets: [{nodes: 50%}, {nodes: '0', reasons: [Drifted]}]}}")],
    );
    for (claim, broken) in [("a", vec![]), ("b", vec![]), ("c", vec![Rule::DisruptionBudget])] {
        cluster.disrupt(claim);
        assert_eq!(cluster.broken_rules(), broken);
    }
}

#[test]
fn deleting_past_a_pod_disruption_budget_is_caught() {
    let mut cluster =
        Cluster::with_claims(&["a"], &[deployment("web", 3, "1", ""), pod_budget("web", "minAvailable: 2")]);
    for broken in [vec![], vec![Rule::PodDisruptionBudget]] {
        cluster.delete_pod("web", Author::Leader);
        assert_eq!(cluster.broken_rules(), broken);
    }
}

#[test]
fn a_protection_counts_once_the_autoscaler_can_have_seen_it() {
    let broken_after = |seconds, late_watch, act: fn(&mut Cluster)| {
        let mut cluster = Cluster::with_claims(&["a"], &[pool("{}"), deployment("web", 1, "1", "")]);
        let now = cluster.world.now();
        cluster.checks.delays.add(now, now + Duration::from_secs(late_watch));
        cluster.protect("web");
        cluster.run(seconds);
        act(&mut cluster);
        cluster.broken_rules()
    };
    for act in [
        |cluster: &mut Cluster| cluster.delete_pod("web", Author::Leader),
        |cluster: &mut Cluster| cluster.disrupt("a"),
    ] {
        assert_eq!(broken_after(0, 0, act), []);
        assert_eq!(broken_after(20, 30, act), []);
        assert_eq!(broken_after(20, 0, act), [Rule::Protected]);
    }
}

#[test]
fn a_machine_must_be_drained_before_it_ends_and_must_end_before_its_claim() {
    let mut cluster = Cluster::with_claims(&["a"], &[deployment("web", 1, "1", "")]);
    cluster.world.cloud.machines.terminate(&node(1));
    cluster.propagate(Author::Leader);
    assert_eq!(cluster.broken_rules(), [Rule::NotDrained]);

    let mut cluster = Cluster::with_claims(&["a"], &[]);
    let store = &mut cluster.world.store;
    store
        .objects
        .patch(&mut store.log, NODE_CLAIM, &named("a"), &yaml("metadata: {finalizers: []}"), Part::All)
        .unwrap();
    store.objects.delete(&mut store.log, NODE_CLAIM, &named("a"), None).unwrap();
    cluster.propagate(Author::Leader);
    assert_eq!(cluster.broken_rules(), [Rule::MachineLeaked]);
}

#[test]
fn a_former_leader_may_write_nothing() {
    let mut cluster = Cluster::with_claims(&["a"], &[deployment("web", 1, "1", "")]);
    cluster.delete_pod("web", Author::FormerLeader);
    assert_eq!(cluster.broken_rules(), [Rule::NotLeader]);
}

#[test]
fn a_cluster_has_settled_once_it_is_quiet_and_nothing_is_half_done() {
    let mut cluster = Cluster::with_claims(&["a"], &[]);
    let unsettled = |cluster: &Cluster| cluster.checks.unsettled(&cluster.world).map(|(rule, _)| rule);
    assert_eq!(unsettled(&cluster), Some(Rule::MachineLeaked));

    let (store, status) = (
        &mut cluster.world.store,
        "status: {providerID: 'sim://node-00001', conditions: [{type: Initialized, status: 'True'}]}",
    );
    store.objects.patch(&mut store.log, NODE_CLAIM, &named("a"), &yaml(status), Part::Status).unwrap();
    assert_eq!(unsettled(&cluster), Some(Rule::NotSettled));
    cluster.run(900);
    assert_eq!(unsettled(&cluster), None);

    let (store, held) =
        (&mut cluster.world.store, json!({"spec": {"taints": [{"key": marks::HOLD, "effect": "NoSchedule"}]}}));
    store.objects.patch(&mut store.log, "Node", &named(&node(1)), &held, Part::All).unwrap();
    assert_eq!(unsettled(&cluster), Some(Rule::NotSettled));
}

//! Two replicas under seeded faults and a changing workload, with every rule checked throughout.
//! Each kind of fault strikes once. `TONNAGE_TEST_FAULTS` asks for more, and `TONNAGE_TEST_SEED` for others.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tonnage_testbed::clouds::{Call, Effect, Group};
use tonnage_testbed::{Proxy, Trouble, Writers};

use crate::groups::{BRISK, Bed, Cloud};
use crate::*;

const BUDGET: usize = 2;
const CPU_LIMIT: u32 = 24;
/// The replicas of the Deployment that has a disruption budget of one.
const CAREFUL: usize = 3;
/// On scale sets, each of these pods fills a machine.
const MOST_PODS: u32 = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    Pause,
    Restart,
    Expire,
    Throttle,
    Delay,
    LoseReplies,
    Cloud,
}

const FAULTS: [Fault; 9] = {
    use Fault::*;
    [Kill, Stop, Pause, Restart, Expire, Throttle, Delay, LoseReplies, Cloud]
};

struct Storm<'s> {
    plane: &'s ControlPlane,
    flags: &'s [&'s str],
    writers: Arc<Mutex<Writers>>,
    replicas: Vec<(Proxy, Autoscaler)>,
    /// Checks the rules of one provider.
    witness: &'s dyn Fn(),
}

fn runs(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

fn careful() -> [Value; 2] {
    [deployment("careful", CAREFUL as u32, "cpu: 100m"), pod_budget("careful", "maxUnavailable: 1")]
}

impl<'s> Storm<'s> {
    fn begin(plane: &'s ControlPlane, flags: &'s [&'s str], witness: &'s dyn Fn()) -> Self {
        let mut storm = Self { plane, flags, writers: Arc::default(), replicas: Vec::new(), witness };
        let user = plane.as_service_account(flags).unwrap().replace("--kubeconfig=", "");
        let proxies = (0..2).map(|replica| Proxy::start(plane, user.as_ref(), replica, storm.writers.clone()));
        storm.replicas = proxies.map(|proxy| (proxy.clone(), storm.spawn(&proxy))).collect();
        plane.running("app=careful", CAREFUL);
        storm
    }

    fn spawn(&self, proxy: &Proxy) -> Autoscaler {
        let mut replica = Autoscaler::spawn(self.plane, BINARY.as_ref(), &[self.flags, &[&proxy.flag]].concat());
        replica.may_be_refused = true;
        replica
    }

    /// Checks the rules meanwhile, and replaces a replica that has ended, as its Deployment would.
    #[track_caller]
    fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        self.plane.wait_until(what, || {
            for at in 0..self.replicas.len() {
                if let Some(status) = self.replicas[at].1.process.exit_status() {
                    let log = self.replicas[at].1.process.log();
                    let is_expected = log.contains("no longer the leader") || !log.contains("caches are synced");
                    assert!(!log.contains("panicked") && (status.code().unwrap_or(0) == 0 || is_expected), "{status}");
                    self.replicas[at].1 = self.spawn(&self.replicas[at].0);
                }
            }
            assert_eq!(self.writers.lock().harm, [""; 0]);
            assert!(
                self.plane.list("Pod?labelSelector=app=careful").iter().filter(|pod| runs(pod)).count() + 1 >= CAREFUL
            );
            (self.witness)();
            holds(self)
        });
    }

    fn await_leader(&mut self) {
        let before = self.writers.lock().renewals;
        self.until("a leader", |storm| storm.writers.lock().renewals > before);
    }

    fn strike(&mut self, fault: Fault, leader: usize, random: &mut Rng) {
        let delay = Trouble::Delay(Duration::from_millis(random.u64(200..4000)));
        let mut queue = |trouble| self.writers.lock().troubles.extend(vec![trouble; random.usize(3..20)]);
        match fault {
            Fault::Throttle => queue(Trouble::Throttle),
            Fault::Delay => queue(delay),
            Fault::LoseReplies => queue(Trouble::LoseReply),
            Fault::Expire => self.replicas[leader].0.expire_watches(),
            Fault::Restart => {
                queue(Trouble::Forbid);
                self.plane.restart_api_server();
            }
            Fault::Kill => self.replicas[leader].1.process.signal("KILL"),
            Fault::Stop => self.replicas[leader].1.process.signal("TERM"),
            Fault::Pause => {
                self.replicas[leader].1.process.signal("STOP");
                self.until("the other replica to lead", |storm| storm.writers.lock().leader != Some(leader));
                self.await_leader();
                self.replicas[leader].1.process.signal("CONT");
            }
            Fault::Cloud => {}
        }
    }

    /// `stir` changes the workload before each fault, and makes those of the cloud.
    fn rage(&mut self, kinds: &[Fault], mut stir: impl FnMut(Fault, &mut Rng)) {
        let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
        let count = setting("TONNAGE_TEST_FAULTS", kinds.len());
        let (mut random, mut deck) = (Rng::with_seed(setting("TONNAGE_TEST_SEED", 1) as u64), Vec::new());
        for number in 1..=count {
            if deck.is_empty() {
                deck = kinds.to_vec();
                random.shuffle(&mut deck);
            }
            let fault = deck.remove(0);
            self.await_leader();
            stir(fault, &mut random);
            // It strikes a few writes into the work, or without them if there is no work.
            let then = self.writers.lock().writes + random.usize(..40);
            let latest = self.writers.lock().renewals + 3;
            self.until("the moment", |storm| {
                let writers = storm.writers.lock();
                writers.writes >= then || writers.renewals >= latest
            });
            eprintln!("Fault {number}: {fault:?}");
            let leader = self.writers.lock().leader.unwrap();
            self.strike(fault, leader, &mut random);
        }
        self.until("every fault to have struck", |storm| storm.writers.lock().troubles.is_empty());
    }

    /// Every pod runs, and each node has some and no taint.
    fn await_calm(&mut self, pods: usize, has_no_leak: impl Fn(&[Value]) -> bool) {
        self.until("the cluster to settle", |storm| {
            let (nodes, all) = (storm.plane.list("Node"), storm.plane.list("Pod"));
            let used = all.iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).sorted().dedup().collect_vec();
            let is_open = |node: &Value| taints(node).iter().all(|key| key.starts_with("DeletionCandidate"));
            all.len() == pods
                && all.iter().all(runs)
                && names(&nodes) == used
                && nodes.iter().all(is_open)
                && has_no_leak(&nodes)
        });
    }
}

fn scale(plane: &ControlPlane, deployment: &str, replicas: u32) {
    plane.patch(&format!("Deployment/{deployment}"), &format!("spec: {{replicas: {replicas}}}"));
}

#[test]
fn node_pools_survive() {
    let pool = pool("p")
        .set("spec", &format!("limits: {{cpu: {CPU_LIMIT}}}, disruption: {{budgets: [{{nodes: '{BUDGET}'}}]}}"));
    let workloads = [pool, deployment("small", 4, "cpu: 500m"), deployment("big", 2, "cpu: 3")];
    let mut plane = cluster(&[&workloads[..], &careful()].concat());
    // A node whose move has failed rests for a minute, and then for longer.
    plane.patience *= 5;
    let witness = || {
        let (nodes, claims) = (plane.list("Node"), plane.list("NodeClaim"));
        let leaving =
            nodes.iter().filter(|node| is_disrupted(node) && label(node, "karpenter.sh/initialized") == "true");
        assert!(leaving.clone().count() <= BUDGET, "{:?}", leaving.map(name).collect_vec());
        // A move may overlap its nodes with their replacements. No other purchase may pass the limit.
        let living = claims.iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
        let order = |claim: &Value| {
            (
                text(&claim["metadata"]["creationTimestamp"]).to_owned(),
                claim["metadata"]["annotations"]["tonnage.dev/replaces"].is_string(),
            )
        };
        let cpus = |claim: &Value| text(&claim["status"]["capacity"]["cpu"]).parse::<u32>().unwrap_or(0);
        let last = living.clone().map(order).filter(|(_, replaces)| !replaces).max();
        let bought = living.clone().filter(|claim| Some(order(claim)) <= last).map(cpus).sum::<u32>();
        assert!(bought <= CPU_LIMIT && living.map(cpus).sum::<u32>() <= CPU_LIMIT + 8 * BUDGET as u32, "{bought}");
    };
    let flags = [
        "--catalog",
        CATALOG,
        "--simulate=stock-out,type=medium,zone=a",
        "--simulate=launch-error,times=2",
        "--simulate=slow-boot,type=small,delay=3s,times=2",
        "--consolidation-cooldown=0s",
    ];
    let mut storm = Storm::begin(&plane, &flags, &witness);
    storm.rage(&FAULTS[..8], |_, random| {
        [("small", 16), ("big", 7)].into_iter().for_each(|(name, most)| scale(&plane, name, random.u32(1..=most)));
        let drift = format!("spec: {{template: {{metadata: {{labels: {{revision: r{}}}}}}}}}", random.u32(..));
        (random.u8(..8) == 0).then(|| plane.patch("NodePool/p", &drift));
    });
    ["small", "big"].into_iter().for_each(|name| scale(&plane, name, 2));
    storm.await_calm(CAREFUL + 4, |nodes| names(nodes) == names(&plane.list("NodeClaim")));
}

#[test]
fn scale_sets_survive() {
    let flexible = Group { traits: vec!["Flexible"], ..Group::new("b", 2, 0.11) };
    let mut bed = Bed::new(Cloud::Azure, [Group { max: 3, ..Group::new("a", 2, 0.1) }, flexible]);
    bed.plane.patience *= 3;
    bed.plane.apply(&[&[deployment("web", 1, "cpu: 1200m")], &careful()[..]].concat());
    let excused = std::cell::Cell::new(0);
    let machines = || bed.fleet.books().groups.iter().map(|group| group.target as usize).sum::<usize>();
    let witness = || {
        let leaving = || {
            bed.plane
                .list("Node")
                .iter()
                .filter(|node| taints(node).contains(&"ToBeDeletedByClusterAutoscaler"))
                .count()
        };
        let (before, machines, after) = (leaving(), machines(), leaving());
        // A node whose removal was given up stays beside the one that was bought in its place, until it goes again.
        let surplus = machines.saturating_sub(MOST_PODS as usize);
        excused.set(before.max(after).max(if surplus > 0 { excused.get() } else { 0 }));
        assert!(surplus <= excused.get(), "a machine was launched twice");
        bed.fleet.assert_unharmed();
    };
    let backoff = [
        "--initial-node-group-backoff-duration=2s",
        "--max-node-group-backoff-duration=4s",
        "--scale-down-delay-after-failure=1s",
    ];
    let flags = bed.flags.iter().map(String::as_str).chain(BRISK).chain(backoff).collect_vec();
    let mut storm = Storm::begin(&bed.plane, &flags, &witness);
    storm.rage(&FAULTS, |fault, random| {
        let effects = [Effect::Throttle(1), Effect::LoseReply, Effect::Refuse(503, "Busy", "")];
        for call in [Call::Resize, Call::Delete, Call::GetSet].into_iter().filter(|_| matches!(fault, Fault::Cloud)) {
            bed.arm.as_ref().unwrap().service().inject(call, random.choice(effects.clone()).unwrap(), 1);
        }
        scale(&bed.plane, "web", random.choice([1, 2, MOST_PODS, MOST_PODS]).unwrap());
    });
    scale(&bed.plane, "web", 2);
    storm.await_calm(CAREFUL + 2, |nodes| nodes.len() == machines());
}

//! What every state machine has besides the state: the settings, the time, randomness, and a place to put actions.

pub mod batch;
pub mod open_calls;
pub mod schedule;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::time::Duration;

use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_state::{ClusterState, Host};

use self::batch::Batch;
use self::open_calls::{ApiCall, OpenCalls, Pending};
use self::schedule::{Next, Schedule, Task};
use crate::action::{Action, ProviderCall, Solve, Solved, SolverPanic};
use crate::api::{ApiResult, Guard, Request, Verb};
use crate::call::Call;
use crate::events::{KubeEvent, Subject};
use crate::metric::{Metric, Sample};
use crate::settings::Settings;
use crate::supplier::Suppliers;
use crate::time;

/// A loop that polls waits a tenth of the time for which nothing has changed, within these bounds.
const POLL_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(15)];

const PAUSE_FOR_EACH_POD: Duration = Duration::from_millis(50);
/// Karpenter's own, between two searches for nodes to remove.
const LONGEST_PAUSE_FOR_PODS: Duration = Duration::from_secs(10);

/// Its methods take `&self`, so that an action can be added while a part of the state is borrowed.
pub struct Context {
    pub settings: Settings,
    pub suppliers: Suppliers,
    pub now: Timestamp,
    /// The one that is running.
    pub task: Task,
    pub schedule: RefCell<Schedule>,
    pub calls: RefCell<OpenCalls>,
    pub actions: RefCell<Vec<Action>>,
    pub batch: Cell<Option<Batch>>,
    last_change: Cell<Timestamp>,
    random: RefCell<fastrand::Rng>,
}

/// A solve that is under way.
pub struct PendingSolve<T>(Pending<Result<Solved, SolverPanic>>, PhantomData<fn() -> T>);

impl Context {
    pub fn new(settings: Settings, suppliers: Suppliers, seed: u64, now: Timestamp) -> Self {
        Self {
            settings,
            suppliers,
            now,
            task: Task::Shutdown,
            schedule: RefCell::default(),
            calls: RefCell::default(),
            actions: RefCell::default(),
            batch: Cell::new(None),
            last_change: Cell::new(now),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
        }
    }

    /// Zero for a time that is yet to come.
    pub fn since(&self, time: Timestamp) -> Duration {
        time::since(time, self.now)
    }

    /// Zero for a time that has passed.
    pub fn until(&self, time: Timestamp) -> Duration {
        time::since(self.now, time)
    }

    pub fn after(&self, span: Duration) -> Timestamp {
        time::add(self.now, span)
    }

    pub fn random(&self) -> std::cell::RefMut<'_, fastrand::Rng> {
        self.random.borrow_mut()
    }

    pub fn start(&self, task: Task) {
        self.schedule.borrow_mut().run_by(&task, self.now);
    }

    pub fn wake(&self, task: Task) {
        self.schedule.borrow_mut().wake(&task, self.now);
    }

    pub fn hurry(&self, task: Task) {
        self.schedule.borrow_mut().hurry(&task, self.now);
    }

    /// Starts the machine's lifecycle if it is not running, which then finds out whether it has anything to do.
    pub fn wake_lifecycle(&self, host: Host) {
        let (task, mut schedule) = (Task::Lifecycle(host), self.schedule.borrow_mut());
        if schedule.is_running(&task) {
            schedule.wake(&task, self.now);
        } else if schedule.is_running(&Task::Provisioning) {
            schedule.run_by(&task, self.now);
        }
    }

    pub fn wake_claim(&self, claim: &Name) {
        self.wake_lifecycle(Host::Claim(claim.clone()));
    }

    pub fn note_change(&self) {
        self.last_change.set(self.now);
        self.schedule.borrow_mut().wake_followers(self.now);
    }

    /// The least time between two passes over every pod.
    pub fn pause_for_pods(cluster: &ClusterState) -> Duration {
        (PAUSE_FOR_EACH_POD * cluster.pods.all.len() as u32).clamp(POLL_PAUSES[0], LONGEST_PAUSE_FOR_PODS)
    }

    pub fn poll_pods(&self, cluster: &ClusterState) -> Next {
        self.poll(Self::pause_for_pods(cluster))
    }

    /// For a loop that looks at the whole cluster: soon after a change, and ever more rarely while there is none.
    pub fn poll(&self, least: Duration) -> Next {
        let [shortest, longest] = POLL_PAUSES;
        Next::OnChange(least.max(shortest), (self.since(self.last_change.get()) / 10).clamp(shortest, longest))
    }

    /// Has pending pods planned once their batch closes.
    pub fn plan_soon(&self) {
        self.trigger(false);
    }

    /// For pods that have waited out a batch already.
    pub fn plan_now(&self) {
        self.trigger(true);
    }

    fn trigger(&self, is_urgent: bool) {
        let open = self.batch.replace(Some(Batch::with_trigger(self.batch.get(), is_urgent, self.now)));
        if open.is_none() || is_urgent {
            self.wake(Task::Provisioning);
        }
    }

    pub fn act(&self, action: Action) {
        self.actions.borrow_mut().push(action);
    }

    /// Its reply runs the present task again.
    pub(crate) fn call<T: Send + 'static>(&self, guard: Guard, action: impl FnOnce(Call<T>) -> Action) -> Pending<T> {
        let (call, pending) = self.calls.borrow_mut().add(self.task.clone(), guard, None);
        self.act(action(call));
        pending
    }

    pub(crate) fn call_provider<T: Send + 'static>(
        &self,
        supplier: usize,
        guard: Guard,
        method: impl FnOnce(Call<T>) -> ProviderCall,
    ) -> Pending<T> {
        self.call(guard, |call| Action::Provider(supplier, method(call)))
    }

    /// A Node, NodeClaim or ProvisioningRequest in the reply is stored before the task runs again.
    pub fn send(&self, request: Request) -> Pending<ApiResult> {
        let api = ApiCall {
            kind: request.kind.clone(),
            key: request.key.clone(),
            is_deletion: matches!(request.verb, Verb::Delete { .. }),

            after_conflict: None,
            uid: None,
        };
        let (call, pending) = self.calls.borrow_mut().add(self.task.clone(), request.guard.clone(), Some(api));
        self.act(Action::Api(call, request));
        pending
    }

    pub fn reply<T: 'static>(&self, pending: &Pending<T>) -> Option<T> {
        self.calls.borrow_mut().take(pending)
    }

    pub fn solve<T: Send + 'static>(&self, size: usize, work: impl FnOnce() -> T + Send + 'static) -> PendingSolve<T> {
        let solve = Solve { size, work: Box::new(move || Solved(Box::new(work()))) };
        PendingSolve(self.call(Guard::Read, |call| Action::Solve(call, solve)), PhantomData)
    }

    pub fn solution<T: 'static>(&self, solve: &PendingSolve<T>) -> Option<Result<T, SolverPanic>> {
        let typed = |solved: Solved| *solved.0.downcast().expect("a solve and its solution have one type");
        Some(self.reply(&solve.0)?.map(typed))
    }

    pub fn normal(&self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.act(Action::Record(KubeEvent { subject, reason, message: message.into(), is_warning: false }));
    }

    pub fn warning(&self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.act(Action::Record(KubeEvent { subject, reason, message: message.into(), is_warning: true }));
    }

    /// A normal event on both the node and the claim.
    pub fn on_machine(&self, cluster: &ClusterState, host: &Host, reason: &'static str, message: &str) {
        let (claim, node) = cluster.parts_of(host);
        // Without a NodePool, a group's node gets Cluster Autoscaler's events instead.
        if claim.is_some_and(|claim| claim.group().is_some() && claim.pool().is_none()) {
            return;
        }
        let claim = claim.filter(|claim| claim.group().is_none());
        for subject in node.map(Subject::node).into_iter().chain(claim.map(Subject::claim)) {
            self.normal(subject, reason, message);
        }
    }

    pub fn count(&self, metric: &'static Metric, labels: &[&str]) {
        self.measure(metric, labels, 1.0);
    }

    pub fn measure(&self, metric: &'static Metric, labels: &[&str], value: f64) {
        self.act(Action::Measure(metric.sample(labels, value)));
    }

    pub fn measure_all(&self, samples: Vec<Sample>) {
        self.actions.borrow_mut().extend(samples.into_iter().map(Action::Measure));
    }

    /// For work that began then and ends with this step.
    pub fn measure_work(&self, metric: &'static Metric, labels: &[&str], began: Timestamp) {
        self.act(Action::Measure(Sample {
            includes_step: true,
            ..metric.sample(labels, self.since(began).as_secs_f64())
        }));
    }

    /// The subject of events about groups.
    pub fn status_map(&self) -> Subject {
        Subject::config_map(&self.settings.groups.namespace, &self.settings.groups.status_config_map_name)
    }

    pub fn measure_since(&self, metric: &'static Metric, labels: &[&str], time: Timestamp) {
        self.measure(metric, labels, self.since(time).as_secs_f64());
    }
}

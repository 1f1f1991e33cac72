//! What goes into the autoscaler besides watched objects, and what comes out.

use std::any::Any;
use std::time::Duration;

use jiff::Timestamp;
use kube_core::DynamicObject;
use tonnage_model::Name;
use tonnage_provider::groups::{Error as GroupError, Grant, Listing, Member};
use tonnage_provider::{
    ClassQuery, Finding, Inspection, LaunchResult, Launched, MachineRef, Message, Order, ResolvedClass, Termination,
};

use crate::api::{ApiResult, Request};
use crate::call::{Call, CallId, Reply};
use crate::events::KubeEvent;
use crate::metric::{Metric, Sample};

pub enum Event {
    /// Every watched kind has been listed in full. Nothing is decided before this.
    Synced,
    /// One kind has been listed in full.
    Listed {
        kind: String,
    },
    /// Nobody else can lead until then. `Timestamp::MAX` if there is no election.
    LeaseRenewed {
        until: Timestamp,
    },
    /// This process has become the leader, after `Synced`. One that loses its Lease must be dropped.
    Elected,
    /// Whether Karpenter is known not to be acting, so that its claims may be taken over.
    AdoptionAllowed(bool),
    /// Whether the role may create `pods/binding`. It is assumed until this says otherwise.
    BindingAllowed(bool),
    /// Until when this process has the updater's Lease.
    UpdaterLeaseRenewed {
        until: Timestamp,
    },
    /// Another process has taken that Lease over.
    UpdaterLeaseLost,
    /// Until when the admission webhook is known to be alive.
    WebhookAlive {
        until: Option<Timestamp>,
    },
    /// The process is to end. It opens the nodes that it has closed, and then returns [`Action::Stopped`].
    Stop,
    Reply(Reply),
}

/// Just before a call to the API server or a provider is sent, the executor asks [`crate::Autoscaler::may_send`]. If
/// that says no, it replies with an error that says nothing was done. Calls may be sent and answered in any order.
pub enum Action {
    Api(Call<ApiResult>, Request),
    /// [`Solve::run`] gives the reply.
    Solve(Call<Result<Solved, SolverPanic>>, Solve),
    /// With a position in [`crate::Suppliers::machines`].
    Provider(usize, ProviderCall),
    ListGroups {
        call: Call<Result<Listing, GroupError>>,
        watched: Vec<Name>,
    },
    /// The provider asks `may_send` before each of its writes.
    ChangeGroup {
        call: Call<GroupChangeResult>,
        group: Name,
        change: GroupChange,
    },
    /// The reply is until when the webhook's Lease is valid.
    CheckWebhook(Call<Option<Timestamp>>),
    /// The answer comes as [`Event::BindingAllowed`].
    CheckBindingAllowed,
    Record(KubeEvent),
    Measure(Sample),
    /// Drops every series of a gauge.
    Reset(&'static Metric),
    Stopped,
}

pub type ProviderResult<T> = Result<T, tonnage_provider::Error>;

/// One for each method of [`tonnage_provider::Provider`].
pub enum ProviderCall {
    Resolve(Call<ProviderResult<ResolvedClass>>, Box<ClassQuery>),
    Finalize(Call<ProviderResult<()>>, Box<DynamicObject>),
    /// After that long the executor replies with a failure.
    Launch(Call<ProviderResult<LaunchResult>>, Box<Order>, Duration),
    Terminate(Call<ProviderResult<Termination>>, MachineRef),
    Exists(Call<ProviderResult<bool>>, MachineRef),
    List(Call<ProviderResult<Vec<Launched>>>),
    Inspect(Call<ProviderResult<Vec<Finding>>>, Inspection),
    Receive(Call<ProviderResult<Vec<Message>>>),
    Acknowledge(Call<ProviderResult<()>>, Vec<String>),
}

impl ProviderCall {
    pub fn id(&self) -> CallId {
        match self {
            Self::Resolve(call, _) => call.id(),
            Self::Finalize(call, _) | Self::Acknowledge(call, _) => call.id(),
            Self::Launch(call, ..) => call.id(),
            Self::Terminate(call, _) => call.id(),
            Self::Exists(call, _) => call.id(),
            Self::List(call) => call.id(),
            Self::Inspect(call, _) => call.id(),
            Self::Receive(call) => call.id(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum GroupChange {
    Grow(u32),
    /// Drained nodes. The executor adds each Node's annotations, which a provider may go by.
    Remove(Vec<Member>),
    /// Machines that have no Node. It is refused if the provider counts one of the `unmatched` Nodes as this group's,
    /// since then IDs differ in form and a machine only seems to have no Node.
    RemoveUnregistered {
        members: Vec<Member>,
        ignores_minimum: bool,
        unmatched: Vec<Member>,
    },
    /// Lowers the target by machines that never came.
    Cancel(u32),
}

/// The count is zero for any change but growth.
pub type GroupChangeResult = Result<Grant, GroupError>;

/// A call of the solver on a snapshot. It is pure, and may run on any thread.
pub struct Solve {
    pub(crate) size: usize,
    pub(crate) work: Box<dyn FnOnce() -> Solved + Send>,
}

pub struct Solved(pub(crate) Box<dyn Any + Send>);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SolverPanic(pub String);

impl Solve {
    pub fn run(self) -> Solved {
        (self.work)()
    }

    /// How many nodes and pods the solver is asked about. Zero for a check of bindings.
    pub fn size(&self) -> usize {
        self.size
    }
}

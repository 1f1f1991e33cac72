//! Terminates the machines that we launched and that have neither a claim nor a registered Node, two listings in a row.

use rustc_hash::FxHashSet;
use tonnage_provider::{Launched, MachineRef, Termination};

use crate::action::{ProviderCall, ProviderResult};
use crate::api::{ApiResult, Guard, Kind, Request, Verb};
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::Next;
use crate::state::State;
use crate::writes::node;
use crate::writes::write::{Write, Writes};

#[derive(Default, strum::IntoStaticStr, strum::VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    Listing(Pending<ProviderResult<Vec<Launched>>>),
    /// The watch may lag, so the API server is asked for each claim. The second are the machines that name none.
    Confirming(Writes<Launched>, Vec<Launched>),
    /// By provider ID, with the deletions of the Nodes that those machines had.
    Terminating(Vec<(String, Pending<ProviderResult<Termination>>)>, Writes<()>),
}

#[derive(Default)]
pub struct StrayMachines {
    phase: Phase,
    /// The provider IDs of the last listing's strays.
    suspects: FxHashSet<String>,
}

impl StrayMachines {
    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State, supplier: usize) -> Next {
        match &mut self.phase {
            Phase::Idle => {
                self.phase = Phase::Listing(context.call_provider(supplier, Guard::Read, ProviderCall::List))
            }
            Phase::Listing(listing) => match context.reply(listing) {
                None => {}
                Some(Ok(machines)) => {
                    self.phase = self.read_claims(context, state, machines);
                    return self.run(context, state, supplier);
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot list the provider's machines");
                    self.phase = Phase::Idle;
                }
            },
            Phase::Confirming(reads, strays) => {
                let answered = reads.take_answered(context, state).into_iter();
                strays.extend(answered.filter_map(|(machine, claim)| is_stray(&machine, claim).then_some(machine)));
                if !reads.is_idle() {
                    return Next::Reply;
                }
                let unused = strays.drain(..).filter(|machine| !state.cluster.is_machine_in_use(&machine.provider_id));
                let calls = unused.map(|Launched { claim, provider_id }| {
                    let machine = MachineRef { claim, provider_id: Some(provider_id.clone()), ..MachineRef::default() };
                    (
                        provider_id,
                        context.call_provider(supplier, Guard::Leader, |call| ProviderCall::Terminate(call, machine)),
                    )
                });
                let calls: Vec<_> = calls.collect();
                self.phase = if calls.is_empty() { Phase::Idle } else { Phase::Terminating(calls, Writes::default()) };
            }
            Phase::Terminating(calls, deletions) => {
                calls.retain(|(provider_id, call)| {
                    match context.reply(call) {
                        None => return true,
                        Some(Ok(_)) => {
                            tracing::warn!(provider_id, "terminated a machine that had neither claim nor node");
                            for node in state.cluster.nodes().values().filter(|node| node.provider_id == provider_id) {
                                deletions.add(context, (), node::remove(node));
                            }
                        }
                        Some(Err(error)) => tracing::warn!(provider_id, %error, "cannot terminate a stray machine"),
                    }
                    false
                });
                let errors = deletions.take_errors(context, state);
                for ((), error) in errors.iter().flatten().filter(|(_, error)| !error.is_outdated()) {
                    tracing::warn!(%error, "cannot delete the node of a stray machine");
                }
                if calls.is_empty() && errors.is_some() {
                    self.phase = Phase::Idle;
                }
            }
        }
        let interval = context.suppliers.machines[supplier].list_interval;
        if matches!(self.phase, Phase::Idle) { Next::Pause(interval) } else { Next::Reply }
    }

    fn read_claims(&mut self, context: &Context, state: &State, mut machines: Vec<Launched>) -> Phase {
        let cluster = &state.cluster;
        machines.retain(|machine| {
            let may_be_claimed = match cluster.claims().get(&machine.claim) {
                Some(claim) => claim.provider_id().is_none(),
                // Karpenter names the claim only once the node has registered.
                None => machine.claim.is_empty() && !state.may_adopt,
            };
            !may_be_claimed && !cluster.is_machine_in_use(&machine.provider_id)
        });
        let suspects = machines.iter().map(|machine| machine.provider_id.clone()).collect();
        let earlier = std::mem::replace(&mut self.suspects, suspects);
        machines.retain(|machine| earlier.contains(&machine.provider_id));
        let nameless = machines.extract_if(.., |machine| machine.claim.is_empty()).collect();
        let reads = machines.into_iter().map(|machine| {
            let read = Write::new(Request::named(Kind::NodeClaim, &machine.claim, Verb::Get));
            (machine, read)
        });
        Phase::Confirming(Writes::of(context, reads), nameless)
    }
}

/// Whether the claim that the machine names is gone, or has another machine.
fn is_stray(machine: &Launched, claim: ApiResult) -> bool {
    match claim {
        Ok(claim) => {
            claim["status"]["providerID"].as_str().is_some_and(|id| !id.is_empty() && id != machine.provider_id)
        }
        Err(error) if error.code() == Some(404) => true,
        Err(error) => {
            tracing::warn!(provider_id = machine.provider_id, %error, "cannot tell whether a machine has a claim");
            false
        }
    }
}

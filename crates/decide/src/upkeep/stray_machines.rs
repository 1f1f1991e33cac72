//! Terminates the machines that we launched and that have neither a claim nor a registered Node, two listings in a row.

use std::time::Duration;

use rustc_hash::FxHashSet;
use tonnage_provider::{Error as ProviderError, Launched};
use tonnage_state::ClusterState;

use crate::action::Action;
use crate::api::{Guard, Kind, Request, Verb};
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::Next;
use crate::state::State;
use crate::writes::write::{Write, Writes};

const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default, strum::IntoStaticStr, strum::VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    Listing(Pending<Result<Vec<Launched>, ProviderError>>),
    /// The watch may lag, so the API server is asked for each claim.
    Confirming(Writes<Launched>),
    /// By provider ID.
    Terminating(Vec<(String, Pending<Result<(), ProviderError>>)>),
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
                self.phase = Phase::Listing(context.call(Guard::Read, |call| Action::ListMachines { call, supplier }))
            }
            Phase::Listing(listing) => match context.reply(listing) {
                None => {}
                Some(Ok(machines)) => {
                    self.phase = Phase::Confirming(self.read_claims(context, &state.cluster, machines));
                    return self.run(context, state, supplier);
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot list the provider's machines");
                    self.phase = Phase::Idle;
                }
            },
            Phase::Confirming(reads) => {
                let Some(errors) = reads.take_errors(context, state) else { return Next::Reply };
                let mut calls = Vec::new();
                for (Launched { claim, provider_id }, error) in errors {
                    if error.code() == Some(404) {
                        let terminate = |call| Action::Terminate {
                            call,
                            supplier,
                            claim: claim.into(),
                            provider_id: Some(provider_id.clone()),
                        };
                        let call = context.call(Guard::Leader, terminate);
                        calls.push((provider_id, call));
                    } else {
                        tracing::warn!(provider_id, %error, "cannot tell whether a machine has a claim");
                    }
                }
                self.phase = if calls.is_empty() { Phase::Idle } else { Phase::Terminating(calls) };
            }
            Phase::Terminating(calls) => {
                calls.retain(|(provider_id, call)| {
                    match context.reply(call) {
                        None => return true,
                        Some(Ok(())) => {
                            tracing::warn!(provider_id, "terminated a machine that had neither claim nor node")
                        }
                        Some(Err(error)) => tracing::warn!(provider_id, %error, "cannot terminate a stray machine"),
                    }
                    false
                });
                if calls.is_empty() {
                    self.phase = Phase::Idle;
                }
            }
        }
        if matches!(self.phase, Phase::Idle) { Next::Pause(INTERVAL) } else { Next::Reply }
    }

    fn read_claims(
        &mut self,
        context: &Context,
        cluster: &ClusterState,
        mut machines: Vec<Launched>,
    ) -> Writes<Launched> {
        machines.retain(|machine| {
            !cluster.claims().contains_key(&*machine.claim) && !cluster.is_machine_in_use(&machine.provider_id)
        });
        let earlier =
            std::mem::replace(&mut self.suspects, machines.iter().map(|machine| machine.provider_id.clone()).collect());
        let reads = machines.into_iter().filter(|machine| earlier.contains(&machine.provider_id)).map(|machine| {
            let read = Write::new(Request::named(Kind::NodeClaim, &machine.claim, Verb::Get));
            (machine, read)
        });
        Writes::of(context, reads)
    }
}

//! The text of `/metrics`. The gauges that describe the cluster are read off the state at each scrape, so that none
//! outlives its object.

mod cluster_state;
mod groups;
mod objects;
mod offerings;
mod process;
mod requests;
mod units;
mod vertical;

use std::sync::Arc;

use kube::Client;
use prometheus::TextEncoder;
use tonnage_decide::State;

use crate::context::Context;
use crate::error::Error;
use crate::providers::Providers;
use crate::registry::{MetricInfo, Registry};
use crate::settings::Settings;

type Describe = fn(&Context, &mut State, &mut Registry) -> prometheus::Result<()>;

/// What is computed at each scrape, and whether this process has it.
fn describers(context: &Context) -> [(Describe, bool); 6] {
    [
        (offerings::describe, context.suppliers.machines.iter().any(|supplier| !supplier.has_fixed_catalog)),
        (process::describe, true),
        (cluster_state::describe, context.suppliers.has_nodes()),
        (vertical::describe, !context.settings.vertical.parts.is_empty()),
        (groups::describe, context.suppliers.has_groups()),
        (requests::describe, context.settings.deciding.requests.is_enabled),
    ]
}

/// The text, in parts that are made as they are asked for.
pub fn render(context: Arc<Context>) -> prometheus::Result<impl Iterator<Item = String>> {
    let mut current = Registry::default();
    for (describe, _) in describers(&context).into_iter().filter(|(_, is_on)| *is_on) {
        describe(&context, context.lock().state_mut(), &mut current)?;
    }
    let families = [context.measurements.registry.inner.gather(), current.inner.gather()].concat();
    let has_objects = context.suppliers.has_nodes() && context.settings.reports_cluster_state;
    let of_objects = if has_objects { objects::all(&context) } else { Vec::new() };
    let rest = of_objects.into_iter().flat_map(move |gauge| gauge.pages(context.clone()));
    Ok([TextEncoder::new().encode_to_string(&families)?].into_iter().chain(rest))
}

/// Every metric that any settings have, by name. Needs a runtime, and no cluster.
pub fn all_metrics(providers: Providers, settings: Settings) -> Result<Vec<MetricInfo>, Error> {
    let nowhere = tower::service_fn(async |_| Err::<http::Response<kube::client::Body>, _>("there is no cluster"));
    let (context, mut current) = (Context::new(Client::new(nowhere, ""), providers, settings)?, Registry::default());
    for (describe, _) in describers(&context) {
        describe(&context, context.lock().state_mut(), &mut current)?;
    }
    let mut all = [context.measurements.registry.declared.clone(), current.declared].concat();
    all.extend(objects::all(&context).into_iter().map(|gauge| gauge.metric));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

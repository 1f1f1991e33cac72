//! Rightsizing as CSV, with a row for each container.

use tonnage_state::vertical::{Ask, amount};

use super::Rightsizing;
use super::containers::Sized;

const HEADER: &str = "namespace,kind,workload,container,pods,history_hours,\
    cpu_request_millicores,cpu_limit_millicores,memory_request_bytes,memory_limit_bytes,\
    new_cpu_request_millicores,new_cpu_limit_millicores,new_memory_request_bytes,new_memory_limit_bytes,note";

/// A spreadsheet runs a cell that starts like a formula.
fn text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into() }
}

fn amounts(ask: Ask) -> impl Iterator<Item = String> {
    let each =
        (0..2).flat_map(move |at| [ask.requests[at], ask.limits[at]].map(|stated| stated.map(|it| amount(at, it))));
    each.map(|amount| amount.map(|amount| amount.to_string()).unwrap_or_default())
}

pub fn render(found: &Rightsizing) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADER.split(','))?;
    for container in found.sized.iter().flat_map(Sized::containers) {
        let Sized { namespace, link, pods, .. } = container.workload;
        let names = [namespace, &link.kind, &link.name, container.name].map(|name| text(name));
        let hours = container.evidence.map(|evidence| format!("{:.1}", evidence.covered as f64 / 3600.0));
        let cells = names.into_iter().chain([pods.to_string(), hours.unwrap_or_default()]);
        let cells = cells.chain(amounts(container.current)).chain(amounts(container.recommended));
        writer.write_record(cells.chain([text(&container.note().unwrap_or_default())]))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

//! Rightsizing on the page: each container's usage, drawn against its old and new request.

use itertools::Itertools;
use maud::{Markup, html};

use super::Rightsizing;
use super::containers::{Container, ranked};
use super::table::{changes, history, summary};
use crate::terminal::inert;

const MOST_ROWS: usize = 300;
const HEIGHT: f64 = 40.0;

fn drawing(container: &Container, at: usize) -> Markup {
    let used = container.evidence.map_or(&[][..], |evidence| &evidence.drawing).iter().map(|part| f64::from(part[at]));
    let [old, new] = [container.current, container.recommended].map(|ask| ask.request(at) as f64);
    let top = used.clone().chain([old, new]).fold(1.0, f64::max) * 1.05;
    let height = |amount: f64| format!("{:.1}", HEIGHT * (1.0 - amount / top));
    let (width, steps) = (used.len(), used.map(|amount| format!("V{}h1", height(amount))).join(""));
    html! { @if width > 0 {
        svg.usage viewBox={ "0 0 " (width) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label="Usage" {
            path.used d={ "M0 " (HEIGHT) (steps) "V" (HEIGHT) "z" } {}
            path.before d={ "M0 " (height(old)) "H" (width) } {}
            path.after d={ "M0 " (height(new)) "H" (width) } {}
        }
    } }
}

pub fn render(found: &Rightsizing) -> Markup {
    let all = ranked(&found.sized);
    html! { section #rightsizing {
        h2 { "Rightsizing" }
        @for line in summary(&found.saving).iter().rev() { p { (line) } }
        @if !all.is_empty() {
            p.faint { "Blue is the highest usage of any replica, over time. The dashed line is the present request, and the green one the new." }
            table.list {
                tr { @for name in ["Container", "History", "CPU", "Memory"] { th { (name) } } }
                @for container in all.iter().take(MOST_ROWS) { tr {
                    td { (inert(&container.workload.name())) br; b { (inert(container.name)) } p.faint { (inert(&container.note().unwrap_or_default())) } }
                    td.number { (history(container)) }
                    @for (at, [request, limit]) in changes(container).iter().enumerate() {
                        td { (drawing(container, at)) (request) " " span.faint { "limit " (limit) } }
                    }
                } }
            }
        }
        @if all.len() > MOST_ROWS { p.faint { (all.len() - MOST_ROWS) " more; -o csv lists them all." } }
    } }
}

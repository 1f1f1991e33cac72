//! A simulation as one page, with no script and no other file.

use maud::{Markup, html};
use tonnage_sim::Period;

use super::chart::{Series, chart};
use super::report::{self, Report};
use crate::page::page;
use crate::terminal::inert;

/// The unit of an axis, and its smallest step.
const DOLLARS: (&str, f64) = ("$", 0.001);
const COUNT: (&str, f64) = ("", 1.0);

fn listing<const N: usize>(title: &str, rows: impl Iterator<Item = [String; N]>) -> Markup {
    html! { section {
        h2 { (title) }
        table.list { @for row in rows { tr { @for (column, cell) in row.iter().enumerate() { td.number[column == N - 1] { (cell) } } } } }
    } }
}

pub fn render(report: &Report) -> String {
    let figures = &report.outcome.figures;
    let series = |name, colour, figure: fn(&Period) -> f64| Series {
        name,
        colour,
        values: figures.periods.iter().map(figure).collect(),
    };
    let price =
        [series("Price", "c0", |period| period.price_per_hour), series("Floor", "c8", |period| period.floor_per_hour)];
    let recorded =
        report.recorded.iter().map(|bill| Series { name: "Recorded", colour: "c1", values: bill.periods.clone() });
    let sized = report.rightsizing.iter().map(|both| Series {
        name: "With rightsizing",
        colour: "c2",
        values: both.with.prices_per_hour.clone(),
    });
    let price: Vec<_> = price.into_iter().chain(recorded).chain(sized).collect();
    let pods = [series("All", "c2", |period| period.pods), series("Pending", "c1", |period| period.pending_pods)];
    let nodes = [series("All", "c6", |period| period.nodes), series("Launched", "c4", |period| period.launched as f64)];
    let each_period = format!("Evictions in each {}", report::time(figures.seconds / figures.periods.len() as f64));
    let evictions = [series("Pods evicted", "c5", |period| period.evictions as f64)];
    let content = html! {
        section {
            p.lead { (report.headline()) }
            @if let Some(recorded) = report.beside_recorded() { p.lead { (recorded) } }
            @if let Some(both) = &report.rightsizing { p.lead { (both.headline()) } }
            @if report.outcome.violations.is_empty() { p { "No safety rule was broken." } }
            @for problem in report.problems() { p.problem { (problem) } }
        }
        (chart("Price against floor, for an hour", DOLLARS, figures.seconds, &price))
        (chart("Pods", COUNT, figures.seconds, &pods))
        (chart("Nodes", COUNT, figures.seconds, &nodes))
        (chart(&each_period, COUNT, figures.seconds, &evictions))
        (listing("Totals", report.totals().into_iter()))
        @if let Some(both) = &report.rightsizing {
            (listing("Rightsizing", [super::rightsizing::Comparison::HEADER.map(String::from)].into_iter().chain(both.rows())))
        }
        @if let Some(advice) = &report.commitment {
            (listing(&advice.headline(), [super::commitment::Advice::HEADER.map(String::from)].into_iter().chain(advice.rows())))
        }
        @if let Some(levels) = &report.levels {
            (listing("From calm to cheap", [super::levels::HEADER.map(String::from)].into_iter().chain(levels.iter().map(|level| level.row()))))
        }
        @if let Some(faults) = &report.outcome.faults { (listing("Faults", report::faults_by_kind(faults))) }
        @for warning in report.warnings() { p { (warning) } }
        @for note in report.notes { p.faint { (inert(note)) } }
    };
    page("Tonnage simulation", include_str!("charts.css"), content)
}

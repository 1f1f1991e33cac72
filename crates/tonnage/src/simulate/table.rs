//! A simulation as text.

use anstyle::AnsiColor;
use itertools::Itertools;
use tonnage_sim::Period;

use super::report::{self, Report};
use super::rightsizing::Comparison;
use crate::terminal::{inert, painted, signed, table};

const ROWS: usize = 12;

fn row(periods: &[Period]) -> [String; 8] {
    let mean = |figure: fn(&Period) -> f64| periods.iter().map(figure).sum::<f64>() / periods.len() as f64;
    let sum = |figure: fn(&Period) -> u64| periods.iter().map(figure).sum::<u64>().to_string();
    [
        report::time(periods[0].seconds),
        signed(mean(|period| period.price_per_hour)),
        signed(mean(|period| period.floor_per_hour)),
        format!("{:.0}", mean(|period| period.pods)),
        format!("{:.1}", mean(|period| period.pending_pods)),
        format!("{:.1}", mean(|period| period.nodes)),
        sum(|period| period.launched),
        sum(|period| period.evictions),
    ]
}

pub fn render(report: &Report) -> String {
    let periods = &report.outcome.figures.periods;
    let header = ["FROM", "PRICE/H", "FLOOR/H", "PODS", "PENDING", "NODES", "LAUNCHED", "EVICTIONS"];
    let mut parts = vec![
        table(header, 1, periods.chunks(periods.len().div_ceil(ROWS)).map(row)),
        [report.headline()].into_iter().chain(report.beside_recorded()).join("\n"),
        table(["FIGURE", "VALUE"], 1, report.totals().into_iter()),
    ];
    if let Some(both) = &report.rightsizing {
        parts.extend([table(Comparison::HEADER, 1, both.rows()), both.headline()]);
    }
    if let Some(advice) = &report.commitment {
        parts.extend([table(super::commitment::Advice::HEADER, 1, advice.rows()), advice.headline()]);
    }
    if let Some(levels) = &report.levels {
        parts.push(table(super::levels::HEADER, 1, levels.iter().map(|level| level.row())));
    }
    if let Some(faults) = &report.outcome.faults {
        parts.push(table(["FAULT", "COUNT"], 1, report::faults_by_kind(faults)));
    }
    if !report.outcome.warnings.is_empty() {
        parts.push(report.warnings().join("\n"));
    }
    let safe = report.outcome.violations.is_empty().then(|| "No safety rule was broken.".to_owned());
    parts.push(
        safe.into_iter().chain(report.problems().iter().map(|problem| painted(AnsiColor::Red, problem))).join("\n"),
    );
    if !report.notes.is_empty() {
        parts.push(report.notes.iter().map(|note| inert(note)).join("\n"));
    }
    parts.join("\n\n") + "\n"
}

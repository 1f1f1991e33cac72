//! Figures over time, as inline SVG.

use itertools::Itertools;
use maud::{Markup, html};

use super::report::time;

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 190.0;
/// Room for the labels of the axes.
const LEFT: f64 = 64.0;
const BELOW: f64 = 24.0;
const ABOVE: f64 = 10.0;
const TIME_TICKS: u32 = 6;
const VALUE_TICKS: u32 = 4;

pub struct Series {
    pub name: &'static str,
    /// The name of one of the page's colours.
    pub colour: &'static str,
    /// One for each of the equal periods of the timeline.
    pub values: Vec<f64>,
}

/// The least of 1, 2 and 5 times a power of ten that is no less than `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= least).unwrap_or(10.0 * power)
}

/// `unit` goes before each value, and no two ticks are closer than `least_step`.
pub fn chart(title: &str, (unit, least_step): (&str, f64), seconds: f64, all: &[Series]) -> Markup {
    let highest = all.iter().flat_map(|series| &series.values).copied().fold(0.0, f64::max);
    let step = round_step(least_step.max(highest / f64::from(VALUE_TICKS)));
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let x = |share: f64| format!("{:.1}", LEFT + share * (WIDTH - LEFT));
    let y = |value: f64| {
        format!("{:.1}", ABOVE + (HEIGHT - BELOW - ABOVE) * (1.0 - value / (step * f64::from(VALUE_TICKS))))
    };
    let steps = |values: &[f64]| {
        let ends = values
            .iter()
            .zip(1..)
            .map(|(value, end)| format!("V{}H{}", y(*value), x(f64::from(end) / values.len() as f64)));
        format!("M{} {}{}", x(0.0), y(0.0), ends.format(""))
    };
    html! { section {
        h2 { (title) }
        p.faint { @for series in all { span.legend style={ "border-color:var(--" (series.colour) ")" } { (series.name) } " " } }
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
            @for value in (0..=VALUE_TICKS).map(|tick| step * f64::from(tick)) {
                path.grid d={ "M" (x(0.0)) " " (y(value)) "H" (x(1.0)) } {}
                text x=(LEFT - 8.0) y=(y(value)) dy="4" text-anchor="end" { (unit) (format!("{value:.decimals$}")) }
            }
            @for tick in 0..=TIME_TICKS {
                @let share = f64::from(tick) / f64::from(TIME_TICKS);
                text x=(x(share)) y=(HEIGHT - 4.0) text-anchor=(if tick == TIME_TICKS { "end" } else { "middle" }) { (time(seconds * share)) }
            }
            @for series in all.iter().rev() {
                path.series d=(steps(&series.values)) style={ "stroke:var(--" (series.colour) ")" } { title { (series.name) } }
            }
        }
    } }
}

//! Quantities, durations, schedules, catalogs, series and flags.

use clap::{Args, Command};
use jiff::Timestamp;
use tonnage_api::{catalog, disruption, go_duration, text};
use tonnage_model::{Quantity, Reason};
use tonnage_vertical::{Tuning, backtest};

use crate::*;

#[test]
fn a_quantity_reads_back_as_it_prints() {
    fuzz_text(20_000, &["1.5Gi", "250m", "12e3", "+.5", "1E-9", "7Ei"], |text| {
        let parsed = text.parse::<Quantity>().ok();
        parsed.inspect(|own| assert_eq!(own.to_string().parse::<Quantity>().ok(), parsed, "{own}")).is_some()
    });
}

#[test]
fn durations() {
    fuzz_text(20_000, &["1h30m", "1.5s", "300ms", "0", "2µs"], |text| go_duration(text).is_ok());
}

#[test]
fn budgets_with_schedules() {
    let budgets = yaml(
        "[{nodes: 10%, schedule: '*/5 9-17 1,15 jan-jun mon-fri', duration: 8h30m}, {nodes: '3', schedule: '@daily', duration: 10m}]",
    );
    fuzz_tree(3000, &budgets, |budgets| {
        let mut pool = pool("p");
        pool["spec"]["disruption"]["budgets"] = budgets.clone();
        let rules = serde_json::from_value(pool).ok().and_then(|pool| disruption(&pool).ok());
        rules.map(|rules| rules.allowed(Reason::Empty, 5000, Timestamp::from_second(1_800_000_000).unwrap())).is_some()
    });
}

#[test]
fn catalogs_in_any_encoding() {
    fuzz_text(3000, &[include_str!("../plan/catalog.csv")], |csv| {
        let wide = [0xff, 0xfe].into_iter().chain(csv.encode_utf16().flat_map(u16::to_le_bytes)).collect_vec();
        let encodings = [csv.as_bytes(), &wide, &wide[..wide.len() - 1], &wide[3..]];
        let read = |bytes: &&&[u8]| text::read("", **bytes, 0, 1).and_then(|text| catalog::parse("", &text)).is_ok();
        encodings.iter().filter(read).count() > 0
    });
}

#[test]
fn usage_series() {
    let examples = [
        "time,cpu,memory_mib\n0,1,9\n60,250m,3\n90000,2,1\n",
        "t_s;cpu_pct;mem\n2026-01-01T00:00:00Z;5;1Gi\n2026-01-03T00:00:00Z;9;2Gi",
    ];
    fuzz_text(5000, &examples, |csv| {
        backtest::parse(csv, [16_000, 1 << 36]).map(|series| backtest::score(&series, &Tuning::default(), 60)).is_ok()
    });
}

#[test]
fn flags() {
    let command =
        tonnage_controller::VerticalRules::augment_args(tonnage_controller::GroupRules::augment_args(Command::new("")));
    let examples = [
        "--cores-total=0:320",
        "--memory-total=4:64",
        "--gpu-total=a100:0:8",
        "--scale-down-utilization-threshold=0.5",
        "--target-cpu-percentile=0.9",
        "--cpu-histogram-decay-half-life=24h",
    ];
    fuzz_text(1000, &examples, |flag| command.clone().try_get_matches_from(["", flag]).is_ok());
}

use crate::*;

/// Three days of samples, five minutes apart.
fn series(header: &str, cells: impl Fn(usize) -> &'static str) -> String {
    (0..=3 * 288).fold(format!("{header}\n"), |text, step| text + &format!("{},{}\n", 300 * step, cells(step)))
}

#[test]
fn slack_and_time_over_are_scored_after_the_warm_up() {
    let steady = series("Usage of api\r\nTime,CPU (millicores),memory_mib", |_| "1000,1024").replace(',', ";");
    let spiky = series("t_s,cpu_pct,mem_pct", |step| if step % 24 == 0 { "50,10" } else { "6.25,10" });
    let outcome =
        tonnage(&["backtest", "-o", "json", "in"], &[("in/a.csv", steady.as_bytes()), ("in/b.CSV", spiky.as_bytes())]);
    let report: Value = outcome.stdout.parse().unwrap();
    let share = |pointer: &str| (report.pointer(pointer).unwrap().as_f64().unwrap() * 1e4).round();
    // One core is in the bucket that ends at 1016m, and the margin makes that 1168m.
    assert_eq!([share("/series/0/cpu/slack"), share("/series/0/cpu/timeOver")], [1438.0, 0.0]);
    assert_eq!(
        [share("/series/1/cpu/timeOver"), share("/series/1/memory/timeOver"), share("/mean/cpu/timeOver")],
        [417.0, 0.0, 208.0]
    );
}

#[test]
fn a_bad_series_is_named_with_its_line_and_stops_no_other() {
    let good = series("time,cpu,memory", |_| "1,1Gi");
    for (bad, cause) in [
        ("", "bad.csv:1: there is no header row"),
        ("time,cpu,memory\n0,1,1\n5,lots,1\n", "bad.csv:3: cpu: \"lots\" is not a quantity"),
        ("time,cpu,memory\n5,1,1\n5,1,1\n", "bad.csv:3: time: it is not after"),
        ("time,cpu,memory\n1e99,1,1\n", "bad.csv:2: time:"),
        ("time,cpu,memory\n0,1\n", "bad.csv:2: memory:"),
        ("time,cpu,memory\n0,1,1\n", "no sample after --warm-up, 24h"),
        ("time,cpu_request,cpu_usage,mem\n", "bad.csv:1: one column's name must start with cpu, not 2"),
    ] {
        let outcome = tonnage(
            &["backtest", "bad.csv", "good.csv"],
            &[("bad.csv", bad.as_bytes()), ("good.csv", good.as_bytes())],
        );
        assert!(
            outcome.status == 2 && outcome.stderr.contains(cause) && outcome.stdout.contains("14.4%"),
            "{}",
            outcome.stderr
        );
    }
}

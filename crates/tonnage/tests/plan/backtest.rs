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
fn the_adaptive_estimator_follows_the_day_in_few_changes() {
    let day = series("time,cpu,memory", |step| if step % 288 < 96 { "4,1Gi" } else { "1,1Gi" });
    let [histogram, adaptive] = ["--estimator=histogram", "--estimator=adaptive"].map(|flag| {
        let report: Value =
            tonnage(&["backtest", "-o", "json", flag, "a.csv"], &[("a.csv", day.as_bytes())]).stdout.parse().unwrap();
        ["slack", "timeOver", "changesPerDay"].map(|figure| report["mean"]["cpu"][figure].as_f64().unwrap())
    });
    assert!(histogram[0] > 0.5 && histogram[2] == 0.0, "{histogram:?}");
    assert!(adaptive[0] < 0.25 && adaptive[1] < 0.004 && (2.0..=24.0).contains(&adaptive[2]), "{adaptive:?}");
}

#[test]
fn a_bad_series_is_named_with_its_line_and_stops_no_other() {
    let good = series("time,cpu,memory", |_| "1,1Gi");
    for (bad, cause) in [
        ("", "bad.csv:1: there is no header row"),
        ("time,cpu,memory\n0,1,1\n5,lots,1\n", "bad.csv:3: cpu: \"lots\" is not a quantity"),
        ("time,cpu,memory\n5,1,1Gi\n5,2,1Gi\n", "bad.csv:3: time: line 2 has the same time and other values"),
        ("time,cpu,memory\n1e99,1,1\n", "bad.csv:2: time:"),
        ("time,cpu,memory\n01/02/2026 10:00,1,1Gi\n", "bad.csv:1: time: in \"01/02/2026 10:00\" the day or"),
        ("time,cpu,memory\n0,1\n", "bad.csv:2: memory:"),
        ("time,cpu,memory\n0,0,5,1Gi\n", "bad.csv:2: the row has 4 cells"),
        ("time,cpu,mem_mib\n0,1,\"1,024\"\n", "bad.csv:2: mem_mib: in \"1,024\" the comma may mark"),
        ("time,cpu,memory\n0,1,900\n", "bad.csv:1: memory: it has no unit, and would be 900 bytes"),
        ("time,cpu,memory\n0,900,1Gi\n", "bad.csv:1: cpu: it has no unit, and would be 900 cores"),
        ("time,cpu,memory\n0,1,\n", "bad.csv:1: memory: the column is empty"),
        ("time,cpu,memory\n0,1,1Gi\n", "no sample after --warm-up, 24h"),
        (
            "time,container_cpu_usage_seconds_total,mem\n",
            "bad.csv:1: container_cpu_usage_seconds_total: this is a counter",
        ),
        ("time,cpu_request,cpu_usage,mem\n", "bad.csv:1: there are 2 columns for cpu (cpu_request, cpu_usage)"),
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

#[test]
fn a_series_scores_the_same_however_it_was_exported() {
    // Each row is written from its seconds, cores and MiB.
    let export = |header: &str, row: fn(i64, f64, f64) -> String| {
        let rows = (0..600)
            .map(|step| row(1_767_225_600 + 300 * step, 0.25 * (1 + step / 50) as f64, 1024.5 + (step / 2) as f64));
        [header.into()].into_iter().chain(rows).collect_vec()
    };
    let score = |lines: &[String]| {
        let outcome = tonnage(&["backtest", "-o", "json", "in"], &[("in", lines.join("\n").as_bytes())]);
        outcome.stdout.parse::<Value>().unwrap_or_else(|_| panic!("{}", outcome.stderr))["mean"].take()
    };
    let clean = export("time,cpu,memory", |time, cpu, memory| format!("{time},{cpu},{}", memory * 1_048_576.0));
    let variants = [
        export("time,cpuMillicores,memoryMiB", |time, cpu, memory| format!("{time},{},{memory}", cpu * 1e3)),
        export("time,rate(container_cpu_usage_seconds_total[5m]),memoryMiB", |time, cpu, memory| {
            format!("{time},{cpu},{memory}")
        }),
        export("Time,CPU [cores],Memory [MiB]", |time, cpu, memory| format!("{time}000,{cpu},{memory}")),
        export("Time;Pod CPU;Memory (MiB)", |time, cpu, memory| {
            format!("{time}000000000;{cpu};{memory}").replace('.', ",")
        }),
        export("time;cpuPeakMillicores;memoryPeakMiB;version", |time, cpu, memory| {
            format!("{time}.0;{};1.2", format!("{:.3};{memory:.3}", cpu * 1e3).replace('.', ","))
        }),
        export("Date,CPU %,mem_gib", |time, cpu, memory| {
            let time = jiff::Timestamp::from_second(time).unwrap().strftime("%F %T");
            format!("{time},{}%,{memory} MiB", cpu * 6.25)
        }),
        clean[..1].iter().chain(clean[1..].iter().rev()).cloned().collect(),
        [&clean[..400], &clean[..1], &clean[390..]].concat(),
    ];
    let expected = score(&clean);
    assert_eq!(expected["samples"], 600);
    for variant in variants {
        assert_eq!(score(&variant), expected, "{:?}", &variant[..2]);
    }
    let mut with_gaps = clean;
    with_gaps[2] = format!("{},", with_gaps[2].rsplit_once(',').unwrap().0);
    with_gaps[4] = with_gaps[4].replace(",0.25,", ",NaN,");
    assert_eq!(score(&with_gaps), expected.set("", "emptyCells: 2"));
}

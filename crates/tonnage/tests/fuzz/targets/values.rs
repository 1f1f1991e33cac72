//! Quantities, durations, schedules, heap sizes, catalogs and series.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::objects::{Container, EnvVar};
use tonnage_manifests::{catalog, text};
use tonnage_model::Quantity;
use tonnage_state::convert::{Schedule, go_duration};
use tonnage_state::vertical::declared_heap;
use tonnage_vertical::{Tuning, backtest};

use super::*;

fn is_quantity(text: &str) -> bool {
    let Ok(quantity) = text.parse::<Quantity>() else { return false };
    assert_eq!(quantity.to_string().parse::<Quantity>().ok(), Some(quantity), "{quantity} does not read back");
    true
}

fn is_schedule(text: &str) -> bool {
    let now = Timestamp::from_second(1_800_000_000).unwrap();
    text.parse::<Schedule>()
        .map(|schedule| schedule.is_active(Duration::from_secs(90_000), &jiff::tz::TimeZone::UTC, now))
        .is_ok()
}

/// The text is a shell's command, a container's arguments, and its variables, one on each line.
fn declares_heap(text: &str) -> bool {
    let variables = text.lines().filter_map(|line| line.split_once('='));
    let container = Container {
        command: vec!["sh".into(), "-c".into(), text.into()],
        args: text.split(' ').map(Into::into).collect(),
        env: variables
            .map(|(name, value)| EnvVar {
                name: name.into(),
                value: value.into(),
                value_from: value.is_empty().then(Default::default),
            })
            .collect(),
        ..Container::default()
    };
    let heap = declared_heap(&container).bytes;
    assert!((0..=1 << 50).contains(&heap), "{heap}");
    heap > 0
}

pub fn values() -> Target {
    let quantities = ["1.5Gi", "250m", "12e3", "+.5", "1E-9", "7Ei"];
    let others = ["1h30m", "1.5s", "300ms", "0", "2µs", "*/5 9-17 1,15 jan-jun mon-fri", "@daily"];
    let heaps = [
        "java -Xmx${HEAP:-3g}",
        "node --max-old-space-size 3072",
        "GOMEMLIMIT=3GiB\nDOTNET_GCHeapHardLimit=0xC0000000",
        "SIZE=2g\nJAVA_TOOL_OPTIONS=-Xms1g -XX:MaxHeapSize=$(SIZE)",
    ];
    Target::of_text(quantities.into_iter().chain(others).chain(heaps), |text| {
        [is_quantity(text), go_duration(text).is_ok(), is_schedule(text), declares_heap(text)].contains(&true)
    })
}

pub fn catalogs() -> Target {
    let plain = include_str!("../../plan/catalog.csv");
    let wide = [0xff, 0xfe].into_iter().chain(plain.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    let european = "Prices\r\nName;Price:Spot;count:reserved;allocatable:cpu;allocatable:memory\r\na;\"1.000,5 €\";2;1,5;0,5Gi\r\n";
    Target::new([Vec::from(plain), wide, european.into()], |bytes| {
        text::read("", bytes, 0, 1).and_then(|text| catalog::parse("", &text)).is_ok()
    })
}

pub fn usage_series() -> Target {
    let examples = [
        "date,cpu,mem_gb\n1/12/2026 1:00 PM,1,2\n1/14/2026 2:00 AM,1,2\n",
        "time,cpu,memory_mib\n0,1,9\n60,250m,3\n90000,2,1\n",
        "t_s;cpu_pct;mem\n2026-01-01T00:00:00Z;5;1Gi\n2026-01-03 00:00:00;9,5;2 GiB",
        "Time (ms)\tCPU [cores]\tmemoryMiB\n1767312000000\t0.5\t1,200\n1767225600000\t\t900\n1767139200000\t1\tNaN\n",
    ];
    Target::of_text(examples, |csv| {
        backtest::parse(csv, [16_000, 1 << 36])
            .map(|series| backtest::score(&series, &Tuning::default(), tonnage_vertical::Estimator::Adaptive, 60))
            .is_ok()
    })
}

//! What `metrics.k8s.io` says that each container uses.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use tonnage_api::objects::Amount;
use tonnage_model::Name;
use tonnage_state::Key;
use tonnage_state::vertical::{CPU, MEMORY, Pair, amount};

/// In seconds. A sample that is further from now is stale, or from a wrong clock.
const FRESH_WITHIN: i64 = 600;
/// No machine has 100,000 cores or a PiB.
const MOST: Pair = [100_000_000, 1 << 50];

#[derive(Deserialize)]
struct List<'t> {
    #[serde(borrow)]
    items: Option<Vec<&'t RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    metadata: Named,
    timestamp: Name,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    namespace: Name,
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: Name,
    usage: Used,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Used {
    cpu: Amount,
    memory: Amount,
}

pub(crate) struct Sample {
    pub time: i64,
    pub containers: Vec<(Name, Pair)>,
}

#[derive(Default)]
pub struct Usage {
    /// In order, as they are looked up.
    pub(crate) pods: BTreeMap<Key, Sample>,
    /// The pods and containers whose sample was stale, absurd or unreadable.
    pub dropped: usize,
    /// What each sample stands for. Zero counts as one.
    pub minutes: i64,
}

/// A running container uses some memory.
pub(crate) fn is_plausible(used: Pair) -> bool {
    (0..=MOST[CPU]).contains(&used[CPU]) && (1..=MOST[MEMORY]).contains(&used[MEMORY])
}

impl Container {
    fn plausible(self) -> Option<(Name, Pair)> {
        let used = [amount(CPU, self.usage.cpu.0.parse().ok()?), amount(MEMORY, self.usage.memory.0.parse().ok()?)];
        is_plausible(used).then_some((self.name, used))
    }
}

impl Usage {
    /// `time` is in seconds.
    pub fn insert(&mut self, pod: Key, time: i64, containers: Vec<(Name, Pair)>) {
        self.pods.insert(pod, Sample { time, containers });
    }

    /// From a PodMetricsList. One bad item costs only itself.
    pub fn parse(text: &str, now: Timestamp) -> serde_json::Result<Self> {
        let list: List = serde_json::from_str(text)?;
        let mut usage = Self::default();
        for item in list.items.into_iter().flatten() {
            let item = serde_json::from_str::<Item>(item.get()).unwrap_or_default();
            let time = item.timestamp.parse::<Timestamp>().ok().map(Timestamp::as_second);
            let Some(time) = time.filter(|time| (time - now.as_second()).abs() <= FRESH_WITHIN) else {
                usage.dropped += 1;
                continue;
            };
            let listed = item.containers.len();
            let containers: Vec<_> = item.containers.into_iter().filter_map(Container::plausible).collect();
            usage.dropped += listed - containers.len();
            usage.pods.insert(
                Key { namespace: item.metadata.namespace, name: item.metadata.name },
                Sample { time, containers },
            );
        }
        Ok(usage)
    }
}

//! Faults to inject, written as `stock-out,type=c-4,zone=zone-a,times=2`.

use std::str::FromStr;
use std::time::Duration;

use parking_lot::Mutex;
use tonnage_model::{Labels, Requirement, Selector, keys};
use tonnage_state::convert::go_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    StockOut,
    LaunchError,
    SlowLaunch,
    SlowBoot,
    FailedBoot,
    NeverReady,
}

const KINDS: [(&str, Kind); 6] = [
    ("stock-out", Kind::StockOut),
    ("launch-error", Kind::LaunchError),
    ("slow-launch", Kind::SlowLaunch),
    ("slow-boot", Kind::SlowBoot),
    ("failed-boot", Kind::FailedBoot),
    ("never-ready", Kind::NeverReady),
];
const FILTERS: [(&str, &str); 4] = [
    ("type", keys::INSTANCE_TYPE),
    ("zone", keys::ZONE),
    ("capacity-type", keys::CAPACITY_TYPE),
    ("pool", keys::NODE_POOL),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    kind: Kind,
    machines: Selector,
    delay: Duration,
    /// How many machines it spares first.
    after: u64,
    times: u64,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let unknown = || format!("{name:?} is not one of {}", KINDS.map(|(name, _)| name).join(", "));
        let (_, kind) = KINDS.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
        let is_slow = matches!(kind, Kind::SlowLaunch | Kind::SlowBoot);
        let mut fault = Self { kind, machines: Selector::default(), delay: Duration::ZERO, after: 0, times: u64::MAX };
        for part in parts {
            let (key, value) = part.split_once('=').ok_or_else(|| format!("{part:?} is not key=value"))?;
            match (key, FILTERS.iter().find(|(filter, _)| *filter == key)) {
                (_, Some((_, label))) => fault.machines.0.push(Requirement::equals(*label, value)),
                ("delay", _) if is_slow => fault.delay = go_duration(value)?,
                ("times", _) => fault.times = value.parse().map_err(|_| format!("times: {value:?} is not a count"))?,
                ("after", _) => fault.after = value.parse().map_err(|_| format!("after: {value:?} is not a count"))?,
                _ => return Err(format!("{name} takes type, zone, capacity-type, pool, after and times, not {key}")),
            }
        }
        if is_slow && fault.delay.is_zero() {
            Err(format!("{name} needs a delay, such as delay=30s"))
        } else {
            Ok(fault)
        }
    }
}

pub struct Faults(Mutex<Vec<Fault>>);

impl Faults {
    pub fn new(faults: Vec<Fault>) -> Self {
        Self(Mutex::new(faults))
    }

    /// If such a fault strikes this machine: its delay.
    pub fn strike(&self, kind: Kind, machine: &Labels) -> Option<Duration> {
        let mut faults = self.0.lock();
        let fault = faults.iter_mut().find(|f| f.kind == kind && f.times > 0 && f.machines.matches(machine))?;
        if fault.after > 0 {
            fault.after -= 1;
            return None;
        }
        fault.times -= 1;
        Some(fault.delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_strikes_only_its_machines_and_only_so_often() {
        let faults = Faults::new(vec!["slow-boot,zone=a,delay=3s,after=1,times=2".parse().unwrap()]);
        let strike = |kind, zone| faults.strike(kind, &[(keys::ZONE, zone)].into_iter().collect());
        assert_eq!((strike(Kind::SlowBoot, "b"), strike(Kind::StockOut, "a")), (None, None));
        let three = Some(Duration::from_secs(3));
        assert_eq!([(); 4].map(|()| strike(Kind::SlowBoot, "a")), [None, three, three, None]);
    }

    #[test]
    fn a_bad_fault_says_what_is_wrong() {
        for (text, cause) in
            [("boom", "not one of stock-out"), ("slow-boot", "needs a delay"), ("stock-out,size=1", "not size")]
        {
            assert!(text.parse::<Fault>().unwrap_err().contains(cause), "{text}");
        }
    }
}

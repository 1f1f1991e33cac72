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
    /// How many machines it lets pass first.
    after: u64,
    times: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ParseFaultError {
    #[error("{0:?} is not one of {known}", known = KINDS.map(|(name, _)| name).join(", "))]
    UnknownKind(String),
    #[error("{0:?} is not key=value")]
    NotPair(String),
    #[error("{0}")]
    Delay(#[source] tonnage_state::convert::DurationError),
    #[error("{key}: {value:?} is not a count")]
    NotCount { key: String, value: String, source: std::num::ParseIntError },
    #[error("{kind} takes type, zone, capacity-type, pool, after and times, not {key}")]
    UnknownKey { kind: String, key: String },
    #[error("{0} needs a delay, such as delay=30s")]
    NoDelay(String),
}

impl FromStr for Fault {
    type Err = ParseFaultError;

    fn from_str(text: &str) -> Result<Self, ParseFaultError> {
        let mut parts = text.split(',').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let unknown = || ParseFaultError::UnknownKind(name.into());
        let (_, kind) = KINDS.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
        let is_slow = matches!(kind, Kind::SlowLaunch | Kind::SlowBoot);
        let mut fault = Self { kind, machines: Selector::default(), delay: Duration::ZERO, after: 0, times: u64::MAX };
        for part in parts {
            let (key, value) = part.split_once('=').ok_or_else(|| ParseFaultError::NotPair(part.into()))?;
            let count = || {
                value.parse().map_err(|source| ParseFaultError::NotCount {
                    key: key.into(),
                    value: value.into(),
                    source,
                })
            };
            match (key, FILTERS.iter().find(|(filter, _)| *filter == key)) {
                (_, Some((_, label))) => fault.machines.0.push(Requirement::equals(*label, value)),
                ("delay", _) if is_slow => fault.delay = go_duration(value).map_err(ParseFaultError::Delay)?,
                ("times", _) => fault.times = count()?,
                ("after", _) => fault.after = count()?,
                _ => return Err(ParseFaultError::UnknownKey { kind: name.into(), key: key.into() }),
            }
        }
        if is_slow && fault.delay.is_zero() { Err(ParseFaultError::NoDelay(name.into())) } else { Ok(fault) }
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
        let fault =
            faults.iter_mut().find(|fault| fault.kind == kind && fault.times > 0 && fault.machines.matches(machine))?;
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
            assert!(text.parse::<Fault>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}

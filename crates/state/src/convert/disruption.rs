//! When a pool's nodes may be removed by choice, and how many at once.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::crd::{self, NodePool};
use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_model::Reason;

use super::go_duration;
use super::schedule::Schedule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consolidation {
    WhenEmpty,
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[derive(Clone, Debug)]
struct Budget {
    nodes: usize,
    is_percentage: bool,
    /// Empty for all.
    reasons: Vec<Reason>,
    window: Option<(Schedule, Duration)>,
}

#[derive(Clone, Debug)]
pub struct Disruption {
    pub policy: Consolidation,
    /// `None` is never.
    pub consolidate_after: Option<Duration>,
    budgets: Vec<Budget>,
}

/// `None` is never.
pub fn duration_or_never(field: &str, text: Option<&str>, default: &str) -> Result<Option<Duration>, FieldError> {
    let text = text.unwrap_or(default);
    (text != "Never").then(|| go_duration(text).map_err(|cause| FieldError::new(field, cause))).transpose()
}

fn budget(given: &crd::Budget) -> Result<Budget, FieldError> {
    let text = given.nodes.as_ref().map_or("10%", |nodes| &nodes.0);
    let (digits, is_percentage) = text.strip_suffix('%').map_or((text, false), |digits| (digits, true));
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    let nodes = digits.parse().unwrap_or(usize::MAX);
    let wrong = format_args!("{text:?} is neither a count nor a percentage up to 100%");
    ensure(is_number && (!is_percentage || nodes <= 100), "nodes", wrong)?;
    let reasons = each("reasons", given.reasons.as_deref().unwrap_or_default(), |reason| {
        let known = Reason::ALL.into_iter().find(|known| known.as_str() == reason);
        known.ok_or_else(|| FieldError::new("", format!("{reason:?} is not Empty, Drifted or Underutilized")))
    })?;
    let window = match (&given.schedule, &given.duration) {
        (None, None) => None,
        (Some(schedule), Some(duration)) => Some((
            schedule.parse().map_err(|cause: super::ScheduleError| FieldError::new("schedule", cause))?,
            go_duration(duration).map_err(|cause| FieldError::new("duration", cause))?,
        )),
        (Some(_), None) => return Err(FieldError::new("duration", "a schedule needs one")),
        (None, Some(_)) => return Err(FieldError::new("schedule", "a duration needs one")),
    };
    Ok(Budget { nodes, is_percentage, reasons, window })
}

pub fn disruption(pool: &NodePool) -> Result<Disruption, FieldError> {
    let (given, template) = (pool.spec.disruption.clone().unwrap_or_default(), &pool.spec.template.spec);
    duration_or_never("spec.template.spec.expireAfter", template.expire_after.as_deref(), "Never")?;
    duration_or_never("spec.template.spec.terminationGracePeriod", template.termination_grace_period.as_deref(), "0")?;
    let policy = match given.consolidation_policy.as_deref() {
        // The second is its name in v1beta1, which files may still have.
        None | Some("WhenEmptyOrUnderutilized" | "WhenUnderutilized") => Consolidation::WhenEmptyOrUnderutilized,
        Some("WhenEmpty") => Consolidation::WhenEmpty,
        Some("Balanced") => Consolidation::Balanced,
        Some(other) => {
            let cause = format!("{other:?} is not WhenEmpty, WhenEmptyOrUnderutilized or Balanced");
            return Err(FieldError::new("spec.disruption.consolidationPolicy", cause));
        }
    };
    let consolidate_after = duration_or_never("consolidateAfter", given.consolidate_after.as_deref(), "0s");
    let budgets = each("budgets", &given.budgets.unwrap_or_else(|| vec![crd::Budget::default()]), budget);
    Ok(Disruption {
        policy,
        consolidate_after: consolidate_after.under("spec.disruption")?,
        budgets: budgets.under("spec.disruption")?,
    })
}

impl Disruption {
    /// How many of a pool's `nodes` may be out of service at once.
    pub fn allowed(&self, reason: Reason, nodes: usize, now: Timestamp) -> usize {
        let applies = |budget: &&Budget| {
            (budget.reasons.is_empty() || budget.reasons.contains(&reason))
                && budget.window.as_ref().is_none_or(|(schedule, duration)| schedule.is_active(*duration, now))
        };
        let size =
            |budget: &Budget| if budget.is_percentage { (budget.nodes * nodes).div_ceil(100) } else { budget.nodes };
        self.budgets.iter().filter(applies).map(size).min().unwrap_or(usize::MAX).min(i32::MAX as usize)
    }
}

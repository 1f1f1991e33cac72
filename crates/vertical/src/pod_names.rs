//! Tells a pod's workload by its name, which is all that a time series keeps of a pod that is gone.

use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::vertical::Link;

/// Kubernetes makes suffixes and hashes of these.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX: usize = 5;
/// What comes before the suffix is cut to this length.
const LONGEST_BASE: usize = 58;

/// By namespace and name, each workload's kind and position.
pub struct PodNames(FxHashMap<Name, FxHashMap<Name, Vec<(Name, usize)>>>);

fn is_random(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| RANDOM.contains(letter))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Each run of a Job with a generated or numbered name is another Job.
fn without_run(job: &str) -> Option<&str> {
    job.rsplit_once('-')
        .filter(|(_, run)| is_number(run) || (run.len() == SUFFIX && is_random(run)))
        .map(|(stem, _)| stem)
}

/// Whether a workload of that kind puts this between its name and its pods' suffix.
fn is_middle(kind: &str, middle: &str) -> bool {
    match kind {
        "Deployment" | "Rollout" => middle.len() <= 10 && is_random(middle),
        "CronJob" | "Job" => middle.split('-').all(is_number),
        "Run" => middle.split('-').all(|part| is_number(part) || (part.len() == SUFFIX && is_random(part))),
        _ => false,
    }
}

impl PodNames {
    pub fn new(workloads: &[(Name, Link)]) -> Self {
        let mut all = FxHashMap::<_, FxHashMap<_, Vec<_>>>::default();
        for (at, (namespace, Link { kind, name, .. })) in workloads.iter().enumerate() {
            let run = without_run(name).filter(|_| kind == "Job").map(|stem| (stem.into(), "Run".into()));
            for (name, kind) in run.into_iter().chain([(name.clone(), kind.clone())]) {
                all.entry(namespace.clone()).or_default().entry(name).or_default().push((kind, at));
            }
        }
        Self(all)
    }

    /// Several only for the Jobs of one name stem. Of other workloads that could have made it, the longest name wins.
    pub fn of(&self, namespace: &str, pod: &str) -> Vec<usize> {
        let Some(names) = self.0.get(namespace) else { return Vec::new() };
        let named = |name: &str, suits: &dyn Fn(&str) -> bool| {
            names.get(name).into_iter().flatten().filter(|(kind, _)| suits(kind)).map(|(_, at)| *at).collect::<Vec<_>>()
        };
        let ordinal = pod.rsplit_once('-').filter(|(_, ordinal)| is_number(ordinal));
        let mut found = ordinal.map_or(Vec::new(), |(name, _)| named(name, &|kind| kind == "StatefulSet"));
        let parts = pod.split_at_checked(pod.len().saturating_sub(SUFFIX));
        let Some((base, _)) = parts.filter(|(_, suffix)| found.is_empty() && is_random(suffix)) else { return found };
        let stem = base.trim_end_matches('-');
        if stem.len() < base.len() {
            found = named(stem, &|kind| !["Deployment", "Rollout", "StatefulSet", "CronJob", "Run"].contains(&kind));
        }
        for (end, _) in stem.rmatch_indices('-').take(2) {
            let of_runs =
                named(&stem[..end], &|kind| is_middle(kind, &stem[end + 1..]) && (kind == "Run" || found.is_empty()));
            found.extend(of_runs);
        }
        if found.is_empty() && base.len() == LONGEST_BASE {
            found = names
                .iter()
                .filter(|(name, _)| name.starts_with(stem))
                .flat_map(|(_, all)| all)
                .map(|(_, at)| *at)
                .collect();
            found.truncate(usize::from(found.len() == 1));
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_belongs_to_the_workload_that_could_have_named_it() {
        let long = "a".repeat(60);
        let workloads = [
            ("Deployment", "api"),
            ("Deployment", "api-worker"),
            ("StatefulSet", "db"),
            ("DaemonSet", "logs"),
            ("CronJob", "report"),
            ("Job", "migrate-x7k2p"),
            ("Deployment", &long),
        ];
        let names = PodNames::new(&workloads.map(|(kind, name)| ("shop".into(), Link::new("", kind, name))));
        for (pod, expected) in [
            ("api-5db84d7f96-fpnrw", &[0][..]),
            ("api-worker-66765646f6-rk4pm", &[1]),
            ("api-canary-66765646f6-rk4pm", &[]),
            ("api-debug", &[]),
            ("db-12", &[2]),
            ("db-backup-0", &[]),
            ("logs-rk4pm", &[3]),
            ("report-29471040-rk4pm", &[4]),
            ("report-29471040-3-rk4pm", &[4]),
            ("migrate-x7k2p-rk4pm", &[5]),
            ("migrate-b9zzq-rk4pm", &[5]),
            (&format!("{}rk4pm", &long[..58]), &[6]),
            ("é", &[]),
        ] {
            assert_eq!(names.of("shop", pod), expected, "{pod}");
        }
        assert!(names.of("other", "db-0").is_empty());
    }
}

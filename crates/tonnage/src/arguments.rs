//! Puts a command line into the form that the parser takes.

use std::ffi::OsString;

use tonnage_model::Name;

/// What `explain` is asked about.
#[derive(Clone)]
pub enum Subject {
    Pod(Name),
    Node(Name),
    NodePool(Name),
    Autoscaler(Name),
    /// With its kind.
    Workload(&'static str, Name),
}

/// It takes the names that kubectl does.
pub fn subject(text: &str) -> Result<Subject, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or_default();
    let (kind, name) = (kind.split('.').next().unwrap_or_default().to_lowercase(), Name::from(name));
    Ok(match kind.strip_suffix('s').filter(|kind| kind.len() > 2).unwrap_or(&kind) {
        "pod" | "po" => Subject::Pod(name),
        "node" | "no" | "nodeclaim" => Subject::Node(name),
        "nodepool" => Subject::NodePool(name),
        "verticalpodautoscaler" | "vpa" => Subject::Autoscaler(name),
        "deployment" | "deploy" => Subject::Workload("Deployment", name),
        "statefulset" | "sts" => Subject::Workload("StatefulSet", name),
        "daemonset" | "ds" => Subject::Workload("DaemonSet", name),
        "cronjob" | "cj" => Subject::Workload("CronJob", name),
        _ => {
            return Err(
                "write pod/NAME, node/NAME or nodeclaim/NAME, or nodepool/, vpa/, deployment/, statefulset/, daemonset/ or cronjob/ and a name",
            );
        }
    })
}

/// `-f` takes any number of paths, and so would take the subject of `explain -f FILE pod/NAME` as one.
fn put_subject_first(all: &mut [OsString]) {
    let is_subject = |at: &usize| all[*at].to_str().is_some_and(|text| subject(text).is_ok());
    let follows_a_flag = |at: &usize| all[at - 1].to_str().is_some_and(|flag| flag.starts_with('-') && flag != "-");
    // A folder may be named `pods` too.
    let is_no_file = |at: &usize| !std::path::Path::new(&all[*at]).exists();
    if let Some(at) = (2..all.len()).filter(is_subject).find(|at| *at == 2 || (!follows_a_flag(at) && is_no_file(at))) {
        all[2..=at].rotate_right(1);
    }
}

/// Cluster Autoscaler's flags come with no subcommand, and may have `_` for `-`.
pub fn normalized(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let dashed = |argument: OsString| match argument.to_str().filter(|text| text.starts_with("--")) {
        Some(text) => {
            let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
            (name.replace('_', "-") + value).into()
        }
        None => argument,
    };
    let mut all: Vec<_> = arguments.map(dashed).collect();
    let starts = |argument: &OsString, start: &str| argument.as_encoded_bytes().starts_with(start.as_bytes());
    if all.get(1).is_some_and(|first| starts(first, "-"))
        && all.iter().any(|argument| starts(argument, "--cloud-provider"))
    {
        all.insert(1, "run".into());
    }
    if all.get(1).is_some_and(|command| command == "explain") {
        put_subject_first(&mut all);
    }
    all
}

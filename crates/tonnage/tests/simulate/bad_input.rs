//! Files as users really save them, and files that are wrong.

use crate::*;

#[test]
fn a_timeline_in_any_encoding_gives_the_same_run() {
    let (objects, clean) = ([pool("p"), deployment("web", 1, "cpu: 3")], with_header("0,web,replicas,2; 600,,end,"));
    let run = |timeline: &[u8]| tonnage(folder(&objects, timeline).path(), &ARGUMENTS).stdout;
    let from_excel = format!("\u{feff}{}", clean.replace(',', ";").replace('\n', "\r\n"));
    let from_powershell: Vec<u8> = from_excel.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = run(clean.as_bytes());
    assert!(expected.contains("$0.4000"), "{expected}");
    assert_eq!([run(from_excel.as_bytes()), run(&from_powershell)], [&*expected; 2]);
}

#[test]
fn every_bad_row_is_reported_with_its_line_and_cause() {
    let outcome = simulate(
        &[],
        &[deployment("web", 1, "cpu: 1")],
        "0,web,replicas,many; 5,web,replicas,2; 9,wbe,rollout,; #N/A,web,rollout,; 10,web,replicas,1.000; 60,,end,",
    );
    assert_eq!((outcome.status, &*outcome.stdout), (2, ""));
    assert_eq!(
        outcome.stderr,
        "error: timeline.csv:2: value: \"many\" is not a whole number of replicas from 0 to 1000000\n\
         error: timeline.csv:4: workload: the manifests have no wbe; did you mean Deployment/default/web?\n\
         error: timeline.csv:5: seconds: \"#N/A\" is not a number of seconds from 0 to 63244800; times count from the start\n\
         error: timeline.csv:6: value: in \"1.000\" the mark may stand for decimals or thousands; write the number without it\n"
    );
}

#[test]
fn a_timeline_that_may_not_do_what_was_meant_gets_a_note() {
    let objects = [pool("p"), deployment("web", 1, "cpu: 1"), workload("Job", "task", "cpu: 1")];
    let notes = |rows: &str| figures(&[], &objects, rows)["notes"].clone();
    assert_eq!(notes("0,web,replicas,2; 0,task,run,60; 9,web,replicas,1; 300,,end,"), json!([]));
    assert_eq!(
        notes("9,web,replicas,2; 9,web,replicas,1; 300,,end,"),
        json!([
            "Jobs with no run row never end: Job/default/task.",
            "Workloads have no pods until their first replicas row: Deployment/default/web.",
            "Of two replicas rows for the same time, the second counts: Deployment/default/web."
        ])
    );
}

#[test]
fn a_bad_manifest_file_or_flag_gives_status_2() {
    let web = || deployment("web", 1, "cpu: 1");
    let no_timeline = folder(&[web()], b"");
    std::fs::remove_file(no_timeline.path().join("timeline.csv")).unwrap();
    for (outcome, cause) in [
        (
            simulate(&[], &[deployment("web", 1, "cpu: lots")], "60,,end,"),
            "in.yaml:2: Deployment web: spec.template.spec.containers[0]",
        ),
        (
            simulate(&[], &[web().set("spec.strategy.rollingUpdate", "maxSurge: half")], "60,,end,"),
            "Deployment default/web: spec.strategy.rollingUpdate.maxSurge",
        ),
        (simulate(&["--boot-time", "20"], &[web()], "60,,end,"), "--boot-time"),
        (tonnage(no_timeline.path(), &ARGUMENTS), "timeline.csv: cannot be read"),
    ] {
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{cause:?} is not in {:?}", outcome.stderr);
    }
}

#[test]
fn what_is_not_simulated_is_noted() {
    let objects = [deployment("web", 1, "cpu: 1"), object("v1", "Service", "web", "spec: {}"), node("old", 4, "")];
    let run = figures(&[], &objects, "300,,end,");
    assert_eq!(run["launched"], 1);
    assert_eq!(
        items(&run["notes"]),
        [
            "There is no NodePool, so an implicit one named default offers the whole catalog.",
            "Not simulated: 1 Node, 1 Service."
        ]
    );
}

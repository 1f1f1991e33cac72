use super::*;

const CLEAN: &str = "seconds,workload,event,value
0,Deployment/default/web,replicas,3
1.5,Job/default/task,run,90
60,Deployment/default/web,rollout,
1200,,end,
";

fn parse(text: &str) -> Result<Timeline, Vec<String>> {
    let other_web = merged(deployment("web", 1, "1", ""), "metadata: {namespace: other}");
    let scenario = Scenario::new(
        vec![deployment("web", 1, "1", ""), other_web, workload("Job", "task", 1, "1", "")],
        Vec::new(),
        Arc::default(),
    );
    Timeline::parse("t.csv", text, &scenario).map_err(|errors| errors.iter().map(ToString::to_string).collect())
}

#[test]
fn a_timeline_is_read_however_a_spreadsheet_saved_it() {
    let clean = parse(CLEAN).unwrap();
    assert_eq!(
        clean.events[1],
        (Duration::from_millis(1500), Event::Run { workload: 2, time: Duration::from_secs(90) })
    );
    assert_eq!((clean.events.len(), clean.end.as_secs()), (3, 1200));
    for saved in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace(',', ";").replace("1.5", "1,5"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , ").replace("replicas", "Replicas").replace("seconds", "Seconds"),
        format!("My week\n\n{}\n,,,\n", CLEAN.replace("60,", "# the release\n60,")),
        CLEAN.replace(",3", ",3.0").replace("1200,,end,", "\"1,200.0\",,end").replace("Job/default/task", "task"),
        CLEAN.lines().map(|line| line.rsplit(',').join(",")).join("\n"),
    ] {
        assert_eq!(parse(&saved).as_ref(), Ok(&clean), "{saved}");
    }
}

#[test]
fn a_line_has_the_same_number_with_any_line_ends() {
    let errors = ["\n", "\r\n", "\r"].map(|end| parse(&CLEAN.replace("run,90", "run,").replace('\n', end)));
    assert!(format!("{:?}", errors[0]).contains("t.csv:3:") && errors.iter().all_equal(), "{errors:?}");
}

#[test]
fn a_bad_row_gets_its_line_and_cause() {
    for (good, bad, error) in [
        ("seconds,", "time,", "t.csv:1: the header lacks seconds;"),
        ("seconds,workload,event,", "a,b,c,", "t.csv:1: there is no header"),
        ("run,90", "run,15m", "t.csv:3: value: \"15m\" is not a number of seconds from 0 to 63244800; write 900"),
        (
            "Job/default/task",
            "Job/other/task",
            "t.csv:3: workload: the manifests have no Job/other/task; did you mean Job/default/task?",
        ),
        ("Job/default/task", "report", "t.csv:3: workload: the manifests have no report among their"),
        ("replicas,3", "replicas,-3", "t.csv:2: value: \"-3\" is not a whole number of replicas"),
        ("replicas,3", "replicas,2.5", "t.csv:2: value: \"2.5\" is not a whole number"),
        ("replicas,3", "replicas,3,4", "t.csv:2: it has more cells than the header"),
        (
            "0,Deployment/default/web,rep",
            "0,web,rep",
            "t.csv:2: workload: web may be Deployment/default/web or Deployment/other/web",
        ),
        ("1.5,", "soon,", "t.csv:3: seconds: \"soon\" is not a number of seconds"),
        ("1.5,", "NaN,", "t.csv:3: seconds: \"NaN\" is not a number of seconds"),
        ("run,90", "run,", "t.csv:3: value: it is missing"),
        ("default/task", "default/tusk", "t.csv:3: workload: the manifests have no Job/default/tusk"),
        (
            "run,90",
            "replicas,2",
            "t.csv:3: event: replicas is for a Deployment, StatefulSet or ReplicaSet, not for Job/default/task",
        ),
        ("rollout", "restart", "t.csv:4: event: \"restart\" is not replicas, rollout, run, usage or end"),
        ("\n60,", "\n1,", "t.csv:4: seconds: 1 is earlier than the row above"),
        ("1200,,end,\n", "", "t.csv:4: there is no end row"),
        ("1200,,end,\n", "1200,,end,\n\n1300,task,run,1", "t.csv:7: it comes after the end row"),
    ] {
        let errors = parse(&CLEAN.replacen(good, bad, 1)).unwrap_err();
        assert!(errors.len() == 1 && errors[0].starts_with(error), "{errors:?} is not {error:?}");
    }
}

use crate::*;

fn template(name: &str, requests: &str) -> Value {
    pod_template(pod(name, requests))
}

/// Each as its name and its price, or `no`.
fn answers(plan: &Plan) -> String {
    let each = items(&plan.0["provisioningRequests"]).iter().map(|answer| {
        let outcome = if answer["fits"] == true { answer["pricePerHour"].to_string() } else { "no".into() };
        format!("{}={outcome}", text(&answer["name"]).trim_start_matches("default/"))
    });
    each.collect_vec().join(" ")
}

#[test]
fn a_request_is_priced_whole_or_adds_nothing() {
    let limited = pool("p").set("spec", "limits: {cpu: 16}");
    let limit_only = pod_template(pod("t", "").set("spec.containers.0.resources", "limits: {cpu: 3}"));
    let requests =
        [atomic_request("a", &[("t", 3)]), atomic_request("b", &[("t", 2)]), atomic_request("c", &[("t", 1)])];
    let plan = plan(&[&[limited, limit_only], &requests[..]].concat());
    assert_eq!((answers(&plan), plan.types()), ("a=0.57 b=no c=0.19".into(), "medium medium medium medium".into()));
    assert!(
        text(&plan.0["provisioningRequests"][1]["reason"])
            .starts_with("There is no room for 1 of 2 pods, which ask for 3 cpu.")
    );
    assert_eq!(plan.0["provisioningRequests"][2]["newNodes"], serde_json::json!([3]));
}

#[test]
fn a_check_sees_what_pending_pods_bookings_and_earlier_requests_leave() {
    let since = jiff::Timestamp::now().strftime("%FT%TZ");
    let condition =
        format!("{{type: Provisioned, status: 'True', reason: R, message: '', lastTransitionTime: '{since}'}}");
    let status = format!("conditions: [{condition}], provisioningClassDetails: {{tonnage.dev/booking: 'gone=1 a=2'}}");
    let plan = plan(&[
        node("a", 6, ""),
        template("t", "cpu: 1"),
        pod("pending", "cpu: 1"),
        check_request("booked", &[("t", 2)]).set("status", &status),
        consuming("booked", pod("running", "cpu: 1").with("nodeName: a")),
        consuming("b", pod("early", "cpu: 1")),
        check_request("a", &[("t", 4)]),
        check_request("b", &[("t", 3)]),
        check_request("c", &[("t", 1)]),
    ]);
    assert_eq!(
        (answers(&plan), plan.types(), plan.on_existing()),
        ("a=no b=0.0 c=no".into(), String::new(), "a:4".into())
    );
}

#[test]
fn the_floor_holds_for_requests_that_could_have_shared_a_node() {
    let plan = plan(&[template("t", "cpu: 2"), atomic_request("a", &[("t", 1)]), atomic_request("b", &[("t", 1)])]);
    assert_eq!((answers(&plan), plan.0["lowerBoundPerHour"].as_f64()), ("a=0.1 b=0.1".into(), Some(0.19)));
}

#[test]
fn a_bad_request_says_why_and_stops_no_other() {
    let plan = plan(&[
        template("t", "cpu: 1"),
        template("bad", "cpu: lots"),
        atomic_request("a", &[("t", i64::MAX), ("t", i64::MAX)]),
        atomic_request("b", &[("t", 1), ("bad", 1)]),
        atomic_request("c", &[("absent", 1)]),
        atomic_request("d", &[("t", -1)]),
        atomic_request("e", &[("t", 1)]),
        atomic_request("f", &[("t", 1)]).with("provisioningClassName: other"),
    ]);
    assert_eq!(answers(&plan), "a=no b=no c=no d=no e=0.1");
    let causes =
        ["the most is 150000", "PodTemplate bad: template.spec.containers[0]", "no PodTemplate absent", "[0].count"];
    for (answer, cause) in items(&plan.0["provisioningRequests"]).iter().zip(causes) {
        assert!(text(&answer["reason"]).contains(cause), "{answer}");
    }
    assert!(plan.notes().contains("does not serve the class other"));
}

#[test]
fn the_example_is_answered_in_the_table() {
    let outcome = tonnage(&["plan", "-f", repository().join("examples/request.yaml").to_str().unwrap()], &[]);
    let row = outcome.stdout.lines().find(|line| line.starts_with("default/training")).unwrap_or_default();
    assert_eq!(row.split_whitespace().take(4).join(" "), "default/training best-effort-atomic-scale-up yes 9");
}

#[test]
fn a_booking_on_record_is_cut_to_the_pods_that_its_node_allows() {
    let since = jiff::Timestamp::now().strftime("%FT%TZ");
    let condition = format!("{{type: Provisioned, status: 'True', reason: R, lastTransitionTime: '{since}'}}");
    let status =
        format!("conditions: [{condition}], provisioningClassDetails: {{tonnage.dev/booking: 'a=150000 a=9,9 =x'}}");
    let booked = check_request("booked", &[("t", 150_000)]).set("status", &status);
    assert_eq!(answers(&plan(&[node("a", 4, ""), template("t", ""), booked, check_request("b", &[("t", 1)])])), "b=no");
}

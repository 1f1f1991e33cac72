//! The webhook, by itself: no provider, and no node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;

const WEBHOOK: [&str; 2] = [NO_NODES, "--vpa=webhook"];

fn authorities(plane: &ControlPlane) -> Vec<u8> {
    let registered = plane.get("MutatingWebhookConfiguration/vpa-webhook-config").unwrap_or_default();
    BASE64_STANDARD.decode(text(&registered["webhooks"][0]["clientConfig"]["caBundle"])).unwrap()
}

/// Posts as the API server would, trusting only what is registered. Returns the status and the review's response.
fn post(plane: &ControlPlane, copy: &Autoscaler, body: &[u8]) -> (u16, Value) {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authorities(plane)).flatten());
    #[expect(deprecated, reason = "ring is the one TLS provider of the whole program")]
    let config = Arc::new(rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
    let session = rustls::ClientConnection::new(config, "vpa-webhook.kube-system.svc".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(session, TcpStream::connect(copy.address("port").unwrap()).unwrap());
    write!(stream, "POST / HTTP/1.1\r\nhost: webhook\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
        .unwrap();
    stream.write_all(body).unwrap();
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer).unwrap();
    (answer[9..12].parse().unwrap(), yaml(answer.split_once("\r\n\r\n").unwrap().1)["response"].take())
}

#[test]
fn every_copy_serves_through_a_rotation_and_answers_whatever_it_is_sent() {
    let plane = ControlPlane::start();
    let flags = [&WEBHOOK[..], &["--webhook-certificate-lifetime=12s", "--register-by-url=false"]].concat();
    let copies = [(); 2].map(|()| start_parts(&plane, &flags));
    plane.wait_until("both to be ready", || {
        copies.iter().all(|copy| copy.probe("/readyz") == Some(200)) && plane.call("GET", LEASE, None).is_ok()
    });
    let unreadable =
        br#"{"request": {"uid": "u", "operation": "CREATE", "resource": {"resource": "pods"}, "object": {"spec": 3}}}"#;
    let mut bundles = vec![authorities(&plane)];
    plane.wait_until("two rotations", || {
        for (status, response) in copies.iter().map(|copy| post(&plane, copy, unreadable)) {
            assert_eq!((status, &response["uid"], &response["allowed"]), (200, &"u".into(), &true.into()));
        }
        bundles.push(authorities(&plane));
        bundles.iter().unique().count() > 2
    });
    let nested = "[".repeat(100_000);
    for (body, expected) in
        [(&b"{"[..], 400), (b"", 400), (b"{}", 400), (nested.as_bytes(), 400), (&vec![b' '; (8 << 20) + 1], 413)]
    {
        let (status, response) = post(&plane, &copies[0], body);
        assert_eq!((status, &response["allowed"]), (expected, &true.into()));
    }
    let lease = plane.call("GET", LEASE, None).unwrap();
    assert_eq!((&lease["spec"]["leaseDurationSeconds"], lease["spec"]["renewTime"].is_string()), (&10.into(), true));
}

#[test]
fn a_new_pod_gets_its_size_within_limits_and_a_faulty_autoscaler_is_denied() {
    let plane = ControlPlane::start();
    let given = ["crt", "key"].map(|end| plane.path(&format!("serving.{end}")).display().to_string());
    let tonnage =
        start_parts(&plane, &[&WEBHOOK[..], &["--tls-cert-file", &given[0], "--tls-private-key", &given[1]]].concat());
    await_webhook(&plane);
    let range = object("v1", "LimitRange", "r", "").with("limits: [{type: Container, max: {cpu: 4}}]");
    let mut unstated = autoscaler("ratio", "");
    unstated["spec"].as_object_mut().unwrap().remove("updatePolicy");
    plane.apply(&[
        range,
        unstated,
        autoscaler("only", "Initial").with(&for_all_containers("controlledValues: RequestsOnly")),
    ]);
    assert_eq!(plane.get("VerticalPodAutoscaler/ratio").unwrap()["spec"]["updatePolicy"]["updateMode"], "Recreate");
    ["ratio", "only"].iter().for_each(|workload| recommend(&plane, workload, "cpu: 3, memory: 2Gi"));
    await_metric(&plane, &tonnage, "tonnage_vpa_objects", &["true"], 2.0);
    let limited = |name| {
        deployment(name, 1, "cpu: 1, memory: 550Mi")
            .set("spec.template.spec.containers.0.resources", "limits: {cpu: 2, memory: 1.1Gi}")
    };
    plane.apply(&["ratio", "only", "other"].map(limited));
    let resources = |app: &str| {
        the_only(&plane, &format!("Pod?labelSelector=app={app}"))["spec"]["containers"][0]["resources"].take()
    };
    assert_eq!(
        resources("ratio"),
        yaml("{requests: {cpu: '2', memory: 2Gi}, limits: {cpu: '4', memory: '4398046511'}}")
    );
    assert_eq!(
        resources("only"),
        yaml("{requests: {cpu: '2', memory: '1181116006'}, limits: {cpu: '2', memory: 1181116006400m}}")
    );
    assert_eq!(resources("other")["requests"]["cpu"], "1");

    let policy = |fields| autoscaler("bad", "Off").with(&for_all_containers(fields));
    for (faulty, field) in [
        (autoscaler("bad", "Off").with("recommenders: [{name: a}, {name: b}]"), "spec.recommenders"),
        (autoscaler("bad", "InPlace"), "InPlace=true"),
        (autoscaler("bad", "Off").with("startupBoost: {}"), "CPUStartupBoost=true"),
        (autoscaler("bad", "Off").with("updatePolicy: {updateMode: null}"), "updateMode: it is missing"),
        (policy("mode: Auto").set("spec.resourcePolicy.containerPolicies.0", "containerName: ''"), "[0].containerName"),
        (policy("minAllowed: {cpu: 2}, maxAllowed: {cpu: 1}"), "[0].maxAllowed.cpu"),
        (policy("minAllowed: {cpu: 1500u}"), "whole number of millicores"),
        (policy("maxAllowed: {memory: 1.1Gi}"), "whole number of bytes"),
        (policy("mode: 'Off', controlledValues: RequestsOnly"), "[0].controlledValues"),
        (policy("oomBumpUpRatio: 2"), "PerVPAConfig=true"),
    ] {
        let error = plane.create(&faulty).unwrap_err();
        assert!(error.contains(field), "{error}");
    }
}

use crate::*;

#[test]
fn a_policy_that_refuses_new_pods_costs_a_workload_only_one() {
    let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 6, "cpu: 100m")]);
    let tonnage = start(&plane, &["--consolidation-cooldown=0s"]);
    plane.running("", 6);
    let group = "admissionregistration.k8s.io/v1";
    let rules = "resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]";
    let policy = format!("matchConstraints: {{{rules}}}, validations: [{{expression: 'false'}}]");
    plane.apply(&[
        object(group, "ValidatingAdmissionPolicy", "none", "").with(&policy),
        object(group, "ValidatingAdmissionPolicyBinding", "none", "")
            .with("policyName: none, validationActions: [Deny]"),
    ]);
    let try_pod = || plane.call("POST", "/api/v1/namespaces/default/pods?dryRun=All", Some(&pod("probe", "")));
    plane.wait_until("the policy to hold", || try_pod().is_err());

    open_pool(&plane, "p", "1");
    assert!(plane.event("FailedDraining", "p-").contains("ReplicaFailure"));
    plane.running("", 5);
    assert_eq!(tonnage.metric("karpenter_pods_drained_total", &[]), Some(1.0));
}

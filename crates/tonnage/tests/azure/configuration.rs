//! Credentials, and configuration that is wrong.

use crate::*;

#[test]
fn each_credential_gives_its_own_proof() {
    let bed = Bed::new([set("a", 0)]);
    let token = bed.folder.path().join("token");
    std::fs::write(&token, format!("{SECRET}-1\n")).unwrap();
    let managed = "useManagedIdentityExtension: true, subscriptionId: ''";
    for (fields, variables, proof) in [
        ("", &[][..], "secret"),
        ("aadClientSecret: wrong", &[("AZURE_CLIENT_SECRET", SECRET)], "secret"),
        (managed, &[], "system"),
        (managed, &[("ARM_USER_ASSIGNED_IDENTITY_ID", "1234")], "client_id"),
        (managed, &[("ARM_USER_ASSIGNED_IDENTITY_ID", "/subscriptions/0/id")], "msi_res_id"),
        ("", &[("AZURE_FEDERATED_TOKEN_FILE", token.to_str().unwrap())], &format!("{SECRET}-1")),
    ] {
        let client = bed.try_start(bed.config(fields, variables).unwrap(), tagged()).unwrap();
        assert_eq!((client.list().groups.len(), bed.arm.service().proofs.pop().unwrap().as_str()), (1, proof));
    }
}

#[test]
fn a_token_is_renewed_five_minutes_early_from_the_rotated_file() {
    let bed = Bed::new([set("a", 0)]);
    let token = bed.folder.path().join("token");
    std::fs::write(&token, format!("{SECRET}-1")).unwrap();
    let client =
        bed.start_with(&format!("USEWORKLOADIDENTITYEXTENSION: 'true', aadFederatedTokenFile: {}", token.display()));
    std::fs::write(&token, format!("{SECRET}-2")).unwrap();
    bed.inject(Call::Token, Effect::Refuse(503, "", ""), 1);
    let proofs = [3230, 70, 60].map(|seconds| {
        bed.pass(seconds);
        assert_eq!(client.list().warnings, [""; 0]);
        bed.arm.service().proofs.len()
    });
    assert_eq!((proofs, bed.arm.service().proofs[1].ends_with("-2")), ([1, 1, 2], true));
}

#[test]
fn a_mistake_stops_the_start_with_its_key_and_no_secret() {
    let bed = Bed::new([set("a", 0)]);
    for (fields, variables, cause) in [
        ("resourceGroup: null", &[][..], "resourceGroup: it is not set"),
        ("resourceGroup: ../x", &[], "azure.json: resourceGroup: \"../x\" is not a name"),
        ("resourceGroup: other", &[], "resourceGroup: cannot list the scale sets of other"),
        ("vmssCacheTTL: soon", &[], "azure.json: vmssCacheTTL: \"soon\" is not a number"),
        ("", &[("AZURE_ENABLE_FORCE_DELETE", "maybe")], "AZURE_ENABLE_FORCE_DELETE: \"maybe\" is neither"),
        ("cloud: Mars", &[], "cloud: \"Mars\" is not AzurePublicCloud"),
        ("cloud: AzureStackCloud", &[], "AZURE_ENVIRONMENT_FILEPATH: it is not set"),
        ("vmType: standard", &[], "vmType: \"standard\" is not supported"),
        ("tenantId: ''", &[], "tenantId: it is not set"),
        ("aadClientSecret: [s3cret]", &[], "aadClientSecret: it must be a single value"),
        ("aadClientSecret: wrong-s3cret", &[], "turned down: HTTP 401 invalid_client AADSTS7000215"),
        (
            "aadClientSecret: '', aadClientCertPath: a.pfx",
            &[],
            "aadClientCertPath: client certificates are not supported",
        ),
        ("useManagedIdentityExtension: true, useWorkloadIdentityExtension: true", &[], "only one of them"),
    ] {
        let error = bed.config(fields, variables).and_then(|config| bed.try_start(config, tagged())).err().unwrap();
        let error = format!("{error:#}");
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}

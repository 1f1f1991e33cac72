//! Our reading of the Pod Security Standards, against the API server's.

use tonnage_api::objects::{Namespace, Pod};
use tonnage_state::{ClusterState, Key, Stored};

use crate::*;

const CONTAINER: &str = "spec.containers.0.securityContext";
const POD: &str = "spec.securityContext";

/// Each is made to a pod that meets the strictest level.
const EDITS: [(&str, &str); 22] = [
    ("spec", ""),
    ("spec", "hostNetwork: true"),
    ("spec", "hostIPC: true"),
    ("spec", "volumes: [{name: v, hostPath: {path: /v}}]"),
    ("spec", "volumes: [{name: v, nfs: {server: s, path: /v}}]"),
    ("spec", "volumes: [{name: v, emptyDir: {}}]"),
    ("spec", "initContainers: [{name: plain, image: i}]"),
    ("spec.containers.0", "ports: [{containerPort: 80, hostPort: 80}]"),
    (CONTAINER, "privileged: true, allowPrivilegeEscalation: true"),
    (CONTAINER, "allowPrivilegeEscalation: true"),
    (CONTAINER, "capabilities: {add: [NET_BIND_SERVICE]}"),
    (CONTAINER, "capabilities: {add: [CHOWN]}"),
    (CONTAINER, "capabilities: {add: [NET_ADMIN]}"),
    (CONTAINER, "capabilities: {drop: [KILL]}"),
    (CONTAINER, "runAsNonRoot: false"),
    (CONTAINER, "seccompProfile: {type: Unconfined}"),
    (CONTAINER, "appArmorProfile: {type: Unconfined}"),
    (POD, "runAsUser: 0"),
    (POD, "seLinuxOptions: {type: container_t}"),
    (POD, "seLinuxOptions: {type: spc_t}"),
    (POD, "sysctls: [{name: net.ipv4.tcp_syncookies, value: '1'}]"),
    (POD, "sysctls: [{name: kernel.msgmax, value: '1'}]"),
];

#[test]
fn pod_security_refuses_what_we_say_it_does() {
    let plane = ControlPlane::start_bare();
    let strict = pod("p", "")
        .set(POD, "runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}")
        .set(CONTAINER, "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}")
        .set(
            "metadata",
            "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: r, uid: u, controller: true}]",
        );
    let levels = [("privileged", "latest"), ("baseline", "latest"), ("restricted", "latest"), ("restricted", "v1.21")];
    let refusals = levels.map(|(level, version)| {
        let (name, key) = (format!("{level}-{version}").replace('.', "-"), "pod-security.kubernetes.io/enforce");
        let namespace = object("v1", "Namespace", &name, "")
            .set("metadata.labels", &format!("{key}: {level}, {key}-version: {version}"));
        let mut cluster = ClusterState::default();
        serde_json::from_value::<Namespace>(plane.create(&namespace).unwrap()).unwrap().store(&mut cluster).unwrap();
        let refused = EDITS.iter().filter(|(path, fields)| {
            let pod = strict.clone().set("metadata", &format!("namespace: {name}")).set(path, fields);
            let theirs = plane.call("POST", &format!("/api/v1/namespaces/{name}/pods?dryRun=All"), Some(&pod)).err();
            serde_json::from_value::<Pod>(pod).unwrap().store(&mut cluster).unwrap();
            let ours = cluster
                .why_not_replaced(cluster.pod(&Key { namespace: name.as_str().into(), name: "p".into() }).unwrap());
            assert_eq!(ours.is_some(), theirs.is_some(), "{fields} in {name}: {ours:?}, but {theirs:?}");
            ours.is_some()
        });
        refused.count()
    });
    assert!(refusals[0] == 0 && refusals[1] < refusals[3] && refusals[3] < refusals[2], "{refusals:?}");
}

//! The Helm chart on a control plane, and a way to act as the ServiceAccount that it makes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::install::program;
use crate::manifests::{documents, yaml};
use crate::{ControlPlane, NO_NODES, items, name, text};

const NAMESPACE: &str = "kube-system";

/// The values that switch on what these flags do.
fn values(flags: &[&str]) -> Value {
    let after = |start: &'static str| flags.iter().filter_map(move |flag| flag.strip_prefix(start));
    let provider = after("--cloud-provider=")
        .chain(after("--provider=").filter(|it| *it == "aws"))
        .next()
        .unwrap_or(if flags.contains(&NO_NODES) { "" } else { "simulated" });
    let gates = after("--feature-gates=").flat_map(|all| all.split(',')).filter_map(|gate| gate.split_once('='));
    let parts = after("--vpa=").chain(flags.contains(&"--vpa").then_some("recommender,webhook,updater"));
    json!({
        "provider": provider,
        "aws": {"clusterName": after("--cluster-name=").next().unwrap_or_default()},
        "nodeGroups": {"named": after("--nodes=").collect::<Value>(), "discovery": after("--node-group-auto-discovery=").collect::<Value>()},
        "featureGates": gates.map(|(gate, is_on)| (gate, is_on == "true")).collect::<Value>(),
        "dryRun": flags.contains(&"--dry-run"),
        "provisioningRequests": flags.contains(&"--enable-provisioning-requests"),
        "vpa": {"parts": parts.flat_map(|all| all.split(',')).collect::<Value>()},
    })
}

impl ControlPlane {
    /// Runs `helm VERB RELEASE` on the chart. The error is what Helm has said.
    pub fn helm(&self, verb: &str, release: &str, values: &Value) -> Result<String, String> {
        let (chart, file) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/chart"), self.path(&format!("{release}.json")));
        let run = || {
            std::fs::write(&file, values.to_string())?;
            let mut command = Command::new(program("helm")?);
            command.env_clear().env("HOME", self.path("")).env("KUBECONFIG", self.kubeconfig());
            anyhow::Ok(
                command
                    .args([verb, release])
                    .arg(chart)
                    .args(["--namespace", NAMESPACE, "--set=image.repository=tonnage", "--values"])
                    .arg(&file)
                    .output()?,
            )
        };
        let output = run().map_err(|error| format!("{error:#}"))?;
        let said = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(said(&output.stdout)) } else { Err(said(&output.stderr)) }
    }

    /// A kubeconfig for the ServiceAccount of a release, once its roles count.
    pub fn kubeconfig_of(&self, release: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{release}/token");
        let granted = self.call("POST", &path, Some(&json!({"spec": {}}))).unwrap_or_else(|error| panic!("{error}"));
        // Each role is known by its first rule.
        let named = format!("?fieldSelector=metadata.name={release}-{NAMESPACE}");
        let roles = ["clusterroles", "roles"]
            .map(|kind| self.call("GET", &format!("/apis/rbac.authorization.k8s.io/v1/{kind}{named}"), None));
        for role in roles.iter().flatten().flat_map(|list| items(&list["items"])) {
            let rule = &role["rules"][0];
            let attributes = json!({"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": rule["resources"][0],
                "name": rule["resourceNames"][0], "namespace": role["metadata"]["namespace"]});
            let review = json!({"spec": {"user": format!("system:serviceaccount:{NAMESPACE}:{release}"), "resourceAttributes": attributes}});
            let ask = || self.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", Some(&review));
            self.wait_until("a role to count", || ask().is_ok_and(|answer| answer["status"]["allowed"] == true));
        }
        let mut kubeconfig = yaml(&std::fs::read_to_string(self.kubeconfig()).unwrap_or_default());
        kubeconfig["users"][0]["user"]["token"] = granted["status"]["token"].clone();
        let file = self.path(&format!("{release}.kubeconfig"));
        std::fs::write(&file, kubeconfig.to_string()).unwrap_or_else(|error| panic!("{error}"));
        file
    }

    /// The flag that leaves `tonnage run` only what the chart grants for these flags. `None` if they name a user.
    pub fn as_service_account(&self, flags: &[&str]) -> Option<String> {
        static RELEASES: AtomicUsize = AtomicUsize::new(0);
        if flags.iter().any(|flag| flag.starts_with("--kubeconfig")) {
            return None;
        }
        let release = format!("tonnage-{}", RELEASES.fetch_add(1, Ordering::Relaxed));
        let rendered = self.helm("template", &release, &values(flags)).unwrap_or_else(|error| panic!("{error}"));
        let is_needed = |kind: &str| kind == "ServiceAccount" || kind == "Secret" || kind.contains("Role");
        for object in documents(&rendered).into_iter().filter(|object| is_needed(text(&object["kind"]))) {
            let is_there = || self.create(&object).err().is_none_or(|error| error.starts_with("AlreadyExists"));
            self.wait_until(&format!("the namespace of {}", name(&object)), is_there);
        }
        Some(format!("--kubeconfig={}", self.kubeconfig_of(&release).display()))
    }
}

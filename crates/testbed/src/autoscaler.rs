//! `tonnage run` as a child of a control plane.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{ControlPlane, Process, text};

/// Among the flags, it leaves the provider out.
pub const NO_NODES: &str = "no nodes";

pub struct Autoscaler {
    pub process: Process,
    /// An API server that is starting refuses everybody. Otherwise a refusal fails the test.
    pub may_be_refused: bool,
}

impl Autoscaler {
    /// Does not wait for it to come up. Among the flags, `AWS_NAME=value` sets a variable.
    pub fn spawn(plane: &ControlPlane, binary: &Path, flags: &[&str]) -> Self {
        let provider = match flags.iter().any(|flag| flag.starts_with("--cloud-provider")) {
            true => &["--address=127.0.0.1:0"][..],
            false if flags.contains(&NO_NODES) => &["run", "--metrics-port=0", "--health-probe-port=0"],
            false => &["run", "--provider=simulated", "--metrics-port=0", "--health-probe-port=0"],
        };
        let mut command = Command::new(binary);
        let (variables, flags): (Vec<&str>, Vec<&str>) = flags.iter().partition(|flag| flag.starts_with("AWS_"));
        command.env_clear().envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        command.args(provider).args(flags.iter().filter(|flag| **flag != NO_NODES));
        Self { process: plane.spawn("tonnage", &mut command), may_be_refused: false }
    }

    #[track_caller]
    pub fn start(plane: &ControlPlane, binary: &Path, flags: &[&str]) -> Self {
        let mut started = Self::spawn(plane, binary, flags);
        plane.wait_until("tonnage to lead", || {
            assert_eq!(started.process.exit_status(), None, "tonnage has ended");
            !started.logged("acting as the leader").is_empty()
        });
        started
    }

    /// Asks it to stop, as a kubelet would, and waits until it has. Dropping it kills it instead.
    #[track_caller]
    pub fn stop(mut self, plane: &ControlPlane) {
        self.process.signal("TERM");
        assert!(plane.wait_for("tonnage to stop", || self.process.exit_status()).success());
    }

    /// The log records so far whose message starts like this.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.process.log();
        let records = log.lines().filter(|line| line.contains(message)).filter_map(|line| line.parse::<Value>().ok());
        records.filter(|record| text(&record["message"]).starts_with(message)).collect()
    }

    /// Of the server that this flag places.
    pub fn address(&self, flag: &str) -> Option<String> {
        self.logged("listening")
            .iter()
            .find(|record| record["server"] == flag || record["server"] == "address")
            .map(|record| text(&record["address"]).into())
    }

    /// The status of `/healthz` or `/readyz`.
    pub fn probe(&self, path: &str) -> Option<u16> {
        Some(get(&self.address("health-probe-port")?, path)?.0)
    }

    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        metric_at(&self.address("metrics-port")?, name, labels)
    }
}

/// The status and the body.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let answer = agent.get(format!("http://{address}{path}")).call().ok()?;
    Some((answer.status().as_u16(), answer.into_body().with_config().limit(1 << 30).read_to_string().ok()?))
}

/// The sum over the series of this name that have all of these labels, each written as `key="value"`.
pub fn metric_at(address: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let (_, page) = get(address, "/metrics")?;
    let series = page.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with([' ', '{']));
    let matching = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
    matching.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return eprintln!("The end of tonnage's log:\n{}", self.process.log_tail(25));
        }
        let log = self.process.log();
        let refusal =
            log.lines().find(|line| line.contains("is forbidden: User") && line.contains("system:serviceaccount:"));
        assert_eq!(refusal.filter(|_| !self.may_be_refused), None, "the chart's roles lack something");
    }
}

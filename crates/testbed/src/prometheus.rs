//! A real Prometheus that scrapes one target every second.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::POLL;
use crate::clouds::Server;
use crate::control_plane::PATIENCE;
use crate::ports::Port;
use crate::{Process, Processes, get, items, program};

pub struct Prometheus {
    process: Process,
    port: Port,
    _group: Processes,
    _page: Option<Server>,
}

impl Prometheus {
    /// Returns once it has samples. It fails the test if Prometheus refuses the rule file.
    pub fn start(rules: &Path, target: &str) -> Self {
        Self::with_flags(rules, target, &[])
    }

    /// It scrapes an empty page, and takes what is written to it.
    pub fn receiving(flags: &[&str]) -> Self {
        let routes = axum::Router::new().fallback(async || String::new());
        let (server, address) = Server::start(|listener| async move { axum::serve(listener, routes).await.unwrap() });
        let flags = [flags, &["--web.enable-remote-write-receiver"]].concat();
        Self { _page: Some(server), ..Self::with_flags(Path::new("none-*.yaml"), &address.to_string(), &flags) }
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    fn with_flags(rules: &Path, target: &str, flags: &[&str]) -> Self {
        let (group, port) = (Processes::new().unwrap(), Port::reserve().unwrap());
        let job = json!({"job_name": "t", "honor_labels": true, "static_configs": [{"targets": [target]}]});
        let settings = json!({"global": {"scrape_interval": "1s"}, "rule_files": [rules], "scrape_configs": [job]});
        std::fs::write(group.path("prometheus.yml"), settings.to_string()).unwrap();
        let mut command = Command::new(std::path::absolute(program("prometheus").unwrap()).unwrap());
        command.env_clear().current_dir(group.path("")).arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        // It takes samples that are up to half a block old.
        command.arg("--storage.tsdb.min-block-duration=40d").args(flags);
        let process = group.spawn("prometheus", &mut command).unwrap();
        let (mut prometheus, began) = (Self { process, port, _group: group, _page: None }, Instant::now());
        while prometheus.ask("query", &[("query", "up == 1")]).is_none_or(|found| items(&found).is_empty()) {
            let is_starting = prometheus.process.exit_status().is_none() && began.elapsed() < PATIENCE;
            assert!(is_starting, "Prometheus has no samples:\n{}", prometheus.process.log_tail(10));
            std::thread::sleep(POLL);
        }
        prometheus
    }

    /// `page` is in the text format, with a time of the last few days on each sample.
    pub fn with_samples(rules: &Path, page: String) -> Self {
        let routes = axum::Router::new().fallback(async move || page);
        let (server, address) = Server::start(|listener| async move { axum::serve(listener, routes).await.unwrap() });
        Self { _page: Some(server), ..Self::start(rules, &address.to_string()) }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port.number)
    }

    /// The result of a `query` or `query_range`, or `None` if it does not answer yet.
    #[track_caller]
    pub fn ask(&self, kind: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let url = reqwest::Url::parse_with_params("http://localhost", parameters).unwrap();
        let path = format!("/api/v1/{kind}?{}", url.query()?);
        let mut answer: Value = get(&format!("127.0.0.1:{}", self.port.number), &path)?.1.parse().ok()?;
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        Some(answer["data"]["result"].take())
    }
}

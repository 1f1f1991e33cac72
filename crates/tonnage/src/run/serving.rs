//! Where metrics and probes are served.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::{ArgAction, Args};

#[derive(Args)]
#[command(next_help_heading = "Metrics and probes")]
pub struct Serving {
    /// The address to listen on [default: 0.0.0.0 in a pod, else 127.0.0.1]
    #[arg(long, env, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// The port of /metrics [default: 8080, or none for node groups]
    #[arg(long, env, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// The port of /healthz and /readyz [default: 8081, or none for node groups]
    #[arg(long, env, value_name = "PORT")]
    health_probe_port: Option<u16>,
    /// Serves all of those, and /health-check [default: :8085 for node groups]
    #[arg(long, value_name = "[IP]:PORT", value_parser = address)]
    address: Option<(Option<IpAddr>, u16)>,
    /// Leave out the metrics that have a series for each pod, node or claim [default: only for node groups]
    #[arg(long, env, value_name = "BOOL", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = tonnage_decide::switch, hide_possible_values = true)]
    pub disable_cluster_state_observability: Option<bool>,
    /// What the metric tonnage_cost_dollars_per_hour has a series for: namespace, workload or label:KEY, with commas
    /// between
    #[arg(long, value_name = "GROUPINGS", value_delimiter = ',', default_value = "namespace")]
    pub cost_by: Vec<tonnage_state::costs::Grouping>,
}

fn address(text: &str) -> Result<(Option<IpAddr>, u16), &'static str> {
    let whole = text
        .replace("localhost:", "127.0.0.1:")
        .parse::<SocketAddr>()
        .ok()
        .map(|whole| (Some(whole.ip()), whole.port()));
    whole.or_else(|| Some((None, text.strip_prefix(':')?.parse().ok()?))).ok_or("write :8085 or 127.0.0.1:8085")
}

impl Serving {
    pub fn ip(&self, is_in_pod: bool) -> IpAddr {
        self.bind_address.unwrap_or(if is_in_pod { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }.into())
    }

    /// For metrics, for probes, and for both.
    pub fn addresses(&self, is_in_pod: bool, has_groups: bool) -> [Option<SocketAddr>; 3] {
        let ip = self.ip(is_in_pod);
        let at = |given: Option<u16>, default| Some(SocketAddr::new(ip, given.or((!has_groups).then_some(default))?));
        // A port of either kind that is asked for takes the place of the shared one.
        let has_own = self.metrics_port.or(self.health_probe_port).is_some();
        let shared = self.address.or((has_groups && !has_own).then_some((None, 8085)));
        [
            at(self.metrics_port, 8080),
            at(self.health_probe_port, 8081),
            shared.map(|(given, port)| SocketAddr::new(given.unwrap_or(ip), port)),
        ]
    }
}

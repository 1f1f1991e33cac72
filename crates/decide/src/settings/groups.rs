//! Cluster Autoscaler's flags, which are the rules of node groups.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use tonnage_model::{Name, Taint};
use tonnage_provider::groups::Overrides;
use tonnage_state::convert::go_duration;
use tonnage_state::{Blockers, Controller, GroupDemand};

use super::flags::{object_name, switch};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Expander {
    Price,
    LeastWaste,
    LeastNodes,
    MostPods,
    Priority,
    Random,
    /// Accepted, and skipped with a warning
    Grpc,
}

/// `min:max`, or for GPUs `type:min:max`.
#[derive(Clone, Debug)]
pub struct Range {
    pub kind: Option<Name>,
    pub min: i64,
    pub max: i64,
}

#[derive(Debug, thiserror::Error)]
enum FlagError {
    #[error("write {0}")]
    OtherForm(&'static str),
    #[error("{0:?} is not a count")]
    NotCount(String),
    #[error("the minimum is above the maximum")]
    MinAboveMax,
    #[error("write a number from 0 to {0}")]
    OutOfRange(u32),
}

fn range(text: &str) -> Result<Range, FlagError> {
    let (min, max) = text.split_once(':').ok_or(FlagError::OtherForm("min:max"))?;
    let count = |text: &str| {
        text.parse::<i64>().ok().filter(|count| *count >= 0).ok_or_else(|| FlagError::NotCount(text.into()))
    };
    let range = Range { kind: None, min: count(min)?, max: count(max)? };
    if range.min <= range.max { Ok(range) } else { Err(FlagError::MinAboveMax) }
}

fn gpu_range(text: &str) -> Result<Range, FlagError> {
    let parts = text.split_once(':').filter(|(_, rest)| rest.contains(':'));
    let (kind, rest) = parts.ok_or(FlagError::OtherForm("type:min:max"))?;
    Ok(Range { kind: Some(kind.into()), ..range(rest)? })
}

fn up_to<const MOST: u32>(text: &str) -> Result<f64, FlagError> {
    text.parse().ok().filter(|number| (0.0..=MOST.into()).contains(number)).ok_or(FlagError::OutOfRange(MOST))
}

macro_rules! rules {
    (
        switches { $($(#[$about:meta])* $switch:ident = $is_on:literal,)* }
        times { $($(#[$when:meta])* $time:ident = $span:literal,)* }
        others { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* }
    ) => {
        #[derive(Args, Clone, Debug)]
        #[command(next_help_heading = "Node groups")]
        pub struct GroupRules {
            $($(#[$attribute])* pub $field: $kind,)*
            $($(#[$when])* #[arg(long, value_name = "TIME", default_value = $span, value_parser = go_duration)] pub $time: Duration,)*
            $(
                $(#[$about])*
                #[arg(long, value_name = "BOOL", default_value = $is_on, default_missing_value = "true", num_args = 0..=1)]
                #[arg(action = ArgAction::Set, value_parser = switch, hide_possible_values = true)]
                pub $switch: bool,
            )*
        }
    };
}

rules! {
    switches {
        /// Give each new node to the smallest of the groups that are alike
        balance_similar_node_groups = "false",
        /// Grow a group that is below its minimum
        enforce_node_group_min_size = "false",
        /// Grow groups that have no node
        scale_up_from_zero = "true",
        /// Remove nodes that are not needed
        scale_down_enabled = "true",
        /// Remove such nodes even if they are not Ready
        scale_down_unready_enabled = "true",
        /// Count the --scale-down-delay-* pauses for each group apart
        scale_down_delay_type_local = "false",
        /// A pod in kube-system without a PodDisruptionBudget keeps its node
        skip_nodes_with_system_pods = "true",
        /// A pod with a hostPath or an emptyDir on disk keeps its node
        skip_nodes_with_local_storage = "true",
        /// A pod whose controller is not built in, or is missing, keeps its node
        skip_nodes_with_custom_controller_pods = "true",
        /// Leave DaemonSet pods out of utilization
        ignore_daemonsets_utilization = "false",
        /// Leave mirror pods out of utilization
        ignore_mirror_pods_utilization = "false",
        /// Cordon a node as well as tainting it
        cordon_node_before_terminating = "true",
        /// Evict the DaemonSet pods of a node that had other pods
        daemonset_eviction_for_occupied_nodes = "true",
        /// Evict the DaemonSet pods of a node that had none
        daemonset_eviction_for_empty_nodes = "false",
        /// Remove machines that never registered, even below a group's minimum
        force_delete_unregistered_nodes = "false",
        /// Remove machines that failed to start, even below a group's minimum
        force_delete_failed_nodes = "false",
        /// Keep the status ConfigMap
        write_status_configmap = "true",
        /// Add the metrics that have a series for each group
        emit_per_nodegroup_metrics = "false",
    }
    times {
        /// How often groups are read, and nodes are judged for removal
        scan_interval = "10s",
        /// A pod gets no node until it is this old
        new_pod_scale_up_delay = "0s",
        /// A machine that has no Node after this long is given up
        max_node_provision_time = "15m",
        /// A node that is not Ready after this long counts as unready
        max_node_startup_time = "15m",
        /// A node goes once it has not been needed for this long
        scale_down_unneeded_time = "10m",
        /// A node that is not Ready goes once it has not been needed for this long
        scale_down_unready_time = "20m",
        /// No node goes for this long after a scale-up
        scale_down_delay_after_add = "10m",
        /// No node goes for this long after a removal
        scale_down_delay_after_delete = "0s",
        /// No node goes for this long after a removal that failed
        scale_down_delay_after_failure = "3m",
        /// A pod in kube-system keeps its node only until it is this old
        blocking_system_pod_distruption_timeout = "1h",
        /// Between a node's taint and its drain
        node_delete_delay_after_taint = "5s",
        /// A drain is given up if a pod cannot be evicted for this long
        max_pod_eviction_time = "2m",
        /// The longest that a drained node waits for its delay-deletion annotations and its volumes
        node_deletion_delay_timeout = "2m",
        /// How long a drained node waits for others of its group, to go in one call
        node_deletion_batcher_interval = "0s",
        /// A group that fails is avoided for this long
        initial_node_group_backoff_duration = "5m",
        /// The longest that a group is avoided. The time doubles with each failure
        max_node_group_backoff_duration = "30m",
        /// Failures are forgotten this long after the last
        node_group_backoff_reset_timeout = "3h",
        /// /health-check fails if no scan has ended for this long
        max_inactivity = "10m",
        /// /health-check fails if no scan has succeeded for this long
        max_failing_time = "15m",
    }
    others {
        /// The namespace of the status ConfigMap, the priority ConfigMap and the Lease
        #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
        namespace: String,
        /// The name of the status ConfigMap
        #[arg(long, value_name = "NAME", default_value = "cluster-autoscaler-status", value_parser = object_name)]
        status_config_map_name: String,
        /// What chooses among groups, with commas between [default: price, or least waste where none is known]
        #[arg(long, value_name = "NAMES", value_delimiter = ',', action = ArgAction::Set)]
        expander: Vec<Expander>,
        /// The most nodes in the cluster. 0 sets no limit
        #[arg(long, value_name = "N", default_value = "0")]
        max_nodes_total: u32,
        /// The most nodes of one decision. 0 sets no limit
        #[arg(long, value_name = "N", default_value = "1000")]
        max_nodes_per_scaleup: u32,
        /// Bounds on the cluster's cores
        #[arg(long, value_name = "MIN:MAX", default_value = "0:320000", value_parser = range)]
        cores_total: Range,
        /// Bounds on the cluster's memory, in GiB
        #[arg(long, value_name = "MIN:MAX", default_value = "0:6400000", value_parser = range)]
        memory_total: Range,
        /// Bounds on the cluster's GPUs of one type. May be repeated
        #[arg(long, value_name = "TYPE:MIN:MAX", value_parser = gpu_range)]
        gpu_total: Vec<Range>,
        /// A node at or below this share of cpu and of memory may go
        #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = up_to::<1>)]
        scale_down_utilization_threshold: f64,
        /// A GPU node at or below this share of its GPUs may go
        #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = up_to::<1>)]
        scale_down_gpu_utilization_threshold: f64,
        /// How many nodes with pods are tried in one scan. 0 tries all
        #[arg(long, value_name = "N", default_value = "30", allow_negative_numbers = true)]
        scale_down_non_empty_candidates_count: i32,
        /// A pod whose controller has fewer replicas keeps its node
        #[arg(long, value_name = "N", default_value = "0")]
        min_replica_count: u32,
        /// The most nodes that leave at once
        #[arg(long, value_name = "N", default_value = "10")]
        max_scale_down_parallelism: usize,
        /// The most nodes with pods that are drained at once
        #[arg(long, value_name = "N", default_value = "1")]
        max_drain_parallelism: usize,
        /// The longest grace period of an evicted pod
        #[arg(long, value_name = "SECONDS", default_value = "600")]
        max_graceful_termination_sec: u32,
        /// The most nodes whose PreferNoSchedule taint changes in one scan. 0 sets none
        #[arg(long, value_name = "N", default_value = "10")]
        max_bulk_soft_taint_count: usize,
        /// A pod below this priority gets no node, and keeps none
        #[arg(long, value_name = "N", default_value = "-10", allow_negative_numbers = true)]
        expendable_pods_priority_cutoff: i32,
        /// Scaling stops while unready nodes exceed both this count and --max-total-unready-percentage
        #[arg(long, value_name = "N", default_value = "3")]
        ok_total_unready_count: usize,
        /// Scaling stops while unready nodes exceed both this percentage and --ok-total-unready-count
        #[arg(long, value_name = "PERCENT", default_value = "45", value_parser = up_to::<100>)]
        max_total_unready_percentage: f64,
        /// A taint that a node has while it starts. May be repeated
        #[arg(long, value_name = "KEY", visible_alias = "ignore-taint")]
        startup_taint: Vec<String>,
        /// Taints whose key starts like this are startup taints. May be repeated
        #[arg(long, value_name = "PREFIX")]
        startup_taint_prefix: Vec<String>,
        /// A taint to leave out when a node is taken as its group's template. May be repeated
        #[arg(long, value_name = "KEY")]
        status_taint: Vec<String>,
        /// A label in which similar groups may differ. May be repeated
        #[arg(long, value_name = "KEY", conflicts_with = "balancing_label")]
        balancing_ignore_label: Vec<String>,
        /// Groups are similar if they agree in these labels, whatever else differs. May be repeated
        #[arg(long, value_name = "KEY")]
        balancing_label: Vec<String>,
        /// How far the memory of similar groups may differ
        #[arg(long, value_name = "SHARE", default_value = "0.015", value_parser = up_to::<1>)]
        memory_difference_ratio: f64,
        /// How far the allocatable resources of similar groups may differ
        #[arg(long, value_name = "SHARE", default_value = "0.05", value_parser = up_to::<1>)]
        max_allocatable_difference_ratio: f64,
        /// How far the room that similar groups have beside DaemonSets may differ
        #[arg(long, value_name = "SHARE", default_value = "0.05", value_parser = up_to::<1>)]
        max_free_difference_ratio: f64,
    }
}

fn has_prefix(taint: &Taint, kind: &str) -> bool {
    taint.key.strip_prefix(kind).is_some_and(|rest| rest.starts_with("-taint.cluster-autoscaler.kubernetes.io/"))
}

impl GroupRules {
    /// The flags that a group may have values of its own for.
    pub fn defaults(&self) -> Overrides {
        Overrides {
            threshold: Some(self.scale_down_utilization_threshold),
            gpu_threshold: Some(self.scale_down_gpu_utilization_threshold),
            unneeded_time: Some(self.scale_down_unneeded_time),
            unready_time: Some(self.scale_down_unready_time),
            provision_time: Some(self.max_node_provision_time),
            startup_time: Some(self.max_node_startup_time),
            ignores_daemons: Some(self.ignore_daemonsets_utilization),
            is_all_or_nothing: false,
        }
    }

    pub(crate) fn demand(&self) -> GroupDemand {
        GroupDemand { least_priority: self.expendable_pods_priority_cutoff, least_age: self.new_pod_scale_up_delay }
    }

    pub(crate) fn blockers<'b>(&self, controllers: &'b rustc_hash::FxHashMap<Controller, Option<i64>>) -> Blockers<'b> {
        Blockers {
            system_pods_until: self.skip_nodes_with_system_pods.then_some(self.blocking_system_pod_distruption_timeout),
            local_storage: self.skip_nodes_with_local_storage,
            custom_controllers: self.skip_nodes_with_custom_controller_pods,
            least_replicas: self.min_replica_count.into(),
            controllers,
        }
    }

    pub(crate) fn is_startup_taint(&self, taint: &Taint) -> bool {
        let means_unready = [
            "node.kubernetes.io/network-unavailable",
            "node.kubernetes.io/disk-pressure",
            "node.cluster.x-k8s.io/uninitialized",
        ];
        means_unready.contains(&taint.key.as_str())
            || has_prefix(taint, "startup")
            || has_prefix(taint, "ignore")
            || self.startup_taint.iter().any(|key| taint.key == *key)
            || self.startup_taint_prefix.iter().any(|prefix| taint.key.starts_with(prefix))
    }

    pub(crate) fn is_status_taint(&self, taint: &Taint) -> bool {
        has_prefix(taint, "status") || self.status_taint.iter().any(|key| taint.key == *key)
    }
}

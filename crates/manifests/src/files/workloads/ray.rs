//! KubeRay's clusters, and the jobs and services that bring their own.

use serde_json::Value;
use tonnage_api::field::{FieldError, Under, each};
use tonnage_api::objects::{Container, PodSpec, PodTemplate, ResourceRequirements};

use super::desired::{Custom, Desired, PodSet, Spec, count, some_fields};
use super::{container, requesting};

const CLUSTER: &str = "ray.io/cluster";
const NODE_TYPE: &str = "ray.io/node-type";
const GROUP: &str = "ray.io/group";

some_fields! {
    pub struct Cluster {
        head_group_spec: HeadGroup,
        worker_group_specs: Vec<WorkerGroup>,
        enable_in_tree_autoscaling: bool,
        autoscaler_options: AutoscalerOptions,
        suspend: bool,
    }
    pub struct HeadGroup { template: Option<PodTemplate> }
    pub struct WorkerGroup {
        group_name: String,
        replicas: Option<i64>,
        min_replicas: Option<i64>,
        max_replicas: Option<i64>,
        num_of_hosts: Option<i64>,
        suspend: bool,
        template: Option<PodTemplate>,
    }
    pub struct AutoscalerOptions { resources: Option<ResourceRequirements> }

    pub struct Job {
        ray_cluster_spec: Option<Cluster>,
        submission_mode: String,
        submitter_pod_template: Option<PodTemplate>,
        shutdown_after_job_finishes: bool,
        suspend: bool,
    }
    pub struct Service { ray_cluster_config: Cluster }
}

fn workers(cluster: &str, group: &WorkerGroup, is_autoscaled: bool) -> Result<PodSet, FieldError> {
    // The CRD's default maximum stands for none.
    let no_bound = i64::from(i32::MAX);
    let (least, most) =
        (count("minReplicas", group.min_replicas, 0)?, count("maxReplicas", group.max_replicas, no_bound)?);
    let replicas = count("replicas", group.replicas, 0)?.max(least).min(most);
    let hosts = if group.suspend { 0 } else { count("numOfHosts", group.num_of_hosts, 1)?.max(1) };
    let set = PodSet::new("template", group.template.as_ref(), replicas.saturating_mul(hosts))?;
    let set = set.selected_by(&[(CLUSTER, cluster), (GROUP, &group.group_name)]).labelled(&[(NODE_TYPE, "worker")]);
    Ok(PodSet { max_count: (is_autoscaled && most < no_bound).then(|| most.saturating_mul(hosts)), ..set })
}

impl Cluster {
    fn sets(&self, name: &str) -> Result<Vec<PodSet>, FieldError> {
        let mut head = PodSet::new("headGroupSpec.template", self.head_group_spec.template.as_ref(), 1)?;
        if self.enable_in_tree_autoscaling {
            let resources = self.autoscaler_options.resources.clone().unwrap_or_else(|| requesting("500m", "512Mi"));
            head.template.spec.containers.push(container("autoscaler", "autoscalerOptions.resources", resources)?);
        }
        let head = head.selected_by(&[(CLUSTER, name), (NODE_TYPE, "head")]).labelled(&[(GROUP, "headgroup")]);
        let groups = &self.worker_group_specs;
        let workers = each("workerGroupSpecs", groups, |group| workers(name, group, self.enable_in_tree_autoscaling))?;
        Ok([head].into_iter().chain(workers).map(|set| set.labelled(&[("ray.io/is-ray-node", "yes")])).collect())
    }

    /// For the cluster of a job or service, whose status has the cluster's name once there is one.
    fn of_owner(&self, owner: &str, status: &Value) -> Result<Desired, FieldError> {
        let name = status["rayClusterName"].as_str().filter(|name| !name.is_empty());
        Ok(Desired {
            sets: self.sets(name.unwrap_or(owner))?,
            child: name.map(|name| ("RayCluster", name.into())),
            yields_to_children: true,
            ..Desired::default()
        })
    }
}

impl Spec for Cluster {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let sets = object.spec.sets(&object.name()).under("spec")?;
        Ok(Desired { sets, is_suspended: object.spec.suspend, ..Desired::default() })
    }
}

impl Spec for Service {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let status = &object.status["activeServiceStatus"];
        object.spec.ray_cluster_config.of_owner(&object.name(), status).under("spec.rayClusterConfig")
    }
}

impl Spec for Job {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let (name, spec) = (object.name(), &object.spec);
        let cluster = spec.ray_cluster_spec.as_ref().map(|cluster| cluster.of_owner(&name, &object.status));
        let mut desired = cluster.transpose().under("spec.rayClusterSpec")?.unwrap_or_default();
        let has_ended = ["Complete", "Failed"].iter().any(|end| object.status["jobDeploymentStatus"] == *end);
        let submitter = Container { resources: requesting("500m", "200Mi"), ..Container::default() };
        match (spec.submission_mode.as_str(), desired.sets.first_mut()) {
            ("SidecarMode", Some(head)) => head.template.spec.containers.push(submitter),
            ("" | "K8sJobMode", _) if !has_ended => {
                let default = PodTemplate {
                    spec: PodSpec { containers: vec![submitter], ..PodSpec::default() },
                    ..Default::default()
                };
                let template = spec.submitter_pod_template.as_ref().unwrap_or(&default);
                let set = PodSet::new("spec.submitterPodTemplate", Some(template), 1)?;
                desired.sets.push(set.selected_by(&[("job-name", &name)]));
            }
            _ => {}
        }
        let is_finished = has_ended && spec.shutdown_after_job_finishes;
        Ok(Desired { is_suspended: spec.suspend, is_finished, ..desired })
    }
}

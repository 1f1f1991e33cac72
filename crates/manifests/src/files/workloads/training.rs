//! Kubeflow's training jobs: the kinds of the training operator, and the TrainJobs that succeed them.

use std::collections::BTreeMap;

use tonnage_api::field::{FieldError, Under, each};
use tonnage_api::objects::{PodTemplate, ResourceRequirements, label};

use super::batch_sets::JobSet;
use super::container;
use super::desired::{Custom, Desired, PodSet, Reference, Spec, count, some_fields};

type Roles = BTreeMap<String, Role>;

some_fields! {
    pub struct Job {
        pytorch_replica_specs: Roles,
        tf_replica_specs: Roles,
        mpi_replica_specs: Roles,
        xgb_replica_specs: Roles,
        paddle_replica_specs: Roles,
        jax_replica_specs: Roles,
        mx_replica_specs: Roles,
        elastic_policy: ElasticPolicy,
        run_policy: RunPolicy,
    }
    pub struct Role { replicas: Option<i64>, template: Option<PodTemplate> }
    pub struct ElasticPolicy { min_replicas: Option<i64>, max_replicas: Option<i64> }
    pub struct RunPolicy { suspend: bool }

    pub struct TrainJob { runtime_ref: RuntimeRef, trainer: Trainer, suspend: bool }
    pub struct RuntimeRef { kind: Option<String>, name: String }
    pub struct Trainer { num_nodes: Option<i64>, resources_per_node: Option<ResourceRequirements> }
    pub struct Runtime { ml_policy: MlPolicy, template: JobSetTemplate }
    pub struct MlPolicy { num_nodes: Option<i64> }
    pub struct JobSetTemplate { spec: JobSet }
}

fn role(job: &Custom<Job>, name: &str, role: &Role) -> Result<PodSet, FieldError> {
    let (is_worker, elastic) = (name.eq_ignore_ascii_case("worker"), &job.spec.elastic_policy);
    // The MPI operator starts no worker unless it is told to.
    let default = i64::from(!is_worker || job.kind != "MPIJob");
    let replicas =
        count("replicas", role.replicas, default)?.max(elastic.min_replicas.filter(|_| is_worker).unwrap_or(0));
    let succeeded = job.status["replicaStatuses"][name]["succeeded"].as_i64().unwrap_or(0);
    let set = PodSet::new("template", role.template.as_ref(), replicas.saturating_sub(succeeded).max(0))?;
    let role_key = match job.api_version.ends_with("/v1") {
        true => "training.kubeflow.org/replica-type",
        false => "training.kubeflow.org/job-role",
    };
    let set = set
        .selected_by(&[("training.kubeflow.org/job-name", &job.name()), (role_key, &name.to_lowercase())])
        .numbered(|index| vec![("training.kubeflow.org/replica-index", index.to_string())]);
    Ok(PodSet { max_count: elastic.max_replicas.filter(|_| is_worker), ..set })
}

impl Spec for Job {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let spec = &object.spec;
        let (prefix, roles) = match object.kind.as_str() {
            "PyTorchJob" => ("pytorch", &spec.pytorch_replica_specs),
            "TFJob" => ("tf", &spec.tf_replica_specs),
            "MPIJob" => ("mpi", &spec.mpi_replica_specs),
            "XGBoostJob" => ("xgb", &spec.xgb_replica_specs),
            "PaddleJob" => ("paddle", &spec.paddle_replica_specs),
            "JAXJob" => ("jax", &spec.jax_replica_specs),
            _ => ("mx", &spec.mx_replica_specs),
        };
        let field = format!("spec.{prefix}ReplicaSpecs");
        if roles.is_empty() {
            return Err(FieldError::new(&field, "it is missing"));
        }
        let sets = roles.iter().map(|(name, spec)| role(object, name, spec).map_err(|error| error.under_key(name)));
        Ok(Desired {
            sets: sets.collect::<Result<_, _>>().under(&field)?,
            is_suspended: spec.run_policy.suspend,
            is_finished: object.has_condition(&["Succeeded", "Failed"]),
            ..Desired::default()
        })
    }
}

impl Spec for TrainJob {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let TrainJob { runtime_ref, trainer, suspend } = &object.spec;
        let nodes = count("spec.trainer.numNodes", trainer.num_nodes, 1)?;
        // These stand if the runtime is not in the input.
        let alone = trainer.resources_per_node.iter().map(|resources| {
            let mut template = PodTemplate::default();
            template.spec.containers.push(container("node", "spec.trainer.resourcesPerNode", resources.clone())?);
            Ok(PodSet::of(template, nodes)?.selected_by(&[("jobset.sigs.k8s.io/jobset-name", &object.name())]))
        });
        Ok(Desired {
            sets: alone.collect::<Result<_, FieldError>>()?,
            reference: Some(Reference {
                kind: runtime_ref.kind.as_deref().unwrap_or("ClusterTrainingRuntime").into(),
                name: runtime_ref.name.as_str().into(),
                count: trainer.num_nodes,
                resources: trainer.resources_per_node.clone(),
                replaces: false,
            }),
            child: Some(("JobSet", object.name().into())),
            yields_to_children: true,
            is_suspended: *suspend,
            is_finished: object.has_condition(&["Complete", "Failed"]),
            ..Desired::default()
        })
    }
}

/// It runs nothing itself, and holds the template of the nodes that train.
impl Spec for Runtime {
    fn desired(Custom { spec, .. }: &Custom<Self>) -> Result<Desired, FieldError> {
        let nodes = count("spec.mlPolicy.numNodes", spec.ml_policy.num_nodes, 1)?;
        let sets = each("spec.template.spec.replicatedJobs", &spec.template.spec.replicated_jobs, |job| {
            let step = label(&job.template.metadata, "trainer.kubeflow.org/trainjob-ancestor-step");
            let pods = || PodSet::new("template.spec.template", job.template.spec.template.as_ref(), nodes);
            (job.name == "node" || step == Some("trainer")).then(pods).transpose()
        })?;
        Ok(Desired { sets: sets.into_iter().flatten().collect(), is_finished: true, ..Desired::default() })
    }
}

//! How quotas, namespaces and controllers enter and leave the cluster state.

use std::sync::Arc;

use k8s_openapi::Resource;
use kube_core::ObjectMeta;
use tonnage_api::field::FieldError;
use tonnage_api::objects::*;

use super::Owner;
use super::quota::QuotaLimit;
use super::template::Template;
use crate::cluster::{ClusterState, Key, Stored};
use crate::resources::PodResources;
use crate::vertical::{Link, Sizing, Switch};

impl Stored for ResourceQuota {
    fn store(&self, cluster: &mut ClusterState) -> Result<(), FieldError> {
        let (key, limits) = (Key::namespaced(&self.metadata), QuotaLimit::all_of(self)?);
        Self::forget(cluster, &key);
        cluster.replacement.quotas.insert(key, limits);
        Ok(())
    }

    fn forget(cluster: &mut ClusterState, key: &Key) {
        cluster.replacement.quotas.remove(key);
        cluster.replacement.usage_changed(&key.namespace);
    }

    fn keys(cluster: &ClusterState) -> Vec<Key> {
        cluster.replacement.quotas.keys().cloned().collect()
    }
}

impl Stored for Namespace {
    fn store(&self, cluster: &mut ClusterState) -> Result<(), FieldError> {
        let key = Key::of(&self.metadata);
        Self::forget(cluster, &key);
        if self.metadata.deletion_timestamp.is_some() || self.status.phase == "Terminating" {
            cluster.replacement.terminating_namespaces.insert(key.name.clone());
        }
        cluster.vertical.switches.extend(Switch::of(&self.metadata).map(|switch| (key.name.clone(), switch)));
        cluster.namespaces.insert(key.name, self.metadata.labels.iter().flatten().collect());
        Ok(())
    }

    fn forget(cluster: &mut ClusterState, key: &Key) {
        cluster.namespaces.remove(&key.name);
        cluster.vertical.switches.remove(&key.name);
        cluster.replacement.terminating_namespaces.remove(&key.name);
        cluster.replacement.in_flight.get_mut().remove(&key.name);
    }

    fn keys(cluster: &ClusterState) -> Vec<Key> {
        cluster.namespaces.keys().map(|name| Key { name: name.clone(), ..Key::default() }).collect()
    }
}

impl ClusterState {
    /// For a controller that was read from a file, where a Deployment may lack its ReplicaSets.
    pub fn store_controller(&mut self, api_version: &str, kind: &str, workload: &Workload) {
        self.store_owner(api_version, kind, (&workload.metadata, &workload.spec, &workload.status), true);
    }

    fn store_owner(
        &mut self,
        api_version: &str,
        kind: &str,
        parts: (&ObjectMeta, &WorkloadSpec, &WorkloadStatus),
        has_template: bool,
    ) {
        let ((metadata, spec, status), key) = (parts, Key::namespaced(parts.0));
        let link = Link::new(api_version, kind, &key.name);
        let mut owner = Owner::new(kind, parts, self.owner(&key.namespace, &link), self.now);
        let of_pods = spec.job_template.as_ref().map_or(&spec.template, |job| &job.spec.template).as_ref();
        owner.switch = Switch::of(metadata).or_else(|| Switch::of(&of_pods?.metadata));
        let is_idle = kind == "CronJob" || (owner.wanted == Some(0) && ["Deployment", "StatefulSet"].contains(&kind));
        owner.sizing =
            of_pods.filter(|_| is_idle).map(|it| Arc::new(Sizing::new(link.clone(), &it.metadata, &it.spec)));
        let written = spec.template.as_ref().filter(|template| !template.spec.containers.is_empty());
        owner.template = written.filter(|_| has_template && owner.wanted != Some(0)).map(|written| {
            // Whatever owns a ReplicaSet makes another for each new template.
            let is_fixed = kind == "Job" || (kind == "ReplicaSet" && Link::to_controller_of(metadata).is_some());
            let resources = self.replacement.share(Arc::new(PodResources::of(&written.spec)));
            let mut template = Template::new(written, resources, !is_fixed);
            if kind == "StatefulSet" {
                template.note_revisions(spec, status);
            }
            Arc::new(template)
        });
        let had_pods = self.owner(&key.namespace, &link).is_some_and(|known| known.wanted > Some(0));
        if let Some(parent) =
            owner.parent.as_ref().filter(|_| kind == "ReplicaSet" && !had_pods && owner.wanted > Some(0))
        {
            self.note_new_revision(&key.namespace, parent);
        }
        self.put_owner((key.namespace, link), Some(owner));
    }
}

macro_rules! owners {
    ($has_template:expr, $($kind:ty),*) => {$(
        impl Stored for $kind {
            fn store(&self, cluster: &mut ClusterState) -> Result<(), FieldError> {
                cluster.note_listed(Self::KIND);
                cluster.store_owner("", Self::KIND, (&self.metadata, &self.spec, &self.status), $has_template);
                Ok(())
            }

            fn forget(cluster: &mut ClusterState, key: &Key) {
                cluster.put_owner((key.namespace.clone(), Link::new("", Self::KIND, &key.name)), None);
            }

            fn keys(cluster: &ClusterState) -> Vec<Key> {
                let of_kind = cluster.all_owners().filter(|(_, link)| link.kind == Self::KIND && link.is_built_in());
                of_kind.map(|(namespace, link)| Key { namespace: namespace.clone(), name: link.name.clone() }).collect()
            }
        }
    )*};
}

owners!(true, ReplicaSetOwner, StatefulSetOwner, ReplicationOwner, JobOwner);
// A DaemonSet's template is kept whole elsewhere, and the others make no pods themselves.
owners!(false, DeploymentOwner, DaemonSetOwner, CronJobOwner);

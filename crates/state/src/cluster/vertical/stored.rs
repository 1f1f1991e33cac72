//! How vertical and horizontal autoscalers enter and leave the cluster state.

use std::sync::Arc;

use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::field::FieldError;
use tonnage_api::objects::*;
use tonnage_model::Name;

use crate::cluster::records::is_stale;
use crate::cluster::{ClusterState, Key, Stored};
use crate::vertical::{Autoscaler, Horizontal, Link, Utilization};

impl Stored for VerticalPodAutoscaler {
    fn store(&self, cluster: &mut ClusterState) -> Result<(), FieldError> {
        let key = Key::namespaced(&self.metadata);
        let known = cluster.vertical.autoscalers.get(&key).map(|known| &known.object.metadata);
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        if known.is_some_and(|known| is_stale(&self.metadata, &text(&known.uid), &text(&known.resource_version))) {
            return Ok(());
        }
        let mut autoscaler = Autoscaler::new(self.clone(), cluster.vertical.gates);
        let before = cluster.vertical.autoscalers.get(&key).into_iter().flat_map(|old| old.lasting_sizes());
        if !before.eq(autoscaler.lasting_sizes()) {
            cluster.built.clear();
        }
        cluster.drop_autoscaler(&key);
        autoscaler.horizontal = cluster.utilizations(&key.namespace, &autoscaler.target);
        let autoscaler = Arc::new(autoscaler);
        let rivals = cluster.vertical.by_target.entry((key.namespace.clone(), autoscaler.target.clone())).or_default();
        rivals.push(autoscaler.clone());
        rivals.sort_by_key(|rival| {
            (rival.is_generated, rival.object.metadata.creation_timestamp.clone(), rival.key.name.clone())
        });
        cluster.vertical.autoscalers.insert(key, autoscaler);
        Ok(())
    }

    fn forget(cluster: &mut ClusterState, key: &Key) {
        if cluster.vertical.autoscalers.get(key).is_some_and(|old| old.lasting_sizes().next().is_some()) {
            cluster.built.clear();
        }
        cluster.vertical.refused.remove(key);
        cluster.drop_autoscaler(key);
    }

    fn keys(cluster: &ClusterState) -> Vec<Key> {
        cluster.vertical.autoscalers.keys().cloned().collect()
    }
}

impl Stored for HorizontalPodAutoscaler {
    fn store(&self, cluster: &mut ClusterState) -> Result<(), FieldError> {
        let key = Key::namespaced(&self.metadata);
        cluster.put_horizontal(&key, Some(Horizontal::of(&self.metadata, &self.spec)));
        Ok(())
    }

    fn forget(cluster: &mut ClusterState, key: &Key) {
        cluster.put_horizontal(key, None);
    }

    fn keys(cluster: &ClusterState) -> Vec<Key> {
        cluster.vertical.horizontal.keys().cloned().collect()
    }
}

impl ClusterState {
    fn drop_autoscaler(&mut self, key: &Key) {
        self.sizes_changed();
        let Some(old) = self.vertical.autoscalers.remove(key) else { return };
        let target = (key.namespace.clone(), old.target.clone());
        let mut rivals = self.vertical.by_target.remove(&target).unwrap_or_default();
        rivals.retain(|rival| rival.key != *key);
        if !rivals.is_empty() {
            self.vertical.by_target.insert(target, rivals);
        }
    }

    /// For a plan of new templates. A restated target follows its template, as the utilization did.
    pub fn count_restated_as_utilizations(&mut self) {
        for (key, mut scaler) in self.vertical.horizontal.clone() {
            let restated = scaler.restatable.iter().filter(|metric| metric.value.is_some());
            scaler.utilizations.extend(restated.map(|metric| Utilization {
                scaler: format!("HorizontalPodAutoscaler {}", key.name).into(),
                resource: metric.resource,
                container: metric.container.clone(),
                manager: None,
            }));
            self.put_horizontal(&key, Some(scaler));
        }
    }

    /// For one of KEDA's in a file, which lacks the HorizontalPodAutoscaler that KEDA would make.
    pub fn store_scaled_object(&mut self, key: &Key, spec: &ScaledObjectSpec) {
        let made = Key { namespace: key.namespace.clone(), name: format!("keda-hpa-{}", key.name).into() };
        self.put_horizontal(&made, Some(Horizontal::of_scaled_object(&key.name, spec)));
    }

    fn horizontals(&self, namespace: &Name, target: &Link) -> impl Iterator<Item = &Horizontal> {
        let keys = self.vertical.horizontal_by_target.get(&(namespace.clone(), target.clone())).into_iter().flatten();
        keys.map(|key| &self.vertical.horizontal[key])
    }

    fn utilizations(&self, namespace: &Name, target: &Link) -> Vec<Utilization> {
        self.horizontals(namespace, target).flat_map(|scaler| &scaler.utilizations).cloned().collect()
    }

    /// The most that a horizontal autoscaler may scale it to.
    pub(in crate::cluster) fn most_replicas(&self, namespace: &Name, target: &Link) -> Option<i64> {
        self.horizontals(namespace, target).map(|scaler| scaler.max_replicas.clamp(0, i32::MAX.into())).max()
    }

    fn put_horizontal(&mut self, key: &Key, new: Option<Horizontal>) {
        if self.vertical.horizontal.get(key) == new.as_ref() {
            return;
        }
        let id = |scaler: &Horizontal| (key.namespace.clone(), scaler.target.clone());
        let (before, after) = (self.vertical.horizontal.remove(key).as_ref().map(id), new.as_ref().map(id));
        let index = &mut self.vertical.horizontal_by_target;
        if let Some(id) = &before
            && index.get_mut(id).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            index.remove(id);
        }
        if let Some(id) = &after {
            index.entry(id.clone()).or_default().insert(key.clone());
        }
        self.vertical.horizontal.extend(new.map(|new| (key.clone(), new)));
        for id in before.into_iter().chain(after) {
            let utilizations = self.utilizations(&id.0, &id.1);
            for autoscaler in self.vertical.by_target.get_mut(&id).into_iter().flatten() {
                Arc::make_mut(autoscaler).horizontal = utilizations.clone();
                self.vertical.autoscalers.insert(autoscaler.key.clone(), autoscaler.clone());
            }
        }
        self.sizes_changed();
    }
}

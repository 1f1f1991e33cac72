//! Rightsizing as strategic merge patches, for Kustomize and `kubectl patch`.

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_state::Side;
use tonnage_state::vertical::{RESOURCES, quantity};

use super::Rightsizing;
use super::containers::Sized;
use crate::terminal::inert;

/// The pod's part of a patch.
fn pod_spec(sized: &Sized) -> Value {
    let mut spec = json!({});
    for (written, container) in sized.sizing.containers.iter().zip(sized.containers()) {
        // What stays is left out, since it may be a LimitRange's default.
        let (old, mut new) = (container.current, container.recommended);
        for at in 0..2 {
            new.limits[at] =
                new.limits[at].filter(|_| (new.requests[at], new.limits[at]) != (old.requests[at], old.limits[at]));
            new.requests[at] =
                new.requests[at].filter(|_| new.requests[at] != old.requests[at] || new.limits[at].is_some());
        }
        let mut resources = new.to_json();
        if let Some(sides) = resources.as_object_mut() {
            sides.retain(|_, amounts| *amounts != json!({}));
        }
        if resources != json!({}) && sized.template.container(container.name).is_some() {
            let list = &mut spec[if written.is_sidecar() { "initContainers" } else { "containers" }];
            let earlier = list.as_array().cloned().unwrap_or_default();
            *list = earlier.into_iter().chain([json!({"name": container.name, "resources": resources})]).collect();
        }
    }
    let (before, total) =
        (sized.sizing.total(&sized.sizing.asks().copied().collect_vec()), sized.sizing.total(&sized.asks));
    for at in (0..2).filter(|at| sized.sizing.pod_level(Side::Requests, *at).is_some() && before[*at] != total[*at]) {
        spec["resources"]["requests"][RESOURCES[at]] =
            quantity(at, total[at] - sized.sizing.overhead[at]).to_string().into();
    }
    spec
}

/// `None` for a kind whose template cannot be changed, or is not known to be at the usual place.
fn patch(sized: &Sized) -> Option<Value> {
    let (Sized { namespace, link, .. }, spec) = (sized, json!({"template": {"spec": pod_spec(sized)}}));
    let (api_version, spec) = match link.kind.as_str() {
        _ if !link.is_built_in() => return None,
        "Job" => return None,
        "CronJob" => ("batch/v1", json!({"jobTemplate": {"spec": spec}})),
        "ReplicationController" => ("v1", spec),
        _ => ("apps/v1", spec),
    };
    Some(
        json!({"apiVersion": api_version, "kind": link.kind, "metadata": {"namespace": namespace, "name": link.name}, "spec": spec}),
    )
}

pub fn render(found: &Rightsizing) -> anyhow::Result<String> {
    let (mut comments, mut documents) = (Vec::new(), Vec::new());
    for sized in &found.sized {
        let notes = sized
            .containers()
            .filter_map(|container| Some(format!("{}, {}: {}.", sized.name(), container.name, container.note()?)));
        comments.extend(notes);
        match patch(sized) {
            _ if pod_spec(sized) == json!({}) => {}
            Some(patch) => documents.push(serde_saphyr::to_string(&patch)?),
            None => comments.push(format!("{} has no patch, because of its kind. -o csv has its sizes.", sized.name())),
        }
    }
    let comments = super::table::summary(&found.saving).into_iter().chain(comments);
    Ok(comments.map(|comment| format!("# {}\n", inert(&comment))).join("") + &documents.join("---\n"))
}

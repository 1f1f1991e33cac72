//! A scheduler's default topology spread constraints, from its configuration.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::SpreadConstraint;
use tonnage_state::DefaultSpread;

use crate::files::documents::Document;
use crate::files::schema::{Fields, Schema};
use crate::files::{fields, split};
use crate::{InputError, spelling, text};

const MOST_MIB: u64 = 1;
const PLUGIN: &str = "PodTopologySpread";
const KIND: &str = "KubeSchedulerConfiguration";

/// kube-scheduler's own, or the short form that Karpenter takes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    kind: String,
    profiles: Vec<Profile>,
    pod_topology_spread: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Profile {
    scheduler_name: String,
    plugin_config: Vec<Plugin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plugin {
    name: String,
    args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    default_constraints: Vec<SpreadConstraint>,
}

/// The fields that are read, so that a slip in one of them is noticed.
fn schema() -> Schema {
    let object = |known: Vec<(&str, Schema)>| {
        let known = known.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
        Schema::Object(Arc::new(Fields { known, is_complete: false }))
    };
    let list_of = |known| Schema::List(Arc::new(object(known)));
    let rule = "maxSkew topologyKey whenUnsatisfiable minDomains matchLabelKeys nodeAffinityPolicy nodeTaintsPolicy";
    let rules = list_of(rule.split(' ').map(|name| (name, Schema::Any)).collect());
    let arguments = object(vec![("defaultConstraints", rules)]);
    let plugins = list_of(vec![("name", Schema::Any), ("args", arguments.clone())]);
    let profiles = list_of(vec![("schedulerName", Schema::Any), ("pluginConfig", plugins)]);
    object(vec![("profiles", profiles), ("podTopologySpread", arguments)])
}

fn constraints(document: &Document) -> Result<DefaultSpread, FieldError> {
    if let Some(mistake) = fields::inspect(document, &schema())?.mistakes.into_iter().next() {
        return Err(mistake);
    }
    let (configuration, mut spread) = (document.parse::<Configuration>()?, DefaultSpread::default());
    match configuration.pod_topology_spread {
        Some(arguments) => spread.add("", arguments.default_constraints).under("podTopologySpread")?,
        None if configuration.kind != KIND => {
            return Err(FieldError::new("kind", format!("it is not {KIND}, and there is no podTopologySpread")));
        }
        None => {}
    }
    for (at, profile) in configuration.profiles.into_iter().enumerate() {
        let plugins = profile.plugin_config.into_iter().enumerate();
        for (position, plugin) in plugins.filter(|(_, plugin)| spelling::meant(&plugin.name, [PLUGIN]).is_some()) {
            let added = match plugin.name == PLUGIN {
                true => spread.add(&profile.scheduler_name, plugin.args.default_constraints).under("args"),
                false => Err(FieldError::new("name", format!("there is no such plugin; write {PLUGIN}"))),
            };
            added.under(&format!("profiles[{at}].pluginConfig[{position}]"))?;
        }
    }
    Ok(spread)
}

/// `source` is a file, or the document itself, which has a colon and a space or a brace in it. Empty is none.
pub fn load(source: &str) -> Result<DefaultSpread, InputError> {
    let (file, content) = match source.trim() {
        "" => return Ok(DefaultSpread::default()),
        document if document.contains(['\n', '{']) || document.contains(": ") => ("the document", source.to_owned()),
        _ => (source, text::read_file(Path::new(source), MOST_MIB)?),
    };
    let error = |line, message: String| InputError { file: file.into(), line, message };
    let mut found = Vec::new();
    let parsed = split::documents(file, &content, &mut |document| {
        found.push(
            constraints(&document).map_err(|cause| error(Some(document.line_of(&cause.path)), cause.to_string())),
        );
        ControlFlow::Continue(())
    });
    parsed.map_err(|fault| error(Some(fault.line), fault.cause))?;
    let count = found.len();
    found
        .pop()
        .filter(|_| count == 1)
        .ok_or_else(|| error(None, format!("it has {count} documents, and must have one")))?
}

//! A scheduler's default topology spread constraints, from its configuration.

use std::ops::ControlFlow;
use std::path::Path;

use serde::Deserialize;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::SpreadConstraint;
use tonnage_state::DefaultSpread;

use crate::files::split;
use crate::{InputError, text};

const MOST_MIB: u64 = 1;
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

fn constraints(configuration: Configuration) -> Result<DefaultSpread, FieldError> {
    let mut spread = DefaultSpread::default();
    match configuration.pod_topology_spread {
        Some(arguments) => spread.add("", arguments.default_constraints).under("podTopologySpread")?,
        None if configuration.kind != KIND => {
            return Err(FieldError::new("kind", format!("it is not {KIND}, and there is no podTopologySpread")));
        }
        None => {}
    }
    for (at, profile) in configuration.profiles.into_iter().enumerate() {
        let plugins = profile.plugin_config.into_iter().enumerate();
        for (position, plugin) in plugins.filter(|(_, plugin)| plugin.name == "PodTopologySpread") {
            let field = format!("profiles[{at}].pluginConfig[{position}].args");
            spread.add(&profile.scheduler_name, plugin.args.default_constraints).under(&field)?;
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
            document.parse().and_then(constraints).map_err(|cause| error(Some(document.line), cause.to_string())),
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

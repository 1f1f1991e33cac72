//! Which sets are node groups, and their bounds.

use tonnage_provider::groups::{Named, bounds, discovery_terms};

use crate::settings::is_name;
use crate::wire::Set;

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("no scale set is named; pass --nodes=min:max:name or --node-group-auto-discovery=label:key=value")]
    NothingNamed,
    #[error("--nodes: {0:?} is not the name of a scale set")]
    BadName(String),
    #[error("{0}")]
    BadTerms(#[source] tonnage_provider::groups::SettingError),
    #[error("--node-group-auto-discovery={flag}: {cause}")]
    BadBounds { flag: String, cause: tonnage_provider::groups::SettingError },
    #[error("--node-group-auto-discovery={0}: it names no tag")]
    NoTag(String),
}

/// Why a set that is meant to be a node group has no bounds.
#[derive(Debug, thiserror::Error)]
pub enum BoundsError {
    #[error("it has no tag {0}")]
    NoTag(&'static str),
    #[error("{0}")]
    Invalid(#[source] tonnage_provider::groups::SettingError),
}

pub struct Discovery {
    pub named: Vec<Named>,
    /// A set must have all of these.
    tags: Vec<(String, String)>,
    /// For a set without the tags `min` and `max`.
    fallback: [Option<u32>; 2],
}

impl Discovery {
    pub fn new(named: Vec<Named>, flags: &[String]) -> Result<Self, DiscoveryError> {
        if named.is_empty() && flags.is_empty() {
            return Err(DiscoveryError::NothingNamed);
        }
        if let Some(Named { name, .. }) = named.iter().find(|named| !is_name(&named.name)) {
            return Err(DiscoveryError::BadName(name.clone()));
        }
        let mut discovery = Self { named, tags: Vec::new(), fallback: [None; 2] };
        for flag in flags {
            let mut terms = discovery_terms(flag, "label").map_err(DiscoveryError::BadTerms)?;
            let [min, max] = ["min", "max"].map(|key| terms.remove(key));
            let (least, most) =
                bounds(("min", min.as_deref().unwrap_or("0")), ("max", max.as_deref().unwrap_or("2147483647")))
                    .map_err(|cause| DiscoveryError::BadBounds { flag: flag.clone(), cause })?;
            let [known_min, known_max] = discovery.fallback;
            discovery.fallback =
                [known_min.max(min.map(|_| least)), known_max.into_iter().chain(max.map(|_| most)).min()];
            if terms.is_empty() {
                return Err(DiscoveryError::NoTag(flag.clone()));
            }
            discovery.tags.extend(terms);
        }
        Ok(discovery)
    }

    /// `None` if it is no group, and an error if it is meant to be one.
    pub fn bounds(&self, set: &Set) -> Option<Result<(u32, u32), BoundsError>> {
        if let Some(named) = self.named.iter().rfind(|named| named.name.eq_ignore_ascii_case(&set.name)) {
            return Some(Ok((named.min, named.max)));
        }
        let is_tagged = !self.tags.is_empty() && self.tags.iter().all(|(key, value)| set.tag(key) == Some(value));
        let stated = |key: &'static str, fallback: Option<u32>| {
            let text = set.tag(key).map(String::from).or(fallback.map(|count| count.to_string()));
            text.ok_or(BoundsError::NoTag(key))
        };
        (is_tagged && is_name(&set.name)).then(|| {
            bounds(
                ("the tag min", &stated("min", self.fallback[0])?),
                ("the tag max", &stated("max", self.fallback[1])?),
            )
            .map_err(BoundsError::Invalid)
        })
    }
}

//! Looks a setting up in the environment and in `azure.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use reqwest::Url;
use serde_json::{Map, Value};

/// Its keys in the file, and its variables. Among either, the later wins, and any variable beats the file.
pub type Names<'n> = (&'n [&'n str], &'n [&'n str]);

const LONGEST_SECONDS: u64 = 86_400 * 365;

#[derive(Default)]
pub struct Settings {
    file: String,
    /// By lower-case key.
    values: BTreeMap<String, Value>,
    variables: BTreeMap<String, String>,
}

impl Settings {
    pub fn load(file: Option<&Path>, variables: BTreeMap<String, String>) -> Result<Self, String> {
        let Some(path) = file else { return Ok(Self { variables, ..Self::default() }) };
        let (text, file) = (
            tonnage_manifests::text::read_file(path, 1).map_err(|error| error.to_string())?,
            path.display().to_string(),
        );
        // Only the position is told, since the text there may be a secret.
        let values: Map<_, _> =
            serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text }).map_err(|error| {
                format!("{file}:{}: it is not a JSON object, from column {}", error.line(), error.column())
            })?;
        Ok(Self {
            file,
            values: values.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect(),
            variables,
        })
    }

    /// Where it was found, and its text.
    fn find(&self, (keys, variables): Names) -> Option<(String, Result<String, &'static str>)> {
        let from_variable = |name: &&str| {
            let text = self.variables.get(*name).map(|text| text.trim()).filter(|text| !text.is_empty())?;
            Some((name.to_string(), Ok(text.into())))
        };
        let from_file = |key: &&str| {
            let text = match self.values.get(&key.to_lowercase())? {
                Value::String(text) if text.trim().is_empty() => return None,
                Value::Null => return None,
                Value::String(text) => Ok(text.trim().into()),
                Value::Array(_) | Value::Object(_) => Err("it must be a single value"),
                other => Ok(other.to_string()),
            };
            Some((format!("{}: {key}", self.file), text))
        };
        variables.iter().rev().find_map(from_variable).or_else(|| keys.iter().rev().find_map(from_file))
    }

    pub fn parsed<T>(&self, names: Names, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        let parse = |(origin, text): (String, Result<String, &str>)| {
            text.map_err(String::from).and_then(|text| parse(&text)).map_err(|cause| format!("{origin}: {cause}"))
        };
        self.find(names).map(parse).transpose()
    }

    pub fn text(&self, names: Names) -> Result<Option<String>, String> {
        self.parsed(names, |text| Ok(text.into()))
    }

    /// One that becomes part of a path.
    pub fn name(&self, names: Names) -> Result<Option<String>, String> {
        self.parsed(names, |text| {
            if is_name(text) { Ok(text.into()) } else { Err(format!("{text:?} is not a name that Azure allows")) }
        })
    }

    pub fn switch(&self, names: Names) -> Result<Option<bool>, String> {
        self.parsed(names, |text| match text.to_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        })
    }

    /// Zero stands for the default.
    pub fn seconds(&self, names: Names) -> Result<Option<Duration>, String> {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|seconds| *seconds <= LONGEST_SECONDS)
                .ok_or_else(|| format!("{text:?} is not a number of seconds"))
        };
        Ok(self.parsed(names, parse)?.filter(|seconds| *seconds > 0).map(Duration::from_secs))
    }

    pub fn url(&self, names: Names) -> Result<Option<Url>, String> {
        self.parsed(names, |text| {
            let url = Url::parse(text)
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
            url.ok_or_else(|| "it is not an http or https URL without a password".into())
        })
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.ends_with('.') && text.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
}

/// For a setting that is needed.
pub fn missing((keys, variables): Names) -> String {
    format!("{}: it is not set; put it in the --cloud-config file, or set {}", keys[0], variables.join(" or "))
}

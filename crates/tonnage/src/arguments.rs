//! Reads a command line that was written for Cluster Autoscaler.

use std::ffi::OsString;

/// Its flags come with no subcommand, and may have `_` for `-`.
pub fn normalized(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let dashed = |argument: OsString| match argument.to_str().filter(|text| text.starts_with("--")) {
        Some(text) => {
            let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
            (name.replace('_', "-") + value).into()
        }
        None => argument,
    };
    let mut all: Vec<_> = arguments.map(dashed).collect();
    let starts = |argument: &OsString, start: &str| argument.as_encoded_bytes().starts_with(start.as_bytes());
    if all.get(1).is_some_and(|first| starts(first, "-"))
        && all.iter().any(|argument| starts(argument, "--cloud-provider"))
    {
        all.insert(1, "run".into());
    }
    all
}

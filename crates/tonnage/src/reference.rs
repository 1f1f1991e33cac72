//! `tonnage reference`: every flag and metric, read from their definitions.

use clap::{Arg, Command};
use itertools::Itertools;

fn cell(text: &str) -> String {
    text.split_whitespace().join(" ").replace('|', "\\|").replace('<', "&lt;")
}

fn row(flag: &Arg) -> String {
    let takes_value = flag.get_action().takes_values();
    let choices = flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).join("\\|");
    let value = match flag.get_value_names() {
        _ if !takes_value => None,
        _ if !choices.is_empty() && !flag.is_hide_possible_values_set() => Some(choices),
        names => names.map(|names| cell(&names.iter().join(" "))),
    };
    let short = flag.get_short().map(|short| format!("-{short},"));
    let written = [short, flag.get_long().map(|long| format!("--{long}")), value].into_iter().flatten().join(" ");
    let default =
        flag.get_default_values().iter().filter(|_| takes_value).map(|value| value.to_string_lossy()).join(",");
    let variable = flag.get_env().map(|name| name.to_string_lossy()).unwrap_or_default();
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    format!("| `{written}` | {} | {variable} | {} |\n", cell(&default), cell(&help))
}

fn section(command: &Command, parent: &str) -> String {
    let name = format!("{parent} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().map(|subcommand| section(subcommand, &name)).collect();
    }
    let about = command.get_about().into_iter().chain(command.get_after_help()).map(ToString::to_string);
    let head = format!(
        "\n## {}\n\n{}.\n",
        name.trim(),
        about.map(|paragraph| cell(paragraph.trim_end_matches('.'))).join(". ")
    );
    // Its flags are those of `run`.
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set() && command.get_name() != "doctor");
    let groups = flags.sorted_by_key(|flag| flag.get_help_heading()).chunk_by(|flag| flag.get_help_heading());
    groups.into_iter().fold(head, |text, (heading, flags)| {
        let heading = heading.map(|heading| format!("\n### {heading}\n")).unwrap_or_default();
        format!(
            "{text}{heading}\n| Flag | Default | Variable | Meaning |\n|---|---|---|---|\n{}",
            flags.map(row).join("")
        )
    })
}

pub fn render(root: Command) -> anyhow::Result<String> {
    let metrics = crate::run::all_metrics()?;
    let mut rows = metrics.iter().map(|metric| {
        format!("| `{}` | {} | {} | {} |\n", metric.name, metric.kind, metric.labels.join(", "), cell(&metric.help))
    });
    Ok(format!(
        "# Reference\n\n`tonnage reference` writes this page.\n{}\n## Metrics\n\n\
         The series of each node also have its catalog's labels.\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n{}",
        section(&root, ""),
        rows.join("")
    ))
}

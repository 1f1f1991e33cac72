//! `tonnage commitments`.

use clap::{Args, ValueEnum};
use itertools::Itertools;

use crate::terminal;

/// In percent.
const LEAST_SHARE: f64 = 0.1;

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Aws,
}

#[derive(Args)]
pub struct Options {
    /// The cloud
    #[arg(long)]
    provider: Provider,
    /// Such as eu-west-1 [default: the one that `run` would use]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// The part of each commitment that this cluster may count on, such as 40%. Other workloads use the rest
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    share: f64,
}

/// It needs its sign, since 1 could mean all or a hundredth.
fn share(text: &str) -> anyhow::Result<f64> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (LEAST_SHARE..=100.0).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| anyhow::anyhow!("write a percentage from {LEAST_SHARE}% to 100%, such as 40%"))
}

pub fn execute(options: &Options) -> anyhow::Result<()> {
    let Provider::Aws = options.provider;
    let found = tokio::runtime::Runtime::new()?.block_on(async {
        let region = crate::run::aws_region(options.region.as_deref(), None).await?;
        anyhow::Ok(tonnage_aws::commitments::fetch(&region, options.share).await?)
    })?;
    for note in &found.notes {
        terminal::report_note(note);
    }
    if found.commitments.is_empty() {
        terminal::report_note(
            "This account has no commitment to write. Those of other accounts cannot be seen from it.",
        );
    }
    let documents: Vec<_> = found.commitments.iter().map(serde_saphyr::to_string).try_collect()?;
    terminal::print(&documents.join("---\n"))
}

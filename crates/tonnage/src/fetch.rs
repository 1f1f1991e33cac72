//! `tonnage catalog fetch`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tonnage_azure as azure;
use tonnage_transport::Clock;

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Azure,
}

#[derive(Args)]
pub struct Options {
    /// The cloud
    #[arg(long)]
    provider: Provider,
    /// Such as eastus [default: `location` in the configuration, or $LOCATION]
    #[arg(long, visible_alias = "location", value_name = "NAME", value_parser = azure::region)]
    region: Option<String>,
    /// azure.json, as for `run`. Variables alone will do too
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn execute(options: &Options) -> anyhow::Result<()> {
    let Provider::Azure = options.provider;
    let config = crate::run::azure_config(options.cloud_config.as_deref())?;
    let region = options
        .region
        .clone()
        .or(config.location.clone())
        .context("--region: it is missing, and the configuration has no location")?;
    let fetched =
        tokio::runtime::Runtime::new()?.block_on(azure::fetch_catalog(config, &region, Clock::Real(Instant::now())));
    let text = String::from_utf8(fetched?)?;
    let Some(path) = &options.output else { return crate::terminal::print(&text) };
    crate::files::replace(path, &text)
}

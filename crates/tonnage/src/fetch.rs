//! `tonnage catalog fetch`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tonnage_azure as azure;
use tonnage_manifests::catalog::Fetched;
use tonnage_transport::Clock;

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Aws,
    Azure,
    #[value(alias = "gcp")]
    Gce,
}

#[derive(Args)]
pub struct Options {
    /// The cloud
    #[arg(long)]
    provider: Provider,
    /// Such as eu-west-1, eastus or europe-west4 [default: the one that `run` would use]
    #[arg(long, visible_alias = "location", value_name = "NAME", value_parser = azure::region)]
    region: Option<String>,
    /// The provider's configuration, as for `run`. Variables alone will do too
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

async fn fetch(options: &Options) -> anyhow::Result<Fetched> {
    let (region, file) = (options.region.as_deref(), options.cloud_config.as_deref());
    match options.provider {
        Provider::Aws => Ok(tonnage_aws::fetch_catalog(&crate::run::aws_region(region, file).await?).await?),
        Provider::Azure => {
            let config = crate::run::azure_config(file)?;
            let region = region.map(String::from).or(config.location.clone());
            let region = region.context("--region: it is missing, and the configuration has no location")?;
            Ok(azure::fetch_catalog(config, &region, Clock::Real(Instant::now())).await?)
        }
        Provider::Gce => {
            let mut config = tonnage_gcp::Config::load(file, crate::run::variables())?;
            config.location = region.map(tonnage_gcp::location).transpose().context("--region")?.or(config.location);
            Ok(tonnage_gcp::fetch_catalog(config, Clock::Real(Instant::now())).await?)
        }
    }
}

pub fn execute(options: &Options) -> anyhow::Result<()> {
    let fetched = tokio::runtime::Runtime::new()?.block_on(fetch(options))?;
    for note in &fetched.notes {
        crate::terminal::report_note(note);
    }
    let text = String::from_utf8(fetched.csv()?)?;
    let Some(path) = &options.output else { return crate::terminal::print(&text) };
    crate::files::replace(path, &text)
}

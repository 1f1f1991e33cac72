//! Where logs go, and how they look.

use std::fs::File;
use std::io::{self, Write};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Text,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
    /// debug, info, warn or error
    #[arg(long, env, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[arg(long, env, value_name = "FORMAT", default_value = "json")]
    log_format: Format,
    /// stdout, stderr or files, with commas between
    #[arg(long, env, value_name = "PATHS", default_value = "stdout", value_delimiter = ',')]
    log_output_paths: Vec<String>,
    /// Where errors go as well
    #[arg(long, env, value_name = "PATHS", default_value = "stderr", value_delimiter = ',')]
    log_error_output_paths: Vec<String>,
}

struct Sinks(Vec<Box<dyn Write + Send>>);

impl Sinks {
    fn open<'a>(paths: impl Iterator<Item = &'a String>) -> anyhow::Result<std::sync::Mutex<Self>> {
        let sinks = paths.map(|path| -> anyhow::Result<Box<dyn Write + Send>> {
            Ok(match path.as_str() {
                "stdout" => Box::new(io::stdout()),
                "stderr" => Box::new(io::stderr()),
                file => Box::new(
                    File::options().create(true).append(true).open(file).context(format!("cannot log to {file}"))?,
                ),
            })
        });
        Ok(Self(sinks.collect::<anyhow::Result<_>>()?).into())
    }
}

/// A full disk or a closed pipe loses log lines, and must not stop the autoscaler.
impl Write for Sinks {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        for sink in &mut self.0 {
            let _ = sink.write_all(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        for sink in &mut self.0 {
            let _ = sink.flush();
        }
        Ok(())
    }
}

impl LogOptions {
    pub fn install(&self) -> anyhow::Result<()> {
        let only_errors = self.log_error_output_paths.iter().filter(|path| !self.log_output_paths.contains(path));
        let writer =
            Sinks::open(self.log_output_paths.iter())?.and(Sinks::open(only_errors)?.with_max_level(Level::ERROR));
        let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(false).with_target(false);
        let layer = match self.log_format {
            Format::Json => layer.json().flatten_event(true).boxed(),
            Format::Text => layer.boxed(),
        };
        // The libraries' failures reach our own code, which logs them with their context.
        Ok(tracing_subscriber::registry()
            .with(layer)
            .with(Targets::new().with_target("tonnage", self.log_level))
            .try_init()?)
    }
}

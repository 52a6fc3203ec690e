//! What goes to stderr: the log, and the error that ends a command.

use std::io;

use clap::{Args, ValueEnum};
use tracing::Level;

#[derive(Args)]
#[group(id = "log")]
pub struct Flags {
    /// How much to log to stderr: error, warn, info, debug or trace
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL", display_order = 1000)]
    pub log_level: Level,
    /// Lines to read, or one JSON object in each
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT", display_order = 1000)]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn start(&self) {
        let log = tracing_subscriber::fmt().with_max_level(self.log_level).with_target(false).with_writer(io::stderr);
        match self.log_format {
            Format::Text => log.init(),
            Format::Json => log.json().flatten_event(true).init(),
        }
    }

    pub fn report(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => eprintln!("coracle: {error:#}"),
            Format::Json => tracing::error!("{error:#}"),
        }
    }
}

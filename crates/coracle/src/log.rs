//! What goes to stderr: the log, and the error that ends a command.

use std::io;

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args)]
#[group(id = "log")]
pub struct Flags {
    /// How much to log to stderr: error, warn, info, debug, or trace, which adds the libraries' details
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
            Format::Text => log.finish().with(targets(self.log_level)).init(),
            Format::Json => log.json().flatten_event(true).finish().with(targets(self.log_level)).init(),
        }
    }

    pub fn report(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => eprintln!("coracle: {error:#}"),
            Format::Json => tracing::error!("{error:#}"),
        }
    }
}

/// At `debug`, the libraries would bury Coracle's own lines under one for each HTTP/2 frame.
fn targets(level: Level) -> Targets {
    let of_libraries = if level == Level::DEBUG { Level::INFO } else { level };
    Targets::new().with_default(of_libraries).with_target("coracle", level)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_libraries_details_are_logged_only_at_trace() {
        let shown = |level| ["coracle_node::pod", "h2::codec"].map(|it| targets(level).would_enable(it, &Level::DEBUG));
        assert_eq!([Level::INFO, Level::DEBUG, Level::TRACE].map(shown), [[false; 2], [true, false], [true; 2]]);
    }
}

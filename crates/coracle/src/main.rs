//! The `coracle` command: flags, files on disk, and the wiring of the components.

mod cli;
mod credentials;
mod data_dir;
mod files;
mod kubeconfig;
mod settings;
mod up;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use self::cli::{Cli, Command, Image, Location};

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_max_level(cli.log_level).with_target(false).with_writer(io::stderr).init();
    let outcome = match cli.command {
        Command::Up(flags) => up::run(flags),
        Command::Image(Image::Import { file, location }) => import(&file, &location),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("coracle: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn import(file: &Path, location: &Location) -> Result<()> {
    let runtime = location.runtime()?;
    let names = if file == Path::new("-") {
        coracle_node::import(&runtime, io::stdin().lock())?
    } else {
        coracle_node::import(&runtime, File::open(file).with_context(|| format!("cannot read {file:?}"))?)?
    };
    Ok(names.iter().try_for_each(|name| writeln!(io::stdout(), "{name}"))?)
}

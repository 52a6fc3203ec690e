//! The `coracle` command: flags, files on disk, and the wiring of the components.

mod address;
mod admin;
mod cli;
mod credentials;
mod data_dir;
mod database;
mod down;
mod files;
mod foreground;
mod image;
mod join;
mod kernel;
mod kubeconfig;
mod parts;
mod run;
mod secrets;
mod settings;
mod snapshot;
mod terms;
mod token;
mod up;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::cli::{Cli, Command};

/// Its background thread gives freed memory back while nothing else runs, so the peak of a burst does not stay.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_max_level(cli.log_level).with_target(false).with_writer(io::stderr).init();
    let outcome = match cli.command {
        Command::Up(flags) => foreground::run_in(&flags.machine.location, async |data| up::start(&flags, data).await),
        Command::Join(flags) => {
            foreground::run_in(&flags.machine.location, async |data| join::start(&flags, data).await)
        }
        Command::Run(part) => run::run(&part),
        Command::Down(location) => briefly(down::down(&location)),
        Command::Reset(flags) => briefly(down::reset(flags)),
        Command::Token(command) => briefly(token::run(command)),
        Command::Snapshot(command) => briefly(snapshot::run(command)),
        Command::Secrets(command) => briefly(secrets::run(command)),
        Command::Image(command) => briefly(image::run(command)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("coracle: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a command that does one thing and ends.
fn briefly(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

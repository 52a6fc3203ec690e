//! The `coracle` command: flags, files on disk, and the wiring of the components.

mod address;
mod admin;
mod cli;
mod config;
mod credentials;
mod data_dir;
mod database;
mod doctor;
mod down;
mod files;
mod foreground;
mod image;
mod join;
mod kernel;
mod kubeconfig;
mod launcher;
mod log;
mod manual;
mod merge;
mod parts;
mod progress;
mod registries;
#[cfg(target_env = "gnu")]
mod resolver;
mod rights;
mod run;
mod secrets;
mod settings;
mod snapshot;
mod terms;
mod token;
mod up;
mod why;

use std::process::ExitCode;

use anyhow::Result;

use self::cli::Command;

/// Its background thread gives freed memory back while nothing else runs, so the peak of a burst does not stay.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        resolver::confine();
    }
    let cli = match config::command_line().map_err(anyhow::Error::downcast::<clap::Error>) {
        Ok(cli) => cli,
        Err(Ok(usage)) => usage.exit(),
        Err(Err(error)) => {
            eprintln!("coracle: {error:#}");
            return ExitCode::from(2);
        }
    };
    cli.log.start();
    let outcome = match cli.command {
        Command::Up(it) => it.run_in(&it.flags.machine.location, async |data| up::start(&it.flags, data).await),
        Command::Join(it) => it.run_in(&it.flags.machine.location, async |data| join::start(&it.flags, data).await),
        Command::Run(part) => run::run(&part),
        Command::Down(location) => briefly(down::down(&location)),
        Command::Reset(flags) => briefly(down::reset(flags)),
        Command::Token(command) => briefly(token::run(command)),
        Command::Snapshot(command) => briefly(snapshot::run(command)),
        Command::Secrets(command) => briefly(secrets::run(command)),
        Command::Image(command) => briefly(image::run(command)),
        Command::Why(flags) => return why::run(&flags),
        Command::Doctor(it) => briefly(doctor::run(it.flags)),
        Command::Kubeconfig(flags) => merge::run(flags),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { folder } => manual::pages(&folder),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli.log.report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Runs a command that does one thing and ends.
fn briefly(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

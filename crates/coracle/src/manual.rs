//! Shell completions and manual pages, from the definitions of the flags.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::{CommandFactory, ValueEnum};
use clap_complete::{generate, shells};

use crate::cli::Cli;

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn completions(shell: Shell) -> Result<()> {
    // The generator would panic at a closed pipe.
    let (command, mut script) = (&mut Cli::command(), Vec::new());
    match shell {
        Shell::Bash => generate(shells::Bash, command, "coracle", &mut script),
        Shell::Zsh => generate(shells::Zsh, command, "coracle", &mut script),
        Shell::Fish => generate(shells::Fish, command, "coracle", &mut script),
    }
    Ok(io::stdout().write_all(&script)?)
}

pub fn pages(folder: &Path) -> Result<()> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.with_context(|| format!("cannot write the manual into {folder:?}"))
}

//! Flags that the command line leaves out: they come from the environment, and else from a file.
//!
//! Each is appended to the command line, so clap alone judges values, and no flag has any code here.

mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches};

use crate::cli::Cli;

pub const ROOTS_FILE: &str = "/etc/coracle/config.yaml";
const PREFIX: &str = "CORACLE_";
/// The flag that names the file.
const CONFIG: &str = "config";

/// This process's command. A [`clap::Error`] may also stand for the help or the version.
pub fn command_line() -> Result<Cli> {
    let default = match rustix::process::geteuid().is_root() {
        true => Some(ROOTS_FILE.into()),
        false => env::home_dir().map(|home| home.join(".config/coracle/config.yaml")),
    };
    resolve(env::args_os().collect(), env::vars_os(), default)
}

/// What the environment or the file says of one flag.
struct Setting {
    name: String,
    value: Given,
    origin: String,
}

enum Given {
    One(OsString),
    List(Vec<String>),
    Switch(bool),
}

fn resolve(
    mut words: Vec<OsString>,
    environment: impl Iterator<Item = (OsString, OsString)>,
    default_file: Option<PathBuf>,
) -> Result<Cli> {
    // What is required may be yet to come.
    let typed = Cli::command().ignore_errors(true).try_get_matches_from(&words)?;
    let variables = BTreeMap::from_iter(environment.filter_map(|(variable, value)| {
        let name = variable.to_str()?.strip_prefix(PREFIX)?.to_lowercase().replace('_', "-");
        (!value.is_empty() && !is_service_link(&name, &value)).then_some((name, (variable, value)))
    }));
    let named = typed.get_one::<PathBuf>(CONFIG).cloned().or(variables.get(CONFIG).map(|(_, file)| file.into()));
    let path = named.or(default_file.filter(|file| file.exists()));

    let mut command = Cli::command();
    let known = names(&command);
    // Other programs' variables may start alike.
    let variables = variables.into_iter().filter(|(name, _)| known.contains(name));
    let mut settings = Vec::from_iter(variables.map(|(name, (variable, value))| Setting {
        name,
        value: Given::One(value),
        origin: variable.to_string_lossy().into(),
    }));
    let from_environment = settings.len();
    settings.extend(path.map(|path| file::read(&path, &known)).transpose()?.into_iter().flatten());

    let mut added = Vec::new();
    if !settings.is_empty() {
        command.build();
        let (leaf, typed) = chosen(&command, &typed);
        let is_typed = |arg: &&Arg| typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        let mut settled = Vec::from_iter(leaf.get_arguments().filter(is_typed));
        let (upper, lower) = settings.split_at(from_environment);
        for layer in [upper, lower] {
            let above = settled.clone();
            for setting in layer {
                let Some(arg) = leaf.get_arguments().find(|arg| name(arg) == Some(&setting.name)) else { continue };
                // The setting is where a server writes or reads its own, and `why` follows kubectl's rules.
                let is_for_servers = (leaf.get_name(), &*setting.name) == ("why", "kubeconfig");
                if !is_for_servers && !above.iter().any(|other| excludes(leaf, arg, other)) {
                    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
                    words.splice(end..end, setting.words(arg)?);
                    settled.push(arg);
                    added.push((arg.to_string(), &setting.origin));
                }
            }
        }
    }
    let matches = command.try_get_matches_from(words).map_err(|error| {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let blamed = added.iter().filter(|(arg, _)| text.contains(arg));
        match Vec::from_iter(blamed.map(|(arg, origin)| format!("{arg} comes from {origin}"))).join(", ") {
            origins if origins.is_empty() => anyhow::Error::from(error),
            origins => anyhow!("{cause}\n{origins}"),
        }
    })?;
    Ok(Cli::from_arg_matches(&matches)?)
}

/// A Service named coracle gives its namespace's pods `CORACLE_PORT=tcp://IP:PORT`, as a Docker link does.
fn is_service_link(name: &str, value: &OsStr) -> bool {
    let protocol = value.to_str().and_then(|url| Some(url.split_once("://")?.0));
    name == "port" && matches!(protocol, Some("tcp" | "udp" | "sctp"))
}

/// The flags of all commands, which share one file.
fn names(command: &Command) -> Vec<String> {
    let own = command.get_arguments().filter_map(Arg::get_long).filter(|name| *name != CONFIG).map(String::from);
    own.chain(command.get_subcommands().flat_map(names)).collect()
}

/// An argument that is no flag can be set only if its id is a flag's name, with the dashes.
fn name(arg: &Arg) -> Option<&str> {
    arg.get_long().or(arg.get_id().as_str().strip_prefix("--"))
}

fn chosen<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    match matches.subcommand().and_then(|(name, below)| Some((command.find_subcommand(name)?, below))) {
        Some((command, matches)) => chosen(command, matches),
        None => (command, matches),
    }
}

/// Whether a command line can have only one of the two.
fn excludes(command: &Command, one: &Arg, other: &Arg) -> bool {
    let mut choices = command.get_groups().filter(|group| !(*group).clone().is_multiple());
    one == other
        || [(one, other), (other, one)].iter().any(|(arg, rival)| command.get_arg_conflicts_with(arg).contains(rival))
        || choices.any(|group| [one, other].iter().all(|arg| group.get_args().any(|id| id == arg.get_id())))
}

impl Setting {
    /// As it would be typed.
    fn words(&self, arg: &Arg) -> Result<Vec<OsString>> {
        let Self { name, value, origin } = self;
        let word = |value: OsString| match arg.get_long() {
            Some(long) => OsString::from_iter([format!("--{long}=").into(), value]),
            None => value,
        };
        let switch = |on: bool| Vec::from_iter(on.then(|| format!("--{name}").into()));
        let takes_values = arg.get_action().takes_values();
        Ok(match value {
            Given::List(values) if matches!(arg.get_action(), clap::ArgAction::Append) => {
                values.iter().map(|value| word(value.into())).collect()
            }
            Given::List(_) => bail!("{name} in {origin} takes one value"),
            // Outside a shell, people put a space after a comma.
            Given::One(value) if let Some((text, comma)) = value.to_str().zip(arg.get_value_delimiter()) => {
                text.split(comma).map(str::trim).filter(|it| !it.is_empty()).map(|it| word(it.into())).collect()
            }
            Given::One(value) if takes_values => vec![word(value.clone())],
            Given::Switch(on) if takes_values => bail!("{name} in {origin} needs a value, and YAML reads it as {on}"),
            Given::Switch(on) => switch(*on),
            Given::One(value) => match &*value.to_string_lossy().trim().to_lowercase() {
                "true" | "yes" | "on" | "1" => switch(true),
                "false" | "no" | "off" | "0" => switch(false),
                _ => bail!("{name} in {origin} must be true or false, not {value:?}"),
            },
        })
    }
}

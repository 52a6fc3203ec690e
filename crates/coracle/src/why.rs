//! `coracle why`: its flags, and where its answer goes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::{Args, ValueEnum};
use coracle_ambient::Clock;
use coracle_client::{Clientset, Config};
use coracle_why::{Report, Subject};
use jiff::SignedDuration;
use tracing::subscriber::{NoSubscriber, with_default};

#[derive(Args)]
pub struct Why {
    /// The object, such as deploy/web [default: list all that is unhealthy in the namespace]
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// Its name, if the kind was given alone
    #[arg(value_name = "NAME")]
    object_name: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// The kubeconfig [default: the one that kubectl uses]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The longest that it may take in all. One request gets a third of that
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = |text: &str| crate::cli::duration(text, 1))]
    timeout: SignedDuration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(flags: &Why) -> ExitCode {
    // The client would log the server's warnings, which are text from the cluster.
    let report = with_default(NoSubscriber::new(), || ask(flags));
    let report = report.unwrap_or_else(|error| Report::failure(format!("{error:#}")));
    let written = match flags.output {
        Format::Json => io::stdout().write_all(report.json().as_bytes()),
        Format::Text if report.is_failure() => write!(io::stderr(), "coracle: {}", report.text()),
        Format::Text => io::stdout().write_all(report.text().as_bytes()),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            writeln!(io::stderr(), "coracle: cannot write the answer: {error}").ok();
            ExitCode::from(2)
        }
        _ => report.exit_code().into(),
    }
}

fn ask(flags: &Why) -> Result<Report> {
    let subject = flags.object.as_ref().map(|object| Subject::parse(object, flags.object_name.as_deref()));
    let subject = subject.transpose().map_err(Error::msg)?;
    let config = match (&flags.kubeconfig, flags.context.as_deref()) {
        (Some(file), context) => Config::from_kubeconfig_files(&[file], context),
        (None, None) => Config::infer(),
        (None, context) => Config::from_kubeconfig(context),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(async {
        let client = Clientset::new(config?.no_rate_limit())?;
        let namespace = flags.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(client.default_namespace());
        let (now, patience) = (Clock::system().now(), flags.timeout.unsigned_abs());
        Ok(coracle_why::ask(&client, namespace, subject.as_ref(), now, patience).await)
    });
    // A credential plugin or a name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    report
}

//! How a command reaches the running cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use coracle_client::{Clientset, Config};

use crate::cli::Location;

#[derive(Args)]
pub struct Admin {
    /// The administrator's kubeconfig [default: the one that this machine's server has written, otherwise the one kubectl uses]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub location: Location,
}

impl Admin {
    pub fn file(&self) -> Result<Option<PathBuf>> {
        Ok(self.kubeconfig.clone().or(self.location.layout()?.announced_kubeconfig()))
    }

    pub fn client(&self) -> Result<Clientset> {
        let config = match self.file()? {
            Some(file) => Config::from_kubeconfig_files(&[file], None),
            None => Config::from_kubeconfig(None),
        };
        Ok(Clientset::new(config.context("run this as root on a server, or give --kubeconfig")?)?)
    }
}

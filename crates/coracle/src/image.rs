//! `coracle image`: this node's images.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;
use coracle_node::{Listed, RuntimeConfig};

use crate::cli::Location;
use crate::progress::Progress;

#[derive(Subcommand)]
pub enum Image {
    /// Load an OCI or Docker archive into the running node, and print the images' names
    Import {
        /// The archive, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        location: Location,
    },
    /// Show the running node's images
    #[command(visible_alias = "ls")]
    List {
        #[command(flatten)]
        location: Location,
    },
    /// Remove images that no running container uses, and print their names
    Rm {
        /// Names as a pod would give them, or ids
        #[arg(required = true)]
        images: Vec<String>,
        #[command(flatten)]
        location: Location,
    },
}

pub async fn run(command: Image) -> Result<()> {
    match command {
        Image::Import { file, location } => import(&file, &location.runtime()?),
        Image::List { location } => print(table(&coracle_node::list_images(&location.runtime()?).await?)),
        Image::Rm { images, location } => {
            for name in &images {
                print(coracle_node::remove_image(&location.runtime()?, name).await?)?;
            }
            Ok(())
        }
    }
}

fn print(lines: Vec<String>) -> Result<()> {
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}

fn import(file: &Path, node: &RuntimeConfig) -> Result<()> {
    let is_input = file == Path::new("-");
    let archive = if is_input { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(file) };
    let archive = archive.with_context(|| format!("cannot read {file:?}"))?;
    let names = coracle_node::import(node, BufReader::new(Progress::reading("Importing", archive)))?;
    for name in names.iter().filter(|name| name.ends_with(":latest")) {
        eprintln!(
            "warning: a pod pulls {name} from its registry by default, because of the tag latest: \
             set imagePullPolicy: IfNotPresent, or import it under another tag"
        );
    }
    print(names)
}

fn table(images: &[Listed]) -> Vec<String> {
    let width = images.iter().map(|image| image.name.len()).fold("NAME".len(), usize::max);
    let row = |name: &str, id: &str, size: &str, source: &str, in_use: &str| {
        format!("{name:width$}   {id:12.12}   {size:9}   {source:8}   {in_use}")
    };
    let rows = images.iter().map(|Listed { name, id, bytes, is_imported, is_in_use }| {
        let (size, source) =
            (format!("{:.1}Mi", *bytes as f64 / 1048576.0), if *is_imported { "imported" } else { "pulled" });
        row(name, id.trim_start_matches("sha256:"), &size, source, if *is_in_use { "yes" } else { "no" })
    });
    [row("NAME", "ID", "SIZE", "SOURCE", "IN USE")].into_iter().chain(rows).collect()
}

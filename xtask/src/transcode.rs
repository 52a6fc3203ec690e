//! Holds the codecs against objects that upstream encoded both ways.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use coracle_api::{json, protobuf, schema};

#[derive(clap::Args)]
pub struct Options {
    /// A folder of files named like apps.v1.Deployment.json and apps.v1.Deployment.pb
    folder: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let entries = fs::read_dir(&options.folder).with_context(|| format!("reading {}", options.folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    let failures = paths.iter().filter_map(|path| check(path).context(path.display().to_string()).err());
    let failed = failures.inspect(|error| println!("{error:#}")).count();
    println!("{} of {} pairs transcode both ways, byte for byte", paths.len() - failed, paths.len());
    ensure!(failed == 0 && !paths.is_empty(), "the codecs do not agree with these files");
    Ok(())
}

fn check(path: &Path) -> Result<()> {
    let (text, binary) = (fs::read_to_string(path)?, fs::read(path.with_extension("pb"))?);
    let mut object = json::parse(text.as_bytes())?.value;
    // The file's name has the kind, since a WatchEvent does not carry its own.
    let kind = path.file_stem().and_then(|stem| stem.to_str()?.rsplit('.').next()).unwrap_or_default();
    let api_version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
    let ty = schema::builtin(&api_version, kind).context("not in the schema table")?;

    let unknown = json::normalize(ty, &mut object)?;
    ensure!(unknown.is_empty(), "unknown fields {unknown:?}");
    let (encoded, decoded) = if object.get("kind").is_some() {
        (protobuf::encode(&object)?, protobuf::decode(&binary)?)
    } else {
        let bare = protobuf::Envelope::open(&binary)?.bare;
        (protobuf::envelope("", "", &protobuf::encode_bare(ty, &object)?), protobuf::decode_bare(ty, bare)?)
    };
    ensure!(encoded == binary, "the JSON encodes to other protobuf");
    let printed = String::from_utf8(json::encode(ty, &decoded))?;
    ensure!(printed.replace(' ', "") == text.replace([' ', '\n'], ""), "the protobuf decodes to other JSON: {printed}");
    Ok(())
}

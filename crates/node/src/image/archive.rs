//! Reads an image archive as it streams past, to learn its images' names and to refuse one that has none.
//!
//! containerd keeps an OCI image under its name exactly as written, while it looks a pod's image up by the full name.
//! So the index is rewritten with full names.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use serde_json::Value;

use super::reference;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_INDEX_BYTES: u64 = 4 << 20;
const CONTAINERD_NAME: &str = "io.containerd.image.name";
const OCI_NAME: &str = "org.opencontainers.image.ref.name";

/// Copies an archive, which may be gzipped, and returns its images' names. After an error the copy lacks its index,
/// and so cannot be imported.
pub fn copy(archive: &mut dyn Read, output: &mut dyn Write) -> io::Result<Vec<String>> {
    let mut archive = BufReader::new(archive);
    let archive: Box<dyn Read> = match archive.fill_buf()? {
        [] => return Err(io::Error::other("it is empty")),
        start if start.starts_with(&GZIP_MAGIC) => Box::new(MultiGzDecoder::new(archive)),
        _ => Box::new(archive),
    };
    let mut output = tar::Builder::new(output);
    let (mut oci, mut docker) = (None, None);
    for entry in tar::Archive::new(archive).entries()? {
        // The library's own message quotes the bytes that it found.
        let mut entry = entry.map_err(|_| io::Error::other("it is not a tar file, or is damaged or cut short"))?;
        let (path, mut header) = (entry.path()?.into_owned(), entry.header().clone());
        let path = path.strip_prefix(".").unwrap_or(&path);
        if path == "index.json" {
            oci = Some(read_json(path, entry)?);
        } else if path == "manifest.json" {
            docker = Some(read_json(path, entry)?);
        } else if let Some(target) = entry.link_name()? {
            output.append_link(&mut header, path, target)?;
        } else if header.entry_type().is_file() {
            header.set_size(entry.size());
            output.append_data(&mut header, path, &mut entry)?;
        }
    }

    let (file, mut index, name): (_, _, fn(&mut Value) -> _) = match (oci, docker) {
        (Some(index), _) => ("index.json", index, name_oci_images),
        (None, Some(manifest)) => ("manifest.json", manifest, name_docker_images),
        (None, None) => return Err(io::Error::other("it holds neither index.json nor manifest.json")),
    };
    let names = name(&mut index)?;
    if names.is_empty() {
        return Err(io::Error::other("no image in it has a name: save it by NAME:TAG, not by its id or a tag alone"));
    }
    append(&mut output, file, 0o644, index.to_string().as_bytes())?;
    output.finish()?;
    Ok(names)
}

/// Adds a file that belongs to root and has no date.
pub fn append(archive: &mut tar::Builder<impl Write>, path: &str, mode: u32, contents: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(mode);
    header.set_size(contents.len() as u64);
    archive.append_data(&mut header, path, contents)
}

fn read_json(path: &Path, file: impl Read) -> io::Result<Value> {
    let broken = |error| io::Error::other(format!("its {} is not JSON of at most 4 MiB: {error}", path.display()));
    serde_json::from_reader(BufReader::new(file.take(MAX_INDEX_BYTES))).map_err(broken)
}

fn full_name(name: &str) -> io::Result<String> {
    reference::normalize(name).map_err(|why| io::Error::other(format!("the name {name:?} has an {why}")))
}

fn name_oci_images(index: &mut Value) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for manifest in index.get_mut("manifests").and_then(Value::as_array_mut).into_iter().flatten() {
        let annotations = &manifest["annotations"];
        // OCI's annotation often holds only a tag.
        let oci_name = annotations[OCI_NAME].as_str().filter(|name| name.contains(['/', ':']));
        if let Some(name) = annotations[CONTAINERD_NAME].as_str().or(oci_name).map(full_name).transpose()? {
            manifest["annotations"][CONTAINERD_NAME] = name.as_str().into();
            names.push(name);
        }
    }
    Ok(names)
}

fn name_docker_images(manifest: &mut Value) -> io::Result<Vec<String>> {
    let tags = manifest.as_array().into_iter().flatten().filter_map(|image| image["RepoTags"].as_array()).flatten();
    tags.filter_map(Value::as_str).map(full_name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn archive(files: &[(&str, Value)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        files.iter().for_each(|(name, json)| append(&mut archive, name, 0o644, json.to_string().as_bytes()).unwrap());
        archive.into_inner().unwrap()
    }

    fn oci(name: &str) -> Vec<u8> {
        archive(&[("index.json", json!({"manifests": [{"annotations": {OCI_NAME: name}}]})), ("blobs/a", json!(1))])
    }

    #[test]
    fn an_oci_image_is_passed_on_under_its_full_name() {
        let mut output = Vec::new();
        let full = "docker.io/library/web:v1";
        assert_eq!(copy(&mut &oci("web:v1")[..], &mut output).unwrap(), [full]);
        let index = json!({"manifests": [{"annotations": {OCI_NAME: "web:v1", CONTAINERD_NAME: full}}]});
        assert_eq!(output, archive(&[("blobs/a", json!(1)), ("index.json", index)]));
    }

    #[test]
    fn a_docker_archive_may_be_gzipped() {
        let plain = archive(&[("manifest.json", json!([{"RepoTags": ["r.test/a:1", "r.test/a:2"]}]))]);
        let (mut zipped, mut output) = (flate2::read::GzEncoder::new(&plain[..], Default::default()), Vec::new());
        assert_eq!(copy(&mut zipped, &mut output).unwrap(), ["r.test/a:1", "r.test/a:2"]);
        assert_eq!(output, plain);
    }

    #[test]
    fn a_bad_archive_is_refused_with_the_cause() {
        for (bad, cause) in [
            (Vec::new(), "empty"),
            (b"apiVersion: v1\n".repeat(99), "not a tar file"),
            (oci("web:v1")[..1600].to_vec(), "cut short"),
            (archive(&[("etc/passwd", json!(0))]), "neither index.json nor manifest.json"),
            (archive(&[("manifest.json", json!([{"RepoTags": null}]))]), "has a name"),
            (archive(&[("index.json", json!({"manifests": [7]}))]), "has a name"),
            (oci("v1"), "has a name"),
            (oci("Web:v1"), "lowercase"),
        ] {
            let error = copy(&mut &bad[..], &mut io::sink()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

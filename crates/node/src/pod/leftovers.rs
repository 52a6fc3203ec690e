//! Finds the pods that have left something on this host, which the API server may no longer know.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;

use super::files;
use crate::backoff::Backoff;
use crate::{Runtime, cri, disk, volume};

/// A sandbox that Coracle asked for before its restart may appear only after its pod has gone.
const LOOKS: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(600) };

/// Looks at once, and then ever more seldom. The pods have only as much metadata as their leftovers tell.
pub fn watch(runtime: &Runtime) -> impl Stream<Item = Pod> {
    let look = move |looks| async move {
        tokio::time::sleep(LOOKS.after(looks)).await;
        let found = find(runtime).await.inspect_err(|error| tracing::warn!(%error, "cannot list the runtime's pods"));
        stream::iter(found.unwrap_or_default())
    };
    stream::iter(0..).then(look).flatten()
}

async fn find(runtime: &Runtime) -> cri::Result<Vec<Pod>> {
    let sandboxes = runtime.cri.sandboxes(cri::Map::new()).await?;
    let in_memory = disk::entries(volume::IN_MEMORY).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let on_disk = files::residents(&runtime.config.data_dir).into_iter().chain(in_memory);
    let on_disk = on_disk.map(|uid| cri::PodSandboxMetadata { uid, ..Default::default() });
    let found = on_disk.chain(sandboxes.into_iter().filter_map(|sandbox| sandbox.metadata));
    // A uid names a directory to remove, and a sandbox that was made by hand may have any.
    let found = found.filter(|it| !it.uid.is_empty() && it.uid.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
    let pod = |cri::PodSandboxMetadata { name, namespace, uid, .. }| {
        let mut pod = Pod::default();
        (pod.metadata.name, pod.metadata.namespace, pod.metadata.uid) =
            (Some(name), Some(namespace), Some(uid.clone()));
        (uid, pod)
    };
    Ok(found.map(pod).collect::<BTreeMap<_, _>>().into_values().collect())
}

//! Carries out a plan's step, and remembers what came of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use coracle_client::{DeleteOptions, Key};
use k8s_openapi::api::core::v1::Container;

use super::config::{Placed, Prepared, hosts_file};
use super::memory::{Image, Memory, Subject};
use super::observed::Observed;
use super::plan::{Cleanup, Step};
use super::situation::container;
use super::uid;
use super::worker::Target;
use crate::{BoxError, cri, host};

/// What the pod's containers wait with until the step is tried again.
struct Failure {
    reason: &'static str,
    message: String,
}

fn because<E: Display>(reason: &'static str) -> impl Fn(E) -> Failure {
    move |error| Failure { reason, message: error.to_string() }
}

/// Whether the step succeeded.
pub async fn take(step: &Step, target: &Target, observed: &Observed, pod_ip: &str, memory: &mut Memory) -> bool {
    let outcome = match step {
        Step::RunSandbox { attempt } => target.run_sandbox(*attempt).await,
        Step::FindImage { container } => target.find_image(container, memory).await,
        Step::Start { container, attempt, crashes } => {
            target.start(container, *attempt, *crashes, observed, pod_ip, memory).await
        }
        Step::Clean(what) => target.clean(what, observed, memory).await.map_err(|error| {
            target.events().warning(None, "FailedKillPod", format!("error cleaning up after the pod: {error}"));
            because("")(error)
        }),
    };
    match outcome {
        Ok(()) if matches!(step, Step::FindImage { .. }) => {}
        // Sandboxes that die as soon as they are made must back off as if they had failed.
        Ok(()) if matches!(step, Step::RunSandbox { attempt: 1.. }) => {
            memory.fail(
                step.subject(),
                "ContainerCreating",
                "The pod's sandbox has died".into(),
                target.context.clock.now(),
            );
        }
        Ok(()) => drop(memory.setbacks.remove(&step.subject())),
        Err(Failure { reason, message }) => {
            memory.fail(step.subject(), reason, message, target.context.clock.now());
            return false;
        }
    }
    true
}

impl Target {
    fn placed(&self) -> Placed<'_> {
        Placed { pod: &self.pod, spec: self.spec(), node: &self.context.facts }
    }

    /// The container, and its key among the remembered images.
    fn container(&self, name: &str) -> Result<(&Container, (String, String)), Failure> {
        let (container, _) = container(self.spec(), name).ok_or("no such container").map_err(because(""))?;
        Ok((container, (name.into(), container.image.clone().unwrap_or_default())))
    }

    /// A failure that is told by an event of its own, while the containers are still being created.
    fn not_yet(&self, event: &str, message: String) -> Failure {
        self.events().warning(None, event, message.clone());
        Failure { reason: "ContainerCreating", message }
    }

    async fn run_sandbox(&self, attempt: u32) -> Result<(), Failure> {
        let (runtime, spec) = (&self.context.runtime, self.spec());
        if attempt > 0 {
            self.events().normal(
                None,
                "SandboxChanged",
                "Pod sandbox changed, it will be killed and re-created.".into(),
            );
        }
        let created = async {
            self.files.create()?;
            runtime.ensure_pause_image().await?;
            let config = self.placed().sandbox(attempt, &self.files.logs, &host::resolv_conf())?;
            Ok::<_, BoxError>(runtime.cri.run_sandbox(config).await?)
        };
        created
            .await
            .map_err(|why| self.not_yet("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {why}")))?;
        let policy = spec.dns_policy.as_deref().unwrap_or("ClusterFirst");
        if policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && spec.host_network != Some(true)) {
            let message =
                "Coracle has no cluster DNS yet: the pod uses the host's resolver, and finds no Service by name";
            self.events().warning(None, "MissingClusterDNS", message.into());
        }
        Ok(())
    }

    async fn find_image(&self, name: &str, memory: &mut Memory) -> Result<(), Failure> {
        let (_, key) = self.container(name)?;
        let found = match self.context.runtime.cri.image(&key.1).await.map_err(because("ImageInspectError"))? {
            Some(image) => {
                self.events().already_present(name, &key.1);
                memory.setbacks.remove(&Subject::Pull(key.1.clone()));
                Image::Present(image)
            }
            None => Image::Absent { checked: self.context.clock.now() },
        };
        memory.images.insert(key, found);
        Ok(())
    }

    async fn start(
        &self,
        name: &str,
        attempt: u32,
        crashes: u32,
        observed: &Observed,
        pod_ip: &str,
        memory: &mut Memory,
    ) -> Result<(), Failure> {
        let (container, key) = self.container(name)?;
        // Every start finds its image afresh: the policy may ask for that, and the image may have been removed.
        let (Some(Image::Present(image)), Some(sandbox)) = (memory.images.remove(&key), observed.sandbox()) else {
            return Err(because("CreateContainerError")("the image or the sandbox is missing"));
        };
        let (placed, cri) = (self.placed(), &self.context.runtime.cri);
        let termination_log = self.files.create_run(name, attempt).map_err(because("CreateContainerConfigError"))?;
        let hosts = hosts_file(placed, pod_ip, &host::read("/etc/hosts"));
        let hosts = self.files.hosts(pod_ip, &hosts).map_err(because("CreateContainerConfigError"))?;
        let prepared = Prepared {
            attempt,
            crashes,
            image: &image,
            pod_ip,
            hosts,
            termination_log,
            volumes: self.volumes(container)?,
        };
        let sandbox_config = placed.sandbox(sandbox.attempt, &self.files.logs, &host::resolv_conf());
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.id.clone(),
            config: Some(placed.container(container, &prepared).map_err(because("CreateContainerConfigError"))?),
            sandbox_config: Some(sandbox_config.map_err(because("CreateContainerConfigError"))?),
        };

        let id = cri.create_container(request).await.map_err(because("CreateContainerError"))?;
        self.events().normal(Some(name), "Created", format!("Created container: {name}"));
        if let Err(error) = self.files.link_log(name, attempt, &id) {
            tracing::warn!("log shippers will miss a container: {error}");
        }
        if let Err(error) = cri.start_container(&id).await {
            self.events().warning(Some(name), "Failed", format!("Error: {error}"));
            return Err(because("RunContainerError")(error));
        }
        self.events().normal(Some(name), "Started", format!("Started container {name}"));
        Ok(())
    }

    /// Prepares the volumes that a container mounts, and gives their paths by name.
    fn volumes(&self, container: &Container) -> Result<BTreeMap<&str, PathBuf>, Failure> {
        let fs_group = self.spec().security_context.as_ref().and_then(|context| context.fs_group);
        let is_mounted = |name: &str| container.volume_mounts.iter().flatten().any(|mount| mount.name == name);
        let mut paths = BTreeMap::new();
        for volume in self.spec().volumes.iter().flatten().filter(|volume| is_mounted(&volume.name)) {
            let failed = |why| {
                self.not_yet("FailedMount", format!("MountVolume.SetUp failed for volume {:?} : {why}", volume.name))
            };
            paths.extend(self.files.volume(volume, fs_group).map_err(failed)?.map(|path| (&*volume.name, path)));
        }
        Ok(paths)
    }

    async fn clean(&self, what: &Cleanup, observed: &Observed, memory: &mut Memory) -> Result<(), BoxError> {
        let cri = &self.context.runtime.cri;
        match what {
            Cleanup::RemoveRun { id } => {
                // The files go first, because the run is the only record of them.
                for run in observed.runs.iter().filter(|run| run.id == *id) {
                    self.files.remove_run(&run.name, run.attempt, id)?;
                }
                cri.remove_container(id).await?;
            }
            Cleanup::StopSandbox { id } => {
                cri.stop_sandbox(id).await?;
                memory.stopped_sandboxes.insert(id.clone());
            }
            Cleanup::RemoveSandbox { id } => cri.remove_sandbox(id).await?,
            Cleanup::Release => {
                let files = self.files.clone();
                tokio::task::spawn_blocking(move || files.remove()).await??;
                if self.pod.metadata.deletion_timestamp.is_some() {
                    let (key, now) =
                        (Key::of(&*self.pod), DeleteOptions::default().grace_period(0).uid(uid(&self.pod)));
                    match self.context.client.core_v1().pods(key.namespace()).delete(key.name(), &now).await {
                        // A conflict is another pod of the same name.
                        Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error.into()),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}

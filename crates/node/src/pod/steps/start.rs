//! Starts a sandbox, and a container in it.

use std::borrow::Cow;
use std::path::Path;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use tokio::task::block_in_place;

use super::{Failure, Steps, because};
use crate::pod::config::environment::{self, Variables};
use crate::pod::config::{Placed, Prepared, hosts_file, mounts, resources, wants_cluster_dns};
use crate::pod::memory::{Image, Subject};
use crate::pod::situation::container;
use crate::pod::worker::Target;
use crate::pod::{sources, uid};
use crate::{BoxError, cri, host, volume};

/// The container, and its key among the remembered images.
fn find<'a>(spec: &'a PodSpec, name: &str) -> Result<(Cow<'a, Container>, (String, String)), Failure> {
    let (container, _) = container(spec, name).ok_or("no such container").map_err(because(""))?;
    let key = (name.into(), container.image.clone().unwrap_or_default());
    Ok((container, key))
}

impl Steps<'_> {
    fn sandbox_config(&self, attempt: u32) -> Result<cri::PodSandboxConfig, String> {
        let Target { context, pod, files, .. } = self.target;
        let cgroup = context.cgroups.parent(resources::class(pod), uid(pod));
        self.target.placed(self.target.spec()).sandbox(attempt, &files.logs, cgroup, &host::resolv_conf())
    }

    pub(super) async fn run_sandbox(&mut self, attempt: u32) -> Result<(), Failure> {
        let (Target { context, files, .. }, spec, events) = (self.target, self.target.spec(), self.target.events());
        if attempt > 0 {
            events.normal(None, "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.".into());
        }
        let created = async {
            files.create()?;
            context.runtime.ensure_pause_image().await?;
            let (config, handler) = (self.sandbox_config(attempt)?, self.runtime_handler().await?);
            let _parents = context.cgroups.keep_parents().await;
            Ok::<_, BoxError>(context.runtime.cri.run_sandbox(config, handler).await?)
        };
        let failed = |why| self.not_yet("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {why}"));
        created.await.map_err(failed)?;
        if wants_cluster_dns(spec) && context.facts.cluster_dns.is_none() {
            let message = "The node has no cluster DNS: the pod uses the host's resolver, and finds no Service by name";
            events.warning(None, "MissingClusterDNS", message.into());
        }
        Ok(())
    }

    /// Empty for the runtime's default.
    async fn runtime_handler(&self) -> Result<String, BoxError> {
        let Some(name) = &self.target.spec().runtime_class_name else { return Ok(String::new()) };
        let classes = self.target.context.client.node_v1().runtime_classes().timeout(sources::PATIENCE);
        Ok(classes.get(name).await?.handler)
    }

    pub(super) async fn find_image(&mut self, name: &str) -> Result<(), Failure> {
        let (context, (_, key)) = (&self.target.context, find(self.target.spec(), name)?);
        let found = match context.runtime.cri.image(&key.1).await.map_err(because("ImageInspectError"))? {
            Some(image) => {
                self.target.events().already_present(name, &key.1);
                self.memory.setbacks.remove(&Subject::Pull(key.1.clone()));
                Image::Present(image)
            }
            None => Image::Absent { checked: context.clock.now() },
        };
        self.memory.images.insert(key, found);
        Ok(())
    }

    pub(super) async fn start(&mut self, name: &str, attempt: u32, crashes: u32) -> Result<(), Failure> {
        let (Target { context, pod, files, .. }, events) = (self.target, self.target.events());
        self.check_volumes()?;
        let spec = self.memory.granted_spec(pod);
        let ((container, key), placed) = (find(&spec, name)?, self.target.placed(&spec));
        // Every start finds its image afresh: the policy may ask for that, and the image may have been removed.
        let (Some(Image::Present(image)), Some(sandbox)) = (self.memory.images.remove(&key), self.observed.sandbox())
        else {
            return Err(because("CreateContainerError")("the image or the sandbox is missing"));
        };
        let request = async {
            let objects = self.target.sources.read(environment::sources(&container)).await?;
            let services = context.services.seen_by(pod).await?;
            let variables = environment::variables(placed, &container, self.pod_ip, &objects, &services)?;
            let mounts = block_in_place(|| self.mounts(placed, &container, attempt, &variables))?;
            let (devices, debugged) = (mounts::devices(&container, &self.memory.volumes)?, self.debugged(name)?);
            let prepared = Prepared { attempt, crashes, image, variables, mounts, devices, debugged };
            Ok::<_, BoxError>(cri::CreateContainerRequest {
                pod_sandbox_id: sandbox.id.clone(),
                config: Some(placed.container(&container, prepared)?),
                sandbox_config: Some(self.sandbox_config(sandbox.attempt)?),
            })
        };
        let request = request.await.map_err(because("CreateContainerConfigError"))?;
        self.limit_pod(&spec, false).map_err(because("CreateContainerError"))?;

        let cri = &context.runtime.cri;
        let id = cri.create_container(request).await.map_err(because("CreateContainerError"))?;
        events.normal(Some(name), "Created", format!("Created container: {name}"));
        if let Err(error) = files.link_log(name, attempt, &id) {
            tracing::warn!("log shippers will miss a container: {error}");
        }
        if let Err(error) = cri.start_container(&id).await {
            events.warning(Some(name), "Failed", format!("Error: {error}"));
            return Err(because("RunContainerError")(error));
        }
        events.normal(Some(name), "Started", format!("Started container {name}"));
        Ok(())
    }

    /// The run that an ephemeral container names as its target.
    fn debugged(&self, name: &str) -> Result<Option<String>, String> {
        let debugger = self.target.spec().ephemeral_containers.iter().flatten().find(|it| it.name == name);
        let id = |target: &String| {
            let run = self.observed.last(target).filter(|run| run.is_live());
            run.map(|run| run.id.clone()).ok_or_else(|| format!("the target container {target:?} is not running"))
        };
        debugger.and_then(|it| it.target_container_name.as_ref()).filter(|it| !it.is_empty()).map(id).transpose()
    }

    fn mounts(
        &self,
        placed: Placed,
        container: &Container,
        attempt: u32,
        variables: &Variables,
    ) -> Result<Vec<cri::Mount>, BoxError> {
        let (files, mut all, mut projections) = (&self.target.files, Vec::new(), Vec::new());
        let termination_log = files.create_run(&container.name, attempt)?;
        for (index, asked) in container.volume_mounts.iter().flatten().enumerate() {
            let (mut mount, sub_path) = mounts::of(asked, &self.memory.volumes, variables)?;
            if !sub_path.is_empty() {
                let slot = format!("{}.{index}", container.name);
                let pinned = files.volumes.sub_path(&slot, Path::new(&mount.host_path), &sub_path).map_err(|why| {
                    format!("failed to prepare subPath {sub_path:?} for volumeMount {:?}: {why}", asked.name)
                })?;
                mount.host_path = pinned.to_string_lossy().into();
            } else if self.memory.volumes.get(&asked.name).is_some_and(|volume| volume.fresh.is_some()) {
                projections.push(mount.clone());
            }
            all.push(mount);
        }
        if all.iter().all(|mount| mount.container_path != "/etc/hosts") {
            let hosts = files.hosts(self.pod_ip, &hosts_file(placed, self.pod_ip, &host::read("/etc/hosts")))?;
            all.push(mounts::bind(&hosts, "/etc/hosts"));
        }
        all.extend(container.termination_message_path.as_ref().map(|path| mounts::bind(&termination_log, path)));

        // The runtime cannot make a mount point in a volume that is read-only.
        for outer in &projections {
            for (inner, path) in mounts::nested(outer, &all) {
                let is_directory = Path::new(&inner.host_path).metadata().map_or(true, |found| found.is_dir());
                volume::mount_point(&Path::new(&outer.host_path).join(path), is_directory)?;
            }
        }
        Ok(all)
    }
}

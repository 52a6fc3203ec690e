//! Gives a running pod the resources that its spec now asks for.

use std::io;

use coracle_api::pod::resources as amounts;
use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};

use super::{Failure, Steps, because};
use crate::BoxError;
use crate::pod::config::resources;
use crate::pod::memory::asked;
use crate::pod::observed::{Run, selector};
use crate::pod::situation::containers;
use crate::pod::uid;
use crate::pod::worker::Target;

fn needs_restart(container: &Container, granted: &ResourceRequirements) -> bool {
    let of = |it: &ResourceRequirements, name| [&it.requests, &it.limits].map(|list| amounts(list).remove(name));
    let restarting = container.resize_policy.iter().flatten().filter(|it| it.restart_policy == "RestartContainer");
    restarting.map(|policy| &policy.resource_name).any(|name| of(granted, name) != of(&asked(container), name))
}

impl Steps<'_> {
    /// Sets the pod's own cgroup. Its limits are lifted while a container may be above them.
    pub(super) fn limit_pod(&self, spec: &PodSpec, resizing: bool) -> io::Result<()> {
        let Target { context, pod, .. } = self.target;
        let is_outgrown = |run: &Run| run.is_live() && self.memory.outgrown.contains_key(&run.id);
        let (class, settings) = (resources::class(pod), resources::of_pod(spec));
        let settings =
            if resizing || self.observed.runs.iter().any(is_outgrown) { settings.unlimited() } else { settings };
        context.cgroups.limit(class, uid(pod), settings, &context.admission.requested_by(class))
    }

    pub(super) async fn resize(&mut self) -> Result<(), Failure> {
        let (Target { context, pod, .. }, events) = (self.target, self.target.events());
        let resized = match context.admission.room_to_resize(pod) {
            Ok(()) => self.apply_resources().await.map_err(because("Error")),
            Err((reason, message)) => Err(Failure { reason, message }),
        };
        let told = self.memory.setbacks.get(&super::Step::Resize.subject()).map(|setback| setback.reason);
        match &resized {
            Ok(()) => events.normal(None, "ResizeCompleted", "Pod resize completed".into()),
            Err(Failure { reason, .. }) if told == Some(reason) => {}
            Err(Failure { reason, message }) => events.warning(None, &format!("Resize{reason}"), message.clone()),
        }
        resized
    }

    async fn apply_resources(&mut self) -> Result<(), BoxError> {
        let (pod, spec) = (&self.target.pod, self.target.spec());
        self.limit_pod(spec, true)?;
        let mut outcome = Ok(());
        for (container, _) in containers(spec) {
            outcome = outcome.and(self.resize_container(container).await);
        }
        self.memory.sources_changed(false);
        self.limit_pod(&self.memory.granted_spec(pod), false)?;
        outcome
    }

    async fn resize_container(&mut self, container: &Container) -> Result<(), BoxError> {
        let Target { context, pod, .. } = self.target;
        let granted = self.memory.granted(pod, container);
        match self.observed.last(&container.name).filter(|run| run.is_live() && granted != asked(container)) {
            None => {}
            Some(run) if needs_restart(container, &granted) => {
                self.memory.outgrown.entry(run.id.clone()).or_insert(granted);
            }
            Some(run) => {
                let (cri, wanted) =
                    (&context.runtime.cri, resources::of(self.target.placed(self.target.spec()), container));
                let used = cri.usage(selector(pod)).await?.remove(&run.id).unwrap_or_default().memory;
                let (name, limit) = (&container.name, wanted.memory_limit_in_bytes);
                if (1..used).contains(&limit) {
                    return Err(format!("container {name} uses {used} bytes of memory, more than its new limit").into());
                }
                cri.resize_container(&run.id, wanted).await?;
            }
        }
        self.memory.resized.insert(container.name.clone(), asked(container));
        Ok(())
    }
}

//! Gets a pod's volumes ready, keeps its projections current, and takes all of them away at its end.
//!
//! A host path or a driver's mount may lie on a network file system that does not answer, so whatever touches one
//! leaves its thread's other tasks free.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use coracle_api::quantity::Quantity;
use coracle_client::Key;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, ServiceAccountTokenProjection, Volume};
use tokio::task::block_in_place;

use super::{Failure, Steps};
use crate::pod::config::payload::Projection;
use crate::pod::config::{resources, security};
use crate::pod::memory::{Mounted, STALE, Token};
use crate::pod::worker::Target;
use crate::pod::{sources, uid};
use crate::volume::{host_path, ownership, projection};
use crate::{BoxError, storage, token};

/// A token is renewed after four fifths of its life, within these bounds.
const RENEWAL: (SignedDuration, SignedDuration) = (SignedDuration::from_mins(1), SignedDuration::from_hours(24));

pub fn failed_mount(volume: &str, why: impl Display) -> String {
    format!("MountVolume.SetUp failed for volume {volume:?} : {why}")
}

impl Steps<'_> {
    pub(super) async fn set_up(&mut self, name: &str) -> Result<(), Failure> {
        let outcome = self.prepare(name).await;
        outcome.map_err(|why| self.not_yet("FailedMount", failed_mount(name, why)))
    }

    /// The runtime would make an empty directory for a volume that has gone missing since it was set up. So that is
    /// set up again, which tells what is wrong. Only a host path without a type is the runtime's to make.
    pub(super) fn check_volumes(&mut self) -> Result<(), Failure> {
        let (target, before) = (self.target, self.memory.volumes.len());
        let is_untyped = |name: &str| {
            let source = target.volume(name).ok().and_then(|volume| volume.host_path.as_ref());
            source.is_some_and(|source| source.type_.as_deref().unwrap_or_default().is_empty())
        };
        block_in_place(|| self.memory.volumes.retain(|name, volume| is_untyped(name) || volume.path.exists()));
        let missing = || Failure { reason: "ContainerCreating", message: "A volume has gone missing".into() };
        (self.memory.volumes.len() == before).then_some(()).ok_or_else(missing)
    }

    async fn prepare(&mut self, name: &str) -> Result<(), BoxError> {
        let (volume, files) = (self.target.volume(name)?, &self.target.files);
        files.create()?;
        let path = if let Some(projection) = Projection::of(volume) {
            let path = files.volumes.projection(name, security::fs_group(self.target.spec()))?;
            let written = self.project(name, &projection, &path).await;
            // Files from before are better than none, so containers go on restarting with them.
            if projection::is_written(&path) {
                let fresh = Some(written.as_ref().map_or(STALE, Clone::clone));
                self.memory.volumes.insert(name.into(), Mounted { path, read_only: true, is_block: false, fresh });
            }
            return written.map(drop);
        } else if let Some(source) = &volume.host_path {
            block_in_place(|| host_path(source)).map(|()| source.path.clone().into())?
        } else {
            self.empty_dir(name, volume.empty_dir.as_ref().ok_or("its type is not supported")?)?
        };
        self.memory.volumes.insert(name.into(), Mounted { path, ..Mounted::default() });
        Ok(())
    }

    fn empty_dir(&self, name: &str, source: &EmptyDirVolumeSource) -> Result<PathBuf, BoxError> {
        let (Target { context, files, .. }, spec) = (self.target, self.target.spec());
        if source.medium.as_deref() != Some("Memory") {
            return Ok(files.volumes.empty_dir(name, security::fs_group(spec))?);
        }
        let limits = [
            source.size_limit.as_ref().map(|limit| Quantity::of(limit).value()),
            resources::of_pod(spec).memory,
            context.facts.allocatable.get("memory").map(|memory| memory.value()),
        ];
        let bytes = limits.into_iter().flatten().filter(|bytes| *bytes > 0).min().unwrap_or(context.facts.memory);
        Ok(files.volumes.empty_dir_in_memory(name, security::fs_group(spec), bytes)?)
    }

    /// Returns for how long the files will do, if none of their sources changes.
    async fn project(&mut self, name: &str, projection: &Projection, path: &Path) -> Result<Range, BoxError> {
        let (target, clock) = (self.target, self.target.context.clock);
        let objects = target.sources.read(projection.objects()).await?;
        let slot = |asked: &ServiceAccountTokenProjection| (name.to_owned(), asked.path.clone());
        for asked in projection.tokens() {
            if !self.memory.tokens.get(&slot(asked)).is_some_and(|token| token.fresh.contains(&clock.now())) {
                let token = target.request_token(asked).await.map_err(|why| format!("failed to fetch token: {why}"))?;
                self.memory.tokens.insert(slot(asked), token);
            }
        }
        let (mut fresh, mut tokens) = (Timestamp::MIN..Timestamp::MAX, BTreeMap::new());
        for ((_, path), token) in self.memory.tokens.iter().filter(|((volume, _), _)| volume == name) {
            fresh = fresh.start.max(token.fresh.start)..fresh.end.min(token.fresh.end);
            tokens.insert(&**path, &*token.text);
        }
        let spec = self.memory.granted_spec(&target.pod);
        let payload = projection.payload(target.placed(&spec), &objects, &tokens)?;
        projection::write(path, &payload, security::fs_group(&spec), clock.now())?;
        Ok(fresh)
    }
}

type Range = std::ops::Range<Timestamp>;

/// When a token that was issued `now` is to be used.
fn freshness(now: Timestamp, expiry: Timestamp) -> Range {
    now..now + (expiry.duration_since(now) / 5 * 4).clamp(RENEWAL.0, RENEWAL.1)
}

impl Target {
    fn volume(&self, name: &str) -> Result<&Volume, &'static str> {
        self.spec().volumes.iter().flatten().find(|volume| volume.name == name).ok_or("there is no such volume")
    }

    async fn request_token(&self, asked: &ServiceAccountTokenProjection) -> Result<Token, BoxError> {
        let (key, now) = (Key::of(&*self.pod), self.context.clock.now());
        let accounts = self.context.client.core_v1().service_accounts(key.namespace()).timeout(sources::PATIENCE);
        let (audience, seconds) =
            (asked.audience.as_deref().unwrap_or_default(), asked.expiration_seconds.or(Some(3600)));
        let status = token::request(&accounts, &self.pod, audience, seconds).await?.ok_or("the answer holds none")?;
        Ok(Token { text: status.token, fresh: freshness(now, status.expiration_timestamp.0) })
    }

    /// Mounts a claim's or a CSI driver's volume, which may take minutes.
    pub async fn mount(&self, name: &str) -> Result<Mounted, BoxError> {
        self.files.create()?;
        let storage::Mounted { path, read_only, is_block, takes_fs_group } =
            self.context.storage.mount(&self.pod, self.volume(name)?).await?;
        if let Some(group) = security::fs_group(self.spec()).filter(|_| takes_fs_group && !read_only && !is_block) {
            let policy = self.spec().security_context.as_ref().and_then(|it| it.fs_group_change_policy.as_deref());
            let (mark, top) = (self.files.ownership_mark(name), path.clone());
            let trusts_top = policy == Some("OnRootMismatch") || mark.exists();
            let give = move || {
                if trusts_top && ownership::is_given(&top, group) { Ok(()) } else { ownership::give(&top, group) }
            };
            tokio::task::spawn_blocking(give).await?.map_err(|why| format!("cannot give it to the fsGroup: {why}"))?;
            File::create(mark)?;
        }
        Ok(Mounted { path, read_only, is_block, fresh: None })
    }

    /// The node's own mounts go first, because a subPath holds on to its volume.
    pub async fn tear_down(&self) -> Result<(), BoxError> {
        self.sources.release();
        let Self { context, pod, files, .. } = self.clone();
        let remove = move || context.cgroups.remove(uid(&pod)).and(files.volumes.remove());
        tokio::task::spawn_blocking(remove).await??;
        self.context.storage.unmount(uid(&self.pod)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_well_before_it_expires_and_at_least_daily() {
        let now = Timestamp::UNIX_EPOCH;
        let renewal = |life| freshness(now, Timestamp::from_second(life).unwrap()).end.as_second();
        assert_eq!([600, 3600, 365 * 86_400, -5].map(renewal), [480, 2880, 86_400, 60]);
    }
}

//! Has a driver stage and publish a volume for a pod, and later publish it again or enlarge it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::storage;
use coracle_client::{Key, Patch, ResourceExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::{CSIDriver, CSIDriverSpec, VolumeAttachment};
use serde_json::json;

use super::ledger::Entry;
use super::messages::{self, Capabilities, CapacityRange, Empty, ExpandRequest, Map, PublishRequest, StageRequest};
use super::registry::Driver;
use super::{Csi, Source, announce, make_directory};
use crate::storage::Mounted;
use crate::{BoxError, token};

/// How long a mount waits for the server before it says what it is waiting for.
const PATIENCE: Duration = Duration::from_secs(10);
/// On a claim whose volume has grown, while its file system has not.
const RESIZE_PENDING: &str = "FileSystemResizePending";

/// One volume of one pod, with what its driver is like at this moment.
pub struct Publication<'a> {
    csi: &'a Csi,
    pod: &'a Pod,
    source: &'a Source,
    driver: Arc<Driver>,
    settings: CSIDriverSpec,
    abilities: Vec<i32>,
    entry: Entry,
}

impl<'a> Publication<'a> {
    pub async fn new(csi: &'a Csi, pod: &'a Pod, source: &'a Source) -> Result<Self, BoxError> {
        let driver = csi.registry.driver(&source.driver)?;
        let settings = csi.client.typed::<CSIDriver>("").try_get(&source.driver).await?.unwrap_or_default().spec;
        source.check(&settings)?;
        let abilities: Capabilities = driver.call("/csi.v1.Node/NodeGetCapabilities", Empty {}).await?;
        let abilities = Vec::from_iter(abilities.capabilities.into_iter().filter_map(|it| Some(it.rpc?.value)));
        let stages = !source.is_inline && abilities.contains(&messages::STAGE_UNSTAGE_VOLUME);
        let entry = Entry {
            pod: pod.uid().unwrap_or_default(),
            driver: source.driver.clone(),
            handle: source.handle.clone(),
            target: source.target_path(pod),
            staging: stages.then(|| source.staging_path()),
            attached_as: source.attached_as(&settings),
        };
        Ok(Self { csi, pod, source, driver, settings, abilities, entry })
    }

    pub async fn mount(&self) -> Result<Mounted, BoxError> {
        let Self { csi, source, entry, .. } = self;
        let attachment = self.await_attachment().await?;
        let _turn = csi.turn(entry).await;
        csi.ledger.add(entry)?;
        if let Some(name) = &entry.attached_as
            && !self.node_shows(|node| announce::volumes_in_use(node).contains(name)).await
        {
            return Err("the node could not yet report that it uses the volume".into());
        }
        self.stage(&attachment).await?;
        self.publish(attachment).await?;
        self.expand().await?;
        Ok(Mounted {
            path: entry.target.clone().into(),
            read_only: source.read_only,
            is_block: source.is_block,
            takes_fs_group: source.takes_fs_group(&self.settings, &self.abilities),
        })
    }

    /// Whether [`tend`](Self::tend) can ever have something to do.
    pub fn needs_tending(&self) -> bool {
        self.settings.requires_republish == Some(true) || self.expandable_claim().is_some()
    }

    pub async fn tend(&self) -> Result<(), BoxError> {
        let _turn = self.csi.turn(&self.entry).await;
        if self.settings.requires_republish == Some(true) {
            self.publish(self.await_attachment().await?).await?;
        }
        self.expand().await
    }

    async fn stage(&self, attachment: &Map) -> Result<(), BoxError> {
        let Some(path) = &self.entry.staging else { return Ok(()) };
        make_directory(Path::new(path))?;
        let request = StageRequest {
            volume_id: self.source.handle.clone(),
            publish_context: attachment.clone(),
            staging_target_path: path.clone(),
            volume_capability: Some(self.source.capability(self.pod, &self.abilities)),
            secrets: self.secret(&self.source.stage_secret).await?,
            volume_context: self.source.attributes.clone(),
        };
        let Empty {} = self.driver.call("/csi.v1.Node/NodeStageVolume", request).await?;
        Ok(())
    }

    async fn publish(&self, attachment: Map) -> Result<(), BoxError> {
        let Self { source, entry, pod, .. } = self;
        // The last part of the target is the driver's to make.
        Path::new(&entry.target).parent().map_or(Ok(()), make_directory)?;
        let mut volume_context = source.context(pod, &self.settings);
        volume_context.extend(self.tokens().await?);
        let request = PublishRequest {
            volume_id: source.handle.clone(),
            publish_context: attachment,
            staging_target_path: entry.staging.clone().unwrap_or_default(),
            target_path: entry.target.clone(),
            volume_capability: Some(source.capability(pod, &self.abilities)),
            readonly: source.read_only,
            secrets: self.secret(&source.publish_secret).await?,
            volume_context,
        };
        let Empty {} = self.driver.call("/csi.v1.Node/NodePublishVolume", request).await?;
        Ok(())
    }

    fn expandable_claim(&self) -> Option<&Key> {
        self.source
            .claim
            .as_ref()
            .filter(|_| self.abilities.contains(&messages::EXPAND_VOLUME) && !self.source.read_only)
    }

    /// Finishes what the driver's resizer has begun.
    async fn expand(&self) -> Result<(), BoxError> {
        let Some(key) = self.expandable_claim() else { return Ok(()) };
        let core = self.csi.client.core_v1();
        let claims = core.persistent_volume_claims(key.namespace());
        let claim = claims.get(key.name()).await?;
        let mut conditions = claim.status.and_then(|status| status.conditions).unwrap_or_default();
        if !conditions.iter().any(|condition| condition.type_ == RESIZE_PENDING && condition.status == "True") {
            return Ok(());
        }
        let size = storage::capacity(&core.persistent_volumes().get(&self.source.name).await?);
        let request = ExpandRequest {
            volume_id: self.source.handle.clone(),
            volume_path: self.entry.target.clone(),
            capacity_range: Some(CapacityRange { required_bytes: size.value() }),
            staging_target_path: self.entry.staging.clone().unwrap_or_default(),
            volume_capability: Some(self.source.capability(self.pod, &self.abilities)),
            secrets: self.secret(&self.source.expand_secret).await?,
        };
        let Empty {} = self.driver.call("/csi.v1.Node/NodeExpandVolume", request).await?;
        conditions.retain(|condition| !condition.type_.contains("Resiz"));
        let done = json!({
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": {"capacity": {"storage": size.to_string()}, "conditions": conditions, "allocatedResourceStatuses": null},
        });
        claims.status().patch(key.name(), &Patch::Merge(done)).await?;
        Ok(())
    }

    async fn node_shows(&self, sign: impl Fn(&Node) -> bool + Sync) -> bool {
        let shown = self.csi.node.informer.wait_until(&self.csi.node.key, |node| node.is_some_and(&sign));
        tokio::time::timeout(PATIENCE, shown).await.is_ok()
    }

    /// Returns what the attacher has to tell the driver. A node may not watch attachments, but its status lists them.
    async fn await_attachment(&self) -> Result<Map, String> {
        let Self { source, entry, .. } = self;
        let Some(unique) = &entry.attached_as else { return Ok(Map::new()) };
        let lists = |node: &Node| {
            node.status.iter().flat_map(|it| it.volumes_attached.iter().flatten()).any(|it| it.name == *unique)
        };
        self.node_shows(lists).await;
        let name = source.attachment(self.csi.node.name());
        let waiting = |why: &dyn std::fmt::Display| format!("the volume is not attached to this node yet: {why}");
        let attachment =
            self.csi.client.typed::<VolumeAttachment>("").get(&name).await.map_err(|error| waiting(&error))?;
        let status = attachment.status.unwrap_or_default();
        if status.attached && attachment.metadata.deletion_timestamp.is_none() {
            return Ok(status.attachment_metadata.unwrap_or_default());
        }
        let idle = || format!("the attacher of {} has not acted on the VolumeAttachment {name}", source.driver);
        Err(waiting(&status.attach_error.and_then(|error| error.message).unwrap_or_else(idle)))
    }

    async fn secret(&self, key: &Option<Key>) -> Result<Map, String> {
        let Some(key) = key else { return Ok(Map::new()) };
        let secret = self.csi.client.core_v1().secrets(key.namespace()).get(key.name()).await;
        let data = secret.map_err(|error| format!("cannot get the driver's secret {key}: {error}"))?.data;
        let not_text = |name| format!("{name} in the secret {key} is not UTF-8, as CSI requires");
        let entry = |(name, value): (String, k8s_openapi::ByteString)| match String::from_utf8(value.0) {
            Ok(text) => Ok((name, text)),
            Err(_) => Err(not_text(name)),
        };
        data.into_iter().flatten().map(entry).collect()
    }

    /// The pod's tokens for the audiences that the driver asks for, as an entry of a volume's context.
    async fn tokens(&self) -> Result<Option<(String, String)>, BoxError> {
        let pod = self.pod;
        let accounts = self.csi.client.core_v1().service_accounts(&pod.namespace().unwrap_or_default());
        let mut tokens = BTreeMap::new();
        for wanted in self.settings.token_requests.iter().flatten() {
            let granted = token::request(&accounts, pod, &wanted.audience, wanted.expiration_seconds).await?;
            tokens.insert(&wanted.audience, granted);
        }
        Ok((!tokens.is_empty()).then(|| ("csi.storage.k8s.io/serviceAccount.tokens".into(), json!(tokens).to_string())))
    }
}

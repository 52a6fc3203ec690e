//! Follows Services and EndpointSlices, and keeps the kernel's table in step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::{Event, Index, InformerFactory, Key, Lister, Subscription};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::host::Nft;
use crate::ruleset::Rules;
use crate::table::{Change, Table};
use crate::{Config, Error, elements};

const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// The Services that have changed. All that pile up during one transaction go into the next.
#[derive(Default)]
struct Changed {
    services: Mutex<BTreeSet<Key>>,
    some: Notify,
}

impl Changed {
    fn add(&self, services: impl IntoIterator<Item = Key>) {
        self.services.lock().extend(services);
        self.some.notify_one();
    }
}

pub struct Proxy {
    nft: Nft,
    rules: Rules,
    table: Table,
    services: Lister<Service>,
    slices: Index<EndpointSlice>,
    changed: Arc<Changed>,
    _subscriptions: [Subscription; 2],
}

fn service_of(slice: &EndpointSlice) -> Option<Key> {
    let name = slice.metadata.labels.as_ref()?.get("kubernetes.io/service-name")?;
    Some(Key::new(slice.metadata.namespace.as_ref()?, name))
}

impl Proxy {
    pub async fn start(config: Config, informers: &InformerFactory) -> Result<Self, Error> {
        let (services, slices) = (informers.informer::<Service>(), informers.informer::<EndpointSlice>());
        let changed = Arc::<Changed>::default();
        let (by_service, by_slice) = (changed.clone(), changed.clone());
        let on_slice = move |event: Event<EndpointSlice>| {
            by_slice.add(event.before().into_iter().chain(event.after()).filter_map(|slice| service_of(slice)));
        };
        let mut proxy = Self {
            nft: Nft::find()?,
            rules: Rules { pod_cidr: config.pod_cidr },
            table: Table::default(),
            services: services.lister().clone(),
            slices: slices.index("proxy/service", |slice| service_of(slice).iter().map(Key::to_string).collect()),
            changed,
            _subscriptions: [
                services.subscribe(move |event| by_service.add([Key::of(&**event.object())])),
                slices.subscribe(on_slice),
            ],
        };
        // The rules of an earlier run stay in force until all that replaces them is known.
        services.wait_for_sync().await?;
        slices.wait_for_sync().await?;
        proxy.catch_up();
        proxy.rewrite().await?;
        Ok(proxy)
    }

    pub async fn run(mut self) {
        loop {
            self.changed.some.notified().await;
            let change = self.catch_up();
            if change == Change::default() {
                continue;
            }
            // A change is refused if someone else has touched the table, and then nothing in it can be trusted.
            let (mut outcome, mut backoff) = (self.nft.run(&change.to_string()).await, Duration::ZERO);
            while let Err(error) = outcome {
                tracing::warn!("{error}; writing all of them again");
                tokio::time::sleep(backoff).await;
                backoff = (backoff * 2).clamp(Duration::from_millis(100), LONGEST_BACKOFF);
                self.catch_up();
                outcome = self.rewrite().await;
            }
        }
    }

    /// Brings the table up to date with the caches, and returns what that changed.
    fn catch_up(&mut self) -> Change {
        let changed = std::mem::take(&mut *self.changed.services.lock());
        for key in changed {
            let owner = key.to_string();
            let slices = self.slices.get(&owner);
            let slices: Vec<_> = slices.iter().map(Arc::as_ref).collect();
            let elements = self.services.get(&key).map(|service| elements::of_service(&service, &slices));
            self.table.set(owner.into(), elements.unwrap_or_default());
        }
        self.table.take_change()
    }

    async fn rewrite(&self) -> Result<(), Error> {
        self.nft.run(&format!("{}{}", self.rules, self.table.contents())).await
    }
}

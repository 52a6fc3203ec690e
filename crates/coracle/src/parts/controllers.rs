//! The controllers.

use std::sync::Arc;

use anyhow::Result;
use coracle_client::Key;
use coracle_controllers::Config;
use k8s_openapi::api::core::v1::ServiceAccount;

use super::leadership::lead;
use super::{Api, Part};

pub const NAME: &str = "kube-controller-manager";

/// Returns when a pod can be created in `default`.
pub async fn start(api: &Arc<Api>, config: Config) -> Result<Part> {
    let own = api.clone();
    let start = move || {
        let (api, config) = (own.clone(), config.clone());
        async move {
            let connect = |account: &str| {
                let client = api.client(&coracle_controllers::user(account), NAME);
                client.expect("a client in memory or a shared one has no setting that could be wrong")
            };
            let (clock, random) = (api.clock, api.random.clone());
            Ok(coracle_controllers::start(config, &connect, &api.informers, clock, random, Box::pin(async {})).await?)
        }
    };
    let tasks = lead(api, NAME, start).await?;
    let accounts = api.informers.informer::<ServiceAccount>();
    accounts.wait_until(&Key::new("default", "default"), |found| found.is_some()).await;
    Ok(("controller manager", tasks))
}

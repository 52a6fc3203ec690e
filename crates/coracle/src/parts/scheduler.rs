//! The scheduler.

use std::sync::Arc;

use anyhow::Result;

use super::leadership::lead;
use super::{Api, Part};

pub const NAME: &str = "kube-scheduler";

pub async fn start(api: &Arc<Api>) -> Result<Part> {
    let (own, client) = (api.clone(), api.client("system:kube-scheduler", NAME)?);
    let start = move || {
        let (own, client) = (own.clone(), client.clone());
        async move {
            Ok(coracle_scheduler::start(Default::default(), &client, &own.informers, own.clock, own.random.clone())
                .await?)
        }
    };
    Ok(("scheduler", lead(api, NAME, start).await?))
}

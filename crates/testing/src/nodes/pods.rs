//! Carries the lives of pods to the API server.

use std::sync::Arc;

use coracle_api::pod;
use coracle_client::{DeleteOptions, Key, Patch, ResourceExt, Result};
use k8s_openapi::api::core::v1::Pod;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{CONCURRENT_CALLS, Fleet, Life, State, drain, host, status};

impl Fleet {
    pub(super) async fn keep_pods(self: Arc<Self>) {
        let queue = self.changed_pods.clone();
        let _subscription = self.pods.subscribe(move |event| {
            if host(event.object()).is_some() {
                queue.add(Key::of(&**event.object()));
            }
        });
        drain(&self.changed_pods, CONCURRENT_CALLS, |key| self.clone().tend(key)).await;
    }

    async fn tend(self: Arc<Self>, key: Key) -> Result<()> {
        let pod = self.pods.lister().get(&key);
        let Some((pod, life)) = pod.clone().zip(self.life_of(&key, pod.as_deref())) else { return Ok(()) };
        let pods = self.client.core_v1().pods(key.namespace()).metadata();
        if !pod::is_terminal(&pod) {
            let Some(status) = self.advance(&key, &pod, life) else { return Ok(()) };
            let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
            pods.subresource::<IgnoredAny>("status").patch(key.name(), &patch).await?;
        } else if pod.metadata.deletion_grace_period_seconds > Some(0) {
            pods.delete(key.name(), &DeleteOptions::default().grace_period(0).uid(pod.uid().unwrap_or_default()))
                .await?;
        }
        Ok(())
    }

    /// Begins or forgets a life, as the pod has come or gone. `None` unless its node is ours and in touch.
    fn life_of(&self, key: &Key, pod: Option<&Pod>) -> Option<Life> {
        let State { in_touch, lives, addresses } = &mut *self.state.lock();
        if lives.get(key).is_some_and(|life| !pod.is_some_and(|pod| life.is_of(pod))) {
            addresses.give_back(lives.remove(key)?.address);
        }
        let pod = pod.filter(|pod| host(pod).and_then(|name| in_touch.get(name)) == Some(&true))?;
        if !lives.contains_key(key) {
            let address = status::address(pod).or_else(|| addresses.take())?;
            lives.insert(key.clone(), Life::new(pod, address, self.timings, self.clock.now()));
        }
        lives.get(key).cloned()
    }

    /// Returns the patch of the status, if the pod's is wrong.
    fn advance(&self, key: &Key, pod: &Pod, seen: Life) -> Option<Value> {
        let (now, chooser) = (self.clock.now(), self.chooser.lock().clone());
        // The user's function may call back, so no lock is held while it runs.
        let chosen = seen.starts_by(now).then(|| chooser(pod)).flatten();
        let life = {
            let mut state = self.state.lock();
            let life = state.lives.get_mut(key)?;
            life.advance(pod, chosen, self.timings, now);
            life.clone()
        };
        if let Some(time) = life.changes_at() {
            self.changed_pods.add_after(key.clone(), self.clock.until(time));
        }
        status::correction(pod, &life, now)
    }
}

//! Carries out plans, and returns only when the caches have seen what was written.
//!
//! That wait is what lets a plan trust its cache: without it, a ReplicaSet would count its pods again
//! before the new ones had arrived, and create them twice.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coracle_ambient::Random;
use coracle_client::{
    Clientset, DeleteOptions, Error, EventRecorder, GroupVersionResource, Informer, Key, ListOptions, Metadata, Object,
    ResourceClient, Result,
};
use futures::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;

use super::letter::Letter;
use super::plan::{Action, Expectation, Note, Operation, Plan, Target};
use crate::object::Meta;

/// Batches start at one operation and double up to this, so that a refusal costs one request, not hundreds.
const LARGEST_BATCH: usize = 128;
/// Of one controller. More would only lengthen the store's queue, in which users and leases wait too.
pub const WRITES_IN_FLIGHT: usize = 256;
/// A cache whose resource is no longer served never catches up.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// With its suffix, a generated name fits a DNS label.
pub const LONGEST_PREFIX: usize = 58;

/// An informer of any type.
pub trait Cache: Send + Sync {
    fn resource(&self) -> &GroupVersionResource;
    fn synced(&self) -> BoxFuture<'_, Result<()>>;
    fn shows<'a>(&'a self, target: &'a Target, sign: &'a Sign) -> BoxFuture<'a, ()>;
}

/// How a cache shows that it has caught up with an operation.
pub enum Sign {
    Version(String),
    DeletingOrGone,
    Gone,
}

impl<K: Object> Cache for Informer<K> {
    fn resource(&self) -> &GroupVersionResource {
        self.resource()
    }

    fn synced(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.wait_for_sync())
    }

    fn shows<'a>(&'a self, target: &'a Target, sign: &'a Sign) -> BoxFuture<'a, ()> {
        let left =
            move |object: &K| object.id() != target.uid || matches!(sign, Sign::DeletingOrGone) && object.is_deleting();
        Box::pin(async move {
            match sign {
                Sign::Version(version) => self.wait_for_version(version).await,
                _ => drop(self.wait_until(&target.key, |object| object.is_none_or(left)).await),
            }
        })
    }
}

/// Finds the cache that a controller reads a resource from.
pub type Caches = Box<dyn Fn(&GroupVersionResource) -> Option<Arc<dyn Cache>> + Send + Sync>;

/// Ordered from best to worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    /// The plan rested on something that has changed, or met an outage. Nobody is at fault.
    TryAgain,
    Refused(String),
}

pub struct Executor {
    pub client: Clientset,
    /// The informers' client, which may list what the controller's own may only write.
    pub reader: Clientset,
    pub event_source: &'static str,
    /// Most controllers of most clusters never record an event.
    pub events: OnceLock<EventRecorder>,
    pub random: Random,
    pub caches: Caches,
    pub writes: Semaphore,
}

impl Executor {
    fn events(&self) -> &EventRecorder {
        self.events.get_or_init(|| EventRecorder::new(&self.client, self.event_source, None))
    }

    pub async fn carry_out(&self, plan: Plan) -> Outcome {
        for Note { about, reason, message } in plan.notices {
            self.events().normal(&about, &reason, message);
        }
        for Note { about, reason, message } in plan.warnings {
            self.events().warning(&about, &reason, message);
        }
        let (mut outcome, mut awaited) = (Outcome::Done, Vec::new());
        for step in plan.steps {
            if outcome == Outcome::Done {
                outcome = self.take_step(step, &mut awaited).await;
            }
        }
        outcome = outcome.max(self.take_step(Vec::from_iter(plan.status), &mut awaited).await);

        let caught_up = async {
            for (target, sign) in &awaited {
                if let Some(cache) = (self.caches)(&target.resource) {
                    cache.shows(target, sign).await;
                }
            }
        };
        if tokio::time::timeout(LONGEST_WAIT, caught_up).await.is_err() {
            tracing::warn!("a cache has not seen a controller's own writes in {LONGEST_WAIT:?}");
        }
        outcome
    }

    async fn take_step(&self, step: Vec<Operation>, awaited: &mut Vec<(Target, Sign)>) -> Outcome {
        let (mut step, mut batch, mut worst) = (step.into_iter(), 1, Outcome::Done);
        while step.len() > 0 && !matches!(worst, Outcome::Refused(_)) {
            let results = join_all(step.by_ref().take(batch).map(|it| self.perform(it))).await;
            let went_well = results.iter().all(|(outcome, _)| *outcome == Outcome::Done);
            batch = if went_well { (batch * 2).min(LARGEST_BATCH) } else { 1 };
            for (outcome, sign) in results {
                worst = worst.max(outcome);
                awaited.extend(sign);
            }
        }
        worst
    }

    async fn perform(&self, operation: Operation) -> (Outcome, Option<(Target, Sign)>) {
        let _turn = self.writes.acquire().await;
        let Operation { mut target, action, mut on_success, warn_on_success, on_refusal } = operation;
        let client = self.client.dynamic(&target.resource, target.key.namespace()).metadata();
        if let Action::Create(object) = &action
            && let (None, Some(prefix)) = (&object.metadata.name, &object.metadata.generate_name)
        {
            // Named here, so that a create whose reply is lost can be looked up.
            let name = [&prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], &self.random.suffix(5)].concat();
            on_success.iter_mut().for_each(|note| note.message += &name);
            target.key = Key::new(target.key.namespace(), &name);
        }
        let (outcome, sign) = match send(&client, &target, &action).await {
            Ok((outcome, sign)) => {
                on_success.into_iter().for_each(|note| self.events().normal(&note.about, &note.reason, note.message));
                warn_on_success.into_iter().for_each(|it| self.events().warning(&it.about, &it.reason, it.message));
                (outcome, sign)
            }
            Err(error) if error.is_not_found() && !target.uid.is_empty() => (Outcome::Done, Some(Sign::Gone)),
            Err(error) if error.is_not_found() || error.has_cause("NamespaceTerminating") => (Outcome::TryAgain, None),
            Err(error) if error.is_conflict() || error.is_already_exists() => {
                (Outcome::TryAgain, look_up(&self.reader, &target).await)
            }
            Err(error) => {
                if let Some(Note { about, reason, message }) = on_refusal {
                    self.events().warning(&about, &reason, format!("{message}{error}"));
                }
                let may_have_worked = error.is_transient() || matches!(error, Error::Decode(_));
                let sign = if may_have_worked { look_up(&self.reader, &target).await } else { None };
                (Outcome::Refused(error.to_string()), sign)
            }
        };
        (outcome, sign.map(|sign| (target, sign)))
    }
}

async fn send(client: &ResourceClient<Metadata>, target: &Target, action: &Action) -> Result<(Outcome, Option<Sign>)> {
    let name = target.key.name();
    let written = match action {
        Action::Create(object) => {
            let mut named = Letter::of(object);
            named.metadata.name = Some(name.to_owned());
            client.cast().create(&named).await?
        }
        Action::Replace(None, object) => client.cast().update(&Letter::of(object)).await?,
        Action::Replace(Some(part), object) => client.subresource(part).update(&Letter::of(object)).await?,
        Action::Patch(None, patch) => client.cast().patch(name, patch).await?,
        Action::Patch(Some(part), patch) => client.subresource(part).patch(name, patch).await?,
        Action::Delete(options) => {
            client.delete(name, &options.clone().uid(&target.uid)).await?;
            return Ok((Outcome::Done, Some(Sign::DeletingOrGone)));
        }
        Action::DeleteAll => {
            client.delete_collection(&DeleteOptions::default(), &ListOptions::default()).await?;
            return Ok((Outcome::Done, None));
        }
        Action::Expect(expectation) => {
            let holds = holds(client, target, *expectation).await?;
            return Ok((if holds { Outcome::Done } else { Outcome::TryAgain }, None));
        }
    };
    Ok((Outcome::Done, written.metadata.resource_version.map(Sign::Version)))
}

async fn holds(client: &ResourceClient<Metadata>, target: &Target, expectation: Expectation) -> Result<bool> {
    if expectation == Expectation::NoneLeft {
        return Ok(client.list_page(&ListOptions::default().limit(1)).await?.items.is_empty());
    }
    let found = client.try_get(target.key.name()).await?.filter(|it| target.uid.is_empty() || it.id() == target.uid);
    Ok(found
        .map_or(expectation == Expectation::Gone, |found| expectation == Expectation::Alive && !found.is_deleting()))
}

/// What the cache must show before the next plan, after a write that met a surprise.
async fn look_up(reader: &Clientset, target: &Target) -> Option<Sign> {
    let client = reader.dynamic(&target.resource, target.key.namespace()).metadata();
    let named = ListOptions::default().fields(format!("metadata.name={}", escaped(target.key.name())));
    let mut pause = Duration::from_millis(250);
    loop {
        match client.list_page(&named).await.map(|mut list| list.items.pop()) {
            Ok(Some(found)) => return found.metadata.resource_version.map(Sign::Version),
            Ok(None) => return Some(Sign::Gone),
            Err(error) if error.is_transient() && pause < LONGEST_WAIT => tokio::time::sleep(pause).await,
            Err(_) => return None,
        }
        pause *= 2;
    }
}

/// As a field selector's value.
fn escaped(name: &str) -> String {
    name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}

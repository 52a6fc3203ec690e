//! Leader election on a Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Clientset, Clock, Error, Key, Random, ResourceClient, Result};

/// Runs work on one candidate at a time. It shares a Lease with client-go's candidates, and needs the same
/// rights: `get`, `create` and `update`. Its requests never wait for the rate limit.
///
/// Each candidate times the lease on its own clock, so clocks need not agree. A leader that cannot renew
/// stops before another may begin, unless its whole process stalls: this is no fence against that.
///
/// ```no_run
/// # async fn example(client: kube::Client) -> coracle_client::Result<()> {
/// use coracle_client::{Clientset, LeaderElection};
///
/// let election = LeaderElection::new(&Clientset::new(client)?, "default", "my-operator");
/// election.run(async { /* only the leader gets here */ }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an election does nothing until it is run"]
pub struct LeaderElection {
    leases: ResourceClient<Lease>,
    key: Key,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    clock: Clock,
    random: Random,
}

/// The lease as it was while this candidate held it, and when the write that made it so was sent.
struct Term {
    lease: Lease,
    since: Instant,
}

impl LeaderElection {
    /// A candidate for the Lease `name` in `namespace`, under `$HOSTNAME` with a random suffix.
    pub fn new(clientset: &Clientset, namespace: &str, name: &str) -> Self {
        let ambient = &clientset.rest().0;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "candidate".to_owned());
        Self {
            leases: clientset.coordination_v1().leases(namespace).unthrottled(),
            key: Key::new(namespace, name),
            identity: format!("{host}_{}", ambient.random.uid()),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            clock: ambient.clock,
            random: ambient.random.clone(),
        }
    }

    /// The name under which it holds the lease. No two running candidates may have the same.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// How long others wait for a silent leader, how long a leader goes on without a renewal, and the time
    /// between attempts. Each must be shorter than the one before. The defaults are 15, 10 and 2 seconds.
    pub fn durations(mut self, lease_duration: Duration, renew_deadline: Duration, retry_period: Duration) -> Self {
        (self.lease_duration, self.renew_deadline, self.retry_period) = (lease_duration, renew_deadline, retry_period);
        self
    }

    /// Waits to become the leader, and then runs `work`. When that ends, the lease is released for the next.
    ///
    /// If the lease is lost, `work` is dropped and the error is [`Error::LeaseLost`]; it may then be run
    /// again. Tasks that `work` spawned stop with it only if it holds them, as in a `JoinSet`. While it is a
    /// candidate it waits through outages, and fails if the server refuses it.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let descending = [self.lease_duration, self.renew_deadline, self.retry_period, Duration::ZERO];
        if self.identity.is_empty() || !descending.is_sorted_by(|longer, shorter| longer > shorter) {
            let rule = "an election needs an identity, and lease_duration > renew_deadline > retry_period > 0";
            return Err(Error::Config(rule.to_owned()));
        }
        let mut term = self.acquire().await?;
        let output = tokio::select! {
            biased;
            why = self.hold(&mut term) => return Err(Error::LeaseLost(format!("{}: {why}", self.key))),
            output = work => output,
        };
        // If this fails, the lease runs out by itself.
        drop(timeout(self.retry_period, self.release()).await);
        Ok(output)
    }

    async fn acquire(&self) -> Result<Term> {
        let mut sighting = Sighting { spec: None, free_at: Instant::now() };
        loop {
            match timeout(self.renew_deadline, self.try_to_acquire(&mut sighting)).await {
                Ok(Ok(Some(term))) => return Ok(term),
                Ok(Err(error)) if error.is_transient() => {
                    tracing::warn!("cannot reach the lease {}: {error}", self.key)
                }
                Ok(Err(error)) if !error.is_conflict() && !error.is_already_exists() => return Err(error),
                _ => {}
            }
            // A watch would need rights that candidates are not usually given.
            sleep(self.retry_period.mul_f64(1.0 + self.random.fraction() / 5.0)).await;
        }
    }

    async fn try_to_acquire(&self, sighting: &mut Sighting) -> Result<Option<Term>> {
        let found = self.leases.try_get(self.key.name()).await?;
        // A lease that was deleted keeps its deadline: its holder may not have noticed.
        if let Some(spec) = found.as_ref().map(|lease| &lease.spec).filter(|spec| **spec != sighting.spec) {
            let seconds = spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0).unsigned_abs();
            let is_taken = found.as_ref().and_then(holder).is_some_and(|holder| holder != self.identity);
            let wait = if is_taken { Duration::from_secs(seconds.into()) } else { Duration::ZERO };
            *sighting = Sighting { spec: spec.clone(), free_at: Instant::now() + wait };
        }
        if Instant::now() < sighting.free_at { Ok(None) } else { self.claim(found).await.map(Some) }
    }

    /// Writes this candidate into the lease, unless it has changed since it was `found`.
    async fn claim(&self, found: Option<Lease>) -> Result<Term> {
        let (since, now, exists) = (Instant::now(), Some(MicroTime(self.clock.now())), found.is_some());
        let metadata = ObjectMeta { name: Some(self.key.name().to_owned()), ..ObjectMeta::default() };
        let mut lease = found.unwrap_or(Lease { metadata, spec: None });
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
            spec.acquire_time.clone_from(&now);
        }
        spec.lease_duration_seconds = Some(self.lease_duration.as_secs_f64().ceil() as i32);
        spec.renew_time = now;
        let lease = if exists { self.leases.update(&lease).await? } else { self.leases.create(&lease).await? };
        Ok(Term { lease, since })
    }

    /// Renews the lease until it is lost, and says how.
    async fn hold(&self, term: &mut Term) -> String {
        let mut trouble = "the server did not answer".to_owned();
        loop {
            let deadline = term.since + self.renew_deadline;
            let renewal = async {
                sleep(self.retry_period).await;
                // Half the deadline, so that one request that hangs does not cost the lease.
                timeout(self.renew_deadline / 2, self.renew(&term.lease)).await
            };
            match timeout_at(deadline, renewal).await {
                Err(_) => return format!("it was not renewed for {:?}: {trouble}", self.renew_deadline),
                Ok(Ok(Ok(Some(renewed)))) => *term = renewed,
                Ok(Ok(Ok(None))) => return "another candidate holds it".to_owned(),
                Ok(Ok(Err(error))) => trouble = error.to_string(),
                Ok(Err(_)) => {}
            }
        }
    }

    /// `None` if the lease is no longer this candidate's.
    async fn renew(&self, held: &Lease) -> Result<Option<Term>> {
        match self.claim(Some(held.clone())).await {
            Err(error) if error.is_conflict() || error.is_not_found() => {
                match self.leases.try_get(self.key.name()).await? {
                    Some(lease) if holder(&lease) != Some(&self.identity) => Ok(None),
                    found => self.claim(found).await.map(Some),
                }
            }
            outcome => outcome.map(Some),
        }
    }

    async fn release(&self) -> Result<()> {
        // Read again, because a renewal may have been cut off after it took effect.
        let mut lease = self.leases.get(self.key.name()).await?;
        if holder(&lease) == Some(&self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.leases.update(&lease).await?;
        }
        Ok(())
    }
}

/// The latest state of the lease that a candidate has seen, and when that state runs out.
struct Sighting {
    spec: Option<LeaseSpec>,
    free_at: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

//! Client-side rate limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, Result};

const DEFAULT_INTERVAL: Duration = Duration::from_millis(200);
const DEFAULT_BURST: u32 = 10;
const LONG_WAIT: Duration = Duration::from_secs(1);
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(10);

/// Decides when a request may be sent. See [`Config::rate_limiter`](crate::Config::rate_limiter).
pub trait RateLimiter: Send + Sync + 'static {
    /// Resolves when one request may go. The future is dropped if the call is.
    fn acquire(&self) -> BoxFuture<'_, ()>;
}

/// Lets a burst through at once, and a steady rate after it, in order of arrival.
///
/// A call that is dropped while it waits takes no token.
#[derive(Debug)]
pub struct TokenBucket {
    interval: Duration,
    burst: u32,
    /// When the bucket will be full again. Callers queue on this lock, which is fair.
    full_at: tokio::sync::Mutex<Instant>,
}

impl TokenBucket {
    /// A full bucket of `burst` tokens that gains `per_second` each second. Both must be above zero.
    pub fn new(per_second: f64, burst: u32) -> Result<Self> {
        match Duration::try_from_secs_f64(per_second.recip()) {
            Ok(interval) if burst > 0 && interval.as_secs() <= 86_400 => Ok(Self::with_interval(interval, burst)),
            _ => Err(Error::Config(format!(
                "a rate of {per_second} a second with a burst of {burst} lets nothing through; \
                 to lift the limit, use Config::no_rate_limit"
            ))),
        }
    }

    fn with_interval(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: Instant::now().into() }
    }
}

impl RateLimiter for TokenBucket {
    fn acquire(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let mut full_at = self.full_at.lock().await;
            let now = Instant::now();
            let wait = full_at.saturating_duration_since(now).saturating_sub(self.interval * (self.burst - 1));
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            *full_at = now.max(*full_at) + self.interval;
        })
    }
}

/// Which limiter a request waits for.
pub(crate) enum Limits {
    None,
    PerGroup(Mutex<HashMap<String, Arc<TokenBucket>>>),
    Shared { limiter: Arc<dyn RateLimiter>, setting: &'static str },
}

/// Applies [`Limits`], and says so when they hold a request up.
pub(crate) struct Throttle {
    limits: Limits,
    complained: Mutex<Option<Instant>>,
}

impl Throttle {
    pub fn new(limits: Limits) -> Self {
        Self { limits, complained: Mutex::default() }
    }

    pub async fn admit(&self, path: &str) {
        let (limiter, setting): (Arc<dyn RateLimiter>, _) = match &self.limits {
            Limits::None => return,
            Limits::Shared { limiter, setting } => (limiter.clone(), *setting),
            Limits::PerGroup(buckets) => {
                let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
                let fresh = || Arc::new(TokenBucket::with_interval(DEFAULT_INTERVAL, DEFAULT_BURST));
                (buckets.lock().entry(group.to_owned()).or_insert_with(fresh).clone(), "Config::rate_limit")
            }
        };
        let since = Instant::now();
        limiter.acquire().await;
        let waited = since.elapsed();
        if waited >= LONG_WAIT {
            let mut complained = self.complained.lock();
            if complained.is_none_or(|at| at.elapsed() >= BETWEEN_COMPLAINTS) {
                *complained = Some(Instant::now());
                tracing::warn!(
                    "a request for {path} waited {waited:.1?} for this client's own rate limit, \
                     not for the server; raise it with {setting}"
                );
            }
        }
    }
}

//! The one source of timestamps.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// Tells the time of day. Waiting is tokio's business, so it follows a paused runtime by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// Reads the system's time afresh on every call, so it stays right across a sleep or a step.
    pub fn system() -> Self {
        Self { origin: None }
    }

    /// Starts at `start` and moves with tokio's clock, paused or not.
    pub fn starting_at(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    /// The present moment.
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub fn now(&self) -> Timestamp {
        match self.origin {
            Some((start, since)) => start + since.elapsed(),
            None => Timestamp::now(),
        }
    }

    /// How long it is until `deadline`; zero once that has passed.
    pub fn until(&self, deadline: Timestamp) -> Duration {
        deadline.duration_since(self.now()).try_into().unwrap_or_default()
    }

    /// Returns once this clock has reached `deadline`.
    pub async fn sleep_until(&self, deadline: Timestamp) {
        while self.now() < deadline {
            tokio::time::sleep(self.until(deadline)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_clock_with_a_start_follows_the_paused_runtime() {
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
        let tomorrow = Timestamp::from_second(86_400).unwrap();
        clock.sleep_until(tomorrow).await;
        assert_eq!(clock.now(), tomorrow);
        assert_eq!(clock.until(Timestamp::UNIX_EPOCH), Duration::ZERO);
    }
}

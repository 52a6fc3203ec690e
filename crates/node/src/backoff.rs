//! Delays that double.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// Between a container's crashes, and between failed pulls.
    pub const CRASH: Self = Self { first: Duration::from_secs(10), most: Duration::from_secs(300) };
    /// Between tries of a call that failed.
    pub const RETRY: Self = Self { first: Duration::from_millis(200), most: Duration::from_secs(10) };

    /// The delay after so many failures in a row. There is none after none.
    pub fn after(self, failures: u32) -> Duration {
        let doublings = failures.checked_sub(1).map(|doublings| doublings.min(30));
        doublings.map_or(Duration::ZERO, |doublings| self.first.saturating_mul(1 << doublings).min(self.most))
    }
}

/// Waits before asking again about something that the runtime will not announce, and that has taken since `began`.
/// An eighth of the time so far wastes little of a short wait, and little work on a long one.
pub async fn pause_since(began: tokio::time::Instant) {
    tokio::time::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_secs(2))).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crashes_wait_as_upstream() {
        let seconds = [0, 1, 2, 3, 5, 6, u32::MAX].map(|failures| Backoff::CRASH.after(failures).as_secs());
        assert_eq!(seconds, [0, 10, 20, 40, 160, 300, 300]);
    }
}

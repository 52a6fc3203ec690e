//! A rest bounds what planning one large set costs. Many sets also take turns, which bounds what they cost together.

use std::time::Duration;

use tokio::time::Instant;

/// With more keys than this, rests grow longer.
const AT_ONCE: u32 = 4;
/// How many times longer at most, so that a small set does not wait for the large ones.
const LONGEST: u32 = 8;

#[derive(Default)]
pub struct Rests {
    /// When the last of the keys that rest has had its turn.
    last_turn: Option<Instant>,
}

impl Rests {
    /// When a rest that begins now is over.
    pub fn end_of(&mut self, rest: Duration, now: Instant) -> Instant {
        let taken = self.last_turn.map_or(now, |turn| turn.max(now));
        let end = (taken + rest / AT_ONCE).clamp(now + rest, now + rest * LONGEST);
        self.last_turn = Some(taken.max(end.min(taken + rest / AT_ONCE)));
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_sets_take_turns_and_a_small_one_does_not_wait_for_them() {
        let (mut rests, now) = (Rests::default(), Instant::now());
        let mut millis = |rest| (rests.end_of(Duration::from_millis(rest), now) - now).as_millis();
        let large = Vec::from_iter((0..100).map(|_| millis(400)));
        assert_eq!([large[0], large[3], large[9], large[99]], [400, 400, 1000, 3200]);
        assert_eq!(millis(5), 40);
        assert_eq!(rests.end_of(Duration::from_secs(1), now + Duration::from_secs(4)), now + Duration::from_secs(5));
    }
}

//! Whether a figure that is read each minute grows.

/// Three for each third, so that one odd reading decides nothing.
pub const LEAST_READINGS: usize = 9;
/// Growth counts once it passes both this share and one unit.
const TOLERANCE: f64 = 0.05;

/// The medians of the first and the last third of the readings.
pub struct Trend {
    pub early: f64,
    pub late: f64,
    pub hourly: f64,
}

impl Trend {
    /// There must be a reading.
    pub fn of(readings: &[f64]) -> Self {
        let third = readings.len().div_ceil(3);
        let apart = readings.len() - third;
        let [early, late] = [&readings[..third], &readings[apart..]].map(|part| crate::usage::median(part.into()));
        Self { early, late, hourly: (late - early) * 60.0 / apart.max(1) as f64 }
    }

    pub fn grows(&self) -> bool {
        self.late - self.early > (self.early * TOLERANCE).max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_grows_at_its_rate() {
        let trend = Trend::of(&Vec::from_iter((0..45).map(|minute| 40.0 + f64::from(minute) / 10.0)));
        assert!(trend.grows() && (trend.hourly - 6.0).abs() < 1e-9);
    }

    #[test]
    fn a_spike_or_a_fall_is_level() {
        assert!(!Trend::of(&[40.0, 41.0, 40.0, 41.0, 40.0, 41.0, 40.0, 41.0, 90.0]).grows());
        assert!(!Trend::of(&[50.0, 45.0, 40.0]).grows());
        assert!(!Trend::of(&[50.0]).grows());
    }
}

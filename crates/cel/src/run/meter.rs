//! The bounds on evaluation.
//!
//! Cost is upstream's measure, and is never charged above upstream's figure. It leaves much out, such as the items of
//! nested lists that are compared, so steps bound the time and bytes the memory.

use std::{fmt, sync::Arc};

use crate::library::pattern::Pattern;

const COST_PER_EXPRESSION: u64 = 1_000_000;
/// A step is a few nanoseconds of work.
const STEPS_PER_REQUEST: u64 = 1 << 30;
const MEMORY: u64 = 256 << 20;

/// What the expressions of one request may still use.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    limit: u64,
    cost: u64,
    steps: u64,
    /// The bytes that variables, and the expressions that wait for them, hold.
    pub(super) held: u64,
}

impl Budget {
    pub const REQUEST: Self = Self::of(10_000_000);
    pub const MATCH_CONDITIONS: Self = Self::of(2_500_000);

    #[cfg(test)]
    pub(crate) fn with_steps_left(steps: u64) -> Self {
        Self { steps: STEPS_PER_REQUEST - steps, ..Self::REQUEST }
    }

    const fn of(limit: u64) -> Self {
        Self { limit, cost: 0, steps: 0, held: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// Such as a missing key or a division by zero.
    Failed(String),
    /// The expression passed a limit of its own.
    Limit(String),
    /// The budget is used up, so that nothing more can be evaluated.
    Budget(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Failed(problem) | Self::Limit(problem) | Self::Budget(problem)) = self;
        f.write_str(problem)
    }
}

impl From<String> for Error {
    fn from(problem: String) -> Self {
        Self::Failed(problem)
    }
}

impl From<&str> for Error {
    fn from(problem: &str) -> Self {
        Self::Failed(problem.to_owned())
    }
}

/// What one evaluation has used.
pub(crate) struct Meter {
    pub(super) budget: Budget,
    cost: u64,
    pub(super) bytes: u64,
    /// Kept so that a loop does not pay to compile it in every round.
    pub last_pattern: Option<Arc<Pattern>>,
}

impl Meter {
    pub fn new(budget: Budget) -> Self {
        Self { budget, cost: 0, bytes: 0, last_pattern: None }
    }

    pub fn charge(&mut self, cost: u64) -> Result<(), Error> {
        self.cost = self.cost.saturating_add(cost);
        self.budget.cost = self.budget.cost.saturating_add(cost.min(COST_PER_EXPRESSION));
        if self.budget.cost > self.budget.limit {
            Err(Error::Budget(format!("the expressions of one request may cost {}", self.budget.limit)))
        } else if self.cost > COST_PER_EXPRESSION {
            Err(limit(format_args!("actual cost limit exceeded: one expression may cost {COST_PER_EXPRESSION}")))
        } else {
            Ok(())
        }
    }

    pub fn work(&mut self, steps: u64) -> Result<(), Error> {
        self.budget.steps = self.budget.steps.saturating_add(steps);
        if self.budget.steps > STEPS_PER_REQUEST {
            return Err(Error::Budget(format!("the expressions of one request may take {STEPS_PER_REQUEST} steps")));
        }
        Ok(())
    }

    /// Comes before what is large is made.
    pub fn allocate(&mut self, bytes: u64) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes.saturating_add(self.budget.held) > MEMORY {
            return Err(limit(format_args!("memory limit exceeded: an expression may build {} MiB", MEMORY >> 20)));
        }
        self.work(bytes / 16)
    }

    /// For a list of this many values, or of twice as many keys and values.
    pub fn allocate_items(&mut self, count: usize) -> Result<(), Error> {
        self.allocate(64 + 48 * count as u64)
    }
}

pub(super) fn limit(which: fmt::Arguments) -> Error {
    Error::Limit(format!("operation cancelled: {which}"))
}

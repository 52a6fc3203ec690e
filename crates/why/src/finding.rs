//! What a judge returns: a tree of objects, some of which carry a cause.

use serde::Serialize;
use serde_json::Value;

use crate::fields::Fields;
use crate::view::Unseen;

/// Of several causes, the greatest is the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Healthy,
    /// Not there yet, and nothing speaks against its getting there.
    Waiting,
    /// Unhealthy, and nothing says why.
    Unknown,
    /// What would tell could not be read.
    Unseen,
    Broken,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub verdict: Verdict,
    /// One word for programs.
    pub reason: &'static str,
    /// It names its own object by its title or not at all, so that objects with one cause can be told.
    pub sentence: String,
    pub advice: String,
}

impl Cause {
    pub fn broken(reason: &'static str, sentence: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { verdict: Verdict::Broken, reason, sentence: sentence.into(), advice: advice.into() }
    }

    pub fn waiting(sentence: impl Into<String>) -> Self {
        Self::broken("Starting", sentence, "Ask again in a moment.").once(false)
    }

    pub fn unknown(sentence: impl Into<String>, object: &Value) -> Self {
        let advice = format!("See all that is recorded with: kubectl describe {}", object.arguments());
        Self { verdict: Verdict::Unknown, ..Self::broken("Unknown", sentence, advice) }
    }

    /// For what is normal for a while, and a fault only once it is overdue.
    pub fn once(self, is_overdue: bool) -> Self {
        if is_overdue { self } else { Self { verdict: Verdict::Waiting, ..self } }
    }
}

impl From<Unseen> for Cause {
    fn from(unseen: Unseen) -> Self {
        let (reason, advice) = match unseen.is_forbidden {
            true => ("Forbidden", "Ask for that right, or use a context that has it."),
            false => ("Unreadable", "Check the API server, and ask again."),
        };
        Self { verdict: Verdict::Unseen, ..Self::broken(reason, unseen.sentence, advice) }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// `pod/web`, or a part of one: `container app`.
    pub object: String,
    pub state: String,
    /// How many more objects this one stands for.
    pub alike: usize,
    /// Evidence, and what is worth knowing but is no fault.
    pub notes: Vec<String>,
    /// The last lines of a container's log.
    pub log: Vec<String>,
    pub cause: Option<Cause>,
    pub children: Vec<Finding>,
}

impl Finding {
    pub fn new(object: impl Into<String>, state: impl Into<String>) -> Self {
        Self { object: object.into(), state: state.into(), ..Self::default() }
    }

    pub fn of(object: &Value, state: impl Into<String>) -> Self {
        Self::new(object.title(), state)
    }

    pub fn because(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Gives it a cause, unless there is one in its tree.
    pub fn or_because(self, cause: impl FnOnce() -> Cause) -> Self {
        if self.is_healthy() { self.because(cause()) } else { self }
    }

    pub fn noting(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    pub fn with(mut self, children: impl IntoIterator<Item = Finding>) -> Self {
        self.children.extend(children);
        self
    }

    /// Every cause in the tree, from the top down.
    pub fn causes(&self) -> Vec<&Cause> {
        self.cause.iter().chain(self.children.iter().flat_map(Self::causes)).collect()
    }

    /// The first of the gravest.
    pub fn root_cause(&self) -> Option<&Cause> {
        self.causes().into_iter().rev().max_by_key(|cause| cause.verdict)
    }

    pub fn verdict(&self) -> Verdict {
        self.root_cause().map_or(Verdict::Healthy, |cause| cause.verdict)
    }

    pub fn is_healthy(&self) -> bool {
        self.verdict() == Verdict::Healthy
    }

    pub fn is_broken(&self) -> bool {
        self.verdict() == Verdict::Broken
    }
}

//! The one error type, and the retry that answers a conflict.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::causes;
use kube::core::Status;
use tower::BoxError;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text holds the whole chain of causes.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the request. A reply that is no Status, such as a proxy's, is made into one.
    #[error("{}", .0.message)]
    Api(Box<Status>),
    /// The server could not be reached, or the connection broke.
    #[error("cannot talk to the API server: {}", causes(&**.0))]
    Transport(Arc<dyn std::error::Error + Send + Sync>),
    /// The call did not finish within its timeout.
    #[error("the call did not finish within {0:?}")]
    Timeout(Duration),
    /// The reply was not what its type expects.
    #[error("cannot decode the reply: {0}")]
    Decode(String),
    /// The request was malformed, and was not sent.
    #[error("invalid request: {0}")]
    Request(String),
    /// The configuration or its credentials cannot be used.
    #[error("invalid client configuration: {0}")]
    Config(String),
    /// Discovery knows no resource by this name.
    #[error("the server has no resource {0:?}")]
    UnknownResource(String),
    /// The leader lost its lease, and its work was stopped.
    #[error("lost the lease {0}")]
    LeaseLost(String),
}

impl Error {
    /// The Status that the server sent, if it answered.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    /// The object does not exist (404).
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// An object of that name exists already.
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// The object changed since it was read, or a precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// The caller may not do this (403).
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The object failed validation (422).
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// The resourceVersion or continue token is too old (410): list again.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// The same call may succeed later. A write that failed this way may have taken effect.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transport(_) | Self::Timeout(_)) || matches!(self.code(), Some(429 | 500 | 502..))
    }

    /// The Status lists a cause with this reason, such as `NamespaceTerminating`.
    pub fn has_cause(&self, reason: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason))
    }

    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn config(cause: impl std::error::Error) -> Self {
        Self::Config(causes(cause))
    }

    pub(crate) fn decode(cause: impl std::fmt::Display) -> Self {
        Self::Decode(cause.to_string())
    }

    pub(crate) fn request(cause: impl std::fmt::Display) -> Self {
        Self::Request(cause.to_string())
    }

    /// Recovers one of our own errors that passed through a transport's layers.
    pub(crate) fn transport(cause: BoxError) -> Self {
        cause.downcast::<Self>().map_or_else(|other| Self::Transport(other.into()), |own| *own)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Api(status),
            kube::Error::Service(cause) => Self::transport(cause),
            kube::Error::SerdeError(cause) => Self::decode(cause),
            kube::Error::BuildRequest(cause) => Self::request(cause),
            kube::Error::Auth(cause) => Self::config(cause),
            other => Self::Transport(Arc::new(other)),
        }
    }
}

/// Runs `attempt` again while it fails with a conflict, ten times in all at most.
///
/// Each attempt must read the object afresh.
///
/// ```no_run
/// # async fn example(clientset: coracle_client::Clientset) -> coracle_client::Result<()> {
/// let deployments = clientset.apps_v1().deployments("default");
/// coracle_client::retry_on_conflict(|| async {
///     let mut web = deployments.get("web").await?;
///     web.spec.get_or_insert_default().paused = Some(true);
///     deployments.update(&web).await
/// })
/// .await?;
/// # Ok(()) }
/// ```
pub async fn retry_on_conflict<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    for failures in 0..9 {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(2 << failures)).await;
    }
    attempt().await
}

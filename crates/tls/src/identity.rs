//! Who is calling.

use x509_parser::prelude::{FromDer, X509Certificate};

/// An authenticated caller. [`crate::serve`] puts an `Arc<Identity>` in the extensions of each of its requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
}

impl Identity {
    /// The group that may do anything.
    pub const MASTERS: &str = "system:masters";

    pub fn new(user: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().chain(&["system:authenticated"]).map(|&group| group.to_owned()).collect();
        Self { user: user.to_owned(), groups }
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// Reads a certificate that was already verified: the common name is the user, the organizations are the groups.
    pub(crate) fn from_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let groups: Vec<_> = subject.iter_organization().filter_map(|group| group.as_str().ok()).collect();
        Some(Self::new(subject.iter_common_name().next()?.as_str().ok()?, &groups))
    }
}

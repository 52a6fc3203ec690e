//! Who is calling.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::request::user_and_groups;
use crate::sha256;

/// An authenticated caller. [`crate::serve`] puts an `Arc<Identity>` in the extensions of each of its requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub user: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// Stands in a request's extensions, in place of an identity, if its client certificate is foreign or out of date.
#[derive(Clone, Copy, Debug)]
pub struct Untrusted;

impl Identity {
    /// The group that may do anything.
    pub const MASTERS: &str = "system:masters";
    pub const AUTHENTICATED: &str = "system:authenticated";
    /// The key in `extra` that tells one of a user's certificates and tokens from the others.
    pub const CREDENTIAL: &str = "authentication.kubernetes.io/credential-id";

    pub fn new(user: &str, groups: &[&str]) -> Self {
        let implied = (!groups.contains(&Self::AUTHENTICATED)).then_some(Self::AUTHENTICATED);
        let groups = groups.iter().copied().chain(implied).map(String::from).collect();
        Self { user: user.to_owned(), groups, ..Self::default() }
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// Reads a certificate that was already verified. Also returns the Unix times at which it is valid.
    pub(crate) fn from_certificate(der: &[u8]) -> Option<(Self, RangeInclusive<i64>)> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let (user, groups) = user_and_groups(certificate.subject());
        let mut identity = Some(Self::new(user, &groups)).filter(|_| !user.is_empty())?;
        identity.extra.insert(Self::CREDENTIAL.into(), vec![format!("X509SHA256={}", sha256(der))]);
        let valid = certificate.validity();
        Some((identity, valid.not_before.timestamp()..=valid.not_after.timestamp()))
    }
}

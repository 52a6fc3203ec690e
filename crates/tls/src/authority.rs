//! Makes the certificate authority and the certificates that it signs.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use ring::hmac;
use ring::rand::SystemRandom;
use time::OffsetDateTime;

use crate::Error;

/// How long a certificate lasts, unless its request asks for less.
pub(crate) const LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Certificates are dated back, so that a peer whose clock is behind accepts them.
const SKEW: SignedDuration = SignedDuration::from_hours(1);
/// RFC 5280's date for "no well-defined expiration".
const FOR_EVER: i64 = 253_402_300_799;
/// What precedes an Ed25519 key's 32 bytes (RFC 8410). Its signatures, unlike ECDSA's, are the same every time.
const ED25519_PKCS8: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// The times at which a certificate that was issued at `issued` need not be replaced. It has a third of its life left
/// at their end.
pub fn freshness(issued: Timestamp) -> Range<Timestamp> {
    issued - SKEW / 2..issued + LIFE * 2 / 3
}

/// A certificate and its private key, both PEM.
#[derive(Clone)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

/// Whom a certificate is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Each of `hosts` is a DNS name or an IP address.
    Server {
        name: String,
        hosts: Vec<String>,
    },
    Client {
        user: String,
        group: Option<String>,
    },
}

pub struct Authority {
    credential: Credential,
    pub(crate) issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Result<Self, Error> {
        Self::around("coracle-ca", &new_key()?)
    }

    /// Another authority, which follows from this one's key and `name`. So every server of a cluster has the same one
    /// without a file for it, and whoever can have this one sign a request cannot have that one do so.
    pub fn derive(&self, name: &str) -> Result<Self, Error> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, self.issuer.key().serialized_der());
        let key = [&ED25519_PKCS8, hmac::sign(&secret, name.as_bytes()).as_ref()].concat();
        Self::around(name, &KeyPair::try_from(key)?)
    }

    /// It is valid at all times, so a host whose clock is wrong at its first start is not stuck with the mistake.
    fn around(name: &str, key: &KeyPair) -> Result<Self, Error> {
        let mut params = named(name, Vec::new())?;
        params.not_before = OffsetDateTime::UNIX_EPOCH;
        params.not_after = OffsetDateTime::from_unix_timestamp(FOR_EVER)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Self::load(Credential { certificate: params.self_signed(key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(credential: Credential) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&credential.certificate, KeyPair::from_pem(&credential.key)?)?;
        Ok(Self { credential, issuer })
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// The authority's own certificate, in PEM.
    pub fn root(&self) -> &str {
        &self.credential.certificate
    }

    /// A new key, and a certificate for it.
    pub fn issue(&self, subject: &Subject, now: Timestamp) -> Result<Credential, Error> {
        let key = new_key()?;
        Ok(Credential { certificate: self.vouch(subject, &key, now - SKEW..now + LIFE)?, key: key.serialize_pem() })
    }

    pub(crate) fn vouch(
        &self,
        subject: &Subject,
        key: &impl PublicKeyData,
        valid: Range<Timestamp>,
    ) -> Result<String, Error> {
        let (mut params, purpose) = match subject {
            Subject::Server { name, hosts } => (named(name, hosts.clone())?, ExtendedKeyUsagePurpose::ServerAuth),
            Subject::Client { user, group } => {
                let mut params = named(user, Vec::new())?;
                group.iter().for_each(|group| params.distinguished_name.push(DnType::OrganizationName, group));
                (params, ExtendedKeyUsagePurpose::ClientAuth)
            }
        };
        params.extended_key_usages = vec![purpose];
        Ok(as_leaf(params, valid)?.signed_by(key, &self.issuer)?.pem())
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// On P-256, as upstream's elliptic keys are. A signature with the library's default, P-384, takes thirty times as long.
pub(crate) fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

pub(crate) fn as_leaf(mut params: CertificateParams, valid: Range<Timestamp>) -> Result<CertificateParams, Error> {
    params.is_ca = IsCa::ExplicitNoCa;
    // rcgen would derive it from the key, which several certificates may share.
    let serial = ring::rand::generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| Error::Randomness)?;
    params.serial_number = Some(SerialNumber::from_slice(&serial.expose()));
    // Strict verifiers, such as Python's, refuse a certificate without it.
    params.use_authority_key_identifier_extension = true;
    params.not_before = OffsetDateTime::from_unix_timestamp(valid.start.as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(valid.end.as_second())?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_authority_is_the_same_wherever_the_key_is_loaded_and_differs_between_clusters() {
        let [one, other] = [(); 2].map(|()| Authority::generate().unwrap());
        let again = Authority::load(one.credential().clone()).unwrap();
        let [one, again, other] = [one, again, other].map(|it| it.derive("proxy").unwrap().root().to_owned());
        assert!(one == again && one != other);
    }
}

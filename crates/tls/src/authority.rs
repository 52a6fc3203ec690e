//! Makes the certificate authority and the certificates that it signs.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::Error;

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Certificates are dated back, so that a peer whose clock is behind accepts them.
const SKEW: SignedDuration = SignedDuration::from_hours(1);

/// A certificate and its private key, both PEM.
#[derive(Clone)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

/// Signs certificates that are valid for a year. It is itself valid for ten.
pub struct Authority {
    credential: Credential,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(now: Timestamp) -> Result<Self, Error> {
        let mut params = params("coracle-ca", Vec::new(), now, YEAR * 10)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate()?;
        Self::load(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(credential: Credential) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&credential.certificate, KeyPair::from_pem(&credential.key)?)?;
        Ok(Self { credential, issuer })
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// A serving certificate for `hosts`, each a DNS name or an IP address.
    pub fn issue_server(&self, name: &str, hosts: Vec<String>, now: Timestamp) -> Result<Credential, Error> {
        self.sign(params(name, hosts, now, YEAR)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A client certificate for `user` in `group`.
    pub fn issue_client(&self, user: &str, group: &str, now: Timestamp) -> Result<Credential, Error> {
        let mut params = params(user, Vec::new(), now, YEAR)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credential, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![purpose];
        // Strict verifiers, such as Python's, refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Credential { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn params(name: &str, hosts: Vec<String>, now: Timestamp, life: SignedDuration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - SKEW.as_secs())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(now.as_second() + life.as_secs())?;
    Ok(params)
}

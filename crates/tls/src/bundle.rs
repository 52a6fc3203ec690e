//! A verifier for a user's `caBundle`.
//!
//! Beyond the usual chains it takes two things that Go takes and webpki does not, since `openssl req -x509` makes them: a
//! certificate that is itself in the bundle, and one that calls itself an authority and was signed by one in the bundle.

use std::sync::Arc;

use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{Error, RootCertStore};
use x509_parser::parse_x509_certificate;

use crate::config::provider;
use crate::signatures::verify_signatures;

#[derive(Debug)]
pub struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Bundle {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, crate::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
        Ok(Self { certificates, chains, algorithms })
    }

    fn vouches_directly(&self, der: &CertificateDer, now: UnixTime) -> bool {
        let Ok((_, shown)) = parse_x509_certificate(der) else { return false };
        let has_signed = |issuer: &CertificateDer| {
            parse_x509_certificate(issuer).is_ok_and(|(_, issuer)| {
                let is_unconstrained = issuer.is_ca() && matches!(issuer.name_constraints(), Ok(None));
                is_unconstrained && shown.verify_signature(Some(issuer.public_key())).is_ok()
            })
        };
        let serves =
            shown.extended_key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.server_auth || it.value.any));
        let valid = shown.validity().not_before.timestamp()..=shown.validity().not_after.timestamp();
        serves
            && i64::try_from(now.as_secs()).is_ok_and(|now| valid.contains(&now))
            && self.certificates.iter().any(|own| own == der || shown.is_ca() && has_signed(own))
    }
}

impl ServerCertVerifier for Bundle {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.vouches_directly(shown, now) {
            return self.chains.verify_server_cert(shown, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(shown)?, name).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd};

    use super::*;

    fn params(name: &str, is_authority: bool) -> CertificateParams {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = if is_authority { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params.not_after = date_time_ymd(2040, 1, 1);
        params
    }

    #[test]
    fn what_openssl_makes_by_default_is_trusted_for_its_name_and_time_and_nothing_foreign_is() {
        let [root_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let root = params("root", true).self_signed(&root_key).unwrap();
        let issuer = Issuer::new(params("root", true), root_key);
        let [leaf, boastful] = [false, true].map(|it| params("hook", it).signed_by(&key, &issuer).unwrap());
        let own = params("hook", true).self_signed(&key).unwrap();

        let trusts = |bundle: &rcgen::Certificate, shown: &rcgen::Certificate, name: &str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 366 * 86_400));
            let bundle = Bundle::new(vec![bundle.der().clone()]).unwrap();
            bundle.verify_server_cert(shown.der(), &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        for (bundle, shown) in [(&root, &leaf), (&root, &boastful), (&own, &own), (&leaf, &leaf)] {
            assert!(trusts(bundle, shown, "hook", 2030));
            assert!(!trusts(bundle, shown, "other", 2030) && !trusts(bundle, shown, "hook", 2041));
        }
        for (bundle, shown) in [(&root, &own), (&own, &leaf), (&own, &boastful), (&leaf, &own)] {
            assert!(!trusts(bundle, shown, "hook", 2030));
        }
    }
}

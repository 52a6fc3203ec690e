//! Certificate signing requests: what one asks for, and the certificate that answers it.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    CertificateParams, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, SanType, SigningKey, SubjectPublicKeyInfo,
};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest, X509Name};

use crate::authority::{LIFE, as_leaf};
use crate::{Authority, Error, Subject, sha256};

const SKEW: SignedDuration = SignedDuration::from_mins(5);
/// Where the subject stands among the members of a TBSCertificate (RFC 5280, 4.1).
const SUBJECT_POSITION: usize = 5;

/// A request whose signature was checked.
#[derive(Debug)]
pub struct SigningRequest {
    pub common_name: String,
    pub organizations: Vec<String>,
    /// The DNS names and IP addresses among its alternative names.
    pub hosts: Vec<String>,
    /// Whether it also has an email address or a URI among them.
    pub has_other_names: bool,
    names: Vec<SanType>,
    subject: Vec<u8>,
    key: Vec<u8>,
}

impl SigningRequest {
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        let unreadable = |why: &dyn ToString| Error::Request(why.to_string());
        let block = pem::parse(pem).map_err(|error| unreadable(&error))?;
        let (_, request) = X509CertificationRequest::from_der(block.contents()).map_err(|error| unreadable(&error))?;
        request.verify_signature().map_err(|error| unreadable(&error))?;

        let (mut names, mut hosts) = (Vec::new(), Vec::new());
        for extension in request.requested_extensions().into_iter().flatten() {
            let ParsedExtension::SubjectAlternativeName(wanted) = extension else { continue };
            for name in &wanted.general_names {
                names.push(match *name {
                    GeneralName::DNSName(name) => {
                        hosts.push(name.to_owned());
                        SanType::DnsName(name.try_into()?)
                    }
                    GeneralName::IPAddress(bytes) => {
                        let address = ip_address(bytes).ok_or_else(|| unreadable(&"it has a malformed IP address"))?;
                        hosts.push(address.to_string());
                        SanType::IpAddress(address)
                    }
                    GeneralName::RFC822Name(name) => SanType::Rfc822Name(name.try_into()?),
                    GeneralName::URI(name) => SanType::URI(name.try_into()?),
                    _ => continue,
                });
            }
        }
        let info = &request.certification_request_info;
        let (common_name, organizations) = user_and_groups(&info.subject);
        Ok(Self {
            common_name: common_name.into(),
            organizations: organizations.into_iter().map(String::from).collect(),
            has_other_names: names.len() > hosts.len(),
            hosts,
            names,
            subject: info.subject.as_raw().into(),
            key: info.subject_pki.raw.into(),
        })
    }

    /// Tells its key from all others.
    pub fn key_id(&self) -> String {
        sha256(&self.key)
    }
}

/// A private key, in PEM.
pub fn new_key() -> Result<String, Error> {
    Ok(crate::authority::new_key()?.serialize_pem())
}

/// A request, in PEM, that only shows that its sender holds `key`.
pub fn request_for(key: &str) -> Result<String, Error> {
    Ok(CertificateParams::default().serialize_request(&KeyPair::from_pem(key)?)?.pem()?)
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// What a subject means to Kubernetes. Of several common names the last counts, as it does in Go, and so for `kubectl`.
pub(crate) fn user_and_groups<'a>(subject: &'a X509Name) -> (&'a str, Vec<&'a str>) {
    let user = subject.iter_common_name().last().and_then(|name| name.as_str().ok()).unwrap_or_default();
    (user, subject.iter_organization().filter_map(|group| group.as_str().ok()).collect())
}

impl Authority {
    /// A certificate in PEM that says `subject`, whatever the request asks for. Only its key is taken.
    /// It has always been valid, since its holder needs it to get the next, however far the clock steps back.
    pub fn certify(&self, request: &SigningRequest, subject: &Subject, now: Timestamp) -> Result<String, Error> {
        self.vouch(subject, &SubjectPublicKeyInfo::from_der(&request.key)?, Timestamp::UNIX_EPOCH..now + LIFE)
    }

    /// A certificate in PEM. It has the request's subject, key and alternative names, and none of its other extensions.
    /// `usages` are as in a CertificateSigningRequest.
    pub fn sign(
        &self,
        request: &SigningRequest,
        usages: &[String],
        life: Option<SignedDuration>,
        now: Timestamp,
    ) -> Result<String, Error> {
        let mut params = CertificateParams::default();
        params.subject_alt_names.clone_from(&request.names);
        for usage in usages {
            match &**usage {
                "digital signature" | "signing" => params.key_usages.push(KeyUsagePurpose::DigitalSignature),
                "key encipherment" => params.key_usages.push(KeyUsagePurpose::KeyEncipherment),
                "client auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth),
                "server auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth),
                other => return Err(Error::Request(format!("the usage {other:?} is not signed here"))),
            }
        }
        let params = as_leaf(params, now - SKEW..now + life.map_or(LIFE, |life| life.min(LIFE)))?;
        let draft = params.signed_by(&SubjectPublicKeyInfo::from_der(&request.key)?, &self.issuer)?;
        Ok(self.with_subject(draft.der(), &request.subject)?)
    }

    /// rcgen holds one value for each attribute, while a subject has an organization for each of its user's groups.
    /// So the request's own subject is put into the draft, which is then signed again.
    fn with_subject(&self, draft: &[u8], subject: &[u8]) -> Result<String, rcgen::Error> {
        let members = |sequence: &[u8]| {
            let read = yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|member| member.read_der()));
            read.map_err(|_| rcgen::Error::CouldNotParseCertificate)
        };
        let join = |members: &[Vec<u8>]| {
            yasna::construct_der(|writer| {
                writer.write_sequence(|writer| members.iter().for_each(|member| writer.next().write_der(member)));
            })
        };
        let mut certificate = members(draft)?;
        let mut content = members(&certificate[0])?;
        content[SUBJECT_POSITION] = subject.into();
        certificate[0] = join(&content);
        let signature = self.issuer.key().sign(&certificate[0])?;
        certificate[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Ok(pem::encode_config(&pem::Pem::new("CERTIFICATE", join(&certificate)), unix))
    }
}

/// When the first certificate in `pem` expires.
pub fn expiry(pem: &[u8]) -> Option<Timestamp> {
    let block = pem::parse(pem).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
    Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For `/O=a/O=b/O=c/CN=ann`, with two hosts. It also asks to be an authority.
    const REQUEST: &str = "-----BEGIN CERTIFICATE REQUEST-----
MIIBKTCB0QIBADAyMQowCAYDVQQKDAFhMQowCAYDVQQKDAFiMQowCAYDVQQKDAFj
MQwwCgYDVQQDDANhbm4wWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAAS8J//z07EN
yvDHrlcxJa8+UgBu4rP1GUtxuYv7J3xFk3uGIjPc11IfI3EyQJC+47i2mFJRQ9Lf
/xJycURnaPtSoD0wOwYJKoZIhvcNAQkOMS4wLDAcBgNVHREEFTATggthbm4uZXhh
bXBsZYcEwAACATAMBgNVHRMEBTADAQH/MAoGCCqGSM49BAMCA0cAMEQCIAFFAWRD
JZ9b1ERqtuobY+v+I2eExpFOike0tSYWoK8EAiB+nm+QVDhGqJ5n2wCBdKvbARZt
9gWGKBea/WWENySR1w==
-----END CERTIFICATE REQUEST-----";

    #[test]
    fn a_certificate_has_every_group_and_host_of_its_request_and_is_never_an_authority() {
        let (authority, now) = (Authority::generate().unwrap(), "2030-01-01T00:00:00Z".parse().unwrap());
        let request = SigningRequest::parse(REQUEST.as_bytes()).unwrap();
        assert_eq!(request.hosts, ["ann.example", "192.0.2.1"]);
        let life = SignedDuration::from_mins(10);
        let signed = authority.sign(&request, &["client auth".into()], Some(life), now).unwrap();
        assert_eq!(expiry(signed.as_bytes()), Some(now + life));

        let [own, root] = [&signed, authority.root()].map(|text| pem::parse(text).unwrap());
        let [own, root] = [&own, &root].map(|block| x509_parser::parse_x509_certificate(block.contents()).unwrap().1);
        own.verify_signature(Some(root.public_key())).unwrap();
        assert_eq!(user_and_groups(own.subject()), ("ann", vec!["a", "b", "c"]));
        assert_eq!(own.subject_alternative_name().unwrap().unwrap().value.general_names.len(), 2);
        assert!(!own.is_ca());
    }
}

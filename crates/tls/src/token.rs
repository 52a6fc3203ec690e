//! JSON Web Tokens, signed with ES256 and with nothing else.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, UnparsedPublicKey};

use crate::Error;

/// The key that signs a cluster's tokens.
pub struct TokenKey {
    signer: EcdsaKeyPair,
    /// An uncompressed point: a tag, and then x and y.
    public: Vec<u8>,
    id: String,
    /// The first part of every token. One that starts otherwise is not ours, so no header is ever interpreted.
    header: String,
}

impl TokenKey {
    pub const ALGORITHM: &str = "ES256";

    /// A new key, in PEM.
    pub fn generate() -> Result<String, Error> {
        Ok(crate::authority::new_key()?.serialize_pem())
    }

    pub fn load(pem: &str) -> Result<Self, Error> {
        let pair = rcgen::KeyPair::from_pem_and_sign_algo(pem, &rcgen::PKCS_ECDSA_P256_SHA256)?;
        let signer =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pair.serialized_der(), &SystemRandom::new())
                .map_err(|_| rcgen::Error::CouldNotParseKeyPair)?;
        let id = BASE64.encode(digest(&SHA256, &rcgen::PublicKeyData::subject_public_key_info(&pair)));
        let header = BASE64.encode(format!(r#"{{"alg":"{}","kid":"{id}"}}"#, Self::ALGORITHM));
        Ok(Self { signer, public: pair.public_key_raw().into(), id, header })
    }

    pub fn sign(&self, claims: &[u8]) -> Result<String, Error> {
        let signed = format!("{}.{}", self.header, BASE64.encode(claims));
        let signature = self.signer.sign(&SystemRandom::new(), signed.as_bytes()).map_err(|_| Error::Randomness)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// The claims of a token that this key signed.
    pub fn verify(&self, token: &str) -> Option<Vec<u8>> {
        let (signed, signature) = token.rsplit_once('.')?;
        let claims = signed.strip_prefix(&self.header)?.strip_prefix('.')?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, &self.public);
        key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        BASE64.decode(claims).ok()
    }

    /// The members of the public key as a JSON Web Key.
    pub fn jwk(&self) -> [(&'static str, String); 7] {
        let (x, y) = self.public[1..].split_at(self.public.len() / 2);
        let fixed = [("use", "sig"), ("kty", "EC"), ("kid", &self.id), ("crv", "P-256"), ("alg", Self::ALGORITHM)];
        let [a, b, c, d, e] = fixed.map(|(name, value)| (name, value.to_owned()));
        [a, b, c, d, e, ("x", BASE64.encode(x)), ("y", BASE64.encode(y))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untouched_token_of_this_key_verifies() {
        let [key, other] = [(); 2].map(|()| TokenKey::load(&TokenKey::generate().unwrap()).unwrap());
        let token = key.sign(b"{}").unwrap();
        assert_eq!(key.verify(&token).unwrap(), b"{}");

        let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { panic!() };
        let foreign = other.sign(b"{}").unwrap();
        let with_algorithm = |name| BASE64.encode(format!(r#"{{"alg":"{name}","kid":"{}"}}"#, key.id));
        let keyed_by_public = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &key.public);
        let symmetric = format!("{}.{claims}", with_algorithm("HS256"));
        for bad in [
            format!("{header}.{claims}."),
            format!("{header}.{claims}"),
            format!("{header}.{}.{signature}", BASE64.encode("{ }")),
            format!("{header}.{claims}.{}", foreign.rsplit('.').next().unwrap()),
            format!("{}.{claims}.", with_algorithm("none")),
            format!("{symmetric}.{}", BASE64.encode(ring::hmac::sign(&keyed_by_public, symmetric.as_bytes()))),
            foreign,
            String::new(),
        ] {
            assert_eq!(key.verify(&bad), None, "{bad}");
        }
    }
}

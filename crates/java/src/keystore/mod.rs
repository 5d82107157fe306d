//! Key and trust stores in any of Java's formats, told apart by their content.

mod jks;

use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::config::text;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::X509;

const DAMAGED: &str = "holds a damaged key or certificate";

#[derive(Clone, Copy)]
pub struct Passwords<'a> {
    pub store: Option<&'a str>,
    pub key: Option<&'a str>,
}

/// Errors continue a sentence about the store, and quote nothing from it.
#[derive(Default)]
pub struct Store {
    keys: Vec<PKey<Private>>,
    certificates: Vec<X509>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Trust,
    Identity,
}

impl Store {
    pub fn of_trust(bytes: &[u8], passwords: Passwords) -> Result<Self, String> {
        Self::open(bytes, passwords, Use::Trust)
    }

    pub fn of_identity(bytes: &[u8], passwords: Passwords) -> Result<Self, String> {
        Self::open(bytes, passwords, Use::Identity)
    }

    pub fn certificates_pem(&self) -> Result<String, String> {
        if self.certificates.is_empty() {
            return Err("holds no certificate".into());
        }
        self.certificates.iter().map(|certificate| pem_text(certificate.to_pem())).collect()
    }

    /// The key, and its chain with its own certificate first.
    pub fn identity_pem(mut self) -> Result<(String, String), String> {
        let [key] = &self.keys[..] else {
            return Err(format!("holds {} private keys; it must hold one", self.keys.len()));
        };
        let is_own = |certificate: &X509| certificate.public_key().is_ok_and(|k| k.public_eq(key));
        let own = self.certificates.iter().position(is_own);
        self.certificates[..=own.ok_or("holds no certificate for its private key")?]
            .rotate_right(1);
        Ok((pem_text(key.private_key_to_pem_pkcs8())?, self.certificates_pem()?))
    }

    fn open(bytes: &[u8], passwords: Passwords, purpose: Use) -> Result<Self, String> {
        if [passwords.store, passwords.key].iter().flatten().any(|text| text.contains('\0')) {
            return Err("cannot be opened with a password that holds a NUL character".into());
        }
        if bytes.starts_with(&jks::MAGIC) {
            return Self::from_jks(bytes, passwords, purpose);
        }
        if let Ok(archive) = Pkcs12::from_der(bytes) {
            return Self::from_pkcs12(&archive, passwords);
        }
        let pem = text::decode_pem(bytes);
        if !pem.contains("-----BEGIN ") {
            return Err("is not PEM, PKCS12 or JKS; convert it with keytool -importkeystore".into());
        }
        Self::from_pem(&pem, passwords, purpose)
    }

    fn from_jks(bytes: &[u8], passwords: Passwords, purpose: Use) -> Result<Self, String> {
        let mut store = Self::default();
        for entry in jks::read(bytes, passwords.store)? {
            let certificates = match (entry.sealed_key, purpose) {
                (None, Use::Identity) => continue,
                (Some(sealed), Use::Identity) => {
                    let der =
                        passwords.key.or(passwords.store).and_then(|p| jks::unseal(sealed, p));
                    let der = der.ok_or("holds a key that ssl.key.password does not decrypt")?;
                    store.keys.push(PKey::private_key_from_der(&der).map_err(|_| DAMAGED)?);
                    &entry.certificates[..]
                }
                // Java trusts a key's own certificate, but not the rest of its chain.
                (_, Use::Trust) => entry.certificates.get(..1).unwrap_or_default(),
            };
            for der in certificates {
                store.certificates.push(X509::from_der(der).map_err(|_| DAMAGED)?);
            }
        }
        Ok(store)
    }

    fn from_pkcs12(archive: &Pkcs12, passwords: Passwords) -> Result<Self, String> {
        static LEGACY: OnceLock<Option<Provider>> = OnceLock::new();
        let password = passwords.store.or(passwords.key).unwrap_or_default();
        let parsed = archive.parse2(password).or_else(|_| {
            // Older Javas encrypt certificates with RC2, which OpenSSL keeps apart.
            LEGACY.get_or_init(|| Provider::try_load(None, "legacy", true).ok());
            archive.parse2(password)
        });
        let parsed = parsed.map_err(|_| jks::WRONG_PASSWORD)?;
        Ok(Self {
            keys: parsed.pkey.into_iter().collect(),
            certificates: parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()).collect(),
        })
    }

    /// OpenSSL's own reader needs line breaks, which a properties file's continuation lines lose.
    fn from_pem(pem: &str, passwords: Passwords, purpose: Use) -> Result<Self, String> {
        let mut store = Self::default();
        for block in pem.split("-----BEGIN ").skip(1) {
            let mut parts = block.split("-----");
            let label = parts.next().unwrap_or_default();
            let body: String = parts.next().unwrap_or_default().split_whitespace().collect();
            let der = || BASE64_STANDARD.decode(&body).map_err(|_| DAMAGED);
            if label.ends_with("CERTIFICATE") {
                store.certificates.push(X509::from_der(&der()?).map_err(|_| DAMAGED)?);
            } else if label.ends_with("PRIVATE KEY") && purpose == Use::Identity {
                store.keys.push(match label.starts_with("ENCRYPTED") {
                    true => {
                        let password = passwords.key.unwrap_or_default().as_bytes();
                        PKey::private_key_from_pkcs8_passphrase(&der()?, password)
                            .map_err(|_| "holds a key that ssl.key.password does not decrypt")?
                    }
                    false => PKey::private_key_from_der(&der()?).map_err(|_| DAMAGED)?,
                });
            }
        }
        Ok(store)
    }
}

fn pem_text(pem: Result<Vec<u8>, openssl::error::ErrorStack>) -> Result<String, String> {
    pem.ok().and_then(|pem| String::from_utf8(pem).ok()).ok_or_else(|| DAMAGED.into())
}

//! What a URL asks of TLS. The modes mean what they do in `psql` and `mysql`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use offtake_core::config::{Secret, text};
use offtake_core::{Error, Result, blocking, lock};
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use tokio_postgres::config::ChannelBinding;

use super::Server;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Authority,
    /// And its authority too.
    Name,
}

#[derive(Clone)]
pub struct Tls {
    pub(super) mode: Option<Mode>,
    /// The mode that other parameters stand for.
    pub(super) implied: Option<Mode>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) key_password: Secret,
}

/// What the files of a `Tls` hold.
pub struct Credentials {
    pub roots: Vec<X509>,
    /// The client's certificate, those that it was issued under, and its key.
    pub identity: Option<(X509, Vec<X509>, PKey<Private>)>,
}

impl Tls {
    /// A CA file that is given beside the URL asks for every check.
    pub(super) fn new(ca_file: Option<&Path>) -> Self {
        Self {
            mode: None,
            implied: ca_file.map(|_| Mode::VerifyFull),
            ca_file: ca_file.map(Into::into),
            certificate: None,
            key: None,
            key_password: Secret::new(""),
        }
    }

    pub async fn load(&self, check: Check) -> Result<Credentials> {
        let tls = self.clone();
        blocking(move || {
            let roots = match &tls.ca_file {
                _ if check == Check::Nothing => Vec::new(),
                Some(path) => certificates("CA", path)?,
                None => {
                    let found = rustls_native_certs::load_native_certs().certs;
                    found.iter().filter_map(|root| X509::from_der(root).ok()).collect()
                }
            };
            let identity = match (&tls.certificate, &tls.key) {
                (None, None) => None,
                (None, Some(_)) => {
                    return Err(Error::fatal("the URL has sslkey, and needs sslcert too"));
                }
                (Some(path), key) => {
                    let mut chain = certificates("certificate", path)?;
                    let key = private_key(key.as_ref().unwrap_or(path), &tls.key_password)?;
                    Some((chain.remove(0), chain, key))
                }
            };
            Ok(Credentials { roots, identity })
        })
        .await
    }
}

impl Server {
    /// Says once for each server what goes unchecked, where a reader of the URL might not expect it.
    pub fn warn_if_unverified(&self) {
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let gap = match (self.tls.mode.or(self.tls.implied), &self.tls.ca_file) {
            (None, None) if !self.is_loopback() => {
                "its URL has no sslmode, so its certificate is not checked and TLS is optional"
            }
            (Some(Mode::Require), None) => "with sslmode=require its certificate is not checked",
            (Some(Mode::Require | Mode::VerifyCa), Some(_)) => {
                "its certificate's authority is checked, but its name is not checked"
            }
            _ => return,
        };
        let (host, port) = &self.hosts[0];
        let warning = format!(
            "the database at {host}:{port}: {gap}; to check both authority and name, use sslmode=verify-full"
        );
        if lock(&WARNED).insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    /// The ways to connect, in the order to try them. `None` is without TLS.
    pub fn attempts(&self) -> Vec<Option<Check>> {
        let tls = &self.tls;
        let needs_tls = tls.certificate.is_some()
            || self.postgres.get_channel_binding() == ChannelBinding::Require;
        let default = match tls.ca_file {
            Some(_) => Mode::VerifyCa,
            // TLS on loopback protects from nobody, and costs time.
            None if self.is_loopback() && !needs_tls => Mode::Allow,
            None => Mode::Prefer,
        };
        match (tls.mode.or(tls.implied).unwrap_or(default), &tls.ca_file) {
            (Mode::Disable, _) => vec![None],
            (Mode::Allow, _) => vec![None, Some(Check::Nothing)],
            (Mode::Prefer, _) => vec![Some(Check::Nothing), None],
            (Mode::Require, None) => vec![Some(Check::Nothing)],
            (Mode::Require | Mode::VerifyCa, Some(_)) => vec![Some(Check::Authority)],
            // Anyone can get a certificate from a public authority, so there only the name proves anything.
            (Mode::VerifyCa, None) | (Mode::VerifyFull, _) => vec![Some(Check::Name)],
        }
    }
}

fn read_pem(what: &str, path: &Path) -> Result<String> {
    let bytes = text::read_bytes(path).map_err(|cause| unusable(what, path, &cause))?;
    Ok(text::decode_pem(&bytes))
}

/// At least one.
fn certificates(what: &str, path: &Path) -> Result<Vec<X509>> {
    let found = X509::stack_from_pem(read_pem(what, path)?.as_bytes()).ok();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(what, path, "holds no PEM certificate"))
}

fn private_key(path: &Path, password: &Secret) -> Result<PKey<Private>> {
    let pem = read_pem("key", path)?;
    let give = |buffer: &mut [u8]| {
        Ok(std::io::Write::write(&mut &mut *buffer, password.expose().as_bytes()).unwrap_or(0))
    };
    PKey::private_key_from_pem_callback(pem.as_bytes(), give).map_err(|_| {
        unusable("key", path, "holds no PEM private key, or needs another sslpassword")
    })
}

/// It may be in the middle of its rotation.
fn unusable(what: &str, path: &Path, cause: &str) -> Error {
    Error::denied(format!("the {what} file {} {cause}", path.display()))
}

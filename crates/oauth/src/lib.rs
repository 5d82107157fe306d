//! OAuth 2.0 access tokens, for Kafka and the Schema Registry. `kafka` and `strimzi` read the
//! settings of those projects' login handlers into a `TokenSource`.

mod endpoint;
mod files;
pub mod kafka;
mod sharing;
pub mod strimzi;
mod token;

use std::collections::BTreeMap;
use std::path::PathBuf;

use offtake_core::config::text;
use offtake_core::{Error, Result, blocking};
use serde::{Deserialize, Serialize};

pub use crate::endpoint::Endpoint;
pub use crate::files::files_named;
pub use crate::token::Token;

/// The options of a JAAS login module.
pub type Options = BTreeMap<String, String>;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub enum TokenSource {
    Given(Credential),
    Endpoint(Box<Endpoint>),
}

/// A token or an assertion. A file is read at each use, since its content rotates.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Credential {
    Text(String),
    File(PathBuf),
}

impl TokenSource {
    /// An error that is not transient is a denial.
    pub async fn token(&self) -> Result<Token> {
        match self {
            Self::Given(credential) => Token::new(&credential.read().await?, None)
                .map_err(|cause| Error::denied(format!("{} {cause}", credential.origin()))),
            Self::Endpoint(endpoint) => sharing::token(endpoint).await,
        }
    }
}

impl Credential {
    async fn read(&self) -> Result<String> {
        let (path, origin) = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::File(path) => (path.clone(), self.origin()),
        };
        blocking(move || match text::read(&path) {
            Ok(content) => Ok(content.trim().to_owned()),
            Err(cause) => Err(Error::denied(format!("{origin} {cause}"))),
        })
        .await
    }

    fn origin(&self) -> String {
        match self {
            Self::Text(_) => "the access token in the config".into(),
            Self::File(path) => format!("the token in {}", path.display()),
        }
    }
}

//! A task's access tokens.
//!
//! Google's credentials refresh their token in the background, with no timeout, and stop for good
//! after one refusal. So credentials that have failed once are dropped, and built anew.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use google_cloud_auth::credentials::{CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use offtake_core::causes;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::credentials::Identity;

const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Tokens {
    identity: Identity,
    timeout: Duration,
    is_refused: AtomicBool,
    current: Mutex<Current>,
}

struct Current {
    credentials: Option<Credentials>,
    /// It doubles after each timeout, so that a provider which is only slow gets to finish.
    wait: Duration,
}

impl Tokens {
    pub fn new(identity: Identity, timeout: Duration) -> Self {
        let current = Mutex::new(Current { credentials: None, wait: timeout });
        Self { identity, timeout, is_refused: AtomicBool::new(false), current }
    }

    /// Has the next call get a new token.
    pub fn refused(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }

    pub async fn headers(&self) -> Result<HeaderMap, Status> {
        let mut current = self.current.lock().await;
        if self.is_refused.swap(false, Ordering::Relaxed) {
            current.credentials = None;
        }
        let wait = current.wait;
        let outcome = match timeout(wait, self.fetch(&mut current.credentials)).await {
            Ok(outcome) => {
                current.wait = self.timeout;
                outcome
            }
            Err(_) => {
                current.wait = LONGEST_WAIT.min(wait * 2);
                Err(no_token(Code::Unavailable, format!("none came within {} s", wait.as_secs())))
            }
        };
        outcome.inspect_err(|_| current.credentials = None)
    }

    async fn fetch(&self, credentials: &mut Option<Credentials>) -> Result<HeaderMap, Status> {
        let credentials = match credentials {
            Some(credentials) => credentials,
            None => credentials.insert(self.build().await.map_err(Status::unauthenticated)?),
        };
        match AssertUnwindSafe(credentials.headers(Extensions::new())).catch_unwind().await {
            Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
            Ok(Ok(CacheableResource::NotModified)) => Ok(HeaderMap::new()),
            Ok(Err(error)) if error.is_transient() => {
                Err(no_token(Code::Unavailable, causes(&error)))
            }
            Ok(Err(error)) => Err(no_token(Code::Unauthenticated, causes(&error))),
            // It does so for an impersonated account's token that, by our clock, has expired.
            Err(_) => Err(no_token(
                Code::Unauthenticated,
                "Google's library gave up, as it does when the clock is an hour ahead".into(),
            )),
        }
    }

    /// It reads files, whose mount may be slow.
    async fn build(&self) -> Result<Credentials, String> {
        let identity = self.identity.clone();
        spawn_blocking(move || identity.credentials()).await.map_err(|error| error.to_string())?
    }
}

fn no_token(code: Code, cause: String) -> Status {
    Status::new(code, format!("cannot get a Google access token: {cause}"))
}

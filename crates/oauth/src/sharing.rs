//! Lets clients that sign in alike, and at about the same time, share one token. A worker has dozens
//! of clients, and issuers limit or bill each token.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use offtake_core::{Error, Result, lock};

use crate::{Endpoint, Token};

/// Short, since nothing tells us when a token is revoked.
const LONGEST_SHARING: Duration = Duration::from_secs(60);

struct Issued {
    token: Token,
    at: Instant,
}

type Latest = Arc<tokio::sync::Mutex<Option<Issued>>>;

static LATEST: Mutex<Vec<(Endpoint, Latest)>> = Mutex::new(Vec::new());

impl Issued {
    fn if_fresh(&self) -> Option<Token> {
        let age = self.at.elapsed();
        let is_fresh = age < LONGEST_SHARING.min(self.token.lifetime / 4);
        is_fresh.then(|| Token { lifetime: self.token.lifetime - age, ..self.token.clone() })
    }
}

pub async fn token(endpoint: &Endpoint) -> Result<Token> {
    let latest = latest_of(endpoint);
    let share_or_fetch = async {
        let mut latest = latest.lock().await;
        if let Some(token) = latest.as_ref().and_then(Issued::if_fresh) {
            return Ok(token);
        }
        let token = endpoint.fetch().await?;
        *latest = Some(Issued { token: token.clone(), at: Instant::now() });
        Ok(token)
    };
    let outcome = tokio::time::timeout(endpoint.timeout, share_or_fetch).await;
    let silent = |_| Err(Error::transient(format!("no answer within {:?}", endpoint.timeout)));
    outcome.unwrap_or_else(silent).map_err(|error| {
        let message = format!("cannot get a token from {}: {error}", endpoint.place());
        Error::new(error.kind, message)
    })
}

/// Also forgets the logins that nobody waits for and that have nothing left to share.
fn latest_of(endpoint: &Endpoint) -> Latest {
    let has_fresh_token = |latest: &Latest| {
        latest.try_lock().is_ok_and(|issued| issued.as_ref().and_then(Issued::if_fresh).is_some())
    };
    let mut all = lock(&LATEST);
    all.retain(|(_, latest)| Arc::strong_count(latest) > 1 || has_fresh_token(latest));
    if let Some((_, latest)) = all.iter().find(|(known, _)| known == endpoint) {
        return latest.clone();
    }
    let latest = Latest::default();
    all.push((endpoint.clone(), latest.clone()));
    latest
}

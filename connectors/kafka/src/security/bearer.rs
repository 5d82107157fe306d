//! The logins that go over the wire as OAUTHBEARER, and librdkafka's requests for their tokens.

use std::time::{Duration, Instant};

use offtake_core::{Error, Result, now_millis};
use offtake_oauth::{Options, Token, TokenSource};
use rdkafka::client::OAuthToken;
use serde::{Deserialize, Serialize};

use super::{google, msk};
use crate::client::ClientSettings;
use crate::fault::shortage;

/// Put this in an `impl ClientContext`, and its producers and consumers get tokens while they are polled.
macro_rules! bearer_tokens {
    () => {
        const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

        fn generate_oauth_token(
            &self,
            login: Option<&str>,
        ) -> std::result::Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
            Ok($crate::security::bearer::answer_librdkafka(login)?)
        }
    };
}
pub(crate) use bearer_tokens;

/// librdkafka hands this property back with each request for a token, so contexts need no state.
const LOGIN_PROPERTY: &str = "sasl.oauthbearer.config";
/// For the clouds' libraries, which may try several providers in turn.
pub(super) const CLOUD_TIMEOUT: Duration = Duration::from_secs(20);
/// librdkafka renews a token after 80% of the life that it is told of, and a connection logs in again
/// after 90% of the true one. Telling it less leaves time for an idle client's next poll, and for
/// another try if the issuer is down.
const DECLARED_SHARE: f64 = 0.75;

#[derive(Serialize, Deserialize)]
pub enum Login {
    Oidc(TokenSource),
    MskIam(Options),
    Google,
}

impl Login {
    pub(super) fn apply(&self, settings: &mut ClientSettings) {
        settings.set("sasl.mechanism", "OAUTHBEARER");
        settings.set(LOGIN_PROPERTY, serde_json::to_string(self).unwrap_or_default());
    }
}

pub fn is_used_by(settings: &ClientSettings) -> bool {
    settings.get(LOGIN_PROPERTY).is_some()
}

/// Blocks.
pub fn token_for(settings: &ClientSettings) -> Result<Token> {
    token(settings.get(LOGIN_PROPERTY))
}

pub fn answer_librdkafka(login: Option<&str>) -> Result<OAuthToken, String> {
    let began = Instant::now();
    // librdkafka reports a failure only if its text is new, and the time sees to that.
    let token = token(login).map_err(|error| format!("{error} (after {:?})", began.elapsed()))?;
    Ok(OAuthToken {
        token: token.value.expose().to_owned(),
        principal_name: "offtake".into(),
        lifetime_ms: now_millis() + token.lifetime.mul_f64(DECLARED_SHARE).as_millis() as i64,
    })
}

fn token(login: Option<&str>) -> Result<Token> {
    let login: Login = serde_json::from_str(login.unwrap_or_default())
        .map_err(|_| Error::denied("the Kafka client has no OAUTHBEARER login"))?;
    let fetch = async move {
        match login {
            Login::Oidc(source) => source.token().await,
            Login::MskIam(options) => msk::token(&options).await,
            Login::Google => google::token().await,
        }
    };
    // The caller may be inside a runtime, which must not block on another.
    let fetching = std::thread::Builder::new().name("token".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(shortage)?;
        let outcome = runtime.block_on(fetch);
        // A name lookup that hangs must not hold up the caller beyond its timeout.
        runtime.shutdown_background();
        outcome
    });
    let gave_up = |_| Err(Error::denied("no token could be made; check this machine's clock"));
    fetching.map_err(shortage)?.join().unwrap_or_else(gave_up)
}

//! A stand-in for an OIDC provider's token endpoint. Its tokens are real JWTs, signed with RS256.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::UNIX_EPOCH;

use axum::extract::State;
use axum::routing::post;
use axum::{Form, Json, Router};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::{serve, services, tls};

pub const CLIENT: &str = "offtake";
/// It changes if it is URL-encoded.
pub const SECRET: &str = "s3cret+of/offtake";

pub struct Issuer {
    /// Of the token endpoint.
    pub url: String,
    contents: Shared,
}

pub struct Contents {
    /// In seconds.
    pub lifetime: u64,
    /// What it hands out in place of a new JWT.
    pub fixed_token: Option<String>,
    pub is_down: bool,
    /// The form of each request. `login` has what its `Authorization` header said.
    pub requests: Vec<BTreeMap<String, String>>,
    pub issued: Vec<Issued>,
    key: KeyPair,
}

#[derive(Clone)]
pub struct Issued {
    pub token: String,
    expiry: u64,
}

type Shared = Arc<Mutex<Contents>>;

impl Issued {
    pub fn has_expired(&self) -> bool {
        now() > self.expiry
    }
}

impl Issuer {
    /// One whose key the `kafka_oidc` listener of the shared broker trusts.
    pub async fn of_broker() -> Self {
        Self::start(&std::fs::read_to_string(services::address("kafka_oidc_key")).unwrap()).await
    }

    pub async fn unknown_to_broker() -> Self {
        Self::start(&tls::rsa_key()).await
    }

    async fn start(key: &str) -> Self {
        let contents = Arc::new(Mutex::new(Contents {
            lifetime: 3600,
            fixed_token: None,
            is_down: false,
            requests: Vec::new(),
            issued: Vec::new(),
            key: KeyPair::from_pem(key).unwrap(),
        }));
        let router = Router::new().route("/token", post(grant)).with_state(contents.clone());
        Self { url: serve(router).await + "/token", contents }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }
}

impl Contents {
    pub fn issue(&mut self) -> Issued {
        // The current second is partly over.
        let expiry = now() + self.lifetime + 1;
        let header = json!({"alg": "RS256", "typ": "JWT", "kid": "test"});
        let claims =
            json!({"iss": "test", "aud": "kafka", "sub": CLIENT, "iat": now(), "exp": expiry});
        let [header, claims] =
            [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let start = format!("{header}.{claims}");
        let token = format!("{start}.{}", signature(&self.key, &start));
        self.issued.push(Issued { token: token.clone(), expiry });
        Issued { token, expiry }
    }
}

/// The claims of `jwt`, if the RSA key in `pem` has signed it.
pub fn claims_signed_by(pem: &str, jwt: &str) -> Option<Value> {
    let (start, sent) = jwt.rsplit_once('.')?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(start.split_once('.')?.1).ok()?;
    // RS256 gives the same signature each time.
    let is_signed = signature(&KeyPair::from_pem(pem).unwrap(), start) == sent;
    serde_json::from_slice(&claims).ok().filter(|_| is_signed)
}

fn signature(key: &KeyPair, text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key.sign(text.as_bytes()).unwrap())
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// It takes `SECRET` as the client's secret, plain or encoded, or as any member of the form.
async fn grant(
    State(contents): State<Shared>,
    headers: HeaderMap,
    Form(mut form): Form<BTreeMap<String, String>>,
) -> (StatusCode, Json<Value>) {
    if let Some(header) = headers.get("authorization") {
        let login =
            BASE64_STANDARD.decode(header.to_str().unwrap().strip_prefix("Basic ").unwrap());
        form.insert("login".into(), String::from_utf8(login.unwrap()).unwrap());
    }
    let mut contents = contents.lock().unwrap();
    contents.requests.push(form.clone());
    if contents.is_down {
        return (StatusCode::SERVICE_UNAVAILABLE, Json(Value::Null));
    }
    let has_secret =
        |value: &String| value.replace("%2B", "+").replace("%2F", "/").ends_with(SECRET);
    if !form.values().any(has_secret) {
        // A careless issuer repeats what it was sent.
        let sent = form.into_values().collect::<Vec<_>>().join(" ");
        let refusal = json!({"error": "invalid_client", "error_description": sent});
        return (StatusCode::UNAUTHORIZED, Json(refusal));
    }
    let token = contents.fixed_token.clone().unwrap_or_else(|| contents.issue().token);
    let reply =
        json!({"access_token": token, "token_type": "Bearer", "expires_in": contents.lifetime});
    (StatusCode::OK, Json(reply))
}

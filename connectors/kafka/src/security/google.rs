//! Google Cloud's Managed Service for Apache Kafka: an access token of the Application Default
//! Credentials, wrapped as Google's `GcpLoginCallbackHandler` wraps it.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use google_cloud_auth::credentials::Builder;
use offtake_core::config::{Secret, text};
use offtake_core::{Error, Result, causes, now_millis};
use offtake_oauth::{Credential, Endpoint, Token, TokenSource};
use serde_json::{Value, json};

use super::bearer::CLOUD_TIMEOUT;

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const PRINCIPAL_VARIABLE: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const DEFAULT_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const ASSERTION_SECONDS: i64 = 3600;
/// Google's library does not tell when a token expires. A metadata server hands out none with less left.
const ASSURED_LIFETIME: Duration = Duration::from_secs(180);

pub(super) async fn token() -> Result<Token> {
    let outcome = tokio::time::timeout(CLOUD_TIMEOUT, wrapped_token()).await;
    outcome.unwrap_or_else(|_| Err(Error::transient("no token came in time"))).map_err(|error| {
        Error::new(error.kind, format!("Google's Application Default Credentials: {error}"))
    })
}

async fn wrapped_token() -> Result<Token> {
    let file = credentials_file()?;
    let principal = principal(file.as_ref()).await?;
    let access = match file.filter(|file| file["type"] == "service_account") {
        Some(key) => exchange(&key).await?,
        None => access_token().await?,
    };
    let now = now_millis() / 1000;
    let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
    let expiry = now + access.lifetime.as_secs() as i64;
    let claims = json!({"exp": expiry, "iat": now, "scope": "kafka", "sub": principal});
    let wrapped = jwt_start(&header, &claims) + "." + &encode(access.value.expose());
    Ok(Token { value: Secret::new(wrapped), ..access })
}

/// The file that Google's library takes. With none, it asks the metadata server.
fn credentials_file() -> Result<Option<Value>> {
    let of_gcloud =
        |home| PathBuf::from(home).join(".config/gcloud/application_default_credentials.json");
    let named = env::var_os(FILE_VARIABLE).map(PathBuf::from);
    let Some(path) = named.or(env::var_os("HOME").map(of_gcloud).filter(|path| path.exists()))
    else {
        return Ok(None);
    };
    // The path goes unquoted, since people paste the key itself there.
    let unusable =
        |cause: &str| Error::denied(format!("their file {cause}; check {FILE_VARIABLE}"));
    let content = text::read(&path).map_err(|cause| unusable(&cause))?;
    serde_json::from_str(&content).map(Some).map_err(|_| unusable("is not JSON"))
}

/// The address of the account, which the broker compares with the token's owner.
async fn principal(file: Option<&Value>) -> Result<String> {
    if let Some(named) = env::var(PRINCIPAL_VARIABLE).ok().filter(|named| !named.is_empty()) {
        return Ok(named);
    }
    let Some(file) = file else {
        let signer = Builder::default().build_signer().map_err(unloadable)?;
        let unreachable = |error| {
            let cause = causes(&error);
            Error::transient(format!(
                "{FILE_VARIABLE} is not set, and the metadata server: {cause}"
            ))
        };
        return signer.client_email().await.map_err(unreachable);
    };
    let impersonated = file["service_account_impersonation_url"]
        .as_str()
        .and_then(|url| url.rsplit('/').next()?.strip_suffix(":generateAccessToken"));
    let account = file["client_email"].as_str().or(impersonated);
    account.map(str::to_owned).ok_or_else(|| {
        Error::denied(format!("they name no account; set {PRINCIPAL_VARIABLE} to its address"))
    })
}

async fn access_token() -> Result<Token> {
    let credentials = Builder::default().with_scopes([SCOPE]).build_access_token_credentials();
    match credentials.map_err(unloadable)?.access_token().await {
        Ok(found) => Ok(Token { value: Secret::new(found.token), lifetime: ASSURED_LIFETIME }),
        Err(error) if error.is_transient() => Err(Error::transient(causes(&error))),
        Err(error) => Err(Error::denied(causes(&error))),
    }
}

/// For a service account's key, the library would give a JWT that it signs itself. Java's handler
/// sends an access token, so we too exchange the JWT for one.
async fn exchange(key: &Value) -> Result<Token> {
    let (url, now) = (key["token_uri"].as_str().unwrap_or(DEFAULT_TOKEN_URL), now_millis() / 1000);
    let mut endpoint = Endpoint::new(url, "urn:ietf:params:oauth:grant-type:jwt-bearer")
        .ok_or_else(|| Error::denied("their token_uri is not a URL"))?;
    let header = json!({"typ": "JWT", "alg": "RS256", "kid": key["private_key_id"]});
    let claims = json!({
        "iss": key["client_email"],
        "scope": SCOPE,
        "aud": DEFAULT_TOKEN_URL,
        "iat": now,
        "exp": now + ASSERTION_SECONDS,
    });
    let start = jwt_start(&header, &claims);
    let signer = Builder::default().build_signer().map_err(unloadable)?;
    let signature = signer.sign(start.as_bytes()).await;
    let signature = signature.map_err(|_| Error::denied("their private_key cannot sign"))?;
    endpoint.add_secret("assertion", Credential::Text(format!("{start}.{}", encode(signature))));
    TokenSource::Endpoint(endpoint.into()).token().await
}

fn unloadable(error: google_cloud_auth::build_errors::Error) -> Error {
    // A parser's message may quote a value, so only what precedes a quotation is kept.
    let cause = error.to_string();
    Error::denied(format!("{}; check {FILE_VARIABLE}", cause.split('"').next().unwrap_or_default()))
}

fn jwt_start(header: &Value, claims: &Value) -> String {
    format!("{}.{}", encode(header.to_string()), encode(claims.to_string()))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

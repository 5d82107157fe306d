//! Google's Managed Kafka login, against a real broker whose plug-in checks each token's wrapping.

use std::collections::BTreeMap;

use axum::routing::{get, post};
use axum::{Form, Json, Router};
use futures::future::join_all;
use offtake_testkit::oidc::claims_signed_by;
use offtake_testkit::{serve, tls};
use serde_json::{Value, json};

use super::oauth::{login, one_order};
use crate::TO_KAFKA;

const HANDLER: &str = "com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler";
const PRINCIPAL: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";

fn access_of(account: &str) -> Json<Value> {
    let token = format!("access-of-{account}");
    Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600}))
}

/// Google's token endpoints and a metadata server in one. It knows the service account's `key`.
async fn google(key: String) -> String {
    let exchange = async move |Form(form): Form<BTreeMap<String, String>>| {
        assert_eq!(form["grant_type"], "urn:ietf:params:oauth:grant-type:jwt-bearer");
        let claims = claims_signed_by(&key, &form["assertion"]).unwrap();
        assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");
        access_of(claims["iss"].as_str().unwrap())
    };
    let machine = "/computeMetadata/v1/instance/service-accounts/default";
    let router = Router::new()
        .route("/exchange", post(exchange))
        .route("/refresh", post(async || access_of("ann@example.com")))
        .route(&format!("{machine}/email"), get(async || "machine@example.com"))
        .route(&format!("{machine}/token"), get(async || access_of("machine@example.com")));
    serve(router).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn application_default_credentials_sign_in_as_their_account() {
    let key = tls::rsa_key();
    let google = google(key.clone()).await;
    let account = json!({
        "type": "service_account", "client_email": "robot@example.com", "project_id": "p",
        "private_key_id": "1", "private_key": key, "token_uri": format!("{google}/exchange"),
    });
    let user = json!({
        "type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c",
        "token_uri": format!("{google}/refresh"),
    });
    let cases = [
        (None, "", None),
        (Some(&account), "", None),
        (Some(&user), "ann@example.com", None),
        (Some(&user), "", Some(PRINCIPAL)),
        (None, "other@example.com", Some("invalid_token")),
    ];
    join_all(cases.map(async |(file, principal, refusal)| {
        let (sandbox, topic) = one_order("kafka_google", &login(HANDLER, "", "")).await;
        let mut sandbox = sandbox
            .env("GCE_METADATA_HOST", google.trim_start_matches("http://"))
            .env(PRINCIPAL, principal);
        if let Some(file) = file {
            let path = sandbox.write_json("google.json", file);
            sandbox = sandbox.env("GOOGLE_APPLICATION_CREDENTIALS", path);
        }
        let exit = sandbox.catch_up(TO_KAFKA).await;
        let exit = match refusal {
            Some(cause) => exit.failure(1, &["no access: ", cause]),
            None => exit.success(),
        };
        assert!(!exit.stderr.contains("access-of-"), "{}", exit.stderr);
        assert_eq!(topic.count().await, u64::from(refusal.is_none()));
    }))
    .await;
}

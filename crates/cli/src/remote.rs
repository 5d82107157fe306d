//! Asks a running worker, over its REST API.

use std::time::Duration;

use offtake_core::causes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::exit::{Failure, Outcome};

const TIMEOUT: Duration = Duration::from_secs(60);

/// `worker` may hold a user and password, which no error repeats.
pub async fn get<T: DeserializeOwned>(worker: &str, path: &str) -> Outcome<T> {
    let base = if worker.contains("://") { worker.to_owned() } else { format!("http://{worker}") };
    let url = Url::parse(&format!("{}{path}", base.trim_end_matches('/')));
    let url = url
        .map_err(|_| Failure::Usage("--worker takes a URL such as http://127.0.0.1:8083".into()))?;
    let site = url.origin().ascii_serialization();
    let failed = |error: reqwest::Error| {
        Failure::Run(format!(
            "cannot reach the worker at {site}: {}; check --worker",
            causes(&error.without_url())
        ))
    };
    let response = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .build()
        .map_err(failed)?
        .get(url)
        .send()
        .await
        .map_err(failed)?;
    let status = response.status();
    if status.is_success() {
        return response.json().await.map_err(failed);
    }
    let body: Value = response.json().await.unwrap_or_default();
    let advice = if status == reqwest::StatusCode::UNAUTHORIZED {
        " Give credentials as http://user:password@host:port."
    } else {
        ""
    };
    Err(Failure::Run(format!(
        "the worker at {site} answered {status}: {}{advice}",
        body["message"].as_str().unwrap_or("is it an Offtake worker?")
    )))
}

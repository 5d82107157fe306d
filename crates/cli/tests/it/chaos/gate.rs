//! Stands before a source's emulator, and checks credentials as the service would. It passes calls
//! on unread.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use chrono::{NaiveDateTime, TimeDelta, Utc};
use http::{HeaderMap, StatusCode};
use offtake_testkit::serve;
use offtake_testkit::tls::TlsFront;
use serde_json::json;
use tonic::client::GrpcService;
use tonic::transport::{Channel, Endpoint};

/// How far the time of a signature may be from AWS's own.
const SKEW: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Kinesis,
    PubSub,
    S2,
}

#[derive(Default)]
pub struct Rules {
    /// What a call's `Authorization` must hold.
    pub secret: String,
    /// For Kinesis.
    pub is_throttled: bool,
    /// How many calls came without the secret.
    pub refusals: u64,
}

pub struct Gate {
    /// HTTP/2 over TLS, as the services speak it.
    pub front: TlsFront,
    rules: Arc<Mutex<Rules>>,
}

impl Gate {
    pub async fn start(api: Api, upstream: &str) -> Self {
        let rules = Arc::<Mutex<Rules>>::default();
        // A call that is not being read must not hold up the others.
        let endpoint = Endpoint::from_shared(upstream.to_owned()).unwrap();
        let channel = endpoint.initial_connection_window_size(1 << 30).connect_lazy();
        let shared = rules.clone();
        let handle = move |request: Request| {
            let refusal = shared.lock().unwrap().judge(api, request.headers());
            let channel = channel.clone();
            async move {
                match refusal {
                    Some(refusal) => refusal,
                    None => forward(channel, request)
                        .await
                        .unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response()),
                }
            }
        };
        let url = serve(axum::Router::new().fallback(handle)).await;
        Self { front: TlsFront::start(&url, "h2").await, rules }
    }

    pub fn rules(&self) -> MutexGuard<'_, Rules> {
        self.rules.lock().unwrap()
    }
}

async fn forward(
    mut channel: Channel,
    request: Request,
) -> Result<Response, tonic::transport::Error> {
    std::future::poll_fn(|context| channel.poll_ready(context)).await?;
    Ok(channel.call(request.map(tonic::body::Body::new)).await?.map(Body::new))
}

impl Rules {
    fn judge(&mut self, api: Api, headers: &HeaderMap) -> Option<Response> {
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        if !header("authorization").contains(&self.secret) {
            self.refusals += 1;
            return Some(unknown_secret(api));
        }
        if api != Api::Kinesis {
            return None;
        }
        let signed = NaiveDateTime::parse_from_str(header("x-amz-date"), "%Y%m%dT%H%M%SZ").unwrap();
        let ahead = signed.and_utc() - Utc::now();
        if ahead > SKEW {
            return Some(aws_error("InvalidSignatureException", "Signature not yet current"));
        }
        if ahead < -SKEW {
            return Some(aws_error("InvalidSignatureException", "Signature expired"));
        }
        self.is_throttled
            .then(|| aws_error("ProvisionedThroughputExceededException", "Rate exceeded"))
    }
}

fn unknown_secret(api: Api) -> Response {
    match api {
        Api::Kinesis => aws_error(
            "UnrecognizedClientException",
            "The security token included in the request is invalid.",
        ),
        Api::PubSub => tonic::Status::unauthenticated("invalid credentials").into_http::<Body>(),
        Api::S2 => {
            let error = json!({"code": "authn", "message": "invalid access token"});
            (StatusCode::UNAUTHORIZED, axum::Json(error)).into_response()
        }
    }
}

fn aws_error(code: &str, message: &str) -> Response {
    (StatusCode::BAD_REQUEST, json!({"__type": code, "message": message}).to_string())
        .into_response()
}

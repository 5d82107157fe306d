//! Kinesis, STS, Glue and MSK IAM over months, on a real network. Each service is reached over TLS
//! and HTTP/2, with a certificate from a private authority.

mod access;
mod clock;
mod glue;
mod msk;
mod network;
mod shards;

use std::sync::{Arc, Mutex};

use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, Call, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::serve;
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use crate::kinesis::printing;
use crate::sources::change;

/// Polling, and fan-out.
const CONSUMERS: [Option<&str>; 2] = [None, Some("offtake")];
const ROLE: &str = "arn:aws:iam::123456789012:role/reader";

/// Fails its test unless it was reached, and only by HTTP/2.
struct Http2(TlsFront);

impl Http2 {
    async fn before(upstream: &str) -> Self {
        Self(TlsFront::start(upstream, "h2").await)
    }
}

impl Drop for Http2 {
    fn drop(&mut self) {
        let protocols = self.0.protocols();
        let is_http2 = !protocols.is_empty() && protocols.iter().all(|one| one == "h2");
        assert!(is_http2 || std::thread::panicking(), "{protocols:?}");
    }
}

/// An emulated stream, behind a script of faults, behind TLS.
struct Kinesis {
    stream: Stream,
    proxy: KinesisProxy,
    front: Http2,
}

impl Kinesis {
    async fn start(shards: i32, script: impl FnMut(&Call) -> Action + Send + 'static) -> Self {
        let stream = Stream::local(shards).await;
        let proxy = KinesisProxy::start(&stream.endpoint, script).await;
        Self { stream, front: Http2::before(&proxy.endpoint).await, proxy }
    }

    async fn healthy(shards: i32) -> Self {
        Self::start(shards, |_| Action::Forward).await
    }

    /// Its connector prints bare payloads. The authority is in `ca.pem`, which no variable names.
    fn untrusting_sandbox(&self, more: Value) -> Sandbox {
        let settings = json!({
            "name": "c",
            "kinesis.base.url": self.front.0.url(),
            "kinesis.empty.records.backoff.ms": 50,
            "errors.retry.delay.max.ms": 200,
        });
        let sandbox = printing(&self.stream, settings);
        change(&sandbox, more);
        trust(&sandbox, &self.front);
        sandbox
    }

    fn sandbox(&self, more: Value) -> Sandbox {
        self.untrusting_sandbox(more).env("SSL_CERT_FILE", "ca.pem")
    }

    /// Puts the orders from `first` to `end`, and waits until all up to there are printed.
    async fn feed(&self, worker: &mut Process, first: u64, end: u64) {
        self.stream.put_orders(first..end).await;
        worker.until_printed(end as usize).await;
    }
}

fn trust(sandbox: &Sandbox, front: &Http2) {
    sandbox.write("ca.pem", sandbox.read("ca.pem") + &front.0.certificate);
}

/// Stops the worker, which must have printed so many orders once each. Returns its log.
async fn assert_printed_once(worker: Process, count: u64) -> String {
    let exit = worker.terminate().await.success();
    Audit::of(0..count, orders::ids(&exit.stdout())).assert_exactly_once();
    exit.stderr
}

fn is_signed_by(call: &Call, key: &str) -> bool {
    call.headers["authorization"].to_str().unwrap().contains(&format!("={key}/"))
}

/// Grants any role. The secret of key `K` is `secret-of-K`.
struct Sts {
    front: Http2,
    /// The key to give out, and for how many seconds.
    grant: Arc<Mutex<(&'static str, i64)>>,
    /// The form of each call.
    forms: Arc<Mutex<Vec<String>>>,
}

impl Sts {
    async fn start() -> Self {
        let (grant, forms) =
            (Arc::new(Mutex::new(("ROLE", 3600))), Arc::<Mutex<Vec<_>>>::default());
        let (granted, log) = (grant.clone(), forms.clone());
        let answer = move |form: String| {
            let call = if form.contains("WebIdentity") {
                "AssumeRoleWithWebIdentity"
            } else {
                "AssumeRole"
            };
            let (key, seconds) = *granted.lock().unwrap();
            let end = (chrono::Utc::now() + chrono::TimeDelta::seconds(seconds)).format("%FT%TZ");
            log.lock().unwrap().push(form);
            std::future::ready(format!(
                "<{call}Response><{call}Result><Credentials><AccessKeyId>{key}</AccessKeyId>\
                 <SecretAccessKey>secret-of-{key}</SecretAccessKey><SessionToken>t</SessionToken>\
                 <Expiration>{end}</Expiration></Credentials></{call}Result></{call}Response>"
            ))
        };
        let front = Http2::before(&serve(axum::Router::new().fallback(answer)).await).await;
        Self { front, grant, forms }
    }

    /// A connector's settings for assuming a role here.
    fn role(&self) -> Value {
        json!({"aws.role.arn": ROLE, "aws.sts.endpoint": self.front.0.url()})
    }
}

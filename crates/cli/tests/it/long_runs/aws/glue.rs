//! Glue's Schema Registry, played by a script.

use chrono::TimeDelta;
use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, Call, KinesisProxy};
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::{merged, orders};
use serde_json::{Value, json};

use super::{Http2, Sts, assert_printed_once, is_signed_by, trust};
use crate::{ALONE, with_connector};

struct Glue {
    stream: Stream,
    service: KinesisProxy,
    front: Http2,
}

impl Glue {
    /// Every version has the same schema, unless `refuses` says so.
    async fn start(refuses: fn(&Call) -> bool) -> Self {
        let schema = r#"{"type":"record","name":"R","fields":[{"name":"id","type":"long"}]}"#;
        let script = move |call: &Call| match refuses(call) {
            true => Action::Fail(400, "AccessDeniedException"),
            false => Action::Reply(json!({"SchemaDefinition": schema, "DataFormat": "AVRO"})),
        };
        let service = KinesisProxy::start(&format!("http://{NOWHERE}"), script).await;
        Self {
            stream: Stream::local(1).await,
            front: Http2::before(&service.endpoint).await,
            service,
        }
    }

    fn sandbox(&self, more: Value) -> Sandbox {
        let settings = json!({
            "input.format": "avro", "output.format.update_format": "raw", "errors.retry.delay.max.ms": 200,
            "input.format.glue.region": "us-east-1", "input.format.glue.endpoint": self.front.0.url(),
        });
        let sandbox = with_connector(&self.stream.connector(merged(settings, more)));
        trust(&sandbox, &self.front);
        sandbox
    }

    /// Each order has a schema version of its own.
    async fn put(&self, id: u8) {
        self.stream.put("k", &[&[3, 0], &[id; 16][..], &[id * 2]].concat()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denial_fails_a_new_task_and_is_outlasted_by_one_that_has_worked() {
    let glue = Glue::start(|call| matches!(call.number, 0 | 2 | 3)).await;
    let sandbox = glue.sandbox(json!({"errors.tolerance": "all"})).env("SSL_CERT_FILE", "ca.pem");
    glue.put(0).await;
    sandbox.catch_up(ALONE).await.failure(1, &["AccessDeniedException", "glue:GetSchemaVersion"]);
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(1).await;
    glue.put(1).await;
    worker.until_printed(2).await;
    assert!(assert_printed_once(worker, 2).await.contains("AccessDeniedException"));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_through_a_proxy_with_a_role_a_private_authority_and_a_wrong_clock() {
    let (glue, sts) = (Glue::start(|call| !is_signed_by(call, "ROLE")).await, Sts::start().await);
    glue.service.set_clock(TimeDelta::minutes(7));
    let proxy = HttpProxy::with_login().await;
    let sandbox =
        glue.sandbox(sts.role()).env("AWS_CA_BUNDLE", "ca.pem").env("HTTPS_PROXY", &proxy.url);
    trust(&sandbox, &sts.front);
    glue.put(7).await;
    assert_eq!(orders::ids(&sandbox.catch_up(ALONE).await.success().stdout()), [7]);
    assert!(proxy.targets().contains(&glue.front.0.address));
}

//! A client of Connect's REST API, ours or the JVM's.

use serde_json::{Value, json};

use crate::process::Process;
use crate::{eventually, until};

const ANNOUNCEMENT: &str = "REST API at ";

#[derive(Clone)]
pub struct Rest {
    pub url: String,
    pub client: reqwest::Client,
}

impl Rest {
    pub fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            client: reqwest::Client::builder()
                .no_proxy()
                .pool_max_idle_per_host(0)
                .build()
                .unwrap(),
        }
    }

    /// The API that `worker` announces in its log. It may still be starting.
    pub async fn announced_by(worker: &mut Process) -> Self {
        let url =
            |log: String| Some(log.split_once(ANNOUNCEMENT)?.1.split_once('\n')?.0.to_owned());
        worker.until("the API's address", async |worker| url(worker.stderr()).is_some()).await;
        Self::new(&url(worker.stderr()).unwrap())
    }

    pub async fn of(worker: &mut Process) -> Self {
        let rest = Self::announced_by(worker).await;
        worker.until("its health", async |_| rest.is_healthy().await).await;
        rest
    }

    pub async fn is_healthy(&self) -> bool {
        self.request("GET /health").send().await.is_ok_and(|response| response.status() == 200)
    }

    /// The worker's id in statuses.
    pub fn worker_id(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// `line` is a method and a path, as `PUT /connectors/a/pause`.
    pub fn request(&self, line: &str) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    /// A null `body` sends none. An empty reply reads as null.
    pub async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        answer(if body.is_null() { self.request(line) } else { self.request(line).json(&body) })
            .await
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.call(line, body).await;
        assert!(status < 300, "{line}: {status} {reply}");
        reply
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// A request with no body.
    pub async fn tell(&self, line: &str) {
        self.ok(line, Value::Null).await;
    }

    pub async fn create(&self, name: &str, config: Value) {
        self.ok("POST /connectors", json!({"name": name, "config": config})).await;
    }

    /// Waits until the connector's status satisfies `condition`, and returns it.
    pub async fn status_when(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a status of {name}"), async || {
            let (_, status) =
                self.call(&format!("GET /connectors/{name}/status"), Value::Null).await;
            Some(status).filter(|status| status["tasks"].is_array() && condition(status))
        })
        .await
    }

    /// Waits until the connector and exactly `tasks` tasks are in `state`.
    pub async fn until_state(&self, name: &str, state: &str, tasks: usize) -> Value {
        self.status_when(name, |status| {
            let states = status["tasks"].as_array().unwrap().iter().map(|task| &task["state"]);
            status["connector"]["state"] == state && states.eq(vec![state; tasks])
        })
        .await
    }

    pub async fn until_offsets(&self, name: &str, count: usize) {
        let path = format!("/connectors/{name}/offsets");
        until("offsets", async || {
            self.get(&path).await["offsets"].as_array().unwrap().len() == count
        })
        .await;
    }
}

/// The status, and the body as JSON or else as a string.
pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    (status, if text.is_empty() { Value::Null } else { text.parse().unwrap_or(text.into()) })
}

//! Pipelines on a running worker, through Kafka Connect's own routes.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::config::Config;
use offtake_core::{Backoff, Error, OffsetRow, Result};
use offtake_database::view::Outbox;
use offtake_sql::{Definition, OffsetEdit, keys};
use reqwest::Method;
use serde_json::{Value, json};

use super::host::{Breakdown, Host, Pipeline, State};
use crate::exit::Outcome;
use crate::remote::{TIMEOUT, WorkerClient};

pub struct Remote(WorkerClient);

impl Remote {
    pub fn new(url: &str) -> Outcome<Self> {
        WorkerClient::new(url).map(Self)
    }

    /// `path` lies under `/connectors`. `None` is a 404.
    async fn find(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<Option<Value>> {
        let query =
            (path.is_empty() && method == Method::GET).then_some("expand=info&expand=status");
        self.0.call(method, &[&["connectors"], path].concat(), query, body).await
    }

    async fn send(&self, method: Method, path: &[&str], body: Option<Value>) -> Result<Value> {
        let missing = || {
            Error::fatal(format!(
                "the worker has no /connectors/{}; check --worker",
                path.join("/")
            ))
        };
        self.find(method, path, body).await?.ok_or_else(missing)
    }

    /// A change takes effect some time after its request is answered.
    async fn await_connector(&self, name: &str, is_wanted: fn(&str) -> bool) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        let waiting = async {
            loop {
                let status =
                    self.find(Method::GET, &[name, "status"], None).await?.unwrap_or_default();
                if status["connector"]["state"].as_str().is_some_and(is_wanted) {
                    return Ok(());
                }
                backoff.wait().await;
            }
        };
        let late = |_| {
            Error::fatal(format!(
                "the worker has not changed the state of {name} yet; see SHOW PIPELINES"
            ))
        };
        tokio::time::timeout(TIMEOUT, waiting).await.map_err(late)?
    }
}

/// `None` for a connector that has nothing to do with SQL.
fn pipeline(connector: &Value) -> Option<Pipeline> {
    let config: BTreeMap<String, String> =
        serde_json::from_value(connector["info"]["config"].clone()).ok()?;
    let config: Config = config.into_iter().collect();
    if !config.is_set(&keys::URL) && Outbox::of(&config).is_none() {
        return None;
    }
    let status = &connector["status"];
    let parts =
        [&status["connector"]].into_iter().chain(status["tasks"].as_array().into_iter().flatten());
    let breakdown = |part: &Value| Breakdown {
        at: None,
        message: part["trace"].as_str().unwrap_or_default().into(),
    };
    let breakdowns: Vec<_> =
        parts.filter(|part| part["state"] == "FAILED").map(breakdown).collect();
    let state = match status["connector"]["state"].as_str() {
        _ if !breakdowns.is_empty() => State::Error,
        Some("STOPPED" | "PAUSED") => State::Stopped,
        _ => State::Running,
    };
    Some(Pipeline { definition: Definition { config, ..Definition::default() }, state, breakdowns })
}

impl Host for Remote {
    async fn pipelines(&self) -> Result<Vec<Pipeline>> {
        let connectors = self.send(Method::GET, &[], None).await?;
        Ok(connectors
            .as_object()
            .into_iter()
            .flat_map(|all| all.values())
            .filter_map(pipeline)
            .collect())
    }

    async fn define(&mut self, definition: &Definition) -> Result<()> {
        let (name, config) = (definition.name(), json!(definition.config.values()));
        match self.find(Method::GET, &[name, "config"], None).await? {
            Some(other) if pipeline(&json!({"info": {"config": other}})).is_none() => {
                Err(Error::fatal(format!(
                    "the worker has another kind of connector called {name}; choose another name"
                )))
            }
            Some(_) => self.send(Method::PUT, &[name, "config"], Some(config)).await.map(drop),
            None => {
                let body = json!({"name": name, "config": config, "initial_state": "STOPPED"});
                self.send(Method::POST, &[], Some(body)).await?;
                self.await_connector(name, |state| state == "STOPPED").await
            }
        }
    }

    async fn start(&mut self, pipeline: &Pipeline) -> Result<()> {
        let name = pipeline.definition.name();
        if pipeline.state == State::Error {
            self.stop(name).await?;
        }
        self.send(Method::PUT, &[name, "resume"], None).await?;
        self.await_connector(name, |state| state == "RUNNING" || state == "FAILED").await
    }

    async fn run_in_foreground(&mut self, _: &Pipeline, _: Duration) -> Result<()> {
        Err(Error::fatal(
            "FOREGROUND is not supported with --worker; start it without, and watch `offtake status`",
        ))
    }

    async fn stop(&mut self, name: &str) -> Result<()> {
        self.send(Method::PUT, &[name, "stop"], None).await?;
        self.await_connector(name, |state| state == "STOPPED").await
    }

    async fn remove(&mut self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &[name], None).await.map(drop)
    }

    /// Connect's route tells neither task nor batch.
    async fn offsets(&self, name: &str) -> Result<Vec<OffsetRow>> {
        let body = self.send(Method::GET, &[name, "offsets"], None).await?;
        let row = |entry: &Value| {
            let value = entry["offset"].as_object()?.clone();
            Some(OffsetRow {
                connector: name.into(),
                task_id: 0,
                batch_id: 0,
                key: entry["partition"].clone(),
                value,
            })
        };
        Ok(body["offsets"].as_array().into_iter().flatten().filter_map(row).collect())
    }

    async fn edit_offsets(
        &mut self,
        pipeline: &Pipeline,
        edits: Option<Vec<OffsetEdit>>,
    ) -> Result<()> {
        let method = if edits.is_some() { Method::PATCH } else { Method::DELETE };
        let body = edits.map(|edits| json!({"offsets": edits}));
        self.send(method, &[pipeline.definition.name(), "offsets"], body).await.map(drop)
    }
}

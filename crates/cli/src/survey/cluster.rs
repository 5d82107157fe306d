//! Reads a Connect cluster through its REST API. It makes no request but GET.

use std::collections::BTreeMap;

use offtake_core::config::{Config, NAME};
use offtake_core::{Error, Fields, Result};
use offtake_pipelines::WorkerClient;
use serde::{Deserialize, Serialize};

use crate::exit::Outcome;
use crate::flags::worker_client;
use crate::plugins::PLUGINS;

pub struct LiveCluster {
    client: WorkerClient,
}

pub struct Connector {
    pub name: String,
    pub is_sink: bool,
    /// Its secrets are masked in all text while this lives.
    pub config: Config,
}

#[derive(Deserialize, Serialize)]
pub struct StoredOffset {
    pub partition: Option<Fields>,
    pub offset: Option<Fields>,
}

impl LiveCluster {
    pub fn at(url: &str) -> Outcome<Self> {
        Ok(Self { client: worker_client(url)? })
    }

    /// Old releases of Connect cannot list more than the names.
    pub async fn names(&self) -> Result<Vec<String>> {
        let names: Option<Vec<String>> = self.client.read(&["connectors"]).await?;
        let mut names = names.ok_or_else(|| {
            Error::fatal("there is no /connectors there; --worker takes a Connect worker's address")
        })?;
        names.sort();
        Ok(names)
    }

    /// `None` if it has been deleted meanwhile.
    pub async fn connector(&self, name: &str) -> Result<Option<Connector>> {
        #[derive(Deserialize)]
        struct Info {
            config: BTreeMap<String, Option<String>>,
            r#type: Option<String>,
        }
        let Some(info) = self.client.read::<Info>(&["connectors", name]).await? else {
            return Ok(None);
        };
        let mut config: Config =
            info.config.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        config.set(NAME.name, name);
        config.remember_secrets(&PLUGINS.connector_keys().collect::<Vec<_>>());
        let is_sink = info.r#type.as_deref() == Some("sink");
        Ok(Some(Connector { name: name.into(), is_sink, config }))
    }

    pub async fn offsets(&self, name: &str) -> Result<Vec<StoredOffset>> {
        #[derive(Deserialize)]
        struct Reply {
            offsets: Vec<StoredOffset>,
        }
        let reply: Option<Reply> = self.client.read(&["connectors", name, "offsets"]).await?;
        reply.map(|reply| reply.offsets).ok_or_else(|| {
            Error::fatal(
                "this Connect is too old to list offsets, which came with Kafka 3.5; read its offsets topic or file instead",
            )
        })
    }
}

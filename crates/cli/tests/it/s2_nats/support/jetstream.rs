use std::process::Stdio;

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::stream::Config;
use async_nats::jetstream::{self, Context};
use async_nats::{ConnectOptions, Message};
use futures::{StreamExt, TryStreamExt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use offtake_testkit::{eventually, merged, orders, services, unique, until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A stream that is bound to the subject of its own name.
pub struct JetStream {
    pub url: String,
    pub subject: String,
    pub context: Context,
}

impl JetStream {
    pub async fn shared() -> Self {
        Self::limited(Config::default()).await
    }

    pub async fn limited(config: Config) -> Self {
        Self::create(&services::address("nats"), ConnectOptions::new(), config).await
    }

    pub async fn on(url: &str) -> Self {
        Self::create(url, ConnectOptions::new(), Config::default()).await
    }

    pub async fn create(url: &str, options: ConnectOptions, config: Config) -> Self {
        let context = jetstream::new(options.connect(url).await.unwrap());
        let stream = Self { url: url.into(), subject: unique("orders"), context };
        stream.bind(config).await;
        stream
    }

    /// Creates the stream, or changes its limits.
    pub async fn bind(&self, config: Config) {
        let config = Config {
            name: self.subject.clone(),
            subjects: vec![self.subject.clone()],
            duplicate_window: std::time::Duration::from_secs(3600),
            ..config
        };
        self.context.create_or_update_stream(config).await.unwrap();
    }

    pub async fn delete(&self) {
        self.context.delete_stream(&self.subject).await.unwrap();
    }

    /// The keys that write to this stream, with `more` laid over them.
    pub fn destination(&self, more: Value) -> Value {
        let base = json!({
            "destination.type": "nats",
            "destination.nats.url": self.url,
            "destination.nats.subject": self.subject,
        });
        merged(base, more)
    }

    /// Feldera's transport for this stream, with `more` laid over its config.
    pub fn transport(&self, more: Value) -> Value {
        let base = json!({"connection_config": {"server_url": self.url}, "subject": self.subject});
        json!({"name": "nats_output", "config": merged(base, more)})
    }

    /// Waits for a server that is away.
    pub async fn count(&self) -> u64 {
        let stream =
            eventually("the stream", async || self.context.get_stream(&self.subject).await.ok());
        stream.await.cached_info().state.messages
    }

    pub async fn read(&self) -> Vec<Message> {
        let count = self.count().await as usize;
        let stream = self.context.get_stream(&self.subject).await.unwrap();
        let consumer = stream.create_consumer(OrderedConfig::default()).await.unwrap();
        let messages = consumer.messages().await.unwrap().take(count);
        messages.map_ok(|stored| stored.message).try_collect().await.unwrap()
    }

    pub async fn texts(&self) -> Vec<String> {
        let text = |message: Message| String::from_utf8(message.payload.into()).unwrap();
        self.read().await.into_iter().map(text).collect()
    }

    /// The ids in messages of bare orders, one or more to each.
    pub async fn order_ids(&self) -> Vec<u64> {
        self.texts().await.iter().flat_map(|text| orders::ids(text)).collect()
    }
}

/// A nats-server with a config of one test's own. It is killed on drop.
pub struct ConfiguredServer {
    pub url: String,
    process: tokio::process::Child,
    folder: TempDir,
}

fn write_config(folder: &TempDir, config: &str) {
    let text = format!("jetstream {{ store_dir: data }}\n{config}");
    std::fs::write(folder.path().join("conf"), text).unwrap();
}

impl ConfiguredServer {
    pub async fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        write_config(&folder, config);
        let process = tokio::process::Command::new(services::address("nats_server"))
            .args(["--addr", "127.0.0.1", "--port", "-1", "--config", "conf", "--log", "log"])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let url = eventually("nats-server", async || {
            let log = std::fs::read_to_string(folder.path().join("log")).ok()?;
            let address = log.split_once("client connections on ")?.1.split_once('\n')?.0;
            log.contains("Server is ready").then(|| format!("nats://{address}"))
        })
        .await;
        Self { url, process, folder }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn reload(&self, config: &str) {
        let reloads = || self.log().matches("Reloaded server configuration").count();
        let before = reloads();
        write_config(&self.folder, config);
        kill(Pid::from_raw(self.process.id().unwrap() as i32), Signal::SIGHUP).unwrap();
        until("the reload", async || {
            assert!(!self.log().contains("Failed to reload"), "{}", self.log());
            reloads() > before
        })
        .await;
    }
}

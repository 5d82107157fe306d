use std::ops::Range;

use offtake_testkit::{eventually, merged, orders, services, unique, until};
use s2_sdk::types::{
    AppendInput, AppendRecord, AppendRecordBatch, BasinConfig, CommandRecord, CreateBasinInput,
    CreateStreamInput, DeleteStreamInput, EncryptionAlgorithm, EncryptionKey, ReadInput, S2Config,
    S2Endpoints,
};
use s2_sdk::{S2, S2Basin};
use serde_json::{Value, json};

/// The stream `orders`, in a basin of its own.
pub struct S2Stream {
    pub endpoint: String,
    pub basin: String,
    client: S2Basin,
    key: Option<EncryptionKey>,
}

impl S2Stream {
    pub async fn shared() -> Self {
        Self::create(&services::address("s2")).await
    }

    /// A shared stream that holds these payloads.
    pub async fn holding(payloads: &[impl AsRef<[u8]>]) -> Self {
        let stream = Self::shared().await;
        stream.put(payloads).await;
        stream
    }

    /// A shared stream whose records are encrypted with this key.
    pub async fn encrypted(key: &str) -> Self {
        let config = BasinConfig::new().with_stream_cipher(EncryptionAlgorithm::Aes256Gcm);
        let stream = Self::configured(&services::address("s2"), config).await;
        Self { key: Some(key.parse().unwrap()), ..stream }
    }

    pub async fn create(endpoint: &str) -> Self {
        Self::configured(endpoint, BasinConfig::new()).await
    }

    async fn configured(endpoint: &str, basin_config: BasinConfig) -> Self {
        let endpoints = S2Endpoints::for_endpoint(endpoint).unwrap();
        let config = S2Config::new("test").with_request_timeout(offtake_testkit::WAIT_LIMIT);
        let account = S2::new(config.with_endpoints(endpoints)).unwrap();
        let basin = unique("basin").replace('_', "-");
        let creation = CreateBasinInput::new(basin.parse().unwrap()).with_config(basin_config);
        account.create_basin(creation).await.unwrap();
        let client = account.basin(basin.parse().unwrap());
        client.create_stream(CreateStreamInput::new("orders".parse().unwrap())).await.unwrap();
        Self { endpoint: endpoint.into(), basin, client, key: None }
    }

    /// A connector that reads this stream, with `more` laid over it.
    pub fn connector(&self, more: Value) -> Value {
        let base = json!({
            "connector.class": "S2SourceConnector",
            "s2.basin": self.basin,
            "s2.stream": "orders",
            "s2.endpoint": self.endpoint,
            "s2.auth.token": "test",
        });
        merged(base, more)
    }

    /// Feldera's transport for this stream, with `more` laid over its config.
    pub fn transport(&self, more: Value) -> Value {
        let base = json!({"basin": self.basin, "stream": "orders", "endpoint": self.endpoint, "auth_token": "test"});
        json!({"name": "s2_input", "config": merged(base, more)})
    }

    pub async fn append(&self, records: impl IntoIterator<Item = AppendRecord>) {
        let batch = AppendRecordBatch::try_from_iter(records).unwrap();
        self.stream().append(AppendInput::new(batch)).await.unwrap();
    }

    pub async fn put(&self, payloads: &[impl AsRef<[u8]>]) {
        for chunk in payloads.chunks(1000) {
            let records =
                chunk.iter().map(|body| AppendRecord::new(body.as_ref().to_vec()).unwrap());
            self.append(records.collect::<Vec<_>>()).await;
        }
    }

    pub async fn put_orders(&self, ids: Range<u64>) {
        self.put(&ids.map(orders::payload).collect::<Vec<_>>()).await;
    }

    /// Appends the command, and waits until the records before `first_kept` are gone.
    pub async fn trim(&self, first_kept: u64) {
        self.append([CommandRecord::trim(first_kept).into()]).await;
        until("the trim", async || {
            let batch = self.stream().read(ReadInput::new()).await.unwrap();
            batch.records.first().is_none_or(|first| first.seq_num >= first_kept)
        })
        .await;
    }

    pub async fn recreate(&self) {
        // The client may repeat a deletion that has already taken effect.
        let deletion =
            DeleteStreamInput::new("orders".parse().unwrap()).with_ignore_not_found(true);
        self.client.delete_stream(deletion).await.unwrap();
        eventually("the deletion", async || {
            self.client.create_stream(CreateStreamInput::new("orders".parse().unwrap())).await.ok()
        })
        .await;
    }

    fn stream(&self) -> s2_sdk::S2Stream {
        let stream = self.client.stream("orders".parse().unwrap());
        match self.key.clone() {
            Some(key) => stream.with_encryption_key(key),
            None => stream,
        }
    }
}

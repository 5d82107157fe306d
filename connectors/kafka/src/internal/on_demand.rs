//! A client that is made when it is first needed, and again if it has failed for good.

use std::sync::Arc;

use offtake_core::Result;
use rdkafka::config::FromClientConfigAndContext;
use tokio::sync::Mutex;

use crate::client::ClientSettings;
use crate::context::{Context, LastFault};

pub struct OnDemand<T> {
    settings: ClientSettings,
    client: Mutex<Option<Arc<T>>>,
    pub last_fault: LastFault,
    on_open: fn(&Arc<T>),
}

impl<T: FromClientConfigAndContext<Context> + Send + Sync + 'static> OnDemand<T> {
    pub fn new(settings: ClientSettings) -> Self {
        Self {
            settings,
            client: Mutex::default(),
            last_fault: LastFault::default(),
            on_open: |_| {},
        }
    }

    /// Has `on_open` called with each client that is made.
    pub fn on_open(self, on_open: fn(&Arc<T>)) -> Self {
        Self { on_open, ..self }
    }

    pub async fn get(&self) -> Result<Arc<T>> {
        self.get_unless(|_| false).await
    }

    /// Replaces a client of which `has_failed` holds.
    pub async fn get_unless(&self, has_failed: impl FnOnce(&T) -> bool) -> Result<Arc<T>> {
        let mut client = self.client.lock().await;
        if let Some(failed) = client.take_if(|client| has_failed(client)) {
            // Dropping a client joins its threads.
            tokio::task::spawn_blocking(move || drop(failed));
        }
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let opened = self.settings.open(Context::reporting_to(self.last_fault.clone())).await?;
        let opened = client.insert(Arc::new(opened));
        (self.on_open)(opened);
        Ok(opened.clone())
    }
}

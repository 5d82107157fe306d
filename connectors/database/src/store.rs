//! The ledger's offsets, for listings, edits and sources that wait on other tasks.

use std::sync::Mutex;

use async_trait::async_trait;
use offtake_core::{Changes, OffsetKey, OffsetStore, Offsets, Result, lock};

use crate::ledger::random;
use crate::{Address, Database, Ledger, Progress};

pub struct Store {
    address: Address,
    /// For a pipeline, which may use the offsets of its name only while that name is its own.
    pipeline_id: Option<String>,
    /// Taken out while in use, so that a call which is dropped midway takes it along.
    idle: Mutex<Option<Database>>,
}

impl Store {
    pub fn new(address: Address, pipeline_id: Option<String>) -> Self {
        Self { address, pipeline_id, idle: Mutex::default() }
    }

    /// A connection for changing this connector's offsets.
    pub async fn connect_as(&self, connector: &str) -> Result<Database> {
        let mut database = self.connect().await?;
        if let Some(id) = &self.pipeline_id {
            Ledger { database: &mut database, connector }.require_name(id).await?;
        }
        Ok(database)
    }

    async fn connect(&self) -> Result<Database> {
        let mut database = Database::connect(&self.address).await?;
        database.prepare_ledger().await?;
        Ok(database)
    }

    async fn load_with(&self, mut database: Database, connector: &str) -> Result<Offsets> {
        let offsets = Ledger { database: &mut database, connector }.offsets().await?;
        *lock(&self.idle) = Some(database);
        Ok(offsets)
    }
}

#[async_trait]
impl OffsetStore for Store {
    async fn load(&self, connector: &str) -> Result<Offsets> {
        let idle = lock(&self.idle).take();
        // The server may have closed a connection that lay idle.
        if let Some(database) = idle
            && let Ok(offsets) = self.load_with(database, connector).await
        {
            return Ok(offsets);
        }
        self.load_with(self.connect().await?, connector).await
    }

    /// Fences every task of the connector.
    async fn save(&self, connector: &str, changes: &Changes) -> Result<()> {
        let mut ledger = Ledger { database: &mut self.connect_as(connector).await?, connector };
        ledger.evict_all().await?;
        ledger.database.begin().await?;
        let outcome = edit(&mut ledger, changes).await;
        ledger.database.end(outcome).await
    }
}

async fn edit(ledger: &mut Ledger<'_>, changes: &Changes) -> Result<()> {
    ledger.fence_all().await?;
    for (slot, change) in changes {
        ledger.forget(slot).await?;
        if let Some(committed) = change.clone() {
            ledger
                .advance(slot, None, &Progress { committed, earliest: None, stamp: random() })
                .await?;
        }
    }
    // After a reset, a subscription that is replayed must load again.
    if ledger.progress().await?.keys().all(|key| *key == OffsetKey::Connector) {
        ledger.prune(None).await?;
    }
    Ok(())
}

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;

use crate::entries::Entries;
use crate::{Changes, Offsets, Result, lock};

/// Where committed offsets are kept.
#[async_trait]
pub trait OffsetStore: Send + Sync {
    /// What is durably committed now, by any task on any worker.
    async fn load(&self, connector: &str) -> Result<Offsets>;

    /// Returns once `changes` would survive a crash.
    async fn save(&self, connector: &str, changes: &Changes) -> Result<()>;
}

/// A store that lasts as long as the process, for previews.
#[derive(Default)]
pub struct MemoryStore(Mutex<BTreeMap<String, Entries>>);

#[async_trait]
impl OffsetStore for MemoryStore {
    async fn load(&self, connector: &str) -> Result<Offsets> {
        lock(&self.0).entry(connector.to_owned()).or_default().offsets()
    }

    async fn save(&self, connector: &str, changes: &Changes) -> Result<()> {
        lock(&self.0).entry(connector.to_owned()).or_default().apply(changes);
        Ok(())
    }
}

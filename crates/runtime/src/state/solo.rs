//! A cluster of one. Connectors that were created over REST are kept in the state folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::cluster::{Cluster, Event, Fencing, Member, Target, View};
use offtake_core::config::{Config, NAME};
use offtake_core::{Result, blocking};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::{read_versioned, write_versioned};
use crate::keys::INITIAL_STATE;

const FILE: &str = "connectors.json";
const VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    connectors: BTreeMap<String, StoredConnector>,
    /// How many transactional ids each connector has used.
    task_counts: BTreeMap<String, u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct StoredConnector {
    config: BTreeMap<String, String>,
    target: Target,
}

struct Ledger {
    stored: Stored,
    position: u64,
}

pub struct Solo {
    me: Member,
    path: PathBuf,
    view: watch::Sender<View>,
    ledger: Arc<Mutex<Ledger>>,
    /// The connectors of the command line, by name and revision. They are not stored.
    pub from_files: BTreeSet<(String, u64)>,
}

/// The configs that were created over REST in `folder`.
pub fn stored_connectors(folder: &Path) -> Result<Vec<Config>> {
    let stored: Stored = read_versioned(&folder.join(FILE), VERSION)?.unwrap_or_default();
    Ok(stored
        .connectors
        .into_values()
        .map(|connector| connector.config.into_iter().collect())
        .collect())
}

impl Solo {
    /// A file's connector takes the place of a stored one of the same name.
    pub fn open(folder: &Path, worker_id: String, files: Vec<Config>) -> Result<Self> {
        let me = Member { id: worker_id.clone(), worker_id };
        let path = folder.join(FILE);
        let stored: Stored = read_versioned(&path, VERSION)?.unwrap_or_default();
        let mut view = View::default();
        view.members.push(me.clone());
        for (name, task_count) in &stored.task_counts {
            view.apply(
                Event::Fenced(name.clone(), Fencing { task_count: *task_count, revision: None }),
                0,
            );
        }
        let mut add = |config: Config, target, revision| {
            let name = config.string(&NAME).unwrap_or_default();
            view.apply(Event::Target(name.clone(), Some(target)), revision);
            view.apply(Event::Config(name.clone(), Some(config)), revision);
            (name, revision)
        };
        for connector in stored.connectors.values() {
            add(connector.config.clone().into_iter().collect(), connector.target, 0);
        }
        let add_file = |mut config: Config| {
            let target = Target::initial(config.choice(&INITIAL_STATE)).unwrap_or_default();
            config.remove(INITIAL_STATE.name);
            add(config, target, 1)
        };
        let from_files = files.into_iter().map(add_file).collect();
        let ledger = Arc::new(Mutex::new(Ledger { stored, position: 1 }));
        Ok(Self { me, path, view: watch::Sender::new(view), ledger, from_files })
    }

    fn to_store(&self, view: &View, before: &Stored) -> Stored {
        let connectors = view.connectors.iter().filter_map(|(name, connector)| {
            let stored = match self.from_files.contains(&(name.clone(), connector.revision)) {
                true => before.connectors.get(name)?.clone(),
                false => StoredConnector {
                    config: connector.config.values().clone(),
                    target: view.target(name),
                },
            };
            Some((name.clone(), stored))
        });
        Stored {
            connectors: connectors.collect(),
            task_counts: view
                .fencing
                .iter()
                .map(|(name, fencing)| (name.clone(), fencing.task_count))
                .collect(),
        }
    }
}

#[async_trait]
impl Cluster for Solo {
    fn me(&self) -> &Member {
        &self.me
    }

    fn view(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, events: Vec<Event>) -> Result<()> {
        let mut ledger = self.ledger.clone().lock_owned().await;
        let mut next = self.view.borrow().clone();
        for event in events {
            ledger.position += 1;
            next.apply(event, ledger.position);
        }
        let stored = self.to_store(&next, &ledger.stored);
        if stored == ledger.stored {
            self.view.send_replace(next);
            return Ok(());
        }
        // All in one call, so that a caller who gives up cannot leave the file and the view apart.
        let (path, view) = (self.path.clone(), self.view.clone());
        blocking(move || {
            write_versioned(&path, VERSION, &stored)?;
            ledger.stored = stored;
            view.send_replace(next);
            Ok(())
        })
        .await
    }
}

use std::sync::Arc;
use std::time::Duration;

use offtake_core::cluster::{Restart, State, Target};
use offtake_core::{Error, MemoryStore, OffsetStore, lock};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{Herder, Refusal, Setup};
use crate::Origin;
use crate::fakes::{self, Fault, PACE, RECORDS};
use crate::state::{StandaloneCluster, StoredConnectors};

fn start(folder: &TempDir) -> Arc<Herder> {
    let stored = StoredConnectors::read(folder.path()).unwrap();
    let cluster = StandaloneCluster::new(folder.path(), "worker".into(), stored, Vec::new());
    let store: Arc<dyn OffsetStore> = Arc::new(MemoryStore::default());
    Herder::start(Setup::new(Arc::new(fakes::planner()), Arc::new(cluster), Arc::new(store)))
}

/// The connector's state, and then each task's.
async fn states(herder: &Herder) -> Vec<State> {
    herder.current_view().await.statuses.values().map(|status| status.state).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_stays_failed_until_it_is_restarted() {
    let (folder, (name, config, script)) = (TempDir::new().unwrap(), fakes::connector());
    lock(&script.faults).push_back((2, Fault::Fail(Error::fatal("broken").into())));
    let herder = start(&folder);
    assert!(herder.create(&name, config, Origin::Rest, None).await.is_ok());
    sleep(Duration::from_secs(60)).await;
    assert_eq!(states(&herder).await, [State::Running, State::Failed]);

    assert!(herder.restart(&name, Restart::FailedTasks).await.is_ok());
    sleep(Duration::from_secs(60)).await;
    assert_eq!(states(&herder).await, [State::Running, State::Running]);
    assert_eq!(*lock(&script.delivered), Vec::from_iter(0..RECORDS));
}

#[tokio::test(start_paused = true)]
async fn offsets_can_be_reset_only_while_the_connector_is_stopped() {
    let (folder, (name, config, script)) = (TempDir::new().unwrap(), fakes::connector());
    let herder = start(&folder);
    assert!(herder.create(&name, config, Origin::Rest, None).await.is_ok());
    sleep(PACE * 5 / 2).await;
    assert!(matches!(herder.reset_offsets(&name).await, Err(Refusal::BadRequest(_))));

    assert!(herder.set_target(&name, Target::Stopped).await.is_ok());
    assert_eq!(states(&herder).await, [State::Stopped]);
    assert!(herder.reset_offsets(&name).await.is_ok());
    assert!(herder.set_target(&name, Target::Started).await.is_ok());
    sleep(PACE * 3 / 2).await;
    assert_eq!(*lock(&script.delivered), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_config_is_trusted_until_it_is_changed_over_rest() {
    let (folder, (name, mut config, _)) = (TempDir::new().unwrap(), fakes::connector());
    config.set("kafka.topic", "${env:CARGO_PKG_NAME}");
    let first = start(&folder);
    let refused = first.create(&name, config.clone(), Origin::Rest, None).await;
    assert!(matches!(refused, Err(Refusal::Invalid(_))));
    assert!(first.create(&name, config.clone(), Origin::Local, None).await.is_ok());
    first.shut_down().await.unwrap();

    let second = start(&folder);
    assert_eq!(second.plan(&name).await.ok().unwrap().topic, "offtake-runtime");
    config.set("kafka.topic", "plain");
    assert!(second.put_config(&name, Origin::Rest, |_| Ok(config.clone())).await.is_ok());
    assert!(!StoredConnectors::read(folder.path()).unwrap().connectors[&name].is_trusted);
}

//! `offtake standalone`.

use std::path::Path;
use std::sync::Arc;

use offtake_runtime::state::StateDir;
use offtake_runtime::{TaskOptions, Worker};

use crate::args::Standalone;
use crate::exit::{Failure, Outcome};
use crate::load::{Loaded, load};
use crate::signals::stop_requested;

pub async fn run(command: Standalone, state_dir: &Path) -> Outcome {
    let stop = stop_requested()?;
    let Loaded { planner, connectors } = load(&command.files)?;
    if connectors.is_empty() {
        return Err(Failure::Usage(
            "no connector to run; name a file that sets connector.class".into(),
        ));
    }
    let state = StateDir::claim(state_dir)?;
    let store = Arc::new(state.open_offsets(&planner.worker)?);
    let until_idle = command.idle.limit();
    let mut worker =
        Worker::new(TaskOptions { until_idle, ..TaskOptions::new(&planner.worker, store) });
    for (_, plan) in connectors {
        worker.start(plan).await;
    }
    let ran = tokio::select! {
        outcome = worker.idle(), if until_idle.is_some() => outcome,
        () = stop => Ok(()),
    };
    let drained = worker.shut_down().await;
    Ok(ran.and(drained)?)
}

//! What a session works with: a database, and a worker that keeps and runs its pipelines.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::config::{Config, Problems};
use offtake_core::{Error, OffsetRow, Result};
use offtake_database::view::Outbox;
use offtake_database::{Address, Database};
use offtake_runtime::{ConnectorPlan, Planner};
use offtake_sql::{Definition, OffsetEdit};
use serde::{Deserialize, Serialize};

use crate::exit::{Failure, Outcome};

/// The database that `--db` names.
pub struct Target {
    pub address: Address,
    /// Tells this database's pipelines from others in the state folder. It is empty for the folder's
    /// own database, so that the folder can be moved.
    pub scope: String,
    url: String,
    ca_file: Option<PathBuf>,
    state_dir: PathBuf,
}

impl Target {
    pub fn new(url: Option<&str>, ca_file: Option<&Path>, state_dir: &Path) -> Outcome<Self> {
        let parse = |url: &str| {
            Address::parse(url, ca_file)
                .map_err(|forms| Failure::Usage(format!("--db takes {forms}")))
        };
        let own = parse(&format!("sqlite:{}", state_dir.join("offtake.db").display()))?;
        let address = url.map_or(Ok(own.clone()), parse)?;
        let shown = address.to_string();
        Ok(Self {
            scope: if shown == own.to_string() { String::new() } else { shown.clone() },
            url: url.filter(|_| !matches!(address, Address::Sqlite(_))).map_or(shown, Into::into),
            address,
            ca_file: ca_file.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.into())),
            state_dir: state_dir.into(),
        })
    }

    pub async fn connect(&self) -> Result<Database> {
        if self.scope.is_empty() {
            // Opening the file reports what is wrong, if this fails.
            let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir);
        }
        Database::connect(&self.address).await
    }

    /// Points a pipeline at this database.
    pub fn attach(&self, config: &mut Config) {
        let [url, ca_file] = Outbox::address_keys(config);
        config.set(url, &self.url);
        if let Some(path) = &self.ca_file {
            config.set(ca_file, path.to_string_lossy());
        }
    }

    pub fn holds(&self, config: &Config) -> bool {
        let address = config
            .get(Outbox::address_keys(config)[0])
            .and_then(|url| Address::parse(url, None).ok());
        address.is_some_and(|address| address.to_string() == self.address.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Running,
    Stopped,
    Error,
}

/// Why a pipeline stopped by itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Breakdown {
    /// Milliseconds since the epoch.
    pub at: Option<i64>,
    pub message: String,
}

pub struct Pipeline {
    pub definition: Definition,
    pub state: State,
    pub breakdowns: Vec<Breakdown>,
}

pub trait Host {
    async fn pipelines(&self) -> Result<Vec<Pipeline>>;

    /// Fails unless pipelines can be changed from here. Comes before any call that changes one.
    fn take_charge(&mut self) -> Result<()> {
        Ok(())
    }

    /// A pipeline that is only marked `Running` may still be started.
    fn is_under_way(&self, pipeline: &Pipeline) -> bool {
        pipeline.state == State::Running
    }

    /// Checks a config, and stores it. A new pipeline is stopped, and one that runs is restarted.
    async fn define(&mut self, definition: &Definition) -> Result<()>;

    async fn start(&mut self, pipeline: &Pipeline) -> Result<()>;

    /// Runs it until it has caught up, and leaves it stopped.
    async fn run_in_foreground(&mut self, pipeline: &Pipeline, silence: Duration) -> Result<()>;

    async fn stop(&mut self, name: &str) -> Result<()>;

    /// The pipeline is stopped, and its offsets are reset.
    async fn remove(&mut self, name: &str) -> Result<()>;

    /// The offsets of a pipeline that keeps them outside the session's database.
    async fn offsets(&self, name: &str) -> Result<Vec<OffsetRow>>;

    /// The pipeline is stopped. `None` forgets every offset.
    async fn edit_offsets(
        &mut self,
        pipeline: &Pipeline,
        edits: Option<Vec<OffsetEdit>>,
    ) -> Result<()>;

    // The rest concerns a worker inside this process.

    /// Runs the pipelines that are marked `Running`.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends a run in the foreground whose statement was interrupted.
    async fn leave_foreground(&mut self) {}

    /// Runs the started pipelines until all have failed.
    async fn keep_running(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs the started pipelines until all have caught up, or one fails.
    async fn catch_up(&mut self, _silence: Duration) -> Result<()> {
        Ok(())
    }

    /// Drains what runs, and leaves each pipeline's state as it is.
    async fn shut_down(&mut self) -> Result<()> {
        Ok(())
    }
}

pub fn plan(planner: &Planner, config: &Config) -> Result<ConnectorPlan> {
    let mut problems = Problems::default();
    planner.plan(config, &mut problems).ok_or_else(|| Error::fatal(problems))
}

pub fn warn_of(problems: &Problems) {
    let warnings = problems
        .iter()
        .filter(|problem| problem.severity == offtake_core::config::Severity::Warning);
    warnings.for_each(|problem| crate::exit::tell(format!("warning: {problem}")));
}

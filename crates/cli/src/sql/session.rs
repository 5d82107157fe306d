//! Carries out statements.

use std::time::Duration;

use offtake_core::config::{Config, Kind, Problems};
use offtake_core::{Error, Framing, Result};
use offtake_database::view::Outbox;
use offtake_database::{Database, Reply};
use offtake_runtime::Planner;
use offtake_sql::{
    Alteration, Decoder, Definition, Mapper, Mapping, OnDuplicate, OnExisting, Statement, Which,
    keys,
};

use super::host::{Host, Pipeline, State, Target};
use super::output::{reply, show};
use crate::exit::tell;

pub struct Session<'a, H> {
    pub host: H,
    pub target: &'a Target,
    pub planner: &'a Planner,
    /// The silence after which a queue counts as read to its end.
    pub silence: Duration,
    /// Whether a statement has started a pipeline in the background.
    pub has_started: bool,
    as_json: bool,
    database: Option<Database>,
}

impl<'a, H: Host> Session<'a, H> {
    pub fn new(
        host: H,
        target: &'a Target,
        planner: &'a Planner,
        silence: Duration,
        as_json: bool,
    ) -> Self {
        Self { host, target, planner, silence, has_started: false, as_json, database: None }
    }

    pub async fn database(&mut self) -> Result<&mut Database> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.target.connect().await?,
        };
        Ok(self.database.insert(database))
    }

    /// Makes ready for the next statement, after one that failed or was interrupted.
    pub async fn recover_from(&mut self, error: &Error) {
        if error.is_transient() {
            self.database = None;
        }
        self.host.leave_foreground().await;
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<()> {
        let shown = match statement {
            Statement::Other(sql) => self.database().await?.run_typed(&sql).await?,
            Statement::Inspect(sql) => self.inspect(&sql).await?,
            Statement::Infer(definition) => self.show_inference(definition).await?,
            Statement::Test { name, limit } => self.test(&name, limit).await?,
            Statement::Show => self.show_all().await?,
            Statement::ShowCreate(name) => self.show_create(&name).await?,
            Statement::EnableFeature => Reply::default(),
            Statement::CreateTable(table) => return self.create_table(table).await,
            Statement::CreateView(view) => return self.create_view(view).await,
            Statement::DropRelation { name, sql, plain } => {
                return self.drop_relation(&name, &sql, &plain).await;
            }
            Statement::Create { definition, is_inferred, on_existing } => {
                return self.create(definition, is_inferred, on_existing).await;
            }
            Statement::Start { which, in_foreground } => {
                return self.start(which, in_foreground).await;
            }
            Statement::Stop(which) => return self.stop(which).await,
            Statement::Alter { name, alteration } => return self.alter(&name, alteration).await,
            Statement::Drop { name, if_exists: true } if self.find(&name).await?.is_none() => {
                return Ok(());
            }
            Statement::Drop { name, .. } => {
                return self.drop_pipeline(&self.get(&name).await?).await;
            }
        };
        show(shown, self.as_json)
    }

    pub async fn find(&self, name: &str) -> Result<Option<Pipeline>> {
        let mut found = self
            .host
            .pipelines()
            .await?
            .into_iter()
            .find(|pipeline| pipeline.definition.name() == name);
        found.iter_mut().for_each(|pipeline| self.mark_secrets(&mut pipeline.definition));
        Ok(found)
    }

    /// A secret is masked even if it was given in `CONFIG`.
    pub fn mark_secrets(&self, definition: &mut Definition) {
        let keys = self.planner.plugins.sources.iter().flat_map(|plugin| plugin.keys);
        let secrets = keys.filter(|key| key.kind == Kind::Secret).flat_map(|key| key.names());
        definition
            .credentials
            .extend(secrets.filter(|name| definition.config.get(name).is_some()).map(Into::into));
    }

    pub async fn get(&self, name: &str) -> Result<Pipeline> {
        self.find(name)
            .await?
            .ok_or_else(|| Error::fatal(format!("there is no pipeline {name}; see SHOW PIPELINES")))
    }

    pub async fn get_stopped(&self, name: &str) -> Result<Pipeline> {
        match self.get(name).await? {
            Pipeline { state: State::Running, .. } => {
                Err(Error::fatal(format!("pipeline {name} is running; stop it first")))
            }
            pipeline => Ok(pipeline),
        }
    }

    /// Fails if the mapping does not fit the table.
    pub async fn mapper(&mut self, config: &Config, framing: &Framing) -> Result<Mapper> {
        let mut problems = Problems::default();
        let (mapping, on_duplicate) =
            (Mapping::read(config, &mut problems), OnDuplicate::read(config, &mut problems));
        if problems.has_errors() {
            return Err(Error::fatal(problems));
        }
        let table =
            self.database().await?.table(config.text(&keys::TABLE).unwrap_or_default()).await?;
        let decoder = on_duplicate.clauses(&table).and_then(|_| Decoder::new(framing));
        decoder.and_then(|decoder| Mapper::new(&mapping, table, decoder)).map_err(Error::fatal)
    }

    async fn create(
        &mut self,
        mut definition: Definition,
        is_inferred: bool,
        on_existing: OnExisting,
    ) -> Result<()> {
        self.host.take_charge()?;
        let name = definition.name();
        match (self.find(name).await?, on_existing) {
            (Some(_), OnExisting::Keep) => return Ok(()),
            (Some(_), OnExisting::Fail) => {
                return Err(Error::fatal(format!(
                    "pipeline {name} already exists; use CREATE OR REPLACE, or IF NOT EXISTS"
                )));
            }
            _ => {}
        }
        self.target.attach(&mut definition.config);
        if is_inferred {
            return self.create_inferred(definition, on_existing).await;
        }
        self.mapper(&definition.config, &Framing::Lines).await?;
        self.host.define(&definition).await
    }

    /// Those of `which` that `is_due` accepts. One that is named and is not due is `already` so.
    async fn choose(
        &mut self,
        which: Which,
        already: &str,
        is_due: impl Fn(&H, &Pipeline) -> bool,
    ) -> Result<Vec<Pipeline>> {
        self.host.take_charge()?;
        let mut chosen = match &which {
            Which::One { name, .. } => vec![self.get(name).await?],
            Which::All | Which::Failed => self.host.pipelines().await?,
        };
        chosen.retain(|pipeline| {
            is_due(&self.host, pipeline)
                && (pipeline.state == State::Error || !matches!(which, Which::Failed))
        });
        match which {
            Which::One { name, is_lenient: false } if chosen.is_empty() => {
                Err(Error::fatal(format!("pipeline {name} is already {already}")))
            }
            _ => Ok(chosen),
        }
    }

    pub async fn start(&mut self, which: Which, in_foreground: bool) -> Result<()> {
        for pipeline in
            self.choose(which, "running", |host, pipeline| !host.is_under_way(pipeline)).await?
        {
            match in_foreground {
                true => self.host.run_in_foreground(&pipeline, self.silence).await?,
                false => self.host.start(&pipeline).await?,
            }
        }
        self.has_started |= !in_foreground;
        Ok(())
    }

    async fn stop(&mut self, which: Which) -> Result<()> {
        for pipeline in
            self.choose(which, "stopped", |_, pipeline| pipeline.state != State::Stopped).await?
        {
            self.host.stop(pipeline.definition.name()).await?;
        }
        Ok(())
    }

    pub async fn drop_pipeline(&mut self, pipeline: &Pipeline) -> Result<()> {
        let Definition { config, .. } = &pipeline.definition;
        self.host.take_charge()?;
        self.host.stop(pipeline.definition.name()).await?;
        self.host.edit_offsets(pipeline, None).await?;
        if let Some(outbox) = Outbox::of(config) {
            if !self.target.holds(config) {
                return Err(Error::fatal("its outbox is in another database; name that with --db"));
            }
            outbox.remove(self.database().await?).await?;
        }
        self.host.remove(pipeline.definition.name()).await
    }

    async fn alter(&mut self, name: &str, alteration: Alteration) -> Result<()> {
        self.host.take_charge()?;
        let mut definition = self.get(name).await?.definition;
        let (edits, start) = match alteration {
            Alteration::Replace(section, settings) => {
                definition.clear(section);
                definition.merge(section, settings);
                return self.host.define(&definition).await;
            }
            Alteration::Merge(section, settings) => {
                definition.merge(section, settings);
                return self.host.define(&definition).await;
            }
            Alteration::Offsets(edits) => (Some(edits), false),
            Alteration::Earliest => (None, set_start(&mut definition.config, None)),
            Alteration::Latest
                if set_start(
                    &mut definition.config,
                    Some(chrono::Utc::now().timestamp_millis()),
                ) =>
            {
                (None, true)
            }
            Alteration::Latest => {
                return Err(Error::fatal(
                    "this source has no offsets to move; for Pub/Sub, seek the subscription",
                ));
            }
        };
        let pipeline = self.get_stopped(name).await?;
        self.host.stop(name).await?;
        if start {
            self.host.define(&definition).await?;
        } else if edits.is_none() {
            tell(
                "its counts and message ids are reset; to read messages again, seek the subscription",
            );
        }
        self.host.edit_offsets(&pipeline, edits).await
    }

    async fn show_all(&self) -> Result<Reply> {
        let row = |pipeline: Pipeline| {
            [pipeline.definition.name().into(), format!("{:?}", pipeline.state)]
        };
        let title = format!("Pipelines_in_{}", self.target.address.database_name());
        Ok(reply([&title, "State"], self.host.pipelines().await?.into_iter().map(row)))
    }

    async fn show_create(&self, name: &str) -> Result<Reply> {
        let definition = self.get(name).await?.definition;
        if Outbox::of(&definition.config).is_some() {
            return Err(Error::fatal(format!("{name} publishes a view, and CREATE VIEW made it")));
        }
        Ok(reply(["Pipeline", "Create Pipeline"], [[name.into(), definition.statement()]]))
    }
}

/// Makes a log with no offsets begin at a time, or with `None` at its oldest record. `false` for a queue.
pub fn set_start(config: &mut Config, millis: Option<i64>) -> bool {
    if config.get("s2.basin").is_some() {
        config.remove("s2.start_from");
        config.set(
            "s2.start.from",
            millis.map_or("Beginning".into(), |millis| format!("Timestamp:{millis}")),
        );
    } else if config.get("kinesis.stream").is_some() {
        for key in ["kinesis.position", "kinesis.shard.timestamp"] {
            config.remove(key);
        }
        if let Some(millis) = millis {
            config.set("kinesis.position", "AT_TIMESTAMP");
            config.set("kinesis.shard.timestamp", millis.to_string());
        }
    } else {
        return false;
    }
    true
}

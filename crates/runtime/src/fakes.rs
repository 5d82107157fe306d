//! A source and a destination that a test scripts, for tests on paused time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, NAME, Problems};
use offtake_core::shape::Shape;
use offtake_core::{
    Batch, BatchSender, Checkpoint, Destination, DestinationPlan, DestinationPlugin, Error, Fields,
    Framing, Medium, OffsetKey, Offsets, PartialFailure, Partition, Position, Receipt, Record,
    Result, Source, SourceContext, SourcePlan, SourcePlugin, Step, TaskContext, lock, settled,
};
use tokio::time::{Instant, sleep};

use crate::{Planner, Plugins};

/// The source has the records 0 to 9, one each `PACE`.
pub const RECORDS: u64 = 10;
pub const PACE: Duration = Duration::from_secs(1);

/// Plugins are plain functions, so they find their script by the connector's name.
static SCRIPTS: Mutex<BTreeMap<String, Arc<Script>>> = Mutex::new(BTreeMap::new());

/// What the destination does with a step, in place of taking it.
pub enum Fault {
    Fail(PartialFailure),
    Hang,
}

#[derive(Default)]
pub struct Script {
    /// By the first record of the step that meets them.
    pub faults: Mutex<VecDeque<(u64, Fault)>>,
    /// Ends the source's reading at once. It then takes `PACE` to close.
    pub read_fault: Mutex<Option<Error>>,
    pub delivered: Mutex<Vec<u64>>,
    pub opened_at: Mutex<Vec<Instant>>,
}

/// A connector of a name that no other test has.
pub fn connector() -> (String, Config, Arc<Script>) {
    let name = format!("c{}", fastrand::u64(..));
    let script = Arc::new(Script::default());
    lock(&SCRIPTS).insert(name.clone(), script.clone());
    let settings = [("name", &*name), ("connector.class", "Fake"), ("destination.type", "fake")];
    let config = Config::from_iter(settings);
    (name, config, script)
}

pub fn planner() -> Planner {
    const PLUGINS: Plugins = Plugins {
        sources: &[SourcePlugin {
            classes: &["Fake"],
            keys: &[],
            plan: |_, _| Some(Arc::new(Log)),
        }],
        destinations: &[DestinationPlugin {
            name: "fake",
            keys: &[],
            worker_keys: &[],
            check_worker: |_, _| {},
            plan: |config, _, _| Some(lock(&SCRIPTS).get(config.text(&NAME)?)?.clone()),
        }],
        more_worker_keys: &[],
    };
    Planner::new(PLUGINS, &Config::default(), &mut Problems::default())
}

struct Log;

#[async_trait]
impl SourcePlan for Log {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn check_offset(&self, _: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(Reader { context, has_failed: false }))
    }
}

struct Reader {
    context: SourceContext,
    has_failed: bool,
}

#[async_trait]
impl Source for Reader {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        let script = lock(&SCRIPTS)[&*self.context.task.connector].clone();
        if let Some(fault) = lock(&script.read_fault).take() {
            self.has_failed = true;
            return Err(fault);
        }
        let key = OffsetKey::partition(Fields::from_iter([("log".into(), 0.into())]));
        let stored =
            self.context.offsets.get(&key).and_then(|stored| stored.checkpoint.offset.as_ref());
        let partition = Arc::new(Partition {
            slot: key,
            stream: "log".into(),
            id: String::new(),
            offset_field: "next".into(),
            notes: Fields::new(),
        });
        for number in stored.map_or(0, |offset| offset["next"].as_u64().unwrap())..RECORDS {
            sleep(PACE).await;
            let offset = Some(Fields::from_iter([("next".into(), (number + 1).into())]));
            let empty =
                Batch::empty(partition.clone(), Checkpoint { offset, notes: Fields::new() });
            let records = vec![Record::new("{}".into(), Position::Index(number))];
            sender.send(Batch { records, permit: sender.budget.reserve(1).await, ..empty });
        }
        if self.context.until_idle.is_none() {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        if self.has_failed {
            sleep(PACE).await;
        }
        Ok(())
    }
}

#[async_trait]
impl DestinationPlan for Script {
    fn medium(&self) -> Medium {
        Medium::Messages
    }

    async fn open(&self, task: &TaskContext, _: &Framing) -> Result<Box<dyn Destination>> {
        lock(&self.opened_at).push(Instant::now());
        let script = lock(&SCRIPTS)[&*task.connector].clone();
        Ok(Box::new(Writer { script, task: task.clone() }))
    }
}

struct Writer {
    script: Arc<Script>,
    task: TaskContext,
}

#[async_trait]
impl Destination for Writer {
    async fn recover(&mut self) -> Result<Offsets> {
        self.task.load_offsets().await
    }

    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let records = step.parcels.iter().flat_map(|batch| &batch.records);
        let numbers: Vec<u64> =
            records.map(|record| record.position.to_string().parse().unwrap()).collect();
        let fault = lock(&self.script.faults).pop_front_if(|(at, _)| numbers.first() == Some(at));
        match fault {
            Some((_, Fault::Fail(failure))) => return Ok(settled(Err(failure))),
            Some((_, Fault::Hang)) => std::future::pending().await,
            None => {}
        }
        self.task.store.save(&self.task.connector, &step.changes(step.end())).await?;
        lock(&self.script.delivered).extend(numbers);
        Ok(settled(Ok(())))
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

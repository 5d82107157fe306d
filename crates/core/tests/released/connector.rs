//! A source that counts, and a destination that collects, with only the methods that 0.1.0 required.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, Problems};
use offtake_core::shape::Shape;
use offtake_core::*;

const COUNT: Key = Key::int("counter.count", 0, 100, "How many records there are.").or("3");

const COUNTER: SourcePlugin = SourcePlugin {
    classes: &["CounterSourceConnector"],
    keys: &[COUNT],
    plan: |config, _| Some(Arc::new(Counting(config.int(&COUNT)))),
};
const COLLECTOR: DestinationPlugin = DestinationPlugin {
    name: "collector",
    keys: &[],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |_, _, _| Some(Arc::new(Collecting)),
};

static COLLECTED: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Counting(u64);

#[async_trait]
impl SourcePlan for Counting {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn check_offset(&self, partition: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        partition.map(drop).ok_or_else(|| "name the partition".into())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let SourceContext { task: _, offsets: _, until_idle: _ } = context;
        Ok(Box::new(Counting(self.0)))
    }
}

struct Ignored;

impl Ack for Ignored {
    fn delivered(self: Box<Self>, _: usize) {}
}

#[async_trait]
impl Source for Counting {
    async fn read(&mut self, outlet: Outlet) -> Result<()> {
        let partition = Partition {
            slot: Slot::partition(Fields::new()),
            stream: "counter".into(),
            id: String::new(),
            offset_field: "next".into(),
            notes: Fields::new(),
        };
        let record = |index: u64| Record {
            payload: index.to_string().into(),
            position: Position::Index(index),
            part: 0,
            key: None,
            timestamp: None,
            headers: vec![Header { name: "from".into(), value: "counter".into() }],
            target_partition: None,
        };
        let offset = Some(partition.offset_after(&Position::Index(self.0 - 1)));
        outlet.send(Batch {
            partition: Arc::new(partition),
            records: (0..self.0).map(record).collect(),
            checkpoint: Checkpoint { offset, notes: Fields::new() },
            ack: Some(Box::new(Ignored)),
            permit: outlet.budget.reserve(Record::weight_of(1)).await,
        });
        Ok(())
    }
}

struct Collecting;

#[async_trait]
impl DestinationPlan for Collecting {
    fn medium(&self) -> Medium {
        Medium::Messages
    }

    async fn open(&self, task: &TaskContext, _: &Framing) -> Result<Box<dyn Destination>> {
        Ok(Box::new(AtLeastOnce::new(Collecting, task)))
    }
}

#[async_trait]
impl Sink for Collecting {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let values = step.parcels.iter().flat_map(|parcel: &Parcel| parcel.messages.values());
        lock(&COLLECTED).extend(values.map(|value| String::from_utf8_lossy(value).into()));
        Ok(settled(Ok::<(), Shortfall>(())))
    }
}

#[tokio::test]
async fn its_records_arrive_and_their_offset_is_saved() {
    let (config, mut problems) = (Config::default(), Problems::default());
    let monitor = Arc::new(Monitor::default());
    let task = TaskContext {
        connector: "counting".into(),
        task_id: 0,
        task_count: 1,
        store: Arc::new(MemoryStore::default()),
        flush_interval: Duration::from_secs(1),
        bad_records: BadRecords::new(false, monitor.clone()),
        monitor,
        alarm: Alarm::default(),
    };
    let destination = (COLLECTOR.plan)(&config, &config, &mut problems).unwrap();
    let mut destination = destination.open(&task, &Framing::Lines).await.unwrap();
    let offsets = destination.recover().await.unwrap();
    let context = SourceContext { task: task.clone(), offsets, until_idle: None };
    let mut source = (COUNTER.plan)(&config, &mut problems).unwrap().open(context).await.unwrap();
    let (sender, mut batches) = tokio::sync::mpsc::unbounded_channel();
    source.read(Outlet::new(sender, Budget::new(1024))).await.unwrap();

    let Batch { partition, records, checkpoint, ack: _, permit: _ } = batches.recv().await.unwrap();
    let mut messages = Messages { bytes: Vec::new(), list: Vec::new() };
    for (index, record) in records.iter().enumerate() {
        let value = Some(messages.append(&record.payload));
        messages.list.push(Message { value, ..Message::of(record, index) });
    }
    let parcels = vec![Parcel { partition, records, messages, checkpoint }];
    let receipt = destination.write(Arc::new(Step { parcels, task_id: 0, batch_id: 1 })).await;
    receipt.unwrap().await.unwrap();
    destination.close().await.unwrap();

    assert_eq!(*lock(&COLLECTED), ["0", "1", "2"]);
    let rows = OffsetRow::list("counting", &task.load_offsets().await.unwrap());
    assert_eq!(rows[0].value["next"], 3);
}

//! Reads a view's outbox as a queue. PostgreSQL commits ids out of order, so no id says how far it
//! has been read: the rows that are visible are sent, and exactly those are deleted after the receipt.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::shape::Shape;
use offtake_core::{
    Ack, Batch, BatchSender, Checkpoint, Error, Fields, OffsetKey, Partition, Position, Record,
    Result, Resumption, Source, SourceContext, SourcePlan, SourcePlugin,
};
use tokio::sync::oneshot;

use crate::view::{CA_FILE, CLASS, ID, Outbox, URL};
use crate::{Address, Database};

const COUNT: &str = "changes";
const LARGEST_BATCH: usize = 1000;
const POLL: Duration = Duration::from_millis(100);

pub const OUTBOX: SourcePlugin = SourcePlugin {
    classes: &[CLASS],
    keys: &[URL, CA_FILE, ID],
    plan: |config, problems| {
        let outbox = Outbox::of(config);
        if outbox.is_none() && config.is_set(&ID) {
            problems.invalid(config, &ID, "32 hexadecimal digits");
        }
        Some(Arc::new(OutboxPlan {
            address: Address::read(config, &URL, &CA_FILE, problems)?,
            outbox: outbox?,
        }))
    },
};

struct OutboxPlan {
    address: Address,
    outbox: Outbox,
}

#[async_trait]
impl SourcePlan for OutboxPlan {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn resumption(&self) -> Resumption {
        Resumption::Redelivery
    }

    fn max_tasks(&self) -> u32 {
        1
    }

    fn check_offset(&self, _: Option<&Fields>, offset: Option<&Fields>) -> Result<(), String> {
        offset.map_or(Ok(()), |_| {
            Err("a view's offset only counts changes; those that were delivered are gone".into())
        })
    }

    fn check_stored_offset(&self, partition: Option<&Fields>, _: &Fields) -> Result<(), String> {
        partition.map_or(Ok(()), |_| Err("a view's partition is null".into()))
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let mut database = Database::connect(&self.address).await?;
        let table = self.outbox.table();
        if database.describe(&table).await?.is_none() {
            return Err(Error::fatal(format!(
                "the view's outbox {table} is gone; drop the view and create it again"
            )));
        }
        let partition = Partition {
            slot: OffsetKey::Task(0),
            stream: self.outbox.id.clone(),
            id: String::new(),
            offset_field: COUNT.into(),
            notes: Fields::new(),
        };
        let stored = context
            .offsets
            .get(&partition.slot)
            .and_then(|committed| committed.checkpoint.offset.as_ref());
        Ok(Box::new(OutboxSource {
            database,
            table,
            partition: Arc::new(partition),
            count: stored.and_then(|offset| offset.get(COUNT)?.as_str()?.parse().ok()).unwrap_or(0),
            ends_when_empty: context.until_idle.is_some(),
            sent: Vec::new(),
            receipt: None,
        }))
    }
}

struct OutboxSource {
    database: Database,
    table: String,
    partition: Arc<Partition>,
    count: u64,
    ends_when_empty: bool,
    /// The ids of the one batch in flight. Once `receipt` is gone, those that were delivered.
    sent: Vec<String>,
    receipt: Option<oneshot::Receiver<usize>>,
}

impl OutboxSource {
    /// Waits for the batch in flight, and deletes what was delivered. `false` if that was not all.
    async fn settle(&mut self) -> Result<bool> {
        let sent = self.sent.len();
        if let Some(receipt) = &mut self.receipt {
            self.sent.truncate(receipt.await.unwrap_or(0));
            self.receipt = None;
        }
        if !self.sent.is_empty() {
            self.database
                .run(&format!("DELETE FROM {} WHERE id IN ({})", self.table, self.sent.join(",")))
                .await?;
        }
        Ok(std::mem::take(&mut self.sent).len() == sent)
    }

    async fn visible(&mut self) -> Result<Vec<Record>> {
        let sql =
            format!("SELECT id, change FROM {} ORDER BY id LIMIT {LARGEST_BATCH}", self.table);
        let record = |[id, change]: [String; 2]| {
            self.count += 1;
            let position = Position::Queued { id, count: self.count };
            Record { timestamp: Some(crate::ledger::now()), ..Record::new(change.into(), position) }
        };
        Ok(self.database.call(&sql, Vec::new()).await?.texts().map(record).collect())
    }
}

#[async_trait]
impl Source for OutboxSource {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        while self.settle().await? {
            let records = self.visible().await?;
            let Some(last) = records.last() else {
                if self.ends_when_empty {
                    return Ok(());
                }
                tokio::time::sleep(POLL).await;
                continue;
            };
            let checkpoint = Checkpoint {
                offset: Some(self.partition.offset_after(&last.position)),
                notes: Fields::new(),
            };
            let permit = sender.budget.reserve(records.iter().map(Record::weight).sum()).await;
            let (ack, receipt) = oneshot::channel();
            self.sent = records.iter().map(|record| record.position.to_string()).collect();
            self.receipt = Some(receipt);
            let (partition, ack) = (self.partition.clone(), Box::new(Delivered(ack)));
            sender.send(Batch { partition, records, checkpoint, ack: Some(ack), permit });
        }
        // Whatever stopped the batch has an error of its own, which goes before this one.
        Err(Error::transient("some of the view's changes were not delivered"))
    }

    async fn close(&mut self) -> Result<()> {
        self.settle().await.map(drop)
    }
}

struct Delivered(oneshot::Sender<usize>);

impl Ack for Delivered {
    fn delivered(self: Box<Self>, records: usize) {
        // If the source is gone the rows stay, and are sent again under the same ids.
        let _ = self.0.send(records);
    }
}

//! The `file` and `stdout` destinations: JSON lines, CSV, an Avro container, or Parquet files.

mod container;
mod csv;
mod lines;
mod output;
mod parts;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::config::Key;
use offtake_core::{
    AtLeastOnce, Destination, DestinationPlan, DestinationPlugin, Framing, Medium, Packer, Receipt,
    Result, Sink, Step, TaskContext, blocking, settled,
};
use tokio::time::{Instant, sleep_until};

use crate::output::{Output, OutputTarget};

const PATH: Key = Key::path(
    "destination.file.path",
    "The file to append to, or for Parquet, the folder to add files to. It is created if missing.",
)
.required();

pub const FILE: DestinationPlugin = DestinationPlugin {
    name: "file",
    keys: &[PATH],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |config, _, _| Some(Arc::new(OutputTarget::File(PathBuf::from(config.text(&PATH)?)))),
};

pub const STDOUT: DestinationPlugin = DestinationPlugin {
    name: "stdout",
    keys: &[],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |config, _, problems| {
        if config.get("output.format").is_some_and(|name| name.eq_ignore_ascii_case("parquet")) {
            problems.error(
                "output.format",
                "Parquet cannot be streamed; set destination.type to file or nats",
            );
        }
        Some(Arc::new(OutputTarget::Stdout))
    },
};

#[async_trait]
impl DestinationPlan for OutputTarget {
    fn medium(&self) -> Medium {
        Medium::Stream
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>> {
        let packer = framing.packer().cloned();
        let (place, framing) = (self.clone(), framing.clone());
        let output = blocking(move || Output::shared(&place, &framing)).await?;
        Ok(Box::new(AtLeastOnce::new(OutputSink { output, packer, next_part: None }, task)))
    }
}

struct OutputSink {
    output: Arc<Output>,
    packer: Option<Arc<dyn Packer>>,
    /// When the next Parquet file may be written.
    next_part: Option<Instant>,
}

#[async_trait]
impl Sink for OutputSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if self.output.is_folder() && step.messages().next().is_some() {
            if let Some(due) = self.next_part {
                sleep_until(due).await;
            }
            self.next_part = Some(Instant::now() + parts::INTERVAL);
        }
        let (output, packer) = (self.output.clone(), self.packer.clone());
        blocking(move || output.append(&step, packer.as_deref())).await?;
        Ok(settled(Ok(())))
    }
}

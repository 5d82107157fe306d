//! The `file` and `stdout` destinations: JSON lines, or an Avro container.

mod container;
mod lines;
mod output;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::config::Key;
use offtake_core::{
    AtLeastOnce, Destination, DestinationPlan, DestinationPlugin, Framing, Medium, Receipt, Result,
    Sink, Step, TaskContext, blocking, settled,
};

use crate::output::{Output, Place};

const PATH: Key = Key::path(
    "destination.file.path",
    "The file to append to. It is created, with its folders, if missing.",
)
.required();

pub const FILE: DestinationPlugin = DestinationPlugin {
    name: "file",
    keys: &[PATH],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |config, _, _| Some(Arc::new(Place::File(PathBuf::from(config.text(&PATH)?)))),
};

pub const STDOUT: DestinationPlugin = DestinationPlugin {
    name: "stdout",
    keys: &[],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |_, _, _| Some(Arc::new(Place::Stdout)),
};

#[async_trait]
impl DestinationPlan for Place {
    fn medium(&self) -> Medium {
        Medium::Stream
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>> {
        let (place, framing) = (self.clone(), framing.clone());
        let output = blocking(move || Output::shared(&place, &framing)).await?;
        Ok(Box::new(AtLeastOnce::new(OutputSink(output), task)))
    }
}

struct OutputSink(Arc<Output>);

#[async_trait]
impl Sink for OutputSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let output = self.0.clone();
        blocking(move || output.append(&step)).await?;
        Ok(settled(Ok(())))
    }
}

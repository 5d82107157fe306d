//! At-least-once delivery: steps are written one after another, without waiting.

use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::{Error, Receipt, Result, Sink, Step};

use crate::writer::{Extent, Writer};

pub struct KafkaSink {
    writer: Arc<Writer>,
    /// Why an earlier step was cut short. Nothing may follow it.
    halted: Option<Error>,
    has_started: bool,
}

impl KafkaSink {
    pub fn new(writer: Writer) -> Self {
        Self { writer: Arc::new(writer), halted: None, has_started: false }
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if let Some(error) = &self.halted {
            return Err(error.clone());
        }
        let writer = self.writer.clone();
        writer.create_topics(&step).await?;
        if let Some((_, first)) = step.messages().next().filter(|_| !self.has_started) {
            writer.producer.hasten_start(writer.topic_of(first));
            self.has_started = true;
        }
        let mut group = writer.producer.group();
        let mut queued = Ok(());
        for ((parcel, message), number) in step.messages().zip(0..) {
            if let Err(code) =
                group.send(number, writer.outgoing(&step.parcels[parcel], message)).await
            {
                queued = writer.refused(&step, parcel, message, code, Extent::Record).await;
                if let Err(shortfall) = &queued {
                    self.halted = Some(shortfall.error.clone());
                    break;
                }
            }
        }
        let reported = group.seal();
        Ok(Box::pin(async move {
            writer.settle(&step, reported.await?).await?;
            queued
        }))
    }

    async fn close(&mut self) -> Result<()> {
        let writer = self.writer.clone();
        offtake_core::blocking(move || {
            writer.producer.abandon();
            Ok(())
        })
        .await
    }
}

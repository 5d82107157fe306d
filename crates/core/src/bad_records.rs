use std::fmt::Display;
use std::sync::Arc;

use crate::{Error, ErrorKind, Monitor, Partition, Record, Result};

/// Decides what becomes of a record that cannot be encoded or that a destination refuses.
#[derive(Clone)]
pub struct BadRecords {
    tolerated: bool,
    monitor: Arc<Monitor>,
}

impl BadRecords {
    pub fn new(tolerated: bool, monitor: Arc<Monitor>) -> Self {
        Self { tolerated, monitor }
    }

    /// `Ok` means that the record is accounted for and offsets may pass it. After `Err` the caller
    /// delivers what came before the record and nothing else. `cause` must not quote the payload.
    pub async fn skip(
        &self,
        partition: &Partition,
        record: &Record,
        cause: impl Display + Send,
    ) -> Result<()> {
        let report = format!("bad record in {partition} at {}: {cause}", record.position);
        if !self.tolerated {
            let way_out = "Nothing is committed past it; correct the config, or set errors.tolerance=all to skip it";
            return Err(Error::new(ErrorKind::BadRecord, format!("{report}. {way_out}")));
        }
        self.monitor.skipped.add(1);
        tracing::warn!(skipped = self.monitor.skipped.get(), "skipped a {report}");
        Ok(())
    }
}

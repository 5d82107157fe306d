//! Whether a connector could resume from the offsets that its cluster has stored.

use offtake_core::{Resumption, SourcePlan, entries};
use serde::Serialize;
use serde_json::json;

use super::cluster::{LiveCluster, StoredOffset};
use super::printable;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Resumable,
    Absent,
    Foreign,
    Unknown,
}

#[derive(Serialize)]
pub struct Offsets {
    pub state: State,
    pub detail: String,
}

impl Offsets {
    pub async fn of(name: &str, source: Option<&dyn SourcePlan>, cluster: &LiveCluster) -> Self {
        let Some(source) = source else {
            return Self::new(State::Unknown, "not checked, for want of the source's settings");
        };
        match cluster.offsets(name).await {
            Ok(stored) => Self::judge(source, stored),
            Err(error) => Self::new(State::Unknown, format!("not checked: {}", error.message)),
        }
    }

    fn judge(source: &dyn SourcePlan, mut stored: Vec<StoredOffset>) -> Self {
        // A cluster that Offtake has run before lists our notes too.
        stored.retain(|entry| !entry.partition.as_ref().is_some_and(entries::holds_notes));
        let mut foreign = Vec::new();
        for entry in &stored {
            if let Some(offset) = &entry.offset
                && let Err(reason) = source.check_stored_offset(entry.partition.as_ref(), offset)
            {
                foreign.push(format!("{}; {reason}", json!(entry)));
            }
        }
        if let Some(example) = foreign.first() {
            let advice = if source.offset_translator().is_some() {
                "Its tasks would fail until `offtake offsets translate` has rewritten them"
            } else {
                "Its tasks would fail until they are cleared"
            };
            let count = format!("{} of {}", foreign.len(), stored.len());
            let detail =
                format!("cannot be resumed; {count} have another shape, as {example}. {advice}");
            Self::new(State::Foreign, detail)
        } else if source.resumption() == Resumption::Redelivery {
            Self::new(State::Resumable, "can be resumed; the service holds the position")
        } else if stored.is_empty() {
            Self::new(State::Absent, "none are stored, so it would begin where its config says")
        } else {
            Self::new(State::Resumable, format!("can be resumed; {} stored", stored.len()))
        }
    }

    fn new(state: State, detail: impl ToString) -> Self {
        Self { state, detail: printable(detail) }
    }
}

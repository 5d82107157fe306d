//! `offtake offsets`.

use std::path::Path;

use offtake_core::OffsetRow;
use serde_json::json;

use crate::exit::{Outcome, print, tell};
use crate::table;

pub async fn run(state_dir: &Path, as_json: bool) -> Outcome {
    if !state_dir.is_dir() {
        tell(format!(
            "no worker has run in {}; name its folder with --state-dir",
            state_dir.display()
        ));
    }
    let mut rows = offtake_runtime::state::read_offsets(state_dir)?.rows()?;
    rows.extend(crate::sql::offsets(state_dir).await?);
    if as_json {
        return Ok(print(json!(rows).to_string())?);
    }
    let cells = |row: OffsetRow| {
        vec![
            row.connector,
            row.task_id.to_string(),
            row.batch_id.to_string(),
            row.key.to_string(),
            json!(row.value).to_string(),
        ]
    };
    Ok(print(table::render(
        &["CONNECTOR", "TASK", "BATCH", "KEY", "VALUE"],
        rows.into_iter().map(cells),
    ))?)
}

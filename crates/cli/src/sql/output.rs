//! Prints a statement's result.

use offtake_core::{Fields, Result};
use offtake_pipelines::Reply;
use serde_json::json;

use crate::exit::{print, tell};

pub fn show(reply: Reply, as_json: bool) -> Result<()> {
    let Reply { columns, rows, affected } = reply;
    if columns.is_empty() {
        if affected > 0 {
            tell(format!("rows affected: {affected}"));
        }
        return Ok(());
    }
    if as_json {
        let object = |row: Vec<_>| {
            columns.iter().cloned().zip(row.into_iter().map(|cell| json!(cell))).collect::<Fields>()
        };
        return rows.into_iter().try_for_each(|row| print(json!(object(row)).to_string()));
    }
    let header: Vec<_> = columns.iter().map(|name| harmless(name)).collect();
    let cells = |row: Vec<Option<String>>| {
        row.iter().map(|cell| harmless(cell.as_deref().unwrap_or("NULL"))).collect()
    };
    print(crate::table::render(
        &header.iter().map(String::as_str).collect::<Vec<_>>(),
        rows.into_iter().map(cells),
    ))
}

/// A payload must not be able to drive the terminal.
fn harmless(text: &str) -> String {
    let shown = |c: char| {
        if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }
    };
    text.chars().map(shown).collect()
}

//! JSON input: any number of values in a payload, each a change or an array of changes.

use crate::EncodeError;
use offtake_core::config::Config;
use serde_json::value::RawValue;

use crate::rows::keys;
use crate::rows::row::{Cells, Emit, Row};

const NOT_A_CHANGE: &str = "expected an object of only `insert` and `delete`; \
    for bare rows, set input.format.update_format=raw";
const UNEXPECTED_ARRAY: &str = "found an array of objects; to read it, set input.format.array=true";

pub struct JsonInput {
    is_array: bool,
    parse_change: fn(&str, &mut Emit) -> Result<(), EncodeError>,
}

impl JsonInput {
    pub fn plan(config: &Config) -> Self {
        Self {
            is_array: config.flag(&keys::INPUT_ARRAY),
            parse_change: match config.choice(&keys::INPUT_UPDATES) {
                "raw" => |json, emit| row(json, false, emit),
                "debezium" => debezium,
                _ => insert_delete,
            },
        }
    }

    pub fn parse(&self, payload: &str, emit: &mut Emit) -> Result<(), EncodeError> {
        for value in serde_json::Deserializer::from_str(payload).into_iter::<&RawValue>() {
            let value = value.map_err(|error| format!("the payload is not JSON ({error})"))?.get();
            if self.is_array {
                let changes: Vec<&RawValue> = serde_json::from_str(value)
                    .map_err(|_| "expected an array, since input.format.array is true")?;
                changes.iter().try_for_each(|change| (self.parse_change)(change.get(), emit))?;
            } else if value.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'))
            {
                return Err(UNEXPECTED_ARRAY.into());
            } else {
                (self.parse_change)(value, emit)?;
            }
        }
        Ok(())
    }
}

fn row(json: &str, is_delete: bool, emit: &mut Emit) -> Result<(), EncodeError> {
    if !json.starts_with(['{', '[']) {
        return Err("a row must be a JSON object, or an array of its fields".into());
    }
    emit(Row { json, is_delete })
}

fn insert_delete(json: &str, emit: &mut Emit) -> Result<(), EncodeError> {
    let change = Cells::of(json).map_err(|_| NOT_A_CHANGE)?;
    if change.get("update").is_some() {
        return Err("a partial `update` cannot be applied; send a `delete` and an `insert`".into());
    }
    if change.0.iter().any(|(name, _)| !["insert", "delete", "update"].contains(&&**name)) {
        return Err(NOT_A_CHANGE.into());
    }
    replace(change.get("delete"), change.get("insert"), emit).ok_or(NOT_A_CHANGE)?
}

fn debezium(json: &str, emit: &mut Emit) -> Result<(), EncodeError> {
    let outer = Cells::of(json)?;
    // Debezium leaves the wrapper out when its converter has schemas off.
    let event = outer.get("payload").map_or(Ok(outer), |payload| Cells::of(payload.get()))?;
    replace(event.get("before"), event.get("after"), emit)
        .ok_or("expected a Debezium event with `before` or `after`")?
}

/// `None` if there is neither row.
fn replace(
    old: Option<&RawValue>,
    new: Option<&RawValue>,
    emit: &mut Emit,
) -> Option<Result<(), EncodeError>> {
    old.or(new)?;
    let mut put = |json: Option<&RawValue>, is_delete| {
        json.map_or(Ok(()), |json| row(json.get(), is_delete, emit))
    };
    Some(put(old, true).and_then(|()| put(new, false)))
}

//! The time at which a source is told to start, in the forms that people write it.

use std::ops::Range;

use chrono::NaiveDate;

use crate::{Type, Unit, time};

pub const FORMS: &str =
    "a date or a time such as 2026-01-31 or 2026-01-31T09:30:00Z, or epoch seconds or milliseconds";

/// As seconds these are the years 2001 to 2286, and as milliseconds some months of 1970.
pub const SECONDS: Range<u64> = 1_000_000_000..10_000_000_000;
/// In the year 3084. A larger number is in some finer unit.
const END: u64 = 1 << 45;

/// Epoch milliseconds. A date is its midnight, and what has no zone is in UTC.
pub fn parse(text: &str) -> Option<u64> {
    let millis = match (compact_date(text), text.parse::<f64>()) {
        (Some(millis), _) => millis,
        (None, Ok(number)) if SECONDS.contains(&(number as u64)) => {
            (number * 1000.0).round() as i64
        }
        (None, Ok(number)) if number >= 0.0 => number as i64,
        (None, Ok(_)) => return None,
        (None, Err(_)) => {
            let nanos = time::parse(text, &Type::Timestamp(Unit::Nanos)).ok()?;
            nanos.div_euclid(Unit::Millis.nanos()).try_into().ok()?
        }
    };
    millis.try_into().ok().filter(|millis| *millis < END)
}

/// For a number of seconds or of milliseconds since the epoch.
pub fn to_millis(time: u64) -> u64 {
    if SECONDS.contains(&time) { time * 1000 } else { time }
}

/// Such as `20260131`.
fn compact_date(text: &str) -> Option<i64> {
    let text = Some(text).filter(|text| text.len() == 8 && text.starts_with("20"))?;
    let day = NaiveDate::parse_from_str(text, "%Y%m%d").ok()?;
    Some(day.and_hms_opt(0, 0, 0)?.and_utc().timestamp_millis())
}

//! String functions. Positions count characters, from 1.

use base64::prelude::*;
use sha2::Digest;

use super::check_size;
use super::function::{Function, MANY, Outcome, lazy, strict};
use crate::Value;

/// Keeps a payload from choosing how much memory a result takes.
const LONGEST: usize = 16 << 20;
/// A pattern that almost matches everywhere would cost its length times the text's.
const LIKE_STEPS: usize = 1_000_000;
const LIKE_STEPS_PER_BYTE: usize = 16;

pub const FUNCTIONS: &[Function] = &[
    strict("CONCAT", 1, MANY, |v| join(v, "")),
    lazy("CONCAT_WS", 2, MANY, |count, get| {
        let (separator, mut parts) = (get(0)?, (1..count).map(get).collect::<Result<Vec<_>, _>>()?);
        parts.retain(|part| !part.is_null());
        if separator.is_null() { Ok(Value::Null) } else { join(&parts, &separator.text()?) }
    }),
    strict("UPPER UCASE", 1, 1, |v| Ok(v[0].text()?.to_uppercase().into())),
    strict("LOWER LCASE", 1, 1, |v| Ok(v[0].text()?.to_lowercase().into())),
    strict("TRIM", 1, 1, |v| Ok(v[0].text()?.trim_matches(' ').into())),
    strict("LTRIM", 1, 1, |v| Ok(v[0].text()?.trim_start_matches(' ').into())),
    strict("RTRIM", 1, 1, |v| Ok(v[0].text()?.trim_end_matches(' ').into())),
    strict("LENGTH OCTET_LENGTH", 1, 1, |v| Ok(Value::Int(v[0].bytes().len() as i64))),
    strict("CHAR_LENGTH CHARACTER_LENGTH", 1, 1, |v| Ok(length(&v[0].text()?).into())),
    strict("SUBSTRING SUBSTR MID", 2, 3, |v| {
        let (text, from) = (v[0].text()?, v[1].rounded()?);
        let start = if from > 0 { from - 1 } else { length(&text) + from };
        let count = v.get(2).map_or(Ok(i64::MAX), Value::rounded)?;
        Ok(slice(&text, start, if start < 0 { 0 } else { count }))
    }),
    strict("LEFT", 2, 2, |v| Ok(slice(&v[0].text()?, 0, v[1].rounded()?))),
    strict("RIGHT", 2, 2, |v| {
        let (text, count) = (v[0].text()?, v[1].rounded()?);
        Ok(slice(&text, length(&text).saturating_sub(count), count))
    }),
    strict("REPLACE", 3, 3, |v| {
        let (text, old, new) = (v[0].text()?, v[1].text()?, v[2].text()?);
        if old.is_empty() {
            return Ok(v[0].clone());
        }
        within_limit(text.matches(&*old).count().saturating_mul(new.len()))?;
        Ok(text.replace(&*old, &new).into())
    }),
    strict("SUBSTRING_INDEX", 3, 3, |v| {
        let (text, separator, count) = (v[0].text()?, v[1].text()?, v[2].rounded()?);
        let parts: Vec<_> = text.split(&*separator).collect();
        let kept = parts.len().min(count.unsigned_abs() as usize);
        let start = if count < 0 { parts.len() - kept } else { 0 };
        Ok(parts[start..start + kept].join(&separator).into())
    }),
    strict("LOCATE", 2, 2, |v| locate(&v[0], &v[1])),
    strict("INSTR", 2, 2, |v| locate(&v[1], &v[0])),
    strict("LPAD", 3, 3, |v| pad(v, |text, filler| filler + text)),
    strict("RPAD", 3, 3, |v| pad(v, |text, filler| text.to_owned() + &filler)),
    strict("LIKE", 2, 2, |v| Ok(Value::Bool(like(&v[0].text()?, &v[1].text()?)?))),
    strict("HEX", 1, 1, |v| match &v[0] {
        Value::Int(number) => Ok(format!("{number:X}").into()),
        other => Ok(hex::encode_upper(other.bytes()).into()),
    }),
    strict("MD5", 1, 1, |v| Ok(digest::<md5::Md5>(&v[0]))),
    strict("SHA1 SHA", 1, 1, |v| Ok(digest::<sha1::Sha1>(&v[0]))),
    strict("SHA2", 2, 2, |v| match v[1].rounded()? {
        224 => Ok(digest::<sha2::Sha224>(&v[0])),
        0 | 256 => Ok(digest::<sha2::Sha256>(&v[0])),
        384 => Ok(digest::<sha2::Sha384>(&v[0])),
        512 => Ok(digest::<sha2::Sha512>(&v[0])),
        _ => Err("the length must be 224, 256, 384 or 512".into()),
    }),
    strict("TO_BASE64", 1, 1, |v| Ok(BASE64_STANDARD.encode(v[0].bytes()).into())),
    strict("FROM_BASE64", 1, 1, |v| {
        let mut text = v[0].bytes().into_owned();
        text.retain(|byte| !byte.is_ascii_whitespace());
        Ok(BASE64_STANDARD.decode(text).map_or(Value::Null, Value::from_bytes))
    }),
];

pub fn within_limit(size: usize) -> Result<(), &'static str> {
    if size <= LONGEST { Ok(()) } else { Err("the result is too long; the limit is 16 MiB") }
}

fn digest<D: Digest>(value: &Value) -> Value {
    hex::encode(D::digest(value.bytes())).into()
}

fn join(values: &[Value], separator: &str) -> Outcome {
    check_size(separator.len().saturating_mul(values.len()))?;
    Ok(values.iter().map(Value::text).collect::<Result<Vec<_>, _>>()?.join(separator).into())
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn slice(text: &str, skip: i64, take: i64) -> Value {
    Value::Text(text.chars().skip(skip.max(0) as usize).take(take.max(0) as usize).collect())
}

fn locate(sought: &Value, within: &Value) -> Outcome {
    let text = within.text()?;
    Ok(text.find(&*sought.text()?).map_or(0, |start| length(&text[..start]) + 1).into())
}

fn pad(values: &[Value], combine: fn(&str, String) -> String) -> Outcome {
    let (text, width, filler) = (values[0].text()?, values[1].rounded()?, values[2].text()?);
    let missing = width.saturating_sub(length(&text)).max(0) as usize;
    within_limit(missing)?;
    if missing == 0 || filler.is_empty() {
        return Ok(slice(&text, 0, width));
    }
    let filler_length = length(&filler) as usize;
    let mut padding = filler.repeat(missing / filler_length);
    padding.extend(filler.chars().take(missing % filler_length));
    Ok(combine(&text, padding).into())
}

fn like(text: &str, pattern: &str) -> Result<bool, &'static str> {
    let steps = LIKE_STEPS + LIKE_STEPS_PER_BYTE * (text.len() + pattern.len());
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    // Where to try again, one character further on, after the last `%`.
    let mut fallback = None;
    for _ in 0..steps {
        let matches = match pattern.next() {
            Some('%') => {
                fallback = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') => text.next() == pattern.next().or(Some('\\')),
            Some(wanted) => text.next() == Some(wanted),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
        };
        if !matches {
            let Some((skipped, after)) = &mut fallback else {
                return Ok(false);
            };
            if skipped.next().is_none() {
                return Ok(false);
            }
            (text, pattern) = (skipped.clone(), after.clone());
        }
    }
    Err(
        "the pattern is too costly to match, with over 16 steps for each byte; use LOCATE or REGEXP",
    )
}

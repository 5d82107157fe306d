//! The little CBOR that the Java SDK's Kinesis calls need.

use serde_json::Value;

const UNSIGNED: u8 = 0;
pub const BYTES: u8 = 2;
const TEXT: u8 = 3;
pub const ARRAY: u8 = 4;
pub const MAP: u8 = 5;

pub fn head(kind: u8, number: u64, out: &mut Vec<u8>) {
    let (marker, width) = match number {
        0..24 => (number as u8, 0),
        24..0x100 => (24, 1),
        0x100..0x1_0000 => (25, 2),
        0x1_0000..0x1_0000_0000 => (26, 4),
        _ => (27, 8),
    };
    out.push(kind << 5 | marker);
    out.extend_from_slice(&number.to_be_bytes()[8 - width..]);
}

pub fn unsigned(number: u64, out: &mut Vec<u8>) {
    head(UNSIGNED, number, out);
}

/// One string, given in parts.
pub fn text(parts: &[&str], out: &mut Vec<u8>) {
    head(TEXT, parts.iter().map(|part| part.len() as u64).sum(), out);
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

/// Any scalar but a string must be a whole number.
pub fn value(json: &Value, out: &mut Vec<u8>) {
    match json {
        Value::String(string) => text(&[string], out),
        Value::Array(items) => {
            head(ARRAY, items.len() as u64, out);
            items.iter().for_each(|item| value(item, out));
        }
        Value::Object(members) => {
            head(MAP, members.len() as u64, out);
            for (name, member) in members {
                text(&[name], out);
                value(member, out);
            }
        }
        number => unsigned(number.as_u64().unwrap_or_default(), out),
    }
}

/// The string member `name` of a request, if it is under 256 bytes.
pub fn member(request: &[u8], name: &str) -> Option<String> {
    let mut label = Vec::new();
    text(&[name], &mut label);
    let at = request.windows(label.len()).position(|window| window == label)?;
    let (length, rest) = match &request[at + label.len()..] {
        [0x78, length, rest @ ..] => (*length, rest),
        [marker @ 0x60..0x78, rest @ ..] => (marker - 0x60, rest),
        _ => return None,
    };
    String::from_utf8(rest.get(..length.into())?.to_vec()).ok()
}

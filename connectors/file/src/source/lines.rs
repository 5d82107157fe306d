//! Divides bytes into lines, and decodes them, as Kafka's connector does.

use std::ops::Range;

use bytes::Bytes;
use memchr::{memchr2, memrchr2};

/// Without a limit, a file that is not text could take all the memory.
pub const MAX_LINE_MEBIBYTES: usize = 64;
pub const MAX_LINE_BYTES: usize = MAX_LINE_MEBIBYTES << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Line {
    pub text: Range<usize>,
    /// Where the next line begins.
    pub end: usize,
}

/// The whole lines from `start` on. A line ends at LF, CRLF or a lone CR. A CR at the very end
/// does not count yet, since an LF may follow.
pub fn split(bytes: &[u8], mut start: usize) -> impl Iterator<Item = Line> {
    std::iter::from_fn(move || {
        let at = start + memchr2(b'\n', b'\r', &bytes[start..])?;
        let end = match bytes[at..] {
            [b'\r'] => return None,
            [b'\r', b'\n', ..] => at + 2,
            _ => at + 1,
        };
        Some(Line { text: std::mem::replace(&mut start, end)..at, end })
    })
}

/// The end of the last line that `split` would give.
pub fn end_of_last(bytes: &[u8]) -> Option<usize> {
    memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map(|at| at + 1)
}

/// Makes payloads of lines.
pub struct Payloads {
    /// Converters get the string that Java makes of a line. Other outputs get its bytes.
    is_text: bool,
    has_warned: bool,
}

impl Payloads {
    pub fn new(is_text: bool) -> Self {
        Self { is_text, has_warned: false }
    }

    pub fn of(&mut self, line: Bytes, is_first: bool) -> Bytes {
        if !self.is_text {
            let is_marked = is_first && line.starts_with(BYTE_ORDER_MARK);
            return if is_marked { line.slice(BYTE_ORDER_MARK.len()..) } else { line };
        }
        if str::from_utf8(&line).is_ok() {
            return line;
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a line is not UTF-8. As in Kafka's connector, such bytes become U+FFFD from here on; \
                 to keep them, use output.value.field with output.payload=bytes"
            );
        }
        decode_as_java(&line).into()
    }
}

/// As `from_utf8_lossy`, except that Java replaces an encoded surrogate once, not byte by byte.
fn decode_as_java(mut bytes: &[u8]) -> String {
    let mut text = String::new();
    while let Some(chunk) = bytes.utf8_chunks().next() {
        text.push_str(chunk.valid());
        bytes = &bytes[chunk.valid().len()..];
        let invalid = match bytes {
            [] => break,
            [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] => 3,
            [0xed, 0xa0..=0xbf, ..] => 2,
            _ => chunk.invalid().len(),
        };
        text.push(char::REPLACEMENT_CHARACTER);
        bytes = &bytes[invalid..];
    }
    text
}

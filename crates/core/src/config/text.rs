//! Reads small text files as people save them.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// The most that a config, or a file that it names, may hold.
pub const MAX_BYTES: usize = 1 << 20;

/// Errors do not repeat the path.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > MAX_BYTES {
        return Err("is larger than the limit of 1 MiB; is this the right file?".into());
    }
    Ok(bytes)
}

pub fn read(path: &Path) -> Result<String, String> {
    decode(&read_bytes(path)?)
}

/// Takes UTF-8 or UTF-16, with or without a byte order mark, and else Latin-1, as Java reads
/// `.properties`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = match (Encoding::for_bom(bytes), bytes) {
        (Some(found), _) => found,
        (None, [1..=255, 0, ..]) => (UTF_16LE, 0),
        (None, [0, 1..=255, ..]) => (UTF_16BE, 0),
        (None, _) if std::str::from_utf8(bytes).is_ok() => (encoding_rs::UTF_8, 0),
        (None, _) => (encoding_rs::WINDOWS_1252, 0),
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    // Some DOS tools end a file with Ctrl-Z.
    let text = text.as_deref().map(|text| text.trim_end_matches('\x1a'));
    text.filter(|text| !text.contains('\0'))
        // Some old Mac programs end lines with a carriage return alone.
        .map(|text| if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
        .ok_or_else(|| "is not text; save it as UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let text = "name=café";
        let wide =
            |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        let marked = format!("\u{feff}{text}");
        let files: [Vec<u8>; 6] = [
            marked.clone().into(),
            wide(&marked, u16::to_le_bytes),
            wide(&marked, u16::to_be_bytes),
            wide(text, u16::to_le_bytes),
            wide(text, u16::to_be_bytes),
            b"name=caf\xe9".into(),
        ];
        for file in files {
            assert_eq!(decode(&file).as_deref(), Ok(text));
        }
        assert_eq!(decode(b"-- note\rSELECT 1").as_deref(), Ok("-- note\nSELECT 1"));
    }
}

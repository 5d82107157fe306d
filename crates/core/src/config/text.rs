//! Reads small files: configs as people save them, and secrets exactly as they are.

use std::io::Read;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};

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

/// A config file or a script.
pub fn read(path: &Path) -> Result<String, String> {
    decode(&read_bytes(path)?)
}

/// A file whose whole content is one secret, of which no byte may change.
pub fn read_secret(path: &Path) -> Result<String, String> {
    String::from_utf8(read_bytes(path)?).map_err(|_| "is not UTF-8 text".into())
}

/// As `decode_unicode`, and else Latin-1, which is how Java reads `.properties`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = decode_unicode(bytes).unwrap_or_else(|_| WINDOWS_1252.decode(bytes).0.into_owned());
    if text.contains('\0') {
        return Err("is not text; save it as UTF-8".into());
    }
    Ok(text)
}

/// UTF-8, or the encoding that a byte order mark names.
pub fn decode_unicode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        return Err("is not UTF-8 text".into());
    }
    Ok(text.into_owned())
}

/// The blocks of a PEM file are ASCII, and whatever stands around them does not matter.
pub fn decode_pem(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_promised_encoding_gives_the_same_text() {
        let (text, marked) = ("name=café", "\u{feff}name=café");
        let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        let files: [Vec<u8>; 5] = [
            text.into(),
            marked.into(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
            b"name=caf\xe9".into(),
        ];
        for file in files {
            assert_eq!(decode(&file).as_deref(), Ok(text));
        }
    }
}

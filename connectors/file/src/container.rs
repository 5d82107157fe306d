//! Avro's object container file, written a block at a time so that it can be continued.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use offtake_core::Messages;
use offtake_core::avro::{read_long, write_bytes, write_long};

pub const MAGIC: &[u8] = b"Obj\x01";

pub struct Container {
    header: Vec<u8>,
    sync_marker: [u8; 16],
}

impl Container {
    pub fn begin(file: &mut File, schema: &str) -> io::Result<Self> {
        let container =
            Self { header: header(schema), sync_marker: fastrand::u128(..).to_le_bytes() };
        file.write_all(&container.beginning())?;
        Ok(container)
    }

    fn beginning(&self) -> Vec<u8> {
        [&self.header, &self.sync_marker[..]].concat()
    }

    /// Makes sure that blocks may be added to `file`, which a rotation may have emptied or replaced.
    pub fn continue_in(&self, file: &mut File) -> io::Result<()> {
        let beginning = self.beginning();
        if file.metadata()?.len() == 0 {
            return file.write_all(&beginning);
        }
        let mut found = vec![0; beginning.len()];
        if file.read_exact_at(&mut found, 0).is_err() || found != beginning {
            return Err(io::Error::other("another file has taken its place; move that away"));
        }
        Ok(())
    }

    /// Continues a file that we began with the same schema, less any unfinished block at its end.
    pub fn resume(file: &mut File, schema: &str) -> io::Result<Self> {
        let header = header(schema);
        let mut reader = BufReader::new(&*file);
        let mut found = Vec::new();
        reader.by_ref().take(header.len() as u64 + 16).read_to_end(&mut found)?;
        let (found, marker) = found.split_at(found.len().min(header.len()));
        if !header.starts_with(found) {
            return Err(io::Error::other(
                "it is not an Avro file of this connector's schema; move it away or choose another path",
            ));
        }
        let Ok(sync_marker) = marker.try_into() else {
            file.set_len(0)?;
            return Self::begin(file, schema);
        };
        let container = Self { header, sync_marker };
        let mut end = reader.stream_position()?;
        while container.skip_block(&mut reader).is_ok() {
            end = reader.stream_position()?;
        }
        // An unfinished block has no marker. One further on means damage, not a crash.
        reader.seek(io::SeekFrom::Start(end))?;
        if container.finds_marker(reader)? {
            return Err(io::Error::other(format!(
                "it is damaged after byte {end}; move it away or choose another path"
            )));
        }
        file.set_len(end)?;
        Ok(container)
    }

    pub fn write_block(&self, messages: &Messages, out: &mut Vec<u8>) {
        if messages.list.is_empty() {
            return;
        }
        write_long(messages.values().count() as i64, out);
        write_long(messages.values().map(<[u8]>::len).sum::<usize>() as i64, out);
        messages.values().for_each(|datum| out.extend_from_slice(datum));
        out.extend_from_slice(&self.sync_marker);
    }

    fn skip_block(&self, reader: &mut BufReader<&File>) -> io::Result<()> {
        let _count = read_long(reader)?;
        let size = read_long(reader)?;
        reader.seek_relative(size.max(0))?;
        let mut marker = [0; 16];
        reader.read_exact(&mut marker)?;
        (marker == self.sync_marker).then_some(()).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn finds_marker(&self, reader: BufReader<&File>) -> io::Result<bool> {
        let mut window = 0u128;
        for byte in reader.bytes() {
            window = window << 8 | u128::from(byte?);
            if window.to_be_bytes() == self.sync_marker {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Everything before the first sync marker.
fn header(schema: &str) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    write_long(2, &mut header);
    for text in ["avro.codec", "null", "avro.schema", schema] {
        write_bytes(text.as_bytes(), &mut header);
    }
    write_long(0, &mut header);
    header
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use apache_avro::types::Value;
    use offtake_core::Message;

    use super::*;

    const SCHEMA: &str = "\"long\"";

    fn append(path: &Path, schema: &str, number: u8) -> io::Result<()> {
        let mut file = File::options().read(true).append(true).open(path)?;
        let container = Container::resume(&mut file, schema)?;
        let list = vec![Message { value: Some(0..1), ..Message::default() }];
        let mut block = Vec::new();
        container.write_block(&Messages { bytes: vec![number * 2], list }, &mut block);
        file.write_all(&block)
    }

    fn two_blocks() -> (tempfile::TempPath, Vec<u8>) {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        (1..=2).for_each(|number| append(&path, SCHEMA, number).unwrap());
        let bytes = std::fs::read(&path).unwrap();
        (path, bytes)
    }

    #[test]
    fn a_file_cut_anywhere_is_continued_after_its_last_whole_block() {
        let (path, whole) = two_blocks();
        let block_size = 19;
        for cut in 0..whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            append(&path, SCHEMA, 9).unwrap();
            let reader = apache_avro::Reader::new(File::open(&path).unwrap()).unwrap();
            let kept: &[i64] = if cut >= whole.len() - block_size { &[1, 9] } else { &[9] };
            assert!(
                reader.map(Result::unwrap).eq(kept.iter().copied().map(Value::Long)),
                "cut at {cut}"
            );
        }
    }

    #[test]
    fn damage_or_another_schema_is_refused_and_the_file_left_alone() {
        let (path, mut bytes) = two_blocks();
        assert!(append(&path, "\"int\"", 3).unwrap_err().to_string().contains("schema"));
        let first_marker = bytes.len() - 25;
        bytes[first_marker] ^= 1;
        std::fs::write(&path, &bytes).unwrap();
        assert!(append(&path, SCHEMA, 3).unwrap_err().to_string().contains("damaged"));
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
}

//! A letter as Kafka messages. Its payload is cut into pieces, since being too large for Kafka is
//! one of the ways to become a dead letter.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use bytes::Bytes;
use offtake_core::{Error, Message, MessageReader, Messages, Result, StoredMessage};

use super::Letter;
use super::reader::Visit;

/// The letter without its payload, on the first piece.
const LETTER: &str = "offtake.letter";
/// `<letter id>/<number>/<count>`, counting from 1. It is the key too, so compaction removes none.
const PIECE: &str = "offtake.piece";
/// As on Connect's own dead letters, for the tools that show those.
const CONNECTOR: &str = "__connect.errors.connector.name";
const REASON: &str = "__connect.errors.exception.message";

pub fn write(letter: &Letter, piece_size: usize, out: &mut Messages) {
    let mut bare = letter.clone();
    let payload = std::mem::take(&mut bare.payload);
    let count = payload.len().div_ceil(piece_size).max(1);
    let mut pieces = payload.chunks(piece_size);
    for number in 1..=count {
        let label = format!("{}/{number}/{count}", letter.id).into_bytes();
        let mut headers = vec![(PIECE, label.clone())];
        if number == 1 {
            headers.push((LETTER, bare.to_json()));
            headers.push((CONNECTOR, letter.connector.clone().into()));
            headers.push((REASON, letter.reason.clone().into()));
        }
        let message = Message {
            key: Some(out.append(&label)),
            value: Some(out.append(pieces.next().unwrap_or_default())),
            // One partition gives all letters one order, so a replay's progress is a single mark.
            partition: Some(0),
            headers: Some(headers.into_iter().map(|(name, v)| (name.into(), Some(v))).collect()),
            ..Message::default()
        };
        out.list.push(message);
    }
}

/// Shows `visit` the letters whose first piece is at one of `offsets`, each as its last piece comes.
pub fn read(
    reader: &mut dyn MessageReader,
    topic: &str,
    offsets: Range<u64>,
    visit: &mut Visit,
) -> Result<()> {
    let mut assembler = Assembler::default();
    reader.read_from(offsets.start as i64, &mut |message| {
        let offset = message.offset as u64;
        let finished = assembler.add(&message, offset < offsets.end).map_err(|fault| {
            Error::fatal(format!("the letter at offset {offset} of {topic} {fault}"))
        })?;
        if let Some((first, letter)) = finished
            && visit(first, letter)?.is_break()
        {
            return Ok(Break(()));
        }
        let is_done = offset + 1 >= offsets.end && assembler.unfinished.is_empty();
        Ok(if is_done { Break(()) } else { Continue(()) })
    })
}

/// Puts letters together again. One that lacks a piece was not finished, and let no offset pass.
#[derive(Default)]
struct Assembler {
    unfinished: HashMap<String, Unfinished>,
}

struct Unfinished {
    /// That of its first piece.
    offset: u64,
    letter: Letter,
    /// Parts of the payload, by number.
    pieces: BTreeMap<usize, Vec<u8>>,
}

impl Assembler {
    /// Takes the topic's messages in order. It passes over those of other writers, and the rest of
    /// a letter whose first piece it has not taken.
    fn add(
        &mut self,
        message: &StoredMessage,
        may_begin: bool,
    ) -> Result<Option<(u64, Letter)>, String> {
        let header = |wanted| {
            message.headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
        };
        let Some(label) = header(PIECE) else {
            return Ok(None);
        };
        let (id, number, count) = read_label(label).ok_or("is damaged")?;
        if let Some(json) = header(LETTER).filter(|_| may_begin) {
            let (offset, letter) = (message.offset as u64, Letter::parse(json)?);
            let begun = Unfinished { offset, letter, pieces: BTreeMap::new() };
            self.unfinished.entry(id.to_owned()).or_insert(begun);
        }
        let Some(Unfinished { pieces, .. }) = self.unfinished.get_mut(id) else {
            return Ok(None);
        };
        pieces.insert(number, message.value.to_vec());
        if pieces.len() < count {
            return Ok(None);
        }
        Ok(self.unfinished.remove(id).map(|Unfinished { offset, mut letter, pieces }| {
            letter.payload = Bytes::from(pieces.into_values().collect::<Vec<_>>().concat());
            (offset, letter)
        }))
    }
}

fn read_label(label: &[u8]) -> Option<(&str, usize, usize)> {
    let mut fields = str::from_utf8(label).ok()?.split('/');
    Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

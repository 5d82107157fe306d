//! A letter as Kafka messages. Its payload is cut into pieces, since being too large for Kafka is
//! one of the ways to become a dead letter.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use offtake_core::{DestinationPlan, Error, Message, Messages, Result, StoredMessage};

use super::Letter;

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

/// Blocks until it has read the topic to its end.
pub fn read(destination: &dyn DestinationPlan, topic: &str) -> Result<Vec<Letter>> {
    let mut assembler = Assembler::default();
    destination.read_back(&mut |message| {
        assembler.add(&message).map_err(|fault| {
            Error::fatal(format!("the letter at offset {} of {topic} {fault}", message.offset))
        })
    })?;
    Ok(assembler.letters)
}

/// Puts letters together again. One that lacks a piece was not finished, and let no offset pass.
#[derive(Default)]
struct Assembler {
    unfinished: HashMap<String, (Option<Letter>, Pieces)>,
    letters: Vec<Letter>,
}

/// Parts of a payload, by number.
type Pieces = BTreeMap<usize, Vec<u8>>;

impl Assembler {
    /// Takes the topic's messages in order. Those of other writers are passed over.
    fn add(&mut self, message: &StoredMessage) -> Result<(), String> {
        let header = |wanted| {
            message.headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
        };
        let Some(label) = header(PIECE) else {
            return Ok(());
        };
        let (id, number, count) = read_label(label).ok_or("is damaged")?;
        let (letter, pieces) = self.unfinished.entry(id.to_owned()).or_default();
        if let Some(json) = header(LETTER) {
            *letter = Some(Letter::parse(json)?);
        }
        pieces.insert(number, message.value.to_vec());
        if pieces.len() == count
            && let Some((Some(mut letter), pieces)) = self.unfinished.remove(id)
        {
            letter.payload = Bytes::from(pieces.into_values().collect::<Vec<_>>().concat());
            self.letters.push(letter);
        }
        Ok(())
    }
}

fn read_label(label: &[u8]) -> Option<(&str, usize, usize)> {
    let mut fields = str::from_utf8(label).ok()?.split('/');
    Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

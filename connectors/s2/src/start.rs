//! Where a connector without a checkpoint begins.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Beginning,
    Tail,
    SeqNum(u64),
    Timestamp(u64),
    TailOffset(u64),
}

impl Start {
    pub const FORMS: &str = "Beginning, Tail, SeqNum:42, Timestamp:1773900000000 or TailOffset:100";

    /// Takes `SeqNum:42` and Feldera's `{"SeqNum": 42}` alike.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, number) = match serde_json::from_str::<BTreeMap<String, u64>>(text) {
            Ok(mut members) => {
                let (name, number) = members.pop_first().filter(|_| members.is_empty())?;
                (name, Some(number))
            }
            Err(_) => match text.split_once([':', '=']) {
                Some((name, number)) => (name.to_owned(), Some(number.trim().parse().ok()?)),
                None => (text.to_owned(), None),
            },
        };
        match (name.to_lowercase().replace(['_', ' '], "").as_str(), number) {
            ("beginning", None) => Some(Self::Beginning),
            ("tail", None) => Some(Self::Tail),
            ("seqnum", Some(number)) => Some(Self::SeqNum(number)),
            ("timestamp", Some(millis)) => Some(Self::Timestamp(millis)),
            ("tailoffset", Some(count)) => Some(Self::TailOffset(count)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_read_and_near_misses_refused() {
        for text in ["SeqNum:42", "seq_num = 42", r#"{"SeqNum": 42}"#] {
            assert_eq!(Start::parse(text), Some(Start::SeqNum(42)));
        }
        for text in ["SeqNum", "Tail:3", "SeqNum:-1", r#"{"SeqNum":1,"Timestamp":2}"#, "{}", "42"] {
            assert_eq!(Start::parse(text), None, "{text}");
        }
    }
}

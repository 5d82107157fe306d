//! Divides text into statements, as it arrives.

use sqlparser::tokenizer::Location;

use crate::Dialect;
use crate::cursor::{Cursor, START, advance};

const PIPELINE_OPENINGS: [&str; 20] = [
    "CREATE AGGREGATOR PIPELINE",
    "CREATE OR REPLACE AGGREGATOR PIPELINE",
    "SHOW BAD RECORD",
    "SHOW DEAD LETTERS",
    "REPLAY DEAD LETTERS",
    "CREATE PIPELINE",
    "CREATE INFERRED PIPELINE",
    "CREATE OR REPLACE PIPELINE",
    "CREATE OR REPLACE INFERRED PIPELINE",
    "INFER PIPELINE",
    "START PIPELINE",
    "START ALL PIPELINES",
    "START FAILED PIPELINES",
    "STOP PIPELINE",
    "STOP ALL PIPELINES",
    "TEST PIPELINE",
    "DROP PIPELINE",
    "SHOW PIPELINES",
    "SHOW CREATE PIPELINE",
    "ALTER PIPELINE",
];

pub(crate) fn is_about_pipelines(cursor: &Cursor) -> bool {
    PIPELINE_OPENINGS.iter().any(|opening| cursor.is(opening))
}

/// One statement's text, without its semicolon, and its place in the script.
pub struct Piece {
    pub text: String,
    pub(crate) origin: Location,
    pub(crate) database: Dialect,
}

impl Piece {
    pub(crate) fn cursor(&self) -> Cursor<'_> {
        tokenize(&self.text, self.origin, self.database)
    }

    /// The line of its first word.
    pub fn line(&self) -> u64 {
        self.cursor().location().line
    }
}

fn tokenize(text: &str, origin: Location, database: Dialect) -> Cursor<'_> {
    let cursor = Cursor::new(text, origin, database);
    if !is_about_pipelines(&cursor) {
        return cursor;
    }
    // The comments before it are in the database's dialect.
    Cursor::new(cursor.rest(0), cursor.location(), Dialect::MySql)
}

pub struct Script {
    text: String,
    /// Where the next statement starts.
    offset: usize,
    origin: Location,
    database: Dialect,
    /// Whether a semicolon has arrived since the last search for one failed.
    may_have_ended: bool,
}

impl Script {
    pub fn new(database: Dialect) -> Self {
        Self { text: String::new(), offset: 0, origin: START, database, may_have_ended: false }
    }

    pub fn push(&mut self, text: &str) {
        self.text.drain(..std::mem::take(&mut self.offset));
        self.text.push_str(text);
        self.may_have_ended |= text.contains(';');
    }

    /// Whether only spaces and comments are left.
    pub fn is_blank(&self) -> bool {
        let rest = self.text[self.offset..].trim_start();
        let may_be_blank = rest.is_empty() || rest.starts_with(['-', '/', '#']);
        may_be_blank && is_blank(&Cursor::new(rest, START, self.database))
    }

    /// The next statement that a semicolon ends.
    pub fn next_ended(&mut self) -> Option<Piece> {
        while self.may_have_ended {
            let Some(end) = first_end(&self.text[self.offset..], self.database) else {
                break;
            };
            let piece = self.take(end);
            self.take(1);
            if !is_blank(&piece.cursor()) {
                return Some(piece);
            }
        }
        self.may_have_ended = false;
        None
    }

    /// As `next_ended`, once no more text will come: the last statement needs no semicolon.
    pub fn next_or_rest(&mut self) -> Option<Piece> {
        self.next_ended()
            .or_else(|| (!self.is_blank()).then(|| self.take(self.text.len() - self.offset)))
    }

    fn take(&mut self, length: usize) -> Piece {
        let text = self.text[self.offset..][..length].to_owned();
        let piece = Piece { text, origin: self.origin, database: self.database };
        self.offset += length;
        self.origin = advance(self.origin, &piece.text);
        piece
    }
}

fn is_blank(cursor: &Cursor) -> bool {
    cursor.end() == 0 && cursor.flaw.is_none()
}

/// Where the first semicolon stands that is outside any string, comment or trigger's body. It looks
/// twice as far each time, since statements differ in dialect and cannot be tokenized in one go.
fn first_end(text: &str, database: Dialect) -> Option<usize> {
    let mut reach = 0;
    while reach < text.len() {
        let beyond = text.as_bytes()[reach..].iter().position(|byte| *byte == b';');
        let window = &text[..beyond.map_or(text.len(), |distance| reach + distance + 1)];
        let cursor = tokenize(window, START, database);
        let is_trigger = cursor.is("CREATE TRIGGER") || cursor.is("CREATE TEMP TRIGGER");
        let mut is_in_body = false;
        for index in 0..cursor.end() {
            is_in_body |= is_trigger && cursor.is_at(index, "BEGIN");
            if cursor.is_at(index, ";") && (!is_in_body || cursor.is_at(index - 2, "; END")) {
                return Some(window.len() - cursor.rest(index).len());
            }
        }
        reach = if window.len() < text.len() {
            (2 * window.len()).min(text.len() - 1)
        } else {
            text.len()
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_strings_comments_and_triggers_end_nothing() {
        let statements = [
            r"SELECT 'a;\' -- b;c
            , 1",
            r"ALTER PIPELINE p SET CONFIG ::k = 'it\'s; so'",
            "CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; DELETE FROM c; END",
            "/* ; */ SELECT $$;$$",
        ];
        let mut script = Script::new(Dialect::Sqlite);
        script.push(&statements.join(";;\n"));
        let pieces: Vec<_> = std::iter::from_fn(|| script.next_or_rest()).collect();
        assert_eq!(pieces.iter().map(|piece| piece.text.trim()).collect::<Vec<_>>(), statements);
        assert_eq!(pieces.iter().map(Piece::line).collect::<Vec<_>>(), [1, 3, 4, 5]);
    }

    fn divided(text: &str, database: Dialect) -> Vec<String> {
        let mut script = Script::new(database);
        script.push(text);
        std::iter::from_fn(|| script.next_or_rest()).map(|piece| piece.text).collect()
    }

    #[test]
    fn copy_ends_at_its_semicolon() {
        let copy = "COPY t FROM STDIN WITH (DELIMITER ';')";
        let pieces = divided(&format!("{copy};{}", "\n1;".repeat(30)), Dialect::Postgres);
        assert_eq!((&*pieces[0], pieces.len()), (copy, 31));
    }

    #[test]
    fn a_versioned_comment_ends_nothing_and_is_a_statement_only_for_mysql() {
        let text = "/*!40101 SET NAMES utf8 */;SELECT /*! ;' */ 1;2";
        let expected = ["/*!40101 SET NAMES utf8 */", "SELECT /*! ;' */ 1", "2"];
        assert_eq!(divided(text, Dialect::MySql), expected);
        assert_eq!(divided(text, Dialect::Sqlite), expected[1..]);
    }
}

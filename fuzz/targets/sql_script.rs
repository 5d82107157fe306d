//! Scripts and statements: a script divides the same whole or a line at a time, the database gets
//! its statements unchanged, every error has a place, and a pipeline's clauses can be read again
//! from its config and from `SHOW CREATE PIPELINE`.
#![no_main]

use offtake_core::config::Problems;
use offtake_sql::{Definition, Dialect, Mapping, Piece, Script, Statement};

fn pieces<'a>(chunks: impl IntoIterator<Item = &'a str>, database: Dialect) -> Vec<Piece> {
    let (mut script, mut pieces) = (Script::new(database), Vec::new());
    for chunk in chunks {
        script.push(chunk);
        pieces.extend(std::iter::from_fn(|| script.next_ended()));
    }
    pieces.extend(std::iter::from_fn(|| script.next_or_rest()));
    pieces
}

fn check_pipeline(definition: &Definition, database: Dialect) {
    let mut problems = Problems::default();
    Mapping::read(&definition.config, &mut problems);
    assert!(!problems.has_errors(), "{problems}");

    let shown = definition.statement();
    let [piece] = &pieces([&*shown], database)[..] else { panic!("not one statement: {shown}") };
    match Statement::parse(piece) {
        Ok((Statement::Create { definition: again, .. }, _)) => {
            assert_eq!(again.statement(), shown);
            assert_eq!(again.credentials, definition.credentials);
        }
        other => panic!("{:?} for {shown}", other.err()),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let database = [Dialect::Sqlite, Dialect::Postgres, Dialect::MySql][text.len() % 3];
    let whole = pieces([text], database);
    if text.contains('\n') {
        let by_line = pieces(text.split_inclusive('\n'), database);
        let texts =
            |pieces: &[Piece]| pieces.iter().map(|piece| piece.text.clone()).collect::<Vec<_>>();
        assert_eq!(texts(&by_line), texts(&whole));
    }
    let mut rest = text;
    for piece in &whole {
        (_, rest) = rest.split_once(&piece.text).expect("statements keep their text and order");
        assert!((1..=text.split('\n').count() as u64).contains(&piece.line()));
        match Statement::parse(piece) {
            Err(error) => assert!(error.starts_with("line "), "{error}"),
            Ok((Statement::Create { definition, .. }, _)) => {
                // `CONFIG` may also set a clause's key, to text that only the planner checks.
                let sets_clause = ["destination.", "errors.", "output.", "row.", r"\u"];
                if !sets_clause.iter().any(|prefix| piece.text.contains(prefix)) {
                    check_pipeline(&definition, database);
                }
            }
            // For PostgreSQL, backticks are respelt.
            Ok((Statement::Other(sql), _)) if database != Dialect::Postgres => {
                let is_blank = |text| pieces([text], database).is_empty();
                let only_comments_are_dropped = (0..piece.text.len()).any(|start| {
                    let after = piece.text.get(start..).and_then(|rest| rest.strip_prefix(&sql));
                    after.is_some_and(|after| is_blank(&piece.text[..start]) && is_blank(after))
                });
                assert!(only_comments_are_dropped, "{sql}");
            }
            Ok(_) => {}
        }
    }
});

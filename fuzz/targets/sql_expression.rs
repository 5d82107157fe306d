//! Mapping lists, paths and expressions, as config keys hold them. The first byte chooses the key.
//! Every error has a place, and what is accepted is accepted after a comment and in a statement too.
#![no_main]

use offtake_core::config::{Config, Key, Problems};
use offtake_sql::{Dialect, Mapping, OnDuplicate, Script, Statement, keys};

fn errors(key: &Key, text: &str) -> Problems {
    let (config, mut problems) = (Config::from_iter([(key.name, text)]), Problems::default());
    Mapping::read(&config, &mut problems);
    OnDuplicate::read(&config, &mut problems);
    problems
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut chars = input.chars();
    let (choice, text) = (chars.next(), chars.as_str().trim());
    let (key, clause) = match choice {
        Some('m') => (keys::MAPPING, Some(format!("({text}\n)"))),
        Some('u') => (keys::UPDATE, Some(format!("ON DUPLICATE KEY UPDATE {text}"))),
        Some('s') => (keys::ROW_SET, None),
        Some('p') => (keys::ROW_FIELDS, None),
        _ => (keys::WHERE, Some(format!("WHERE {text}"))),
    };
    let problems = errors(&key, text);
    assert!(problems.errors().all(|error| error.message.starts_with("line ")), "{problems}");
    if problems.has_errors() || text.is_empty() {
        return;
    }
    let commented = errors(&key, &format!("/* é */ {text}"));
    assert!(!commented.has_errors(), "{commented}");
    if let Some(clause) = clause {
        let mut script = Script::new(Dialect::Sqlite);
        script.push(&format!("CREATE PIPELINE p AS LOAD DATA CONNECTOR 'c' {clause}"));
        assert_eq!(Statement::parse(&script.next_or_rest().unwrap()).err(), None);
    }
});

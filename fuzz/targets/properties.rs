//! `.properties`: entries survive being stored as Java stores them, whatever ends the lines.
#![no_main]

use offtake_core::config::{properties, text};

fn escaped(text: &str) -> String {
    let mut out = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit).map(char::from) {
            Ok(c @ (' ' | '=' | ':' | '#' | '!' | '\\')) => out.extend(['\\', c]),
            Ok('\n') => out += r"\n",
            Ok('\t') => out += r"\t",
            Ok(c) if c.is_ascii_graphic() => out.push(c),
            _ => out += &format!("\\u{unit:04X}"),
        }
    }
    out
}

fn comes_back(entries: Vec<(String, String)>) {
    let line = |(key, value): &(String, String)| format!("{}={}\n", escaped(key), escaped(value));
    let stored: String = entries.iter().map(line).collect();
    assert_eq!(properties::parse(&stored), Ok(entries));
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(text) = text::decode(file) else {
        return;
    };
    let parsed = properties::parse(&text);
    let unix = text.replace("\r\n", "\n").replace('\r', "\n");
    for ending in ["\n", "\r", "\r\n"] {
        assert_eq!(properties::parse(&unix.replace('\n', ending)), parsed);
    }
    match parsed {
        Ok(entries) => comes_back(entries),
        Err(error) => {
            let line = error.strip_prefix("line ").and_then(|rest| rest.split_once(':'));
            let line: usize = line.unwrap().0.parse().unwrap();
            assert!((1..=unix.lines().count()).contains(&line), "{error}");
            comes_back(vec![(text.clone(), text)]);
        }
    }
});

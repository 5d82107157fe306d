//! `${provider:path:key}` references are found where a plain scan finds them, and a mounted secret's
//! file is always inside its folder. No provider is linked, so no file or variable can be read.
#![no_main]

#[path = "../../crates/runtime/src/references/syntax.rs"]
mod syntax;

use std::path::Component;

/// What a reference is replaced by. It is a reference itself, and must not be resolved in turn.
fn stand_in(whole: &str, provider: &str, path: &str, key: &str) -> String {
    format!("${{$1:{whole}\0{provider}\0{path}\0{key}}}")
}

fn scan(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some(start) = rest.find("${")
        && let Some(length) = rest[start..].find('}')
    {
        let whole = &rest[start..=start + length];
        out += &rest[..start];
        out += &match whole[2..length].splitn(3, ':').collect::<Vec<_>>()[..] {
            [provider, key] => stand_in(whole, provider, "", key),
            [provider, path, key] => stand_in(whole, provider, path, key),
            _ => whole.to_owned(),
        };
        rest = &rest[start + whole.len()..];
    }
    out + rest
}

libfuzzer_sys::fuzz_target!(|value: &str| {
    let replaced = syntax::replace(value, |reference| {
        if let Some(file) = syntax::mounted_file(reference.path, reference.key) {
            let parts: Vec<_> = file.components().collect();
            assert!(
                matches!(
                    parts[..],
                    [Component::Normal(_), Component::Normal(_), Component::Normal(_)]
                ),
                "{file:?}"
            );
            assert!(file.starts_with("kubernetes"), "{file:?}");
        }
        stand_in(reference.whole, reference.provider, reference.path, reference.key)
    });
    let expected = scan(value);
    assert_eq!(replaced, (expected != value).then_some(expected));
});

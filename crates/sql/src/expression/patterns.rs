//! Regular expressions. Matching takes time in proportion to the text, so a pattern cannot refer back
//! or look around.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Captures, Match, Regex, RegexBuilder};

use super::function::{Function, Outcome, strict};
use super::strings::within_limit;
use crate::{EncodeError, Value};

const MAX_CACHED: usize = 64;
const LONGEST_PATTERN: usize = 64 << 10;

pub const FUNCTIONS: &[Function] = &[
    strict("REGEXP_LIKE", 2, 3, |v| {
        Ok(Value::Bool(compile(&v[1], v.get(2))?.is_match(&v[0].text()?)))
    }),
    strict("REGEXP_REPLACE", 3, 4, replace),
    strict("REGEXP_SUBSTR", 2, 5, |v| {
        let text = v[0].text()?;
        Ok(nth_match(&text, v, v.get(4))?.map(|found| found.as_str()).into())
    }),
    strict("REGEXP_INSTR", 2, 6, |v| {
        let (text, wants_end) = (v[0].text()?, v.get(4).map_or(Ok(0), Value::rounded)? != 0);
        let byte = nth_match(&text, v, v.get(5))?
            .map(|found| if wants_end { found.end() } else { found.start() });
        Ok(byte.map_or(0, |byte| text[..byte].chars().count() as i64 + 1).into())
    }),
];

thread_local! {
    /// By pattern, and by whether case is ignored.
    static CACHE: RefCell<HashMap<(String, bool), Rc<Regex>>> = RefCell::default();
}

pub fn compile(pattern: &Value, flags: Option<&Value>) -> Result<Rc<Regex>, EncodeError> {
    let flags = flags.map(Value::text).transpose()?.unwrap_or_default();
    if flags.contains(|flag| !"gic".contains(flag)) {
        return Err("the flags are g, i and c".into());
    }
    let key = (pattern.text()?.into_owned(), flags.rfind('i') > flags.rfind('c'));
    if key.0.len() > LONGEST_PATTERN {
        return Err(format!("the pattern is longer than {} KiB", LONGEST_PATTERN >> 10));
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some(known) = cache.get(&key) {
            return Ok(known.clone());
        }
        // These two are the bounds of a word in MySQL's family.
        let pattern = key.0.replace("[[:<:]]", r"\<").replace("[[:>:]]", r"\>");
        // The parser's own message quotes the pattern, which may come from a record.
        let built = RegexBuilder::new(&pattern).case_insensitive(key.1).build().map_err(
            |_| "the pattern is not a regular expression, or it refers back or looks around",
        )?;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        Ok(cache.entry(key).or_insert(Rc::new(built)).clone())
    })
}

/// `values` are the text, the pattern, the position to start at and the occurrence to find.
fn nth_match<'a>(
    text: &'a str,
    values: &[Value],
    flags: Option<&Value>,
) -> Result<Option<Match<'a>>, EncodeError> {
    let number = |index: usize| values.get(index).map_or(Ok(1), Value::rounded);
    let (regex, skipped) = (compile(&values[1], flags)?, number(2)?.max(1) as usize - 1);
    let mut start = text.char_indices().map(|(byte, _)| byte).chain([text.len()]).nth(skipped);
    let mut found = None;
    for _ in 0..number(3)? {
        found = start.and_then(|start| regex.find_at(text, start));
        let Some(last) = found else { break };
        let next_character = text[last.end()..].chars().next().map(|c| last.end() + c.len_utf8());
        start = if last.is_empty() { next_character } else { Some(last.end()) };
    }
    Ok(found)
}

/// The first match, or with the flag `g` each. In the replacement, `\1` is the first group.
fn replace(values: &[Value]) -> Outcome {
    let (text, replacement) = (values[0].text()?, values[2].text()?);
    let is_global = values.get(3).is_some_and(|flags| flags.bytes().contains(&b'g'));
    let (mut result, mut copied) = (String::new(), 0);
    let regex = compile(&values[1], values.get(3))?;
    for groups in regex.captures_iter(&text).take(if is_global { usize::MAX } else { 1 }) {
        let whole = groups.get_match();
        result += &text[copied..whole.start()];
        expand(&replacement, &groups, &mut result)?;
        copied = whole.end();
    }
    Ok((result + &text[copied..]).into())
}

fn expand(replacement: &str, groups: &Captures, out: &mut String) -> Result<(), EncodeError> {
    let mut characters = replacement.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped.and_then(|digit| digit.to_digit(10)) {
            Some(group) => *out += groups.get(group as usize).map_or("", |found| found.as_str()),
            None => out.push(escaped.unwrap_or(character)),
        }
        within_limit(out.len())?;
    }
    Ok(())
}

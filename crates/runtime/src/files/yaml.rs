//! Reads YAML into a tree whose scalars are the text that was written. A setting is text, so
//! `1.10` and `0123` must not pass through a number.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;
/// Aliases of aliases grow exponentially.
const MAX_ALIASED_BYTES: usize = 1 << 20;
const MERGE_KEY: &str = "<<";

/// Whether the text nests by indentation. `key: value` lines alone are valid `.properties` too.
pub fn is_nested(text: &str) -> bool {
    let is_content = |line: &&str| {
        !matches!(line.trim(), "" | "---") && !line.trim_start().starts_with(['#', '!'])
    };
    let lines: Vec<_> = text.split(['\n', '\r']).filter(is_content).collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_item = |line: &str| line.trim_start().starts_with("- ");
    let opens_block = |pair: &[&str]| {
        pair[0].trim_end().ends_with(':') && (indent(pair[1]) > indent(pair[0]) || is_item(pair[1]))
    };
    lines.first().is_some_and(|first| {
        !first.contains('=') && (is_item(first) || lines.windows(2).any(opens_block))
    })
}

/// The documents that are not empty. Errors name the line and never quote it.
pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        line: 1,
        anchors: BTreeMap::new(),
        aliased_bytes: 0,
    };
    reader.documents().map_err(|cause| format!("line {}: {cause}", reader.line))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: BTreeMap<usize, Value>,
    aliased_bytes: usize,
}

impl<'a> Reader<'a> {
    fn documents(&mut self) -> Result<Vec<Value>, String> {
        let mut documents = Vec::new();
        loop {
            match self.next_event()? {
                Event::StreamEnd => break,
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                first => documents.push(self.node(first, 0)?),
            }
        }
        documents.retain(|document| !document.is_null());
        Ok(documents)
    }

    fn next_event(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(error.info().into())
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn node(&mut self, first: Event<'a>, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
        }
        let (value, anchor) = match first {
            Event::Alias(anchor) => return self.alias(anchor, depth),
            Event::Scalar(text, ScalarStyle::Plain, anchor, None)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                (Value::Null, anchor)
            }
            // Unquoted, a password that begins with `!` is a tag, and would be dropped.
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err("a value that begins with ! needs quotes".into());
            }
            Event::Scalar(text, _, anchor, _) => (text.into_owned().into(), anchor),
            Event::SequenceStart(anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            _ => return Err("expected a value".into()),
        };
        // Zero stands for no anchor.
        if anchor > 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, String> {
        let value = self.anchors.get(&anchor).ok_or("an alias stands inside what it names")?;
        self.aliased_bytes += value.to_string().len();
        if self.aliased_bytes > MAX_ALIASED_BYTES || depth + depth_of(value) > MAX_DEPTH {
            return Err("its aliases expand too far".into());
        }
        Ok(value.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                Event::SequenceEnd => return Ok(items.into()),
                first => items.push(self.node(first, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let mut members = Map::new();
        loop {
            let key = match self.next_event()? {
                Event::MappingEnd => return Ok(merge(members).into()),
                first => self.node(first, depth + 1)?,
            };
            let Value::String(key) = key else {
                return Err("a key must be text".into());
            };
            if members.contains_key(&key) {
                return Err("this key is set a second time; keep one".into());
            }
            let first = self.next_event()?;
            members.insert(key, self.node(first, depth + 1)?);
        }
    }
}

/// Adds the members of the maps under `<<`. The map's own come first, and then the earlier map's.
fn merge(mut members: Map<String, Value>) -> Map<String, Value> {
    let others = match members.shift_remove(MERGE_KEY) {
        Some(Value::Array(others)) => others,
        other => Vec::from_iter(other),
    };
    for (key, value) in others.iter().filter_map(Value::as_object).flatten() {
        members.entry(key).or_insert_with(|| value.clone());
    }
    members
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

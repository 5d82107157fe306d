//! Keeps secrets out of text that people will read. A secret is known by its form, such as the
//! password in a URL, or by its value, because a config holds it.

mod forms;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::{Key, Kind, url};

pub const HIDDEN: &str = "[hidden]";

/// Every message is searched for each value, so one config or statement may add only so many.
const MOST_VALUES: usize = 256;
/// A value shorter than this could be any word or number of a message.
const SHORTEST: usize = 6;
/// A value this long stands in no message by chance.
const UNMISTAKABLE: usize = 12;
const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How many `Secrets` hold each value.
static KNOWN: RwLock<BTreeMap<String, usize>> = RwLock::new(BTreeMap::new());

/// `text`, with `HIDDEN` in the place of each secret.
pub fn mask(text: &str) -> Cow<'_, str> {
    let mut found = forms::find(text);
    for value in KNOWN.read().unwrap_or_else(PoisonError::into_inner).keys() {
        if text.contains(value.as_str()) {
            found.extend(occurrences(text, value));
        }
    }
    hide(text, found)
}

fn occurrences(text: &str, value: &str) -> Vec<Range<usize>> {
    let is_within_word = |range: &Range<usize>| {
        text[..range.start].ends_with(char::is_alphanumeric)
            || text[range.end..].starts_with(char::is_alphanumeric)
    };
    text.match_indices(value)
        .map(|(start, _)| start..start + value.len())
        .filter(|range| value.len() >= UNMISTAKABLE || !is_within_word(range))
        .collect()
}

fn hide(text: &str, mut found: Vec<Range<usize>>) -> Cow<'_, str> {
    if found.is_empty() {
        return text.into();
    }
    found.sort_by_key(|range| range.start);
    let (mut masked, mut end) = (String::new(), 0);
    for range in found {
        if range.start >= end {
            masked += &text[end..range.start];
            masked += HIDDEN;
        }
        end = end.max(range.end);
    }
    (masked + &text[end..]).into()
}

/// Whether a setting's value must not be shown, since it is a secret or has one in it.
pub fn holds_secret(keys: &[&Key], name: &str, value: &str) -> bool {
    // A password that lacks its escapes has no form to go by, but an `@` ends it.
    let may_have_password = name.contains("url") && value.contains('@');
    is_secret_key(keys, name) || may_have_password || !forms::find(value).is_empty()
}

/// Keys within families have no definitions, and go by their names.
fn is_secret_key(keys: &[&Key], name: &str) -> bool {
    kind_of(keys, name).map_or_else(|| forms::is_secret_name(name), |kind| kind == Kind::Secret)
}

fn kind_of(keys: &[&Key], name: &str) -> Option<Kind> {
    keys.iter().find(|key| key.kind != Kind::Family && key.matches(name)).map(|key| key.kind)
}

/// Whether what a reference gave for this key may be a secret. The names of what is read and written
/// are none: offsets and records carry them, and `SKIP BAD RECORD` reads them back from an error.
fn may_be_secret(keys: &[&Key], name: &str) -> bool {
    const PUBLIC: [&str; 8] =
        ["basin", "project", "region", "stream", "subject", "subscription", "table", "topic"];
    matches!(kind_of(keys, name), None | Some(Kind::Text | Kind::List))
        && name != "name"
        && !name.split(['.', '_']).any(|word| PUBLIC.contains(&word))
}

/// Values that `mask` hides for as long as this, or a clone of it, lives. So what is remembered is
/// bounded by the configs in use, and no amount of others can push a running connector's out.
#[derive(Clone, Default)]
pub struct Secrets {
    held: Vec<Arc<Held>>,
}

struct Held(BTreeSet<String>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let values = values.into_iter().filter(|value| is_distinctive(value));
        let held: BTreeSet<_> = values.take(MOST_VALUES).flat_map(spellings).collect();
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        for value in &held {
            *known.entry(value.clone()).or_default() += 1;
        }
        Self { held: vec![Arc::new(Held(held))] }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.held.extend(other.held.iter().cloned());
    }

    /// Those in a URL or a statement, of which a server may echo too little for their form to show.
    pub fn within(text: &str) -> Self {
        Self::new(parts(text))
    }

    /// `resolved` are the names whose values came from references.
    pub(crate) fn of_settings(
        keys: &[&Key],
        settings: &BTreeMap<String, String>,
        resolved: &BTreeSet<String>,
    ) -> Self {
        let (mut values, mut in_the_open) = (Vec::new(), String::new());
        for (name, value) in settings {
            let value = value.trim();
            values.extend(parts(value));
            let is_secret =
                is_secret_key(keys, name) || resolved.contains(name) && may_be_secret(keys, name);
            // Errors name the host or the file of a URL, as they must.
            if is_secret && !is_url(value) {
                values.push(value.to_owned());
                if name.ends_with("user.info") {
                    values.extend(value.split_once(':').map(|(_, password)| password.to_owned()));
                }
            } else {
                in_the_open += &hide(value, forms::find(value));
                in_the_open.push('\n');
            }
        }
        // To mask the name of a database because it is the password too would give that away.
        Self::new(values.into_iter().filter(|value| occurrences(&in_the_open, value).is_empty()))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        for value in &self.0 {
            match known.get_mut(value) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(known.remove(value)),
            }
        }
    }
}

fn is_url(value: &str) -> bool {
    let scheme = value.split_once("://").map(|(scheme, _)| scheme);
    value.starts_with("sqlite:") || scheme.is_some_and(|scheme| !scheme.contains([' ', '"']))
}

/// The secrets that show by their form, and those within them, such as the members of `CREDENTIALS`.
fn parts(text: &str) -> Vec<String> {
    let outer = forms::find(text).into_iter().map(|range| &text[range]);
    let mut parts = Vec::new();
    for part in outer.take(MOST_VALUES) {
        parts.extend([part.to_owned(), url::decode(part)]);
        parts.extend(forms::find(part).into_iter().map(|range| part[range].to_owned()));
    }
    parts.dedup();
    parts
}

/// Whether masking `value` leaves ordinary text alone, as masking `password` or `8083` would not.
fn is_distinctive(value: &str) -> bool {
    let is_word = value.chars().skip(1).all(char::is_lowercase);
    let is_number = !value.contains(char::is_alphabetic);
    let is_plain = is_word || is_number || HIDDEN.contains(value);
    value.len() >= UNMISTAKABLE || value.len() >= SHORTEST && !is_plain
}

/// As it is, in a URL, and between quotes.
fn spellings(value: String) -> [String; 3] {
    let quoted = format!("{value:?}");
    let in_url = utf8_percent_encode(&value, URL_ESCAPED).to_string();
    [quoted[1..quoted.len() - 1].to_owned(), in_url, value]
}

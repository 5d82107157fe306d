//! `java.util.regex`, for topic names.

use fancy_regex::Regex;

const POSIX_CLASSES: &[&str] = &[
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

#[derive(Clone, Debug)]
pub struct Pattern {
    whole: Regex,
    anywhere: Regex,
}

/// A replacement string whose groups are known to exist.
#[derive(Clone, Debug)]
pub struct Replacement(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Literal(char),
    Group(usize),
}

impl Pattern {
    pub fn new(java: &str) -> Option<Self> {
        let source = translate(java);
        let anywhere = Regex::new(&source).ok()?;
        Some(Self { whole: Regex::new(&format!(r"\A(?:{source})\z")).ok()?, anywhere })
    }

    /// Whether the whole text matches. An error means that the search gave up.
    pub fn matches(&self, text: &str) -> Result<bool, String> {
        self.whole.is_match(text).map_err(gave_up)
    }

    /// Reads `$1`, `${name}` and backslashes as `Matcher` does.
    pub fn replacement(&self, java: &str) -> Option<Replacement> {
        let groups = self.anywhere.captures_len();
        let mut pieces = Vec::new();
        let mut chars = java.chars().peekable();
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '\\' => Piece::Literal(chars.next()?),
                '$' if chars.next_if_eq(&'{').is_some() => {
                    let mut name = String::new();
                    while chars.next_if_eq(&'}').is_none() {
                        name.push(chars.next()?);
                    }
                    Piece::Group(self.anywhere.capture_names().position(|own| own == Some(&name))?)
                }
                '$' => {
                    let longer = |group: usize, c: char| {
                        Some(group * 10 + c.to_digit(10)? as usize).filter(|group| *group < groups)
                    };
                    let mut group = longer(0, chars.next()?)?;
                    while let Some(next) = chars.peek().and_then(|c| longer(group, *c)) {
                        group = next;
                        chars.next();
                    }
                    Piece::Group(group)
                }
                other => Piece::Literal(other),
            });
        }
        Some(Replacement(pieces))
    }

    pub fn replace_first(&self, text: &str, replacement: &Replacement) -> Result<String, String> {
        let captures = self.anywhere.captures(text).map_err(gave_up)?;
        let Some((found, captures)) = captures.and_then(|all| Some((all.get(0)?, all))) else {
            return Ok(text.to_owned());
        };
        let mut replaced = text[..found.start()].to_owned();
        for piece in &replacement.0 {
            match piece {
                Piece::Literal(c) => replaced.push(*c),
                Piece::Group(group) => replaced += captures.get(*group).map_or("", |m| m.as_str()),
            }
        }
        Ok(replaced + &text[found.end()..])
    }
}

fn gave_up(error: fancy_regex::Error) -> String {
    format!("the regular expression is too costly to match ({error}); simplify it")
}

/// Rewrites the few constructs that the two dialects spell differently.
fn translate(java: &str) -> String {
    let mut source = String::new();
    let mut rest = java;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        source += plain;
        let posix = POSIX_CLASSES.iter().find_map(|class| {
            Some((class, escaped.strip_prefix("p{")?.strip_prefix(class)?.strip_prefix('}')?))
        });
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            source += &fancy_regex::escape(literal);
            rest = after;
        } else if let Some((class, after)) = posix {
            source += &format!("[[:{}:]]", class.to_lowercase());
            rest = after;
        } else {
            let (first, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
            // To Java these two are themselves, not the edges of a word.
            if !matches!(first, "<" | ">") {
                source.push('\\');
            }
            source += first;
            rest = after;
        }
    }
    source + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_own_spellings_match_whole_names() {
        for (pattern, hit, miss) in [
            (r"\Qa.b\E.*", "a.bc", "axb"),
            (r"\p{Alpha}+-[\p{Digit}_]", "ab-1", "ab-1x"),
            (r"(?!internal).*", "orders", "internal-1"),
            (r"a|ab", "ab", "abc"),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            assert_eq!((pattern.matches(hit), pattern.matches(miss)), (Ok(true), Ok(false)));
        }
        assert!(Pattern::new("a)(b").is_none() && Pattern::new("a\\").is_none());
    }

    #[test]
    fn a_replacement_takes_only_as_many_digits_as_there_are_groups() {
        let pattern = Pattern::new("(?<first>a)(b)").unwrap();
        let replacement = pattern.replacement(r"$2_x${first}$10\$").unwrap();
        assert_eq!(pattern.replace_first("ab", &replacement).unwrap(), "b_xaa0$");
        assert!(
            ["$3", "$", "${other}", "${first", "\\"]
                .iter()
                .all(|bad| pattern.replacement(bad).is_none())
        );
    }
}

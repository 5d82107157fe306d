//! The syntax of JAAS: a login such as `module flag name=value ...;`, alone or in a file's section.

use std::collections::BTreeMap;

const UNCLOSED: &str = "has a quote that is never closed";

pub struct Login {
    /// The login module's simple name.
    pub module: String,
    /// In lower case.
    pub flag: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
    Open,
    Close,
}

/// Errors never quote the text, which holds a password.
pub fn parse(text: &str) -> Result<Login, &'static str> {
    login(&tokens(text).ok_or(UNCLOSED)?)
}

/// The one login in a file's section `name { ... };`.
pub fn parse_section(file: &str, name: &str) -> Result<Login, &'static str> {
    let tokens = tokens(file).ok_or(UNCLOSED)?;
    let opening = [Token::Text(name.to_owned()), Token::Open];
    let start = tokens.windows(2).position(|pair| pair == opening).ok_or("has no such section")?;
    let section = &tokens[start + opening.len()..];
    let end = section.iter().position(|token| *token == Token::Close).ok_or("lacks a }")?;
    login(&section[..end])
}

fn login(tokens: &[Token]) -> Result<Login, &'static str> {
    let [Token::Text(module), Token::Text(flag), options @ .., Token::End] = tokens else {
        return Err("must read: <login module> required name=\"value\" ...; with the semicolon");
    };
    let flag = flag.to_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err("must have `required` after the login module");
    }
    let option = |tokens: &[Token]| match tokens {
        [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), value.clone())),
        _ => Err("must have one login module, with options written as name=\"value\""),
    };
    Ok(Login {
        module: module.rsplit('.').next().unwrap_or_default().to_owned(),
        flag,
        options: options.chunks(3).map(option).collect::<Result<_, _>>()?,
    })
}

fn tokens(mut text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let mut chars = text.chars();
        match chars.next() {
            None => return Some(tokens),
            Some('=') => tokens.push(Token::Equals),
            Some(';') => tokens.push(Token::End),
            Some('{') => tokens.push(Token::Open),
            Some('}') => tokens.push(Token::Close),
            Some(quote @ ('"' | '\'')) => tokens.push(Token::Text(quoted(&mut chars, quote)?)),
            _ if text.starts_with("//") => _ = chars.find(|c| matches!(c, '\n' | '\r')),
            _ if text.starts_with("/*") => {
                chars = text[2..].split_once("*/").map_or("", |(_, rest)| rest).chars()
            }
            _ => {
                let stops = if tokens.last() == Some(&Token::Equals) { "=;\"'" } else { "=;\"'{" };
                let end = text.find(|c: char| c.is_whitespace() || stops.contains(c));
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                tokens.push(Token::Text(word.to_owned()));
                chars = rest.chars();
            }
        }
        text = chars.as_str();
    }
}

/// Reads escapes as Java's `StreamTokenizer` does.
fn quoted(chars: &mut std::str::Chars, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        if let Some(digit) = chars.clone().next().and_then(|c| c.to_digit(8)) {
                            code = code * 8 + digit;
                            chars.next();
                        }
                    }
                    char::from_u32(code)?
                }
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_escapes_and_comments_read_as_in_java() {
        let text = "a.b.Module Required /* x=y */ username = alice // note\n password='p;\\'=\"\\\\\\101' ;";
        let login = parse(text).unwrap();
        assert_eq!(login.module, "Module");
        assert_eq!(Vec::from_iter(login.options.values()), ["p;'=\"\\A", "alice"]);
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "M required", "M required a=\"b;", "M a=b;", "M required; N required;"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

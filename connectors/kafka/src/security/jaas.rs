//! The syntax of `sasl.jaas.config`: `module flag name=value ...;`.

use std::collections::BTreeMap;

pub struct Login {
    /// The login module's simple name.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

/// Errors never quote the text, which holds a password.
pub fn parse(text: &str) -> Result<Login, &'static str> {
    let tokens = tokens(text).ok_or("has a quote that is never closed")?;
    let [Token::Text(module), Token::Text(flag), options @ .., Token::End] = &tokens[..] else {
        return Err("must read: <login module> required name=\"value\" ...; with the semicolon");
    };
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.to_lowercase().as_str())
    {
        return Err("must have `required` after the login module");
    }
    let option = |tokens: &[Token]| match tokens {
        [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), value.clone())),
        _ => Err("must have one login module, with options written as name=\"value\""),
    };
    Ok(Login {
        module: module.rsplit('.').next().unwrap_or_default().to_owned(),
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
            Some(quote @ ('"' | '\'')) => tokens.push(Token::Text(quoted(&mut chars, quote)?)),
            _ if text.starts_with("//") => _ = chars.find(|c| *c == '\n'),
            _ if text.starts_with("/*") => {
                chars = text[2..].split_once("*/").map_or("", |(_, rest)| rest).chars()
            }
            _ => {
                let end = text.find(|c: char| c.is_whitespace() || "=;\"'".contains(c));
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

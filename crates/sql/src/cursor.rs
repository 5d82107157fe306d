//! Walks a statement's tokens. Errors give the line and column, and never quote a string.

use std::fmt::Display;
use std::ops::Range;

use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::Dialect;

pub type Parsed<T> = Result<T, String>;

pub const START: Location = Location { line: 1, column: 1 };
/// Keeps the parser's tree shallow enough to drop.
const LONGEST_EXPRESSION: usize = 4096;

pub struct Cursor<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Without spaces and comments, and ending in `EOF`.
    tokens: Vec<TokenWithSpan>,
    ranges: Vec<Range<usize>>,
    pub at: usize,
    /// Why the tokens end before the text does.
    pub flaw: Option<String>,
    pub warnings: Vec<String>,
}

/// Where `text` ends, if it begins at `start`.
pub fn advance(start: Location, text: &str) -> Location {
    text.chars().fold(start, |at, character| match character {
        '\n' => Location::new(at.line + 1, 1),
        _ => Location::new(at.line, at.column + 1),
    })
}

pub fn located(at: Location, message: impl Display) -> String {
    format!("line {}, column {}: {message}", at.line, at.column)
}

/// Makes `token` what `source` says. MySQL runs a `/*! ... */` comment, so there it is one token.
fn unmask(token: &mut Token, source: &str, dialect: Dialect) {
    if source.starts_with("/*!") && dialect.speaks_mysql() {
        *token = Token::Placeholder(source.into());
    } else if !source.starts_with("/*")
        && let Ok([own]) = Tokenizer::new(dialect.grammar(), source).tokenize().as_deref()
    {
        *token = own.clone();
    }
}

impl<'a> Cursor<'a> {
    /// `origin` is where `text` begins in its script.
    pub fn new(text: &'a str, origin: Location, dialect: Dialect) -> Self {
        let mut found = Vec::new();
        // The tokenizer would open MySQL's `/*! ... */` comments, and misplace what is in them.
        let masked = text.replace("/*!", "/* ");
        let outcome =
            Tokenizer::new(dialect.grammar(), &masked).tokenize_with_location_into_buf(&mut found);
        let shift = |at: Location| match at.line {
            1 => Location::new(origin.line, origin.column + at.column - 1),
            line => Location::new(origin.line + line - 1, at.column),
        };
        let (mut offset, mut reached) = (0, START);
        let mut offset_of = |wanted: Location| {
            while reached < wanted
                && let Some(character) = text[offset..].chars().next()
            {
                reached = advance(reached, &text[offset..offset + character.len_utf8()]);
                offset += character.len_utf8();
            }
            offset
        };
        // What follows `COPY ... FROM STDIN;` is listed out of order, before the semicolon.
        found.retain(|found| !matches!(found.token, Token::CopyData { .. }));
        let end = advance(START, text);
        found.push(TokenWithSpan::at(Token::EOF, end, end));
        let mut ranges = Vec::new();
        found.retain_mut(|TokenWithSpan { token, span }| {
            let range = offset_of(span.start)..offset_of(span.end);
            if text[range.clone()] != masked[range.clone()] {
                unmask(token, &text[range.clone()], dialect);
            }
            *span = Span::new(shift(span.start), shift(span.end));
            let is_kept = !matches!(token, Token::Whitespace(_));
            ranges.extend(is_kept.then_some(range));
            is_kept
        });
        let flaw = outcome.err().map(|error| located(shift(error.location), error.message));
        Self { text, dialect, tokens: found, ranges, at: 0, flaw, warnings: Vec::new() }
    }

    /// Parses the whole of a config value.
    pub fn whole<T>(text: &'a str, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let mut cursor = Self::new(text, START, Dialect::MySql);
        cursor.flaw.take().map_or(Ok(()), Err)?;
        let parsed = parse(&mut cursor)?;
        cursor.finish().map(|()| parsed)
    }

    /// The index of `EOF`.
    pub fn end(&self) -> usize {
        self.tokens.len() - 1
    }

    pub fn token(&self, index: usize) -> &Token {
        &self.tokens[index.min(self.end())].token
    }

    pub fn peek(&self) -> &Token {
        self.token(self.at)
    }

    pub fn location(&self) -> Location {
        self.tokens[self.at.min(self.end())].span.start
    }

    /// The text from this token on.
    pub fn rest(&self, index: usize) -> &'a str {
        &self.text[self.ranges[index].start..]
    }

    /// The text of these tokens, and of what lies between them.
    pub fn source(&self, tokens: Range<usize>) -> &'a str {
        match tokens.is_empty() {
            true => "",
            false => &self.text[self.ranges[tokens.start].start..self.ranges[tokens.end - 1].end],
        }
    }

    /// As `source`, with the tokens for which `replace` has a spelling changed to that.
    pub fn respell(
        &self,
        tokens: Range<usize>,
        replace: impl Fn(usize) -> Option<String>,
    ) -> String {
        let mut text = String::new();
        for index in tokens.clone() {
            if index > tokens.start {
                text += &self.text[self.ranges[index - 1].end..self.ranges[index].start];
            }
            text += replace(index).as_deref().unwrap_or(self.source(index..index + 1));
        }
        text
    }

    /// The unquoted word at `index`, in capitals; empty if it is something else.
    pub fn keyword(&self, index: usize) -> String {
        match self.token(index) {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
            _ => String::new(),
        }
    }

    /// Whether the keywords and symbols of `phrase`, which spaces divide, stand at `index`.
    pub fn is_at(&self, index: usize, phrase: &str) -> bool {
        let matches = |(part, index): (&str, usize)| {
            index < self.end() && self.source(index..index + 1).eq_ignore_ascii_case(part)
        };
        phrase.split(' ').zip(index..).all(matches)
    }

    pub fn is(&self, phrase: &str) -> bool {
        self.is_at(self.at, phrase)
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.is(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub fn finish(&self) -> Parsed<()> {
        if self.at >= self.end() { Ok(()) } else { Err(self.expected("the end")) }
    }

    pub fn error(&self, message: impl Display) -> String {
        located(self.location(), message)
    }

    pub fn warn(&mut self, message: impl Display) {
        self.warnings.push(self.error(message));
    }

    pub fn expected(&self, what: &str) -> String {
        let found = match self.peek() {
            Token::EOF => "the end",
            _ if self.source(self.at..self.at + 1).contains(['\'', '"']) => "a string",
            _ => self.source(self.at..self.at + 1),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn name(&mut self) -> Parsed<String> {
        self.name_in(Dialect::MySql)
    }

    /// A name as `database` stores it: PostgreSQL lowers one that has no quotes.
    pub fn name_in(&mut self, database: Dialect) -> Parsed<String> {
        let name = match self.peek() {
            Token::Word(word) if word.quote_style.is_none() && database == Dialect::Postgres => {
                word.value.to_ascii_lowercase()
            }
            Token::Word(word) => word.value.clone(),
            Token::DoubleQuotedString(name) => name.clone(),
            _ => return Err(self.expected("a name")),
        };
        self.at += 1;
        Ok(name)
    }

    pub fn dotted_name(&mut self, database: Dialect) -> Parsed<String> {
        Ok(self.separated(".", |cursor| cursor.name_in(database))?.join("."))
    }

    pub fn count(&mut self) -> Parsed<usize> {
        let count = self.peek().to_string().parse().map_err(|_| self.expected("a number"))?;
        self.at += 1;
        Ok(count)
    }

    pub fn string(&mut self) -> Parsed<String> {
        let (Token::SingleQuotedString(text) | Token::DoubleQuotedString(text)) = self.peek()
        else {
            // What stands there may be a secret that lacks its quotes.
            return Err(self.error("expected a string in single quotes"));
        };
        let text = text.clone();
        self.at += 1;
        Ok(text)
    }

    /// A string that holds JSON. Its backslashes may be doubled, as MySQL demands, or not.
    pub fn json(&mut self) -> Parsed<serde_json::Value> {
        let at = self.location();
        let unescaped = self.string()?;
        let written = self.source(self.at - 1..self.at);
        let verbatim = written[1..written.len() - 1].replace("''", "'");
        let parsed = serde_json::from_str(&unescaped).or_else(|_| serde_json::from_str(&verbatim));
        parsed
            .map_err(|error| located(at, format!("this string is not JSON: {error} of the string")))
    }

    pub fn separated<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The text that `parse` accepts.
    pub fn capture<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<&'a str> {
        let start = self.at;
        parse(self).map(|_| self.source(start..self.at))
    }

    pub fn syntax_tree(&mut self) -> Parsed<ast::Expr> {
        let tokens = self.tokens[self.at..].iter().take(LONGEST_EXPRESSION).cloned().collect();
        let mut parser = Parser::new(self.dialect.grammar()).with_tokens_with_locations(tokens);
        let tree = parser.parse_expr();
        if parser.index() >= LONGEST_EXPRESSION {
            return Err(self.error(format!("an expression may have {LONGEST_EXPRESSION} tokens")));
        }
        let tree = tree.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => self.error("the expression nests too deeply"),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                self.error(format!("the expression is not valid. {message}"))
            }
        })?;
        self.at = (self.at + parser.index()).min(self.end());
        Ok(tree)
    }
}

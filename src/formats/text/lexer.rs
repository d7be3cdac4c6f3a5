//! Tokens, and a cursor over them that knows where it is.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use logos::{Lexer, Logos};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Logos)]
#[logos(skip r"[ \t]+")]
pub(super) enum Token {
    #[regex(r"[A-Za-z_][A-Za-z0-9_.\-]*")]
    Word,
    /// Anything that starts like a number. Whoever reads it decides what is valid.
    #[regex(r"[0-9+\-][A-Za-z0-9.+\-]*")]
    Number,
    #[token("\"", rest_of_string)]
    String,
    #[regex(r"%[A-Za-z0-9_./\-]+")]
    #[token("%\"", rest_of_string)]
    Tensor,
    #[regex(r"[()\[\]{},:=@]")]
    Punctuation,
    /// The end of a line, with its comment.
    #[regex(r"\r\n?|\n")]
    #[token("#", rest_of_line)]
    Newline,
    End,
}

fn rest_of_string(lexer: &mut Lexer<'_, Token>) -> bool {
    let mut escaped = false;
    let rest = lexer.remainder().as_bytes();
    let end = rest.iter().position(|&byte| {
        let ends = byte == b'\n' || (byte == b'"' && !escaped);
        escaped = byte == b'\\' && !escaped;
        ends
    });
    end.filter(|&end| rest[end] == b'"').map(|end| lexer.bump(end + 1)).is_some()
}

fn rest_of_line(lexer: &mut Lexer<'_, Token>) {
    let rest = lexer.remainder();
    let end = rest.find(['\r', '\n']).unwrap_or(rest.len());
    lexer.bump(rest.len().min(end + if rest[end..].starts_with("\r\n") { 2 } else { 1 }));
}

/// A syntax error at byte `offset` of `text`.
pub(super) fn error_at(text: &str, offset: usize, message: impl Display) -> Error {
    let before = text[..offset].replace("\r\n", "\n").replace('\r', "\n");
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    Error::Syntax {
        line: before.matches('\n').count() + 1,
        column: before[line_start..].chars().count() + 1,
        message: message.to_string(),
    }
}

/// Stands on one token.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    lexer: Lexer<'a, Token>,
    pub token: Token,
    pub line: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let lexer = Token::lexer(text.strip_prefix('\u{feff}').unwrap_or(text));
        let mut cursor = Self { lexer, token: Token::Newline, line: 0 };
        cursor.advance()?;
        Ok(cursor)
    }

    /// The token's text.
    pub fn text(&self) -> &'a str {
        self.lexer.slice()
    }

    /// The byte at which the token starts.
    pub fn offset(&self) -> usize {
        self.lexer.span().start
    }

    pub fn error_at(&self, offset: usize, message: impl Display) -> Error {
        error_at(self.lexer.source(), offset, message)
    }

    pub fn error(&self, message: impl Display) -> Error {
        self.error_at(self.offset(), message)
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let found = match self.token {
            Token::Newline => "the end of the line".into(),
            Token::End => "the end of the text".into(),
            _ => format!("`{:.40}`", self.text()),
        };
        self.error(format_args!("expected {what}, found {found}"))
    }

    /// Moves on, and gives the text of the token that it leaves.
    pub fn advance(&mut self) -> Result<&'a str> {
        let text = self.text();
        self.line = self.line.saturating_add(u32::from(self.token == Token::Newline));
        self.token = self.lexer.next().unwrap_or(Ok(Token::End)).map_err(|()| {
            let rest = &self.lexer.source()[self.offset()..];
            match rest.chars().next().unwrap_or_default() {
                _ if self.text().ends_with('"') => self.error("this string has no closing quote"),
                '%' => self.error("expected a name after `%`; quote an unusual one: %\"name\""),
                other => self.error(format_args!("unexpected character {other:?}")),
            }
        })?;
        Ok(text)
    }

    pub fn at_line_end(&self) -> bool {
        matches!(self.token, Token::Newline | Token::End)
    }

    /// Moves past this word or punctuation, if it is here.
    pub fn eat(&mut self, text: &str) -> Result<bool> {
        if self.text() == text { self.advance().map(|_| true) } else { Ok(false) }
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text)? { Ok(()) } else { Err(self.expected(format_args!("`{text}`"))) }
    }

    /// A token that `convert` accepts.
    pub fn take<T>(
        &mut self,
        what: impl Display,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let value = convert(self.text()).ok_or_else(|| self.expected(what))?;
        self.advance().map(|_| value)
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        self.take(what, |text| text.parse().ok())
    }

    /// One of an enum's words. Its error lists them all.
    pub fn keyword<T: FromStr<Err = Error>>(&mut self, what: &str) -> Result<T> {
        if self.token != Token::Word {
            return Err(self.expected(what));
        }
        let value = self.text().parse().map_err(|error| self.error(error))?;
        self.advance().map(|_| value)
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        self.name(self.token == Token::String, "a string in quotes")
    }

    /// A word, or any text in quotes.
    pub fn word(&mut self, what: &str) -> Result<Cow<'a, str>> {
        self.name(matches!(self.token, Token::Word | Token::String), what)
    }

    pub fn tensor_name(&mut self) -> Result<Cow<'a, str>> {
        self.name(self.token == Token::Tensor, "a tensor such as %x")
    }

    /// Items between `open` and `close`, with commas between them and perhaps one after.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close)? {
            items.push(item(self)?);
            if !self.eat(",")? && self.text() != close {
                return Err(self.expected(format_args!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// One or more items, with commas between them.
    pub fn series<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",")? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self, is_here: bool, what: &str) -> Result<Cow<'a, str>> {
        if !is_here {
            return Err(self.expected(what));
        }
        let text = self.text().strip_prefix('%').unwrap_or(self.text());
        let name = match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(text) if text.contains('\\') => {
                unescape(text).map(Cow::Owned).ok_or_else(|| {
                    self.error(r#"this string has a bad escape; use \n, \r, \t, \", \\ or \u{hex}"#)
                })?
            }
            inside => inside.unwrap_or(text).into(),
        };
        self.advance().map(|_| name)
    }
}

fn unescape(mut text: &str) -> Option<String> {
    let mut plain = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('\\') {
        plain.push_str(before);
        let (escape, rest) = after.split_at_checked(1)?;
        text = rest;
        plain.push(match escape {
            "n" => '\n',
            "r" => '\r',
            "t" => '\t',
            "\"" => '"',
            "\\" => '\\',
            "u" => {
                let (digits, rest) = text.strip_prefix('{')?.split_once('}')?;
                text = rest;
                char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
            }
            _ => return None,
        });
    }
    Some(plain + text)
}

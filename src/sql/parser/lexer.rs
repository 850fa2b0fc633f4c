//! Splits query text into tokens.

use super::ast::Name;
use super::diagnostic::{Diagnostic, Span};
use crate::types::{Type, Value, address, time};

const MIN_INTEGER: &str = "-9223372036854775808";

/// Longer symbols come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 32] = [
    "||", "<<", ">>", "<=", ">=", "<>", "!=", "==", "(", ")", "[", "]", "{", "}", ",", ";", ":", ".", "*", "+", "-",
    "/", "%", "&", "|", "^", "~", "=", "<", ">", "!", "#",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A name or a keyword: only the parser can tell.
    Word(String),
    /// A name in double quotes, which is never a keyword.
    Quoted(String),
    Param(String),
    Literal(Value),
    Symbol(&'static str),
    End,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// The tokens of a text. The last one is always `End`.
pub fn tokenize(text: &str, source: usize) -> Result<Vec<Token>, Diagnostic> {
    let mut lexer = Lexer { text, source, at: 0 };
    let mut tokens = Vec::new();
    loop {
        let after_last = lexer.span(0);
        lexer.skip_blanks()?;
        if lexer.rest().is_empty() {
            tokens.push(Token { kind: Kind::End, span: after_last });
            return Ok(tokens);
        }
        let (kind, length) = lexer.token()?;
        tokens.push(Token { kind, span: lexer.span(length) });
        lexer.at += length;
    }
}

struct Lexer<'a> {
    text: &'a str,
    source: usize,
    at: usize,
}

/// A token and its length in bytes.
type Lexed = Result<(Kind, usize), Diagnostic>;

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the longest start of `text` whose characters all pass.
fn run(text: &str, passes: impl Fn(char) -> bool) -> usize {
    text.find(|c| !passes(c)).unwrap_or(text.len())
}

impl Lexer<'_> {
    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    fn span(&self, length: usize) -> Span {
        Span { source: self.source, start: self.at, end: self.at + length }
    }

    fn error(&self, length: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(self.span(length), message)
    }

    fn skip_blanks(&mut self) -> Result<(), Diagnostic> {
        loop {
            // Byte-order marks and zero-width spaces come along with joined files and pasted text.
            self.at += run(self.rest(), |c| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
            let rest = self.rest();
            if rest.starts_with("--") || rest.starts_with("//") {
                self.at += run(rest, |c| c != '\n' && c != '\r');
            } else if let Some(body) = rest.strip_prefix("/*") {
                self.at += 4 + body.find("*/").ok_or_else(|| self.error(2, "this comment has no closing `*/`"))?;
            } else {
                return Ok(());
            }
        }
    }

    fn token(&self) -> Lexed {
        let rest = self.rest();
        let first = rest.chars().next().unwrap_or_default();
        if let Some(length) = self.address_length() {
            return self.address(length);
        }
        match first {
            // Its digits alone would not fit.
            '-' if rest.starts_with(MIN_INTEGER)
                && !rest[MIN_INTEGER.len()..].starts_with(|c| is_word_part(c) || c == '.') =>
            {
                Ok((Kind::Literal(Value::integer(i64::MIN)), MIN_INTEGER.len()))
            }
            '0'..='9' => self.number(),
            '.' if rest[1..].starts_with(|c: char| c.is_ascii_digit()) => self.number(),
            '\'' => self.quoted('\'').map(|(text, length)| (Kind::Literal(Value::string(&text)), length)),
            '"' => self.quoted('"').and_then(|(text, length)| Ok((Kind::Quoted(self.name(&text, length)?), length))),
            '$' if rest[1..].starts_with('(') => Err(self
                .error(1, "superaggregates are not supported")
                .help("aggregate in a second query, or with OVER (PARTITION BY ...)")),
            '$' => {
                let length = 1 + run(&rest[1..], is_word_part);
                Ok((Kind::Param(self.name(&rest[1..length], length)?), length))
            }
            _ if is_word_part(first) => {
                let length = run(rest, is_word_part);
                Ok((Kind::Word(self.name(&rest[..length], length)?), length))
            }
            _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => Ok((Kind::Symbol(symbol), symbol.len())),
                None => Err(self.stray(first)),
            },
        }
    }

    fn stray(&self, c: char) -> Diagnostic {
        let error = self.error(c.len_utf8(), format!("unexpected character {c:?}"));
        match c {
            '‘' | '’' | '“' | '”' | '`' => error.help("a string takes plain quotes, as in 'text'"),
            '@' => error.help("an interface's properties are not supported; `iface` is its name"),
            _ => error,
        }
    }

    fn name(&self, name: &str, length: usize) -> Result<String, Diagnostic> {
        Name { text: name.into(), span: self.span(length) }.checked().map(|name| name.text)
    }

    /// The text between two quotes, in which a doubled quote stands for one.
    fn quoted(&self, quote: char) -> Result<(String, usize), Diagnostic> {
        let mut text = String::new();
        let mut rest = &self.rest()[1..];
        loop {
            let (part, after) = rest.split_once(quote).ok_or_else(|| self.error(1, "this quote is never closed"))?;
            text.push_str(part);
            let Some(more) = after.strip_prefix(quote) else {
                return Ok((text, self.rest().len() - after.len()));
            };
            text.push(quote);
            rest = more;
        }
    }

    /// The length of what is shaped like an address or prefix, valid or not.
    fn address_length(&self) -> Option<usize> {
        let rest = self.rest();
        // No address is this long, and the cap keeps a run of short tokens from being rescanned.
        let length = rest.bytes().take(64).take_while(|b| b.is_ascii_hexdigit() || matches!(b, b':' | b'.')).count();
        let count = |mark: char| rest[..length].matches(mark).count();
        let dotted = count('.') >= 2 && rest.starts_with(|c: char| c.is_ascii_digit());
        if !dotted && count(':') < 2 {
            return None;
        }
        let length = length + run(&rest[length..], is_word_part);
        let digits = rest[length..].strip_prefix('/').map_or(0, |after| run(after, |c| c.is_ascii_digit()));
        Some(if digits > 0 { length + 1 + digits } else { length })
    }

    fn address(&self, length: usize) -> Lexed {
        let text = &self.rest()[..length];
        let value = address::parse(text).ok_or_else(|| {
            let is_cast = text
                .split_once("::")
                .is_some_and(|(_, after)| after.contains(|c: char| c.is_alphabetic() && !c.is_ascii_hexdigit()));
            let help = if is_cast {
                "a cast is written `CAST(x AS float)`"
            } else {
                "they look like 192.0.2.1, 2001:db8::1 and 10.0.0.0/8"
            };
            self.error(length, format!("`{text}` is not an address or prefix")).help(help)
        })?;
        Ok((Kind::Literal(value), length))
    }

    fn number(&self) -> Lexed {
        let rest = self.rest();
        let mut length = run(rest, |c| is_word_part(c) || c == '.');
        let hex = rest.starts_with("0x") || rest.starts_with("0X");
        if !hex && rest[..length].ends_with(['e', 'E']) && rest[length..].starts_with(['+', '-']) {
            length += 1 + run(&rest[length + 1..], is_word_part);
        }
        let text = rest[..length].replace('_', "");
        // Gigascope's marks of width.
        let digits = ["ULL", "UL", "LL"]
            .iter()
            .find_map(|mark| text.strip_suffix(mark).or(text.strip_suffix(&mark.to_lowercase())))
            .unwrap_or(&text);
        let value = if hex {
            i64::from_str_radix(&text[2..], 16).ok().map(Value::integer)
        } else if digits.bytes().all(|b| b.is_ascii_digit()) {
            digits.parse().ok().map(Value::integer)
        } else if let Ok(float) = text.parse() {
            Some(Value::float(float)).filter(|value| !value.is_null())
        } else {
            time::parse_duration(&text).map(|ns| Value::from_word(Type::Duration, Some(ns)))
        };
        let value = value.ok_or_else(|| {
            self.error(length, format!("`{}` is not a number or duration that fits in 64 bits", &rest[..length]))
                .help("they look like 42, 0x12, 1.5, 1e3, 500ms, 10s, 5m and 1h")
        })?;
        Ok((Kind::Literal(value), length))
    }
}

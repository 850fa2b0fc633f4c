//! Splits query text into tokens.
//!
//! Besides SQL's usual literals, GSQL has unquoted addresses (`192.0.2.1`, `2001:db8::1`), prefixes (`10.0.0.0/8`) and
//! durations (`500ms`). The lexer converts each literal to its [`Value`].

use super::ast::Ident;
use super::diagnostic::{Diagnostic, Span};
use crate::types::{Type, Value, address, quantity, time};

/// The only literal that includes its minus sign, because its digits alone do not fit in an `i64`.
const MIN_INTEGER: &str = "-9223372036854775808";

/// Longer symbols come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 33] = [
    "::", "||", "<<", ">>", "<=", ">=", "<>", "!=", "==", "(", ")", "[", "]", "{", "}", ",", ";", ":", ".", "*", "+",
    "-", "/", "%", "&", "|", "^", "~", "=", "<", ">", "!", "#",
];

/// Gigascope's suffixes for the width of an integer, as in `60UL`. They are ignored, because every integer has 64 bits.
const INTEGER_SUFFIXES: [&str; 6] = ["ULL", "ull", "UL", "ul", "LL", "ll"];

/// How far the lexer looks ahead for an address. No address is this long. Without a limit, a long run of short tokens
/// such as `a.a.a.a` would be scanned again for each token.
const MAX_ADDRESS_LOOKAHEAD_BYTES: usize = 64;

const BYTE_ORDER_MARK: char = '\u{feff}';
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// The category of a token, with its text or value.
#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    /// A name or a keyword. The parser decides which from the context.
    Word(String),
    /// A name in double quotes, which is never a keyword.
    QuotedName(String),
    /// `$name`, without the `$`.
    Param(String),
    /// A number, string, duration, address or prefix.
    Literal(Value),
    /// An entry of [`SYMBOLS`].
    Symbol(&'static str),
    /// The end of the text.
    End,
}

/// A token and its position.
#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub span: Span,
}

/// Returns the tokens of `text`. The last token is always `End`.
pub fn tokenize(text: &str, source_index: usize) -> Result<Vec<Token>, Diagnostic> {
    let mut lexer = Lexer { text, source_index, offset: 0 };
    let mut tokens = Vec::new();
    loop {
        // `End` is placed directly after the last token, so that an error does not point past trailing comments.
        let after_last_token = lexer.span(0);
        lexer.skip_whitespace_and_comments()?;
        if lexer.remaining().is_empty() {
            tokens.push(Token { kind: TokenKind::End, span: after_last_token });
            return Ok(tokens);
        }
        let token = lexer.scan_param_quantity(&tokens).map_or_else(|| lexer.scan_token(), Ok)?;
        lexer.offset = token.span.end;
        tokens.push(token);
    }
}

/// A position in the text. The `scan_` methods read the token at this position without advancing.
struct Lexer<'a> {
    text: &'a str,
    source_index: usize,
    /// The byte offset of the first character that has not been consumed.
    offset: usize,
}

impl Lexer<'_> {
    fn remaining(&self) -> &str {
        &self.text[self.offset..]
    }

    /// The span of the next `length` bytes.
    fn span(&self, length: usize) -> Span {
        Span { source_index: self.source_index, start: self.offset, end: self.offset + length }
    }

    /// A token that covers the next `length` bytes.
    fn token(&self, kind: TokenKind, length: usize) -> Token {
        Token { kind, span: self.span(length) }
    }

    /// An error that points to the next `length` bytes.
    fn error(&self, length: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span(length), message)
    }

    fn skip_whitespace_and_comments(&mut self) -> Result<(), Diagnostic> {
        loop {
            self.offset += length_while(self.remaining(), is_blank);
            let remaining = self.remaining();
            if remaining.starts_with("--") || remaining.starts_with("//") {
                self.offset += length_while(remaining, |c| c != '\n' && c != '\r');
            } else if let Some(body) = remaining.strip_prefix("/*") {
                let Some(body_length) = body.find("*/") else {
                    return Err(self.error("/*".len(), "this comment has no closing `*/`"));
                };
                self.offset += "/*".len() + body_length + "*/".len();
            } else {
                return Ok(());
            }
        }
    }

    fn scan_token(&self) -> Result<Token, Diagnostic> {
        // Addresses come first, because an address can start like a number (`10.0.0.1`) or like a word (`fe80::1`).
        if let Some(length) = self.address_length() {
            return self.scan_address(length);
        }
        let remaining = self.remaining();
        let first = remaining.chars().next().unwrap_or_default();
        match first {
            '-' if starts_with_min_integer(remaining) => {
                Ok(self.token(TokenKind::Literal(Value::integer(i64::MIN)), MIN_INTEGER.len()))
            }
            '0'..='9' => self.scan_number(),
            '.' if remaining[1..].starts_with(|c: char| c.is_ascii_digit()) => self.scan_number(),
            '\'' => {
                let string = self.scan_quoted('\'')?;
                Ok(Token { kind: TokenKind::Literal(Value::string(&string.text)), span: string.span })
            }
            '"' => name_token(self.scan_quoted('"')?, TokenKind::QuotedName),
            '$' => {
                let length = 1 + length_while(&remaining[1..], is_word_char);
                name_token(Ident { text: remaining[1..length].into(), span: self.span(length) }, TokenKind::Param)
            }
            _ if is_word_char(first) => {
                let length = length_while(remaining, is_word_char);
                // The name of a superaggregate ends with `$`.
                let length = length + usize::from(remaining[length..].starts_with("$("));
                name_token(Ident { text: remaining[..length].into(), span: self.span(length) }, TokenKind::Word)
            }
            _ => match SYMBOLS.iter().find(|symbol| remaining.starts_with(**symbol)) {
                Some(symbol) => Ok(self.token(TokenKind::Symbol(symbol), symbol.len())),
                None => Err(self.unexpected_character_error(first)),
            },
        }
    }

    fn unexpected_character_error(&self, character: char) -> Diagnostic {
        let error = self.error(character.len_utf8(), format!("unexpected character {character:?}"));
        match character {
            '‘' | '’' | '“' | '”' | '`' => {
                error.with_help("use straight single quotes for a string, as in 'text', or double quotes for a name")
            }
            // Gigascope reads a property of the interface with `@name`.
            '@' => {
                error.with_help("interface properties are not supported; the `iface` field has the interface's name")
            }
            _ => error,
        }
    }

    /// Scans the text between two `quote` characters. Inside it, two quotes in a row stand for one quote.
    fn scan_quoted(&self, quote: char) -> Result<Ident, Diagnostic> {
        let mut text = String::new();
        let mut unscanned = &self.remaining()[1..];
        loop {
            let Some((part, after_quote)) = unscanned.split_once(quote) else {
                return Err(self.error(1, "this quote is never closed"));
            };
            text.push_str(part);
            let Some(after_second_quote) = after_quote.strip_prefix(quote) else {
                return Ok(Ident { text, span: self.span(self.remaining().len() - after_quote.len()) });
            };
            text.push(quote);
            unscanned = after_second_quote;
        }
    }

    /// If the next token has the shape of an address or a prefix, returns its length. The token need not be valid, so
    /// that a mistyped address such as `10.0.0.256` is reported as an address.
    fn address_length(&self) -> Option<usize> {
        let remaining = self.remaining();
        let mut length = remaining
            .bytes()
            .take(MAX_ADDRESS_LOOKAHEAD_BYTES)
            .take_while(|byte| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.'))
            .count();
        // In `10.0.0.1::string` and `x::float`, the address ends where a cast begins.
        if let Some(cast_start) = remaining[..length].rfind("::").filter(|&start| starts_with_cast(&remaining[start..]))
        {
            length = cast_start;
        }
        let candidate = &remaining[..length];
        let is_like_ipv4 = candidate.matches('.').count() >= 2 && candidate.starts_with(|c: char| c.is_ascii_digit());
        let is_like_ipv6 = candidate.matches(':').count() >= 2;
        if !is_like_ipv4 && !is_like_ipv6 {
            return None;
        }

        // Letters directly after the address belong to the same token, and make it invalid.
        length += length_while(&remaining[length..], is_word_char);
        if let Some(after_slash) = remaining[length..].strip_prefix('/') {
            let digit_count = length_while(after_slash, |c| c.is_ascii_digit());
            if digit_count > 0 {
                length += 1 + digit_count;
            }
        }
        Some(length)
    }

    fn scan_address(&self, length: usize) -> Result<Token, Diagnostic> {
        let text = &self.remaining()[..length];
        if let Some(value) = address::parse(text) {
            return Ok(self.token(TokenKind::Literal(value), length));
        }
        let help = "write an address as in 192.0.2.1 or 2001:db8::1, and a prefix as in 10.0.0.0/8";
        Err(self.error(length, format!("`{text}` is not an address or prefix")).with_help(help))
    }

    /// Scans an integer, a float or a duration. Underscores between the digits are ignored.
    fn scan_number(&self) -> Result<Token, Diagnostic> {
        let remaining = self.remaining();
        let mut length = length_while(remaining, |c| is_word_char(c) || c == '.');
        let is_hex = remaining.starts_with("0x") || remaining.starts_with("0X");
        // The sign in `1e-3` is part of the number, but the sign in `0x1e-3` is a subtraction.
        if !is_hex && remaining[..length].ends_with(['e', 'E']) && remaining[length..].starts_with(['+', '-']) {
            length += 1 + length_while(&remaining[length + 1..], is_word_char);
        }

        let written = &remaining[..length];
        let text = written.replace('_', "");
        let value = if is_hex {
            i64::from_str_radix(&text["0x".len()..], 16).ok().map(Value::integer)
        } else {
            parse_decimal_or_duration(&text)
        };
        match value {
            Some(value) => Ok(self.token(TokenKind::Literal(value), length)),
            None => Err(self
                .error(length, format!("`{written}` is not a number or duration that fits in 64 bits"))
                .with_help("write a number as in 42, 0x12, 1.5 or 1e3, and a duration as in 500ms, 10s, 5m or 1h")),
        }
    }

    /// Reads a number with a suffix, such as `50k`, if `tokens` ends with `PARAM name =`. The name determines its unit.
    fn scan_param_quantity(&self, tokens: &[Token]) -> Option<Token> {
        let [TokenKind::Word(keyword), TokenKind::Word(name), TokenKind::Symbol("=")] =
            tokens.last_chunk()?.each_ref().map(|token: &Token| &token.kind)
        else {
            return None;
        };
        let length = length_while(self.remaining(), |c| is_word_char(c) || c == '.');
        // Durations ignore case, so `5M` is a number only where `5m` is.
        let number = quantity::parse(&self.remaining()[..length].to_ascii_lowercase(), name)?;
        keyword
            .eq_ignore_ascii_case("PARAM")
            .then(|| self.token(TokenKind::Literal(quantity::to_value(number)), length))
    }
}

/// Validates a name, and wraps its text in a token.
fn name_token(name: Ident, make_kind: fn(String) -> TokenKind) -> Result<Token, Diagnostic> {
    name.validate()?;
    Ok(Token { kind: make_kind(name.text), span: name.span })
}

/// Returns `None` if the text is malformed or its value is out of range.
fn parse_decimal_or_duration(text: &str) -> Option<Value> {
    let digits = INTEGER_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        digits.parse().ok().map(Value::integer)
    } else if let Ok(float) = text.parse() {
        // A float that is too large parses as infinity, which `Value::float` turns into NULL.
        Some(Value::float(float)).filter(|value| !value.is_null())
    } else {
        time::parse_duration(text).map(|ns| Value::from_word(Type::Duration, Some(ns)))
    }
}

/// Whether the text is `::` and a word that could be a type. Every type has a letter that is not a hexadecimal digit.
fn starts_with_cast(text: &str) -> bool {
    let word = &text["::".len()..][..length_while(&text["::".len()..], |c| c.is_ascii_alphabetic())];
    word.len() > 1 && word.contains(|c: char| !c.is_ascii_hexdigit())
}

fn starts_with_min_integer(text: &str) -> bool {
    text.strip_prefix(MIN_INTEGER).is_some_and(|after| !after.starts_with(|c| is_word_char(c) || c == '.'))
}

/// Byte-order marks and zero-width spaces count as whitespace, because they turn up in concatenated files and in
/// pasted text.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, BYTE_ORDER_MARK | ZERO_WIDTH_SPACE)
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length in bytes of the longest prefix of `text` whose characters all satisfy `predicate`.
fn length_while(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    text.find(|c| !predicate(c)).unwrap_or(text.len())
}

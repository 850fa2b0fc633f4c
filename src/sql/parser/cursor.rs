//! The parser's state, and the operations on tokens that all parts of the grammar share.
//!
//! The method names follow a convention:
//!
//! | Method | If the tokens match | Otherwise |
//! |---|---|---|
//! | `peek_...` | Returns true, and does not advance | Returns false |
//! | `consume...` | Advances, and returns true | Returns false |
//! | `expect`, `parse_...` | Advances, and returns what it parsed | Returns a syntax error |
//! | `parse_optional_...` | Advances, and returns what it parsed | Returns `None` or an empty list |
//!
//! A parameter named `expected` describes a token for the error message, as in "expected a column name, found `,`".

use super::ast::Ident;
use super::diagnostic::{Diagnostic, Span};
use super::keywords::{RESERVED_FOR_ALIAS, UNSUPPORTED, intended_keyword, is_reserved};
use super::lexer::{Token, TokenKind, tokenize};

pub type ParseResult<T> = Result<T, Diagnostic>;

/// An error message quotes at most this many characters of a token.
const MAX_QUOTED_CHARS: usize = 40;

/// A recursive-descent parser for one source text.
pub struct Parser<'a> {
    text: &'a str,
    /// All the tokens of `text`. The last token is `End`.
    tokens: Vec<Token>,
    /// The index of the current token, which is the first that has not been consumed. It never moves past `End`.
    position: usize,
    /// The index of the most recent token that was parsed as an alias without AS.
    last_implicit_alias: Option<usize>,
    /// The depth of the expression that is being parsed.
    pub expression_depth: usize,
    /// The depth of the query that is being parsed.
    pub query_depth: usize,
    /// The entries of the DEFINE block that precedes the current query.
    pub definitions: Vec<Definition>,
}

/// A `name value;` entry in Gigascope's DEFINE block.
pub struct Definition {
    pub name: Ident,
    pub value: Ident,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, source_index: usize) -> ParseResult<Self> {
        Ok(Parser {
            text,
            tokens: tokenize(text, source_index)?,
            position: 0,
            last_implicit_alias: None,
            expression_depth: 0,
            query_depth: 0,
            definitions: Vec::new(),
        })
    }

    /// The current token.
    pub fn peek(&self) -> &TokenKind {
        self.peek_nth(0)
    }

    /// The token `n` positions after the current token, or `End` if the text has too few tokens.
    pub fn peek_nth(&self, n: usize) -> &TokenKind {
        &self.tokens[(self.position + n).min(self.tokens.len() - 1)].kind
    }

    pub fn is_at_end(&self) -> bool {
        *self.peek() == TokenKind::End
    }

    /// Whether the current token is the keyword or symbol `text`.
    pub fn peek_is(&self, text: &str) -> bool {
        self.peek_nth_is(0, text)
    }

    /// Whether the token `n` positions ahead is the keyword or symbol `text`. Keywords are case-insensitive.
    pub fn peek_nth_is(&self, n: usize, text: &str) -> bool {
        match self.peek_nth(n) {
            TokenKind::Word(word) => word.eq_ignore_ascii_case(text),
            TokenKind::Symbol(symbol) => *symbol == text,
            _ => false,
        }
    }

    pub fn peek_is_any(&self, alternatives: &[&str]) -> bool {
        self.peek_nth_is_any(0, alternatives)
    }

    pub fn peek_nth_is_any(&self, n: usize, alternatives: &[&str]) -> bool {
        alternatives.iter().any(|text| self.peek_nth_is(n, text))
    }

    /// Whether the next tokens are these keywords or symbols, in this order.
    pub fn peek_is_sequence(&self, sequence: &[&str]) -> bool {
        sequence.iter().enumerate().all(|(n, text)| self.peek_nth_is(n, text))
    }

    pub fn peek_nth_is_string(&self, n: usize) -> bool {
        matches!(self.peek_nth(n), TokenKind::Literal(value) if value.as_str().is_some())
    }

    /// Whether the current token is a quoted name, or a word that is not reserved.
    pub fn peek_is_name(&self) -> bool {
        match self.peek() {
            TokenKind::Word(word) => !is_reserved(word),
            TokenKind::QuotedName(_) => true,
            _ => false,
        }
    }

    /// If the current token is `(`, returns the `n` for which `peek_nth(n)` is the token after the matching `)`.
    pub fn offset_after_parentheses(&self) -> Option<usize> {
        let mut depth = 0;
        for n in 0..self.tokens.len() - self.position {
            depth += i32::from(self.peek_nth_is(n, "(")) - i32::from(self.peek_nth_is(n, ")"));
            if depth == 0 {
                return (n > 0).then_some(n + 1);
            }
        }
        None
    }

    pub fn current_span(&self) -> Span {
        self.tokens[self.position].span
    }

    /// The span of the last token that was consumed.
    pub fn previous_span(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].span
    }

    /// The span from `start` to the end of the last token that was consumed.
    pub fn span_since(&self, start: Span) -> Span {
        start.to(self.previous_span())
    }

    pub fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    /// Consumes `count` tokens, and returns their span.
    pub fn advance_by(&mut self, count: usize) -> Span {
        let start = self.current_span();
        for _ in 0..count {
            self.advance();
        }
        self.span_since(start)
    }

    /// Consumes the current token if it is the keyword or symbol `text`.
    pub fn consume(&mut self, text: &str) -> bool {
        self.consume_sequence(&[text])
    }

    /// Consumes the next tokens if all of them match `sequence`.
    pub fn consume_sequence(&mut self, sequence: &[&str]) -> bool {
        let is_match = self.peek_is_sequence(sequence);
        if is_match {
            self.advance_by(sequence.len());
        }
        is_match
    }

    /// Consumes the keyword or symbol `text`, which must be the current token.
    pub fn expect(&mut self, text: &str) -> ParseResult<()> {
        if self.consume(text) { Ok(()) } else { Err(self.syntax_error(&format!("`{text}`"))) }
    }

    /// Parses a string literal.
    pub fn parse_string(&mut self, expected: &str) -> ParseResult<Ident> {
        if let TokenKind::Literal(value) = self.peek()
            && let Some(text) = value.as_str()
        {
            return Ok(Ident { text: text.to_owned(), span: self.advance_by(1) });
        }
        Err(self.syntax_error(expected))
    }

    /// Parses a quoted name, or a word that is not reserved.
    pub fn parse_name(&mut self, expected: &str) -> ParseResult<Ident> {
        if self.peek_is_name() { self.parse_name_or_keyword(expected) } else { Err(self.syntax_error(expected)) }
    }

    /// Parses a name in a position where even a reserved word is unambiguous, such as after the `.` in `t.order`.
    pub fn parse_name_or_keyword(&mut self, expected: &str) -> ParseResult<Ident> {
        match self.peek() {
            TokenKind::Word(text) | TokenKind::QuotedName(text) => {
                Ok(Ident { text: text.clone(), span: self.advance_by(1) })
            }
            _ => Err(self.syntax_error(expected)),
        }
    }

    /// Parses `AS name`, or a name on its own unless that word starts the next clause.
    pub fn parse_optional_alias(&mut self) -> ParseResult<Option<Ident>> {
        let starts_next_clause = self.peek_is_any(&RESERVED_FOR_ALIAS)
            || self.unsupported_keyword_error().is_some()
            || self.peek_is_gigascope_join()
            || (self.peek_is("SAMPLE") && matches!(self.peek_nth(1), TokenKind::Literal(_) | TokenKind::Param(_)))
            || self.peek_is_sequence(&["CLEAR", "WHEN"])
            || (self.peek_is("WINDOW") && self.peek_nth_is(2, "AS"));
        if self.peek_is_name() && !starts_next_clause {
            self.last_implicit_alias = Some(self.position);
        } else if !self.consume("AS") {
            return Ok(None);
        }
        self.parse_name("an alias").map(Some)
    }

    /// Parses one or more items that are separated by commas.
    pub fn parse_comma_separated<T>(
        &mut self,
        mut parse_item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = vec![parse_item(self)?];
        while self.consume(",") {
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    /// Parses `(item, ...)`.
    pub fn parse_parenthesised_list<T>(
        &mut self,
        parse_item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        self.expect("(")?;
        let items = self.parse_comma_separated(parse_item)?;
        self.expect(")")?;
        Ok(items)
    }

    /// The error for a current token that does not fit the grammar. The message is "expected ..., found ...", unless a
    /// more specific cause is likely.
    pub fn syntax_error(&self, expected: &str) -> Diagnostic {
        if let Some(error) = self.unsupported_keyword_error() {
            return error;
        }
        let span = self.current_span();
        if self.peek_is("#") {
            return Diagnostic::new(span, "unexpected `#`").with_help("a comment starts with `--`");
        }
        if let Some(error) = self.misspelt_keyword_error() {
            return error;
        }
        let found = if self.is_at_end() {
            "the end of the text".to_owned()
        } else {
            let token_text: String = self.text[span.start..span.end].chars().take(MAX_QUOTED_CHARS).collect();
            format!("`{token_text}`")
        };
        Diagnostic::new(span, format!("expected {expected}, found {found}"))
    }

    /// If the current token starts syntax that GSQL does not support, returns an error that names an alternative.
    pub fn unsupported_keyword_error(&self) -> Option<Diagnostic> {
        let span = self.current_span();
        if self.peek_is("CLEAR") {
            let help = "write `CLEAR WHEN condition` as the last clause of an ALERT";
            return Some(Diagnostic::new(span, "CLEAR is not supported here").with_help(help));
        }
        let (keyword, help) = UNSUPPORTED.into_iter().find(|(keyword, _)| self.peek_is(keyword))?;
        Some(Diagnostic::new(span, format!("{keyword} is not supported")).with_help(help))
    }

    /// Returns an error if the current token, or an alias directly before it, looks like a misspelt keyword.
    ///
    /// A misspelt keyword is often a valid alias. In `SELECT len FORM TCP`, `FORM` is parsed as the alias of `len`, and
    /// the parser fails only at `TCP`.
    fn misspelt_keyword_error(&self) -> Option<Diagnostic> {
        let first = self.last_implicit_alias.filter(|alias| alias + 1 == self.position).unwrap_or(self.position);
        self.tokens[first..=self.position].iter().find_map(|token| {
            let TokenKind::Word(word) = &token.kind else { return None };
            let keyword = intended_keyword(word)?;
            Some(
                Diagnostic::new(token.span, format!("unexpected `{word}`"))
                    .with_help(format!("did you mean `{keyword}`?")),
            )
        })
    }
}

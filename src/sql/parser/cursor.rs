//! The cursor over tokens that the statement and expression parsers share.

use super::ast::Name;
use super::diagnostic::{Diagnostic, Span, nearest};
use super::lexer::{Kind, Token, tokenize};

pub type Parsed<T> = Result<T, Diagnostic>;

/// Words that cannot be a bare name, because the grammar would be ambiguous.
const RESERVED: [&str; 17] = [
    "SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "JOIN", "ON", "AS", "AND", "OR", "NOT", "IN", "IS",
    "BETWEEN", "NULL",
];

/// Words that are names anywhere but as an alias without AS, where they begin something else.
const NOT_AN_ALIAS: [&str; 16] = [
    "QUERY",
    "ALERT",
    "PARAM",
    "TABLE",
    "DEFINE",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "USING",
    "UNION",
    "WITH",
    "QUALIFY",
    "CLOSING_WHEN",
    "DISTINCT",
];

/// What GSQL lacks and deserves a better answer than "unexpected", each with the nearest that it has.
const UNSUPPORTED: [(&str, &str); 13] = [
    ("SUPERGROUP", "aggregate the groups in a second query, or with OVER (PARTITION BY ...)"),
    ("CLEANING_WHEN", "top_k and heavy_hitters keep the largest groups in bounded memory, and --budget samples"),
    ("CLEANING_BY", "top_k and heavy_hitters keep the largest groups in bounded memory, and HAVING drops groups"),
    ("TIMEVAL", "write a duration such as 1500ms, or a time such as TIMESTAMP '2024-05-01T12:00:00Z'"),
    ("INTERSECT", "join the two on their window and their columns"),
    ("EXCEPT", "LEFT JOIN the two on their window and their columns, and keep the rows where the second IS NULL"),
    ("NATURAL", "name the columns with USING"),
    ("EXISTS", "join on a window, or use FILTER_JOIN"),
    ("SEMI", "FILTER_JOIN gives each row that has a match, once"),
    ("ANTI", "LEFT JOIN the two, and keep the rows where the second IS NULL"),
    ("ASOF", "join on a band of time, and keep the nearest with QUALIFY"),
    ("GROUPS", "a frame counts ROWS, or a RANGE of ORDER BY's key"),
    ("CLEAR", "an alert is one message for each row"),
];

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    at: usize,
    /// The last token that was taken for an alias without AS.
    bare_alias: Option<usize>,
    /// How many expressions enclose the one being read.
    pub depth: usize,
    /// And how many queries.
    pub nesting: usize,
    /// The options in the DEFINE block of the query being read.
    pub defined: Vec<(Name, Name)>,
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|candidate| word.eq_ignore_ascii_case(candidate))
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, source: usize) -> Parsed<Self> {
        Ok(Parser {
            text,
            tokens: tokenize(text, source)?,
            at: 0,
            bare_alias: None,
            depth: 0,
            nesting: 0,
            defined: Vec::new(),
        })
    }

    pub fn peek(&self, ahead: usize) -> &Kind {
        &self.tokens[(self.at + ahead).min(self.tokens.len() - 1)].kind
    }

    pub fn span(&self) -> Span {
        self.tokens[self.at].span
    }

    pub fn previous_span(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].span
    }

    pub fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    /// Passes over some tokens, and gives their place.
    pub fn take(&mut self, count: usize) -> Span {
        let start = self.span();
        (0..count).for_each(|_| self.advance());
        start.to(self.previous_span())
    }

    /// If the cursor is at a bracket, how far ahead the token after its partner is.
    pub fn after_brackets(&self) -> Option<usize> {
        let mut open = 0;
        let closes = |&ahead: &usize| {
            open += i32::from(self.sees_at(ahead, "(")) - i32::from(self.sees_at(ahead, ")"));
            open == 0
        };
        (0..self.tokens.len() - self.at).find(closes).filter(|&ahead| ahead > 0).map(|ahead| ahead + 1)
    }

    pub fn sees_string(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Kind::Literal(value) if value.text().is_some())
    }

    /// A string's text and place.
    pub fn string(&mut self, what: &str) -> Parsed<Name> {
        let text = if let Kind::Literal(value) = self.peek(0) { value.text().map(String::from) } else { None };
        Ok(Name { text: text.ok_or_else(|| self.unexpected(what))?, span: self.take(1) })
    }

    /// Whether the token `ahead` of the cursor is this keyword or symbol.
    pub fn sees_at(&self, ahead: usize, wanted: &str) -> bool {
        match self.peek(ahead) {
            Kind::Word(word) => word.eq_ignore_ascii_case(wanted),
            Kind::Symbol(symbol) => *symbol == wanted,
            _ => false,
        }
    }

    pub fn sees(&self, wanted: &str) -> bool {
        self.sees_at(0, wanted)
    }

    pub fn eat(&mut self, wanted: &str) -> bool {
        let seen = self.sees(wanted);
        if seen {
            self.advance();
        }
        seen
    }

    pub fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.unexpected(&format!("`{wanted}`"))) }
    }

    pub fn sees_name(&self) -> bool {
        match self.peek(0) {
            Kind::Word(word) => !is_among(word, &RESERVED),
            kind => matches!(kind, Kind::Quoted(_)),
        }
    }

    pub fn name(&mut self, what: &str) -> Parsed<Name> {
        if self.sees_name() { self.any_word(what) } else { Err(self.unexpected(what)) }
    }

    /// A name in a place where even a reserved word can be nothing else.
    pub fn any_word(&mut self, what: &str) -> Parsed<Name> {
        let (Kind::Word(text) | Kind::Quoted(text)) = self.peek(0) else { return Err(self.unexpected(what)) };
        let name = Name { text: text.clone(), span: self.span() };
        self.advance();
        Ok(name)
    }

    pub fn alias(&mut self) -> Parsed<Option<Name>> {
        let begins_more = NOT_AN_ALIAS.iter().any(|word| self.sees(word))
            || self.unsupported().is_some()
            || self.sees_gigascope_join()
            || (self.sees("CLEAR") && self.sees_at(1, "WHEN"))
            || (self.sees("WINDOW") && self.sees_at(2, "AS"));
        if self.sees_name() && !begins_more {
            self.bare_alias = Some(self.at);
        } else if !self.eat("AS") {
            return Ok(None);
        }
        self.name("a name").map(Some)
    }

    /// One or more of something, between commas.
    pub fn list<T>(&mut self, mut one: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![one(self)?];
        while self.eat(",") {
            items.push(one(self)?);
        }
        Ok(items)
    }

    /// The same, in brackets.
    pub fn bracketed<T>(&mut self, one: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("(")?;
        let items = self.list(one)?;
        self.expect(")").map(|()| items)
    }

    /// Refuses the word at the cursor if it begins SQL that GSQL lacks.
    pub fn unsupported(&self) -> Option<Diagnostic> {
        let (word, nearest) = UNSUPPORTED.iter().find(|(word, _)| self.sees(word))?;
        Some(Diagnostic::at(self.span(), format!("{word} is not supported")).help(*nearest))
    }

    pub fn unexpected(&self, wanted: &str) -> Diagnostic {
        if let Some(error) = self.unsupported() {
            return error;
        }
        let span = self.span();
        if self.sees("#") {
            return Diagnostic::at(span, "unexpected `#`").help("a comment starts with `--`");
        }
        let found = match self.peek(0) {
            Kind::End => "the end of the text".into(),
            _ => format!("`{}`", self.text[span.start..span.end].chars().take(40).collect::<String>()),
        };
        // A misspelt keyword is taken for an alias, so the trouble may show one token late.
        let first = self.bare_alias.filter(|alias| alias + 1 == self.at).unwrap_or(self.at);
        for token in &self.tokens[first..=self.at] {
            let keywords = RESERVED.iter().chain(&NOT_AN_ALIAS).copied().filter(|keyword| keyword.len() > 3);
            if let Kind::Word(word) = &token.kind
                && let Some(keyword) = nearest(word, keywords)
                && !word.eq_ignore_ascii_case(keyword)
                && word.len().abs_diff(keyword.len()) <= 1
            {
                return Diagnostic::at(token.span, format!("unexpected `{word}`"))
                    .help(format!("did you mean `{keyword}`?"));
            }
        }
        Diagnostic::at(span, format!("expected {wanted}, found {found}"))
    }
}

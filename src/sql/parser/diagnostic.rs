//! Positions in source texts, and the error messages that point to those positions.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::source::SourceText;

/// A candidate is not suggested for a name whose length differs from its own by more than this many bytes.
const MAX_LENGTH_DIFFERENCE: usize = 16;
/// The minimum length, in bytes, at which the start of a name counts as an abbreviation of it.
const MIN_ABBREVIATION_LENGTH: usize = 3;

/// The bytes `start..end` of a source text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The index of the text among all the [`SourceText`]s that are compiled together.
    pub source_index: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The span from the start of `self` to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn text(self, sources: &[SourceText]) -> &str {
        &sources[self.source_index].text[self.start..self.end]
    }

    /// Returns the span's text on a single line, such as for the name of a column that has no alias.
    pub fn single_line(self, sources: &[SourceText]) -> String {
        let words =
            self.text(sources).split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join(" ")
    }
}

/// An error message, with an optional position in a source text and an optional line of advice.
#[derive(Debug)]
pub struct Diagnostic {
    pub message: String,
    pub span: Option<Span>,
    help: Option<String>,
}

impl Diagnostic {
    /// An error that points to `span`.
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Diagnostic { message: message.into(), span: Some(span), help: None }
    }

    /// An error that has no position in the text, such as an error in a command-line flag.
    pub fn without_span(message: impl Into<String>) -> Self {
        Diagnostic { message: message.into(), span: None, help: None }
    }

    /// Sets the advice that is printed after `help:`.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Replaces the advice with "did you mean ...?" if one of the candidates is similar to `name`.
    pub fn with_suggestion<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        Diagnostic { help: did_you_mean(name, candidates).or(self.help), ..self }
    }

    /// If the error is in the body of a user's function, which precedes `call` or is in another file, moves the error to
    /// the call.
    pub fn in_call(self, function_name: &str, call: Span) -> Self {
        if self.span.is_none_or(|span| span.source_index == call.source_index && span.start >= call.start) {
            return self;
        }
        Diagnostic { message: format!("in the function `{function_name}`: {}", self.message), span: Some(call), ..self }
    }

    /// The error as the console's API returns it. `place` holds the start and the end of the span in UTF-16 code units,
    /// because JavaScript indexes strings in those units.
    pub fn to_json(&self, sources: &[SourceText]) -> serde_json::Value {
        let utf16_range = self.span.map(|span| {
            let text = &sources[span.source_index].text;
            [span.start, span.end].map(|offset| text[..offset].encode_utf16().count())
        });
        serde_json::json!({
            "error": self.message,
            "help": self.help,
            "place": utf16_range,
            "rendered": self.render(sources, false),
        })
    }

    /// Formats the error in the style of `rustc`, with the source line and carets under the span.
    pub fn render(&self, sources: &[SourceText], use_colour: bool) -> String {
        let snippet = self.span.map(|span| {
            let source = &sources[span.source_index];
            let carets = AnnotationKind::Primary.span(span.start..span.end);
            Snippet::source(&source.text).path(&source.origin).annotation(carets)
        });
        let report = Level::ERROR
            .primary_title(&self.message)
            .elements(snippet)
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        let renderer = if use_colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[report])
    }
}

/// Returns the candidate that `name` is most likely a misspelling of, ignoring case.
///
/// A candidate qualifies if it is within one edit for every three bytes of `name`, or if either string is an
/// abbreviation of the other. The first candidate with the fewest edits is returned.
pub fn closest_match<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let max_distance = (name.len() / 3).max(1);
    let similar = candidates.into_iter().filter_map(|candidate| {
        let lowercase = candidate.to_lowercase();
        if name.len().abs_diff(lowercase.len()) > MAX_LENGTH_DIFFERENCE {
            return None;
        }
        let distance = strsim::osa_distance(&name, &lowercase);
        let is_abbreviation = name.len().min(lowercase.len()) >= MIN_ABBREVIATION_LENGTH
            && (lowercase.starts_with(&name) || name.starts_with(&lowercase));
        (distance <= max_distance || is_abbreviation).then_some((distance, candidate))
    });
    similar.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// Returns "did you mean ...?" with the candidate that is closest to `name`, or `None` if no candidate is similar.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest_match(name, candidates).map(|candidate| format!("did you mean `{candidate}`?"))
}

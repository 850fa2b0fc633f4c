//! Query text, places in it, and errors that point at those places.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub struct SourceText {
    /// What an error calls it: a path, or a stand-in such as `<query>`.
    pub origin: String,
    /// What a bare SELECT in it is named.
    pub stem: String,
    pub text: String,
}

/// Bytes `start..end` of the source numbered `source`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn text(self, sources: &[SourceText]) -> &str {
        &sources[self.source].text[self.start..self.end]
    }
}

#[derive(Debug)]
pub struct Diagnostic {
    message: String,
    span: Option<Span>,
    help: Option<String>,
}

impl Diagnostic {
    pub fn at(span: Span, message: impl Into<String>) -> Self {
        Diagnostic { message: message.into(), span: Some(span), help: None }
    }

    /// An error in no one place of the text.
    pub fn general(message: impl Into<String>) -> Self {
        Diagnostic { message: message.into(), span: None, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Suggests the candidate nearest to `name`, if any is near; otherwise earlier help stands.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        Diagnostic { help: did_you_mean(name, candidates).or(self.help), ..self }
    }

    /// Its place is in UTF-16 units, as a browser counts them.
    pub fn json(&self, sources: &[SourceText]) -> serde_json::Value {
        let place = self
            .span
            .map(|span| [span.start, span.end].map(|at| sources[span.source].text[..at].encode_utf16().count()));
        serde_json::json!({"error": self.message, "help": self.help, "place": place, "rendered": self.render(sources, false)})
    }

    pub fn render(&self, sources: &[SourceText], colour: bool) -> String {
        let snippet = self.span.map(|span| {
            let source = &sources[span.source];
            let caret = AnnotationKind::Primary.span(span.start..span.end);
            Snippet::source(&source.text).path(&source.origin).annotation(caret)
        });
        let report = Level::ERROR
            .primary_title(&self.message)
            .elements(snippet)
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[report])
    }
}

/// The candidate that `name` most likely misspells.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = (name.len() / 3).max(1);
    let near = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        if name.len().abs_diff(lower.len()) > 16 {
            return None;
        }
        let distance = strsim::osa_distance(&name, &lower);
        let abbreviated = name.len().min(lower.len()) >= 3 && (lower.starts_with(&name) || name.starts_with(&lower));
        (distance <= allowed || abbreviated).then_some((distance, candidate))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(name, candidates).map(|candidate| format!("did you mean `{candidate}`?"))
}

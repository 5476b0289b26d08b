//! A fault in a manifest: what is wrong, and where.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use std::ops::Range;

/// Byte offsets into a manifest's text.
pub type Span = Range<usize>;

/// One reason why a manifest is invalid.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub message: String,
    pub span: Span,
    /// The flat index at which an expression failed.
    pub index: Option<usize>,
    /// The buffer or array that could not be found, if that is the fault.
    pub missing: Option<String>,
}

impl Problem {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.clone(), index: None, missing: None }
    }

    /// Notes that the fault is the lack of `name`, which may also be a struct's field such as `points.x`.
    pub fn for_lack_of(self, name: &str) -> Self {
        Self { missing: Some(buffer_of(name).to_owned()), ..self }
    }

    /// The message above the line of `text` that it is about.
    pub fn render(&self, path: &str, text: &str) -> String {
        let span = self.span.start.min(text.len())..self.span.end.min(text.len());
        // The renderer measures every line that it is given, so give it only the one that matters.
        let line_start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[span.start..].find(['\r', '\n']).map_or(text.len(), |at| span.start + at);
        let line = 1 + text[..line_start].bytes().filter(|&byte| byte == b'\n').count();
        if line_end - line_start > 10_000 {
            return format!("error: {}\n --> {path}:{line}:{}", self.message, span.start - line_start + 1);
        }
        let marked = span.start - line_start..span.end.min(line_end) - line_start;
        let snippet = Snippet::source(&text[line_start..line_end])
            .line_start(line)
            .path(path)
            .annotation(AnnotationKind::Primary.span(marked));
        Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(snippet)])
    }
}

/// The buffer that holds an array: `points` for the field `points.x`.
pub fn buffer_of(array: &str) -> &str {
    array.split_once('.').map_or(array, |(buffer, _)| buffer)
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = word.len().div_ceil(3).min(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed && distance < word.len().max(2))
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Says that `word` is no known `what`, with the likely word or else the known ones.
pub fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match closest(word, known.iter().copied()) {
        Some(likely) => format!("unknown {what} `{word}`; did you mean `{likely}`?"),
        None if known.is_empty() || known.len() > 24 => format!("unknown {what} `{word}`"),
        None => format!("unknown {what} `{word}`; expected one of `{}`", known.join("`, `")),
    }
}

/// `count` with its noun, in the plural where it needs one.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

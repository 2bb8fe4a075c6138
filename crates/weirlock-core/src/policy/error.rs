//! Errors in a policy, shown under the line that holds them.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::File;

/// A policy that can't work. The message names the cause, the place and the likely fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PolicyError {
    message: String,
    line: Option<usize>,
}

impl PolicyError {
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), line: None }
    }

    /// The line of the policy file that is at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

/// An error that doesn't know its file yet.
#[derive(Debug)]
pub(super) struct Fault {
    message: String,
    span: Option<Range<usize>>,
}

impl Fault {
    pub(super) fn new(span: Option<Range<usize>>, message: String) -> Self {
        Self { message, span }
    }

    pub(super) fn under(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub(super) fn render(self, file: Option<&File>) -> PolicyError {
        let (Some(file), Some(span)) = (file, self.span) else {
            return PolicyError::new(self.message);
        };
        let source = mask_credentials(&file.text);
        let line = source.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        let snippet = Snippet::source(&source)
            .path(&file.name)
            .annotation(AnnotationKind::Primary.span(span));
        let report = [Level::ERROR.no_name().primary_title(&self.message).element(snippet)];
        PolicyError { message: Renderer::plain().render(&report), line: Some(line) }
    }
}

/// Stars out whatever may be a secret or a password, byte for byte, so that positions still hold.
fn mask_credentials(source: &str) -> String {
    let mut is_in_secret = false;
    let mask_line = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let (key, value) = lower.split_once('=').unwrap_or_default();
        let is_key = |c: char| c.is_ascii_alphanumeric() || "._- \t".contains(c);
        let is_setting = key.chars().all(is_key) && !value.trim().trim_matches('=').is_empty();
        // A secret's list or text goes on until the next setting or table.
        let continues = is_in_secret && !is_setting && !line.trim_start().starts_with('[');
        let has_secret =
            !key.is_empty() && ["secret", "password"].iter().any(|w| lower.contains(w));
        is_in_secret = continues || has_secret;

        let whole = line.trim_end().trim_end_matches(['"', '\'']).len();
        let before_host = line.rfind('@').unwrap_or(whole);
        let (start, end) = match line.find("://") {
            _ if continues => (0, whole),
            _ if has_secret => (key.len() + 1, whole),
            Some(at) => (at + 3, before_host),
            None if key.contains("stor") && value.contains('@') => (key.len() + 1, before_host),
            None => (0, 0),
        };
        let end = end.max(start);
        format!("{}{}{}", &line[..start], "*".repeat(end - start), &line[end..])
    };
    source.split_inclusive('\n').map(mask_line).collect()
}

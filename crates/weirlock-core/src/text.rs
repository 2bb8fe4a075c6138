//! Reading what people type, and saying what was wrong with it.

use std::ops::Range;

use serde_json::Value;

/// A mistake in a short text, such as a limit or a duration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    /// The cause and, where there is a likely one, the fix.
    pub message: String,
    /// The bytes at fault, when that is less than the whole text.
    pub span: Option<Range<usize>>,
}

impl Mistake {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None }
    }

    pub(crate) fn at(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: Some(span) }
    }

    /// The message with the column in `text`, for places that can't underline the mistake.
    pub fn within(&self, text: &str) -> String {
        match self.span.as_ref().and_then(|span| text.get(..span.start)) {
            Some(before) => {
                let column = before.chars().count() + 1;
                format!("{}, at column {column} of {}", self.message, quoted(text))
            }
            None => self.message.clone(),
        }
    }
}

/// Decodes a file as UTF-8, or as UTF-16 if a byte order mark says so, with `\n` line endings.
/// Every such mark is dropped, as a file that was joined from several has one for each.
pub fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "")
}

/// Fails if `text` was decoded from another encoding. Don't call it on comments, which may be.
pub(crate) fn legible(text: &str) -> Result<&str, Mistake> {
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err(Mistake::new("this isn't UTF-8: save the whole file as UTF-8"));
    }
    Ok(text)
}

/// Calls `read` with each line of a file that isn't empty once `uncommented` has cut its comment.
pub(crate) fn each_line(
    bytes: &[u8],
    uncommented: fn(&str) -> &str,
    mut read: impl FnMut(&str) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    let text = decode(bytes);
    let lines = (1..).zip(text.lines().map(|line| uncommented(line.trim()).trim_end()));
    lines.filter(|(_, line)| !line.is_empty()).try_for_each(|(number, line)| {
        let result = legible(line).and_then(&mut read);
        result.map_err(|mistake| Mistake::new(format!("line {number}: {mistake}")))
    })
}

/// `text` in quotes, escaped and shortened, so that it stays text on one line.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// `text` with a space for each character that could break its line, hide a part of it or reorder
/// it. Joiners stay, as emoji and several scripts need them.
pub fn one_line(text: &str) -> String {
    let is_harmful = |c: char| match c {
        '\u{200c}' | '\u{200d}' => false,
        '\u{61c}' | '\u{2028}' | '\u{2029}' => true,
        _ => c.is_control() || is_invisible(c),
    };
    text.replace(is_harmful, " ")
}

/// Soft hyphens, zero-width characters and marks of direction.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}'
    )
}

/// The message for a `word` that isn't one of `known`, with the likely fix.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let lower: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    // Jaro-Winkler alone gives a low score to a short word with one typo.
    let likeness = |candidate: &str| {
        let is_one_slip_away = strsim::damerau_levenshtein(&lower, candidate) <= 1;
        strsim::jaro_winkler(&lower, candidate) + f64::from(is_one_slip_away)
    };
    let closest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match closest.filter(|closest| likeness(closest) > 0.8) {
        Some(fix) => format!("unknown {what} {} (did you mean {fix:?}?)", quoted(word)),
        None => format!("unknown {what} {} (use one of: {})", quoted(word), known.join(", ")),
    }
}

/// The choice that `word` names, in any letter case, with `_` or `-`.
pub fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Mistake> {
    let plain = word.trim().replace('_', "-");
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&plain));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        Mistake::new(unknown(what, word, &names))
    })
}

/// A stored record's fields, which tabs separate. The last takes the rest, and any that are
/// missing are empty.
pub fn split_record<const N: usize>(record: &str) -> [&str; N] {
    let mut fields = record.splitn(N, '\t');
    [(); N].map(|()| fields.next().unwrap_or_default())
}

/// Parses JSON. The number of values is limited, as a tiny one takes 100 times its size in memory.
pub(crate) fn json(text: &str) -> Result<Value, Mistake> {
    check_size(text)?;
    serde_json::from_str(text).map_err(not_json)
}

/// Like [`json`], for any number of values in a row.
pub(crate) fn json_lines(text: &str) -> Result<Vec<Value>, Mistake> {
    check_size(text)?;
    serde_json::Deserializer::from_str(text).into_iter().map(|v| v.map_err(not_json)).collect()
}

fn not_json(error: serde_json::Error) -> Mistake {
    Mistake::new(format!("not JSON: {error}"))
}

fn check_size(text: &str) -> Result<(), Mistake> {
    const MAX_CONTAINERS: usize = 250_000;
    const MAX_VALUES: usize = 750_000;
    if text.matches(['[', '{']).count() > MAX_CONTAINERS || text.matches(',').count() > MAX_VALUES {
        let most = format!("{MAX_CONTAINERS} objects and lists, and {MAX_VALUES} values");
        return Err(Mistake::new(format!("JSON may hold {most}, at most")));
    }
    Ok(())
}

/// An object's member, whatever the letter case of its name.
pub(crate) fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, v)| v)
}

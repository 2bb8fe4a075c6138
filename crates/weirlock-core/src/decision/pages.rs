//! The policy's `[pages]`: what a person in a browser is told, and in which language.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use toml::de::DeTable;

use crate::time::{DAY, HOUR, MINUTE, SECOND};

/// The placeholder that a refusal page's template must have for the message.
pub(crate) const MESSAGE: &str = "{{message}}";
const ENGLISH: &str = "en";
const RIGHT_TO_LEFT: [&str; 4] = ["ar", "fa", "he", "ur"];
const MAX_HEADER_LENGTH: usize = 256;

/// Texts by their names, under their language's tag in lower case.
pub(crate) type Languages = BTreeMap<String, BTreeMap<String, String>>;

static BUILT_IN: LazyLock<Languages> = LazyLock::new(|| {
    let languages = DeTable::parse(include_str!("texts.toml")).expect("it is TOML").into_inner();
    let language = |texts: &DeTable<'_>| {
        let texts = texts
            .iter()
            .map(|(name, text)| Some((name.to_string(), text.get_ref().as_str()?.into())));
        texts.collect::<Option<_>>()
    };
    let languages = languages
        .iter()
        .map(|(tag, texts)| Some((tag.to_string(), language(texts.get_ref().as_table()?)?)));
    languages.collect::<Option<_>>().expect("it has a table of texts for each language")
});

/// The policy's `[pages]`, or its defaults.
#[derive(Debug, Clone, Default)]
pub struct Pages {
    /// The user's own page for refusals.
    pub template: Option<String>,
    pub(crate) own_texts: Languages,
}

impl Pages {
    pub(crate) fn text_names() -> Vec<&'static str> {
        BUILT_IN[ENGLISH].keys().map(String::as_str).collect()
    }

    /// The texts in the best available language for this `Accept-Language` header, or in English.
    pub fn texts(&self, accepted: &[u8]) -> Texts<'_> {
        let accepted = String::from_utf8_lossy(&accepted[..accepted.len().min(MAX_HEADER_LENGTH)]);
        let known = |tag: &str| {
            let own = self.own_texts.get_key_value(tag);
            own.or_else(|| BUILT_IN.get_key_value(tag)).map(|(tag, _)| tag.as_str())
        };
        let closest = |tag: &String| {
            let parts: Vec<_> = tag.split('-').collect();
            let is_traditional = matches!(parts[..], ["zh", "tw" | "hk" | "mo" | "hant", ..]);
            known(tag).or_else(|| known(if is_traditional { "zh-hant" } else { parts[0] }))
        };
        let tags = accept_language::parse(&accepted.to_ascii_lowercase());
        Texts { pages: self, language: tags.iter().find_map(closest).unwrap_or(ENGLISH) }
    }
}

/// What pages say in one language.
#[derive(Debug, Clone, Copy)]
pub struct Texts<'a> {
    pages: &'a Pages,
    /// Its tag, such as `de`.
    pub language: &'a str,
}

impl<'a> Texts<'a> {
    /// The text with this name. If `pt-pt` lacks it, for example, it comes from `pt`, or else
    /// English.
    pub fn get(self, name: &str) -> Option<&'a str> {
        let tags = [self.language, self.parent(), ENGLISH];
        let tables =
            tags.into_iter().flat_map(|tag| [self.pages.own_texts.get(tag), BUILT_IN.get(tag)]);
        tables.flatten().find_map(|texts| texts.get(name)).map(String::as_str)
    }

    /// All of them, each with its name.
    pub fn all(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        BUILT_IN[ENGLISH].keys().filter_map(move |name| Some((name.as_str(), self.get(name)?)))
    }

    /// The value for HTML's `dir`.
    pub fn direction(self) -> &'static str {
        if RIGHT_TO_LEFT.contains(&self.parent()) { "rtl" } else { "ltr" }
    }

    /// The text that says when to retry. The number is rounded up, by a quarter at most. It is at least
    /// 2, so no language needs a singular form.
    pub fn come_back_in(self, seconds: u64) -> String {
        let units = [("in_days", DAY), ("in_hours", HOUR), ("in_minutes", MINUTE)];
        let fits = |length: u64| {
            seconds >= 2 * length && 4 * seconds.next_multiple_of(length) <= 5 * seconds
        };
        let unit = units.into_iter().find(|(_, length)| fits(length / SECOND));
        let (name, length) = unit.unwrap_or(("in_seconds", SECOND));
        let count = seconds.div_ceil(length / SECOND).max(2);
        self.get(name).unwrap_or_default().replace("{n}", &count.to_string())
    }

    fn parent(self) -> &'a str {
        self.language.split('-').next().unwrap_or(self.language)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_language_has_every_text() {
        assert!(BUILT_IN.len() > 10);
        for (tag, texts) in BUILT_IN.iter() {
            assert!(texts.keys().eq(BUILT_IN[ENGLISH].keys()), "{tag}");
            let has_number =
                |(name, text): (&String, &String)| name.starts_with("in_") == text.contains("{n}");
            assert!(texts.iter().all(has_number), "{tag}");
        }
    }

    #[test]
    fn a_wait_is_rounded_up_by_little() {
        let pages = Pages::default();
        for (seconds, words) in [(7200, "2 hours"), (7260, "121 minutes"), (17_000, "5 hours")] {
            assert!(pages.texts(b"").come_back_in(seconds).contains(words), "{seconds}");
        }
    }

    #[test]
    fn the_first_language_that_there_is_counts() {
        for (header, expected) in [
            ("nl-BE, fr;q=0.8, de;q=0.9", "de"),
            ("PT-br", "pt"),
            ("zh-TW,zh;q=0.9", "zh-hant"),
            ("zh-CN", "zh"),
            ("*;q=NaN,;q=,\u{fffd}", "en"),
            ("", "en"),
        ] {
            assert_eq!(Pages::default().texts(header.as_bytes()).language, expected, "{header}");
        }
    }
}

//! A rule's `when`, `unless` and `by`.

use super::error::SettingError;
use super::fields::Fields;
use super::setting::{Setting, Value};
use crate::Subject;
use crate::request::networks::{Networks, parse_network};
use crate::request::origins::{plain_asn, plain_country};
use crate::rule::attribute::{Attribute, Family};
use crate::rule::condition::{Condition, Test, Wanted};
use crate::rule::facts::{by_value, plain_host};
use crate::rule::key::Key;
use crate::rule::selector::Selector;

const MAX_ATTRIBUTES: usize = 16;
const MAX_VALUES: usize = 1000;

pub(super) fn selector(fields: &Fields<'_>) -> Result<Selector, SettingError> {
    let mut selector = Selector::default();
    selector.when = fields.read("when", condition)?;
    selector.unless = fields.read("unless", condition)?;
    selector.by = fields.value("by", key)?;
    Ok(selector)
}

fn key(setting: &Setting) -> Result<Key, SettingError> {
    let parts = setting.items().iter().map(|item| item.parse(r#"an attribute, such as "ip""#));
    let parts: Vec<Attribute> = parts.collect::<Result<_, _>>()?;
    if !(1..=MAX_ATTRIBUTES).contains(&parts.len()) {
        return Err(setting.error(format!("give 1 to {MAX_ATTRIBUTES} attributes")));
    } else if parts.len() > 1 && parts.contains(&Attribute::Global) {
        return Err(
            setting.error(r#""global" counts everyone together: use it without other attributes"#)
        );
    }
    Ok(Key::of(parts))
}

fn condition(setting: &Setting) -> Result<Condition, SettingError> {
    let mut tests = Vec::new();
    add_tests("", setting, &mut tests)?;
    if !(1..=MAX_ATTRIBUTES).contains(&tests.len()) {
        return Err(setting.error(format!("give 1 to {MAX_ATTRIBUTES} attributes")));
    }
    Ok(Condition(tests))
}

/// TOML reads `query.format` as a table in a table.
fn add_tests(prefix: &str, table: &Setting, tests: &mut Vec<Test>) -> Result<(), SettingError> {
    for (key, value) in table.entries(r#"a table like { host = "api.example.com" }"#)? {
        let name = format!("{prefix}{}", key.text()?);
        if matches!(&value.value, Value::Table(entries) if !entries.is_empty()) {
            add_tests(&format!("{name}."), value, tests)?;
            continue;
        }
        let attribute =
            name.parse().map_err(|mistake: crate::text::Mistake| key.error(mistake.message))?;
        tests.push(test(attribute, value).map_err(|error| error.under(&name))?);
    }
    Ok(())
}

fn test(attribute: Attribute, setting: &Setting) -> Result<Test, SettingError> {
    let is_address = matches!(attribute, Attribute::Ip | Attribute::Network);
    let text = |item: &Setting| match item.value {
        Value::Integer(number) => Ok(number.to_string()),
        Value::Text(_) => item.text(),
        _ => Err(item.expected("text, a list of texts, true or false")),
    };
    let texts: Vec<_> = match setting.value {
        _ if attribute == Attribute::Global => return Err(setting.error("it has no value to test")),
        Value::Flag(wanted) if !is_address => {
            return Ok(Test {
                attribute,
                wanted: Wanted::Presence(wanted),
                written: wanted.to_string(),
            });
        }
        _ => setting.items().iter().map(text).collect::<Result<_, _>>()?,
    };
    if !(1..=MAX_VALUES).contains(&texts.len()) {
        return Err(setting.error(format!("give 1 to {MAX_VALUES} values")));
    }
    for (item, text) in setting.items().iter().zip(&texts) {
        if let Some(fix) = why_it_never_matches(&attribute, text) {
            return Err(item.error(fix));
        }
    }
    let wanted = if is_address {
        let ranges =
            setting.items().iter().map(|item| item.read("an address or a range", parse_network));
        Wanted::Ranges(Networks::new(&ranges.collect::<Result<Vec<_>, _>>()?))
    } else {
        Wanted::Texts(texts.iter().map(|text| pattern(&attribute, text)).collect())
    };
    Ok(Test { attribute, wanted, written: texts.join(" or ") })
}

fn why_it_never_matches(attribute: &Attribute, text: &str) -> Option<&'static str> {
    let is_regular = text.starts_with('^')
        || text.starts_with(".*")
        || [r"\d", r"\w", r"\s", r"\.", "(?"].iter().any(|sign| text.contains(sign));
    if is_regular && *attribute != Attribute::Caller {
        Some(r#"this is not a regular expression: use "*" for any text, and a list for choices"#)
    } else if *attribute == Attribute::Host && text.contains(['/', ' ', ',', '|', '(', '$']) {
        Some(r#"give a host's name, like "api.example.com" or "*.example.com""#)
    } else if *attribute == Attribute::Country && plain_country(text).is_none() {
        Some(r#"give a country's code of two letters, like "DE""#)
    } else if *attribute == Attribute::Country && text.eq_ignore_ascii_case("uk") {
        Some(r#"the United Kingdom's code is "GB""#)
    } else if *attribute == Attribute::Asn && plain_asn(text).is_none() {
        Some("give a network's number, like 64500")
    } else {
        None
    }
}

/// Normalises `text` as the attribute's values are normalised, so that the two can be compared.
fn pattern(attribute: &Attribute, text: &str) -> String {
    let id = text.strip_prefix("user:").unwrap_or(text);
    match attribute {
        Attribute::Host => plain_host(text).into(),
        Attribute::Country => plain_country(text).unwrap_or_default(),
        Attribute::Asn => plain_asn(text).unwrap_or_default(),
        Attribute::Tier => text.to_ascii_lowercase(),
        Attribute::Named(Family::Path | Family::Query, _) => by_value(text).into(),
        Attribute::Caller if text.starts_with("key:") => text.into(),
        Attribute::Caller if text.starts_with("bot:") && text.contains('*') => {
            text.to_ascii_lowercase()
        }
        Attribute::Caller if text.starts_with("bot:") => Subject::bot(&text[4..]).to_string(),
        Attribute::Caller if id.contains('*') => format!("user:{id}"),
        Attribute::Caller => Subject::user(id).to_string(),
        _ => text.into(),
    }
}

//! Reading a list of addresses, in the forms in which people keep and publish one.
//!
//! A line that is only partly understood is an error: the other part may be what was meant.

use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde_json::Value;

use super::networks::parse_network;
use crate::csv::Cells;
use crate::text::{Mistake, decode, json_lines, legible, quoted, unknown};

/// The most entries in one list.
pub(crate) const MAX_ENTRIES: usize = 100_000;

/// The names of a column or a JSON member that holds an entry, in lower case and letters and digits only.
const ENTRY_NAMES: &[&str] = &[
    "address",
    "cidr",
    "ip",
    "ipaddress",
    "ipprefix",
    "iprange",
    "ipv4prefix",
    "ipv6prefix",
    "network",
    "prefix",
    "range",
    "subject",
    "subnet",
];
/// The names of JSON members that hold a list of entries.
const LIST_NAMES: &[&str] = &[
    "addresses",
    "addressprefixes",
    "cidrs",
    "data",
    "ips",
    "ipv4cidrs",
    "ipv6addresses",
    "ipv6cidrs",
    "ipv6prefixes",
    "prefixes",
    "prefixesipv4",
    "prefixesipv6",
    "properties",
    "regions",
    "result",
    "values",
];
const DIRECTIVES: [&str; 3] = ["allow", "deny", "set_real_ip_from"];

/// Reads addresses and ranges. An nginx file may have only this `directive`.
pub(crate) fn parse_ranges(bytes: &[u8], directive: &str) -> Result<Vec<IpNet>, Mistake> {
    parse(bytes, directive, parse_network)
}

/// Like [`parse_ranges`]. If the file is JSON with several lists, `name` says which to read.
pub(crate) fn parse_named_ranges(
    bytes: &[u8],
    name: Option<&str>,
    directive: &str,
) -> Result<Vec<IpNet>, Mistake> {
    let Some(name) = name else { return parse_ranges(bytes, directive) };
    let [Value::Object(lists)] = &json_lines(&decode(bytes))?[..] else {
        return Err(Mistake::new(
            r#"it is no JSON object, so it has no named lists: remove "list""#,
        ));
    };
    let Some((_, list)) = lists.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        let names: Vec<_> = lists.keys().map(String::as_str).collect();
        return Err(Mistake::new(unknown("list", name, &names)));
    };
    parse_ranges(list.to_string().as_bytes(), directive)
}

/// Like [`parse_ranges`], but `read` parses each entry.
pub(crate) fn parse<T>(
    bytes: &[u8],
    directive: &str,
    read: impl Fn(&str) -> Result<T, Mistake>,
) -> Result<Vec<T>, Mistake> {
    let text = decode(bytes);
    let mut entries = Vec::new();
    let mut add = |text: &str| {
        match span(text)? {
            Some(ranges) => {
                ranges.map(|r| read(&r.to_string())).try_for_each(|e| e.map(|e| entries.push(e)))?
            }
            None => entries.push(read(text)?),
        }
        match entries.len() > MAX_ENTRIES {
            true => Err(Mistake::new(format!("a list holds {MAX_ENTRIES} entries at most"))),
            false => Ok(()),
        }
    };
    let is_remark = |line: &str| {
        let line = line.trim_matches([' ', '\t', '"', ',']);
        line.is_empty() || line.starts_with(['#', ';'])
    };
    let mut lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !is_remark(line)).peekable();
    if lines.peek().is_some_and(|(_, line)| line.starts_with(['{', '['])) {
        // Comments become blank lines, so that JSON errors have the right line numbers.
        let json: Vec<_> =
            text.lines().map(|l| if l.trim_start().starts_with('#') { "" } else { l }).collect();
        json_lines(&json.join("\n"))?.iter().try_for_each(|value| read_json(value, &mut add))?;
        return match entries.is_empty() {
            true => Err(Mistake::new("its JSON lists no addresses")),
            false => Ok(entries),
        };
    }
    let mut column = lines.peek().and_then(|(_, line)| Column::named_in(line));
    for (number, line) in lines.skip(usize::from(column.is_some())) {
        let result = match &mut column {
            Some(column) => column.read(line, &mut add),
            None => read_line(line, directive, &mut add),
        };
        result.map_err(|mistake| Mistake::new(format!("line {number}: {mistake}")))?;
    }
    Ok(entries)
}

type Add<'a> = &'a mut dyn FnMut(&str) -> Result<(), Mistake>;

/// The ranges that make up `192.0.2.10-192.0.2.20`, if `text` is of that form.
fn span(text: &str) -> Result<Option<IpSubnets>, Mistake> {
    let ends = text.split_once('-').map(|(a, b)| (a.trim().parse(), b.trim().parse()));
    Ok(Some(match ends {
        Some((Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b)))) if a <= b => Ipv4Subnets::new(a, b, 0).into(),
        Some((Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b)))) if a <= b => Ipv6Subnets::new(a, b, 0).into(),
        Some((Ok(_), Ok(_))) => {
            return Err(Mistake::new(format!(
                "{} doesn't go from a lower address to a higher one",
                quoted(text)
            )));
        }
        _ => return Ok(None),
    }))
}

/// A `;` ends an nginx directive, separates addresses, or starts a comment.
fn read_line(line: &str, directive: &str, add: Add<'_>) -> Result<(), Mistake> {
    let starts = |kind: &&str| {
        line.trim_start_matches('"').get(..kind.len()).is_some_and(|s| s.eq_ignore_ascii_case(kind))
    };
    if ["user:", "id:", "bot:", "key:", "pass:", "group:", "by:", "account:"].iter().any(starts) {
        return read_named(line, add);
    }
    if let Some(range) = range_of_geofeed(line) {
        return add(range);
    }
    let parts = line.split('#').next().unwrap_or(line).split(';').map(str::trim);
    for (index, part) in parts.enumerate().filter(|(_, part)| !part.is_empty()) {
        let (first, rest) = part.split_once([' ', '\t']).unwrap_or((part, ""));
        let list = match DIRECTIVES.into_iter().find(|known| first.eq_ignore_ascii_case(known)) {
            Some(known) if known == directive => rest,
            Some(other) if index == 0 || looks_like_an_address(rest) => {
                return Err(Mistake::new(format!(
                    "{other:?} can't be in a list that is for {directive:?}"
                )));
            }
            _ if index > 0 && !looks_like_an_address(part) => break,
            _ => part,
        };
        let list = legible(list)?.replace(" - ", "-").replace(": ", ":");
        let mut words = list.split([',', ' ', '\t', '"']).filter(|word| !word.is_empty());
        match words.clone().all(looks_like_an_address) {
            true => words.try_for_each(&mut *add)?,
            false => add(list.trim_matches([',', ' ', '\t', '"']))?,
        }
    }
    Ok(())
}

/// A geofeed (RFC 8805) has a range, a country's code, a region, a city and a postal code.
fn range_of_geofeed(line: &str) -> Option<&str> {
    let mut cells = line.split(',');
    let (range, country) = cells.next().zip(cells.next())?;
    let is_country = country.len() == 2 && country.bytes().all(|byte| byte.is_ascii_uppercase());
    let rest: Vec<_> = cells.collect();
    let has_places = rest.len() >= 2 && !rest.iter().any(|cell| looks_like_an_address(cell));
    (is_country && has_places).then_some(range)
}

/// A mistyped address counts too, so that it isn't taken for a comment.
fn looks_like_an_address(text: &str) -> bool {
    let word =
        text.split([' ', '\t', ',', '/', '-', '"']).find(|word| !word.is_empty()).unwrap_or("");
    let is_dotted =
        word.matches('.').count() >= 3 && word.starts_with(|c: char| c.is_ascii_digit());
    is_dotted || word.parse::<IpAddr>().is_ok() || word.contains("::")
}

/// An id may itself hold `#` or `;`, so here a comment needs a space before it.
fn read_named(line: &str, add: Add<'_>) -> Result<(), Mistake> {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    let cell = marks.find(|before| before.ends_with([' ', '\t'])).unwrap_or(line);
    let cell = legible(cell)?.trim_end_matches([',', ';', ' ', '\t']);
    let entry = cell.trim_matches('"');
    let is_quoted = cell.starts_with('"');
    let id = entry.split_once(':').map_or(entry, |(_, id)| id.trim_start());
    // Any text is an id, so a second column would silently become a part of it.
    if id.contains(|c: char| c == '"' || !is_quoted && (c.is_whitespace() || c == ',' || c == ';'))
    {
        let fix =
            r##"has more than a subject: put "#" before a note, or an id with spaces in quotes"##;
        return Err(Mistake::new(format!("{} {fix}", quoted(entry))));
    }
    add(entry)
}

fn is_among(name: &str, names: &[&str]) -> bool {
    let plain: String = name.chars().take(64).filter(char::is_ascii_alphanumeric).collect();
    names.contains(&&*plain.to_ascii_lowercase())
}

/// The column that holds the entries, in a CSV file with a header row.
struct Column {
    cells: Cells,
    index: usize,
}

impl Column {
    fn named_in(header: &str) -> Option<Self> {
        let mut cells = Cells::separated_as_in(header);
        let names = cells.of(header);
        let index = names.iter().position(|name| is_among(name, ENTRY_NAMES))?;
        (!names.iter().any(|name| looks_like_an_address(name))).then_some(Self { cells, index })
    }

    fn read(&mut self, line: &str, add: Add<'_>) -> Result<(), Mistake> {
        let mut cells = self.cells.of(line);
        let entry = cells.get_mut(self.index).map(std::mem::take).unwrap_or_default();
        if let Some(other) = cells.iter().find(|cell| parse_network(cell).is_ok()) {
            let fix = "is an address in another column: give one address or range on each line";
            return Err(Mistake::new(format!("{} {fix}", quoted(other))));
        }
        add(legible(&entry)?)
    }
}

fn read_json(value: &Value, add: Add<'_>) -> Result<(), Mistake> {
    let members = match value {
        Value::String(text) => return add(text),
        Value::Array(items) => return items.iter().try_for_each(|item| read_json(item, add)),
        // Spamhaus ends its lists with such a line.
        Value::Object(_) if value["type"] == "metadata" => return Ok(()),
        Value::Object(members) => Some(members),
        _ => None,
    };
    let mut is_understood = false;
    for (name, member) in members.into_iter().flatten().filter(|(_, member)| !member.is_null()) {
        if is_among(name, ENTRY_NAMES) || is_among(name, LIST_NAMES) {
            is_understood = true;
            read_json(member, add)?;
        } else if member[0].as_str().is_some_and(looks_like_an_address) {
            return Err(Mistake::new(format!(
                "it has addresses under {0}, which is not read: to read those in a policy, add list = {0}",
                quoted(name)
            )));
        }
    }
    let expected = r#"has no address under "cidr", "ipAddress" or the like, and no "prefixes""#;
    is_understood
        .then_some(())
        .ok_or_else(|| Mistake::new(format!("{} {expected}", quoted(&value.to_string()))))
}

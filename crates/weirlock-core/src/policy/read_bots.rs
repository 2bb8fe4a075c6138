//! The keys of `[bots]`.

use std::net::SocketAddr;
use std::sync::Arc;

use super::error::SettingError;
use super::fields::Fields;
use super::read_rule::{MODES, statuses};
use super::setting::{Setting, Value};
use super::url::{is_loopback_url, is_url};
use super::{Load, keys};
use crate::abuse::bots::{
    Agents, Bots, Category, Crawler, Hosts, Proof, Signatures, Signer, Surge, Treatment, Weights,
    parse_agent_list, parse_directory,
};
use crate::abuse::risk::{MAX_SCORE, Scoring};
use crate::request::address_list::{parse_named_ranges, parse_ranges};
use crate::request::networks::Networks;
use crate::request::route::Routes;
use crate::rule::facts::plain_host;
use crate::text::{Mistake, choose, quoted};
use crate::{Algorithm, Counter, Limit, MAX_AMOUNT, Mode, Rule, Subject};

const MATCHES_ALL: &str = "a pattern here would match every client: it must not match empty text";
const MAX_CRAWLERS: usize = 100;
const MAX_PATTERNS: usize = 10_000;
const MAX_PATTERN_LENGTH: usize = 1000;

/// `mode` is the policy's.
pub(super) fn bots(
    setting: &Setting,
    mode: Mode,
    load: Load<'_>,
) -> Result<Option<Bots>, SettingError> {
    let Some(fields) = Fields::of_section(setting, keys::BOTS)? else { return Ok(None) };
    let mode = fields.choice("mode", MODES)?.unwrap_or(mode);
    let mut logins = Routes::default();
    let mut routes = Vec::new();
    fields.each_listed("login", |item| {
        item.read(r#"a route like "POST /login""#, |route| logins.insert(route, routes.len()))?;
        routes.push(item.text()?);
        Ok(())
    })?;
    let mut traps = Routes::default();
    fields.each_listed("traps", |item| {
        item.read(r#"a route like "/private/**""#, |route| traps.insert(route, 0))?;
        let is_everywhere = traps.match_plainly("GET", "/");
        (!is_everywhere).then_some(()).ok_or_else(|| {
            item.error("people visit the front page: choose a path that no person visits")
        })
    })?;
    let guesses = fields.value("bad_credentials", |s| s.limits(None))?;
    let usual_weights = || weights(&Value::Table(Vec::new()).into());
    Ok(Some(Bots {
        tighten_at: fields.value("tighten_at", threshold)?,
        challenge_at: fields.value("challenge_at", threshold)?,
        mode,
        bad_credentials: Counter::built_in("bad credentials", "default", &guesses),
        surges: fields.read("login_surge", |s| surges(s, routes))?.unwrap_or_default(),
        score_callers: fields.value("score_callers", Setting::flag)?,
        weights: fields.read("weights", weights)?.map_or_else(usual_weights, Ok)?,
        logins,
        login_failure: fields.value("login_failure", statuses)?,
        traps,
        resolver: fields.read("resolver", resolver)?,
        hosts: hosts(&fields)?,
        lists: lists(&fields, load)?,
        signatures: fields.read("signatures", |s| signatures(s, load))?.unwrap_or_default(),
        agents: Arc::new(agents(setting, &fields, load)?),
        treatments: fields.read("categories", |s| treatments(s, mode))?.unwrap_or_default(),
    }))
}

fn hosts(fields: &Fields<'_>) -> Result<Hosts, SettingError> {
    let mut hosts = Vec::new();
    fields.each_listed("hosts", |item| {
        let host = item.text()?;
        let name = host.strip_prefix("*.").unwrap_or(&host);
        if name.is_empty() || name.contains(['/', '*', ' ']) {
            return Err(item.error(r#"give a name like "example.com" or "*.example.com""#));
        }
        hosts.push(plain_host(&host).into());
        Ok(())
    })?;
    Ok(Hosts(hosts))
}

fn lists(fields: &Fields<'_>, load: Load<'_>) -> Result<Vec<(Networks, u8)>, SettingError> {
    let mut lists = Vec::new();
    fields.each("list", |table| {
        let list = Fields::of(table, keys::BOT_LIST)?;
        list.required(table, "points")?;
        let Some(place) = list.get("file").xor(list.get("url")) else {
            return Err(table.error(r#"give either a "file" or a "url""#));
        };
        let name = list.read("list", Setting::text)?;
        let read = |bytes: &[u8]| parse_named_ranges(bytes, name.as_deref(), "deny");
        let ranges = place.file(load, read)?.unwrap_or_default();
        lists.push((Networks::new(&ranges), list.number("points")? as u8));
        Ok(())
    })?;
    Ok(lists)
}

fn threshold(setting: &Setting) -> Result<u8, SettingError> {
    match setting.value {
        Value::Flag(false) => Ok(Scoring::NEVER),
        // No score is above 100, so a higher threshold also means "never".
        Value::Integer(score) if score > MAX_SCORE.into() => Ok(Scoring::NEVER),
        Value::Integer(score @ 1..) => Ok(score as u8),
        _ => Err(setting.expected("a score from 1 to 100, or false for never")),
    }
}

fn surges(setting: &Setting, routes: Vec<String>) -> Result<Vec<Surge>, SettingError> {
    let threshold = match setting.limits(Some(Algorithm::SlidingWindow))?[..] {
        _ if routes.is_empty() => return Err(setting.error(r#"list the routes in "login" too"#)),
        [rate] if rate.algorithm == Algorithm::SlidingWindow => rate,
        _ => return Err(setting.error(r#"give one plain rate, like "10/hour""#)),
    };
    let endless = Limit { amount: MAX_AMOUNT, capacity: MAX_AMOUNT, ..threshold };
    let surge = |route: String| {
        let counter = |what| Counter::one(&format!("{what} {route}"), endless);
        let counters =
            [counter("failures"), counter("successes"), Counter::one("failures", endless)];
        Surge { counters, threshold, route }
    };
    Ok(routes.into_iter().map(surge).collect())
}

fn weights(setting: &Setting) -> Result<Weights, SettingError> {
    let fields = Fields::of(setting, keys::WEIGHTS)?;
    let mut weights = Weights(Default::default());
    for (weight, key) in weights.0.iter_mut().zip(keys::WEIGHTS) {
        *weight = fields.number(key.name)? as u8;
    }
    Ok(weights)
}

fn treatments(
    setting: &Setting,
    mode: Mode,
) -> Result<[Treatment; Category::NAMES.len()], SettingError> {
    let fields = Fields::of(setting, keys::CATEGORIES)?;
    let mut treatments = <[Treatment; _]>::default();
    for (category, name, _) in Category::NAMES {
        let read = |text: &str| {
            if text.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
                let rule = Rule::built_in(&format!("bots {name}"), text)?;
                return Ok(Treatment::Limit(Box::new(Rule { mode: Some(mode), ..rule })));
            }
            let words = [
                ("score", &Treatment::Score),
                ("allow", &Treatment::Allow),
                ("challenge", &Treatment::Challenge),
            ];
            choose("treatment", text, &words).cloned()
        };
        let what = r#""allow", "challenge" or a limit"#;
        treatments[category as usize] =
            fields.read(name, |s| s.read(what, read))?.unwrap_or_default();
    }
    Ok(treatments)
}

fn agents(setting: &Setting, fields: &Fields<'_>, load: Load<'_>) -> Result<Agents, SettingError> {
    let mut patterns = Vec::new();
    let mut add = |pattern: String, category| {
        if patterns.len() == MAX_PATTERNS || pattern.len() > MAX_PATTERN_LENGTH {
            let most =
                format!("{MAX_PATTERNS} patterns at most, of {MAX_PATTERN_LENGTH} bytes each");
            return Err(Mistake::new(format!("a policy has {most}")));
        }
        patterns.push((pattern, category));
        Ok(())
    };
    fields.read("patterns", |table| {
        let table = Fields::of(table, keys::PATTERNS)?;
        Category::NAMES.into_iter().try_for_each(|(category, name, _)| {
            table.each(name, |item| {
                item.read("a regular expression", |text| {
                    add(format!("(?i){text}"), category).and_then(|()| check_pattern(text))
                })
            })
        })
    })?;
    fields.each("agents_file", |item| {
        item.file(load, |bytes| {
            parse_agent_list(bytes)?.into_iter().try_for_each(|(p, c)| add(p, c))
        })
        .map(drop)
    })?;
    let crawlers = fields.read("crawlers", |table| crawlers(table, load))?.unwrap_or_default();
    let place = fields.get("agents_file").unwrap_or(setting);
    match Agents::new(patterns, crawlers) {
        Ok(agents) if agents.takes_anyone_for_a_bot() => Err(place.error(MATCHES_ALL)),
        agents => agents.map_err(|error| place.error(last_line(&error))),
    }
}

/// Compiles one of the policy's patterns alone, so that an error can point at that pattern.
fn check_pattern(text: &str) -> Result<(), Mistake> {
    match regex::Regex::new(text) {
        Ok(regex) if regex.is_match("") => Err(Mistake::new(MATCHES_ALL)),
        result => result.map(drop).map_err(|error| Mistake::new(last_line(&error))),
    }
}

fn last_line(error: &regex::Error) -> String {
    let message = error.to_string();
    let cause = message.lines().next_back().unwrap_or("").trim_start_matches("error: ");
    format!("not a regular expression that can be used: {cause}")
}

fn crawlers(setting: &Setting, load: Load<'_>) -> Result<Vec<Crawler>, SettingError> {
    let entries = setting.entries(r#"a table like { Googlebot = "googlebot.json" }"#)?;
    if entries.len() > MAX_CRAWLERS {
        return Err(setting.error(format!("a policy has {MAX_CRAWLERS} crawlers at most")));
    }
    let crawler = |(name, files): &(Setting, Setting)| {
        let text = name.text()?;
        if text.len() < 3 || files.items().is_empty() {
            return Err(name.error(
                "give the name in the crawler's User-Agent (3 characters or more), and the file of its IP ranges",
            ));
        }
        let name = text.to_ascii_lowercase();
        let subject = Subject::bot(&name);
        if let Value::Table(_) = files.value {
            let proof =
                Proof::Domains(domains(files).map_err(|error| error.under(&quoted(&text)))?);
            return Ok(Some(Crawler { subject, name, proof }));
        }
        let ranges = files.items().iter().map(|file| file.file(load, crawler_ranges));
        let ranges = ranges.collect::<Result<Vec<_>, _>>().map_err(|f| f.under(&quoted(&text)))?;
        // Without all of its ranges, the real crawler could be taken for an impostor.
        let ranges: Option<Vec<_>> = ranges.into_iter().collect();
        let proof = ranges.map(|ranges| Proof::Ranges(Networks::new(&ranges.concat())));
        Ok(proof.map(|proof| Crawler { subject, name, proof }))
    };
    entries.iter().map(crawler).filter_map(Result::transpose).collect()
}

fn domains(crawler: &Setting) -> Result<Vec<String>, SettingError> {
    let fields = Fields::of(crawler, keys::CRAWLER)?;
    let listed = fields.required(crawler, "domains")?;
    let mut domains = Vec::new();
    fields.each_listed("domains", |item| {
        let domain = item.text()?.trim_start_matches('*').trim_matches('.').to_ascii_lowercase();
        if !domain.contains('.') || domain.contains(['/', '*', ' ']) {
            return Err(item.error(r#"give a domain like "crawl.example.com""#));
        }
        domains.push(domain);
        Ok(())
    })?;
    if domains.is_empty() {
        return Err(listed.error("give at least one domain"));
    }
    Ok(domains)
}

fn resolver(setting: &Setting) -> Result<SocketAddr, SettingError> {
    let text = setting.text()?;
    let on_the_usual_port = |_| text.parse().map(|address| SocketAddr::new(address, 53));
    let address = text.parse().or_else(on_the_usual_port);
    address.map_err(|_| setting.expected(r#"an address like "10.0.0.2" or "10.0.0.2:5353""#))
}

fn signatures(setting: &Setting, load: Load<'_>) -> Result<Signatures, SettingError> {
    let fields = Fields::of(setting, keys::SIGNATURES)?;
    let mut hosts = Vec::new();
    fields.required(setting, "hosts")?;
    fields.each_listed("hosts", |item| match item.text()? {
        host if host.is_empty() || host.contains(['/', '*']) => {
            Err(item.error(r#"give each of your site's names, like "www.example.com""#))
        }
        host => {
            hosts.push(plain_host(&host).into());
            Ok(())
        }
    })?;
    let directories = fields.required(setting, "directories")?;
    if directories.entries(r#"a table like { ChatGPT = "https://…" }"#)?.len() > MAX_CRAWLERS {
        return Err(directories.error(format!("list {MAX_CRAWLERS} directories at most")));
    }
    let read = directories.by_name(|place| Ok((place.text()?, place.file(load, parse_directory)?)));
    let read = read.map_err(|error| error.under("directories"))?;
    let signers = read.into_iter().map(|(name, (place, keys))| Signer {
        subject: Subject::bot(&name),
        is_a_copy: !is_url(&place) || is_loopback_url(&place),
        place,
        keys: keys.unwrap_or_default(),
    });
    Ok(Signatures { hosts, signers: signers.collect() })
}

fn crawler_ranges(bytes: &[u8]) -> Result<Vec<ipnet::IpNet>, Mistake> {
    let none = || Mistake::new("it lists no ranges, so the real crawler would seem an impostor");
    Some(parse_ranges(bytes, "allow")?).filter(|ranges| !ranges.is_empty()).ok_or_else(none)
}

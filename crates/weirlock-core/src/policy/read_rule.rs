//! A rule's keys.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::error::SettingError;
use super::fields::Fields;
use super::keys::{self, MAX_CONCURRENT, MAX_PERCENT};
use super::read_billing::overage;
use super::read_selector::selector;
use super::review::review;
use super::setting::{Setting, Value};
use crate::limit::calendar::parse_zone;
use crate::limit::{ANONYMOUS, DEFAULT};
use crate::request::route::Routes;
use crate::rule::{Counting, LIMITS, MESSAGES, SLOTS, Tiers};
use crate::text::quoted;
use crate::time::YEAR;
use crate::{Counter, Limit, Limits, Mode, Notify, OnStoreError, Rule, Shown, Statuses};

pub(super) const MODES: [Mode; 2] = [Mode::Enforce, Mode::Shadow];
pub(super) const ON_STORE_ERROR: [OnStoreError; 3] =
    [OnStoreError::Local, OnStoreError::Allow, OnStoreError::Deny];

const MAX_RULES: usize = 10_000;
const MAX_TIERS: usize = 1000;

/// The policy's rules.
#[derive(Default)]
pub(super) struct Rules {
    pub(super) all: Vec<Arc<Rule>>,
    /// This and `metered_routes` map a request to indexes in `all`.
    pub(super) routes: Routes,
    pub(super) metered_routes: Routes,
    pub(super) warnings: Vec<String>,
}

pub(super) fn all(site: Option<&Setting>, listed: Option<&Setting>) -> Result<Rules, SettingError> {
    let mut rules = Rules::default();
    let mut names = HashSet::new();
    let mut patterns = Vec::new();
    if let Some(limit) = site {
        let mut rule = Rule::without_limits("site");
        rule.limits = rates(&rule, limit, LIMITS).map_err(|error| error.under("limit"))?;
        rule.is_site_wide = true;
        rules.routes.insert("/**", 0).expect("the pattern is valid");
        names.insert(rule.name.clone());
        rules.all.push(rule.into());
        patterns.push(Vec::new());
    }
    for (index, setting) in listed.map_or(&[][..], Setting::items).iter().enumerate() {
        let unnamed = |error: SettingError| error.under(&format!("rule {}", index + 1));
        if index == MAX_RULES {
            return Err(setting.error(format!("a policy has {MAX_RULES} rules at most")));
        }
        let fields = Fields::of(setting, keys::RULE).map_err(unnamed)?;
        let name = listed_name(setting, &fields).map_err(unnamed)?;
        let named = |error: SettingError| error.under(&format!("rule {}", quoted(&name)));
        let mut rule = rule(&name, setting, &fields).map_err(named)?;
        if !names.insert(rule.name.clone()) {
            let place = fields.get("name").unwrap_or(setting);
            return Err(named(place.error("another rule has this name: give each its own")));
        }
        if let (Some(label), None) = (rule.label(), rule.meter()) {
            let why =
                format!(r#"label.{label} comes from the app's code, so the rule needs a "meter""#);
            return Err(named(setting.error(why)));
        }
        let everything = Setting { span: setting.span.clone(), .."/**".into() };
        let list = fields.get("match").unwrap_or(&everything);
        if list.items().is_empty() {
            return Err(named(list.error(r#"an empty "match" matches nothing"#)));
        }
        let routes =
            if rule.meter.is_some() { &mut rules.metered_routes } else { &mut rules.routes };
        let mut add = |route: &str| {
            routes.insert(route, rules.all.len())?;
            rule.selector.add_route(route).map(|()| route.to_owned())
        };
        let own =
            list.items().iter().map(|item| item.read(r#"a route like "GET /search""#, &mut add));
        let own: Vec<_> = own.collect::<Result<_, _>>().map_err(named)?;
        rule.is_site_wide = own.iter().any(|route| route.rsplit(' ').next() == Some("/**"));
        patterns.push(own);
        rules.all.push(rule.into());
    }
    let reviews = rules
        .all
        .iter()
        .zip(&patterns)
        .map(|(rule, own)| review(rule, own, &rules.all, &rules.routes));
    rules.warnings = reviews.flatten().collect();
    Ok(rules)
}

/// Reads a rule that the app's code puts on a route. Without a name, it gets the route's name.
pub(super) fn on_route(setting: &Setting) -> Result<Rule, SettingError> {
    let fields = Fields::of(setting, &keys::RULE[1..])?;
    if let Some(meter) = fields.get("meter") {
        return Err(meter.error("a rule with a meter can't be on a route: put it in the policy"));
    }
    match fields.read("name", name)? {
        Some(name) => rule(&name, setting, &fields)
            .map_err(|error| error.under(&format!("rule {}", quoted(&name)))),
        None => rule("", setting, &fields),
    }
}

/// Counts are kept under a rule's name, so it can't depend on the rule's position.
fn listed_name(setting: &Setting, fields: &Fields<'_>) -> Result<String, SettingError> {
    match (fields.read("name", name)?, fields.get("match").map(Setting::items)) {
        (Some(name), _) => Ok(name),
        // A limit in code is also named after its route, so "match" keeps the two names apart.
        (None, Some([only])) => Ok(match only.text()?.split_once(char::is_whitespace) {
            Some((method, path)) if !method.starts_with('/') => {
                format!("match {} {}", method.to_ascii_uppercase(), path.trim_start())
            }
            _ => format!("match {}", only.text()?),
        }),
        (None, _) => Err(setting.error(r#"give it a "name""#)),
    }
}

fn name(setting: &Setting) -> Result<String, SettingError> {
    let name = setting.text()?;
    if (1..=100).contains(&name.chars().count()) && !name.contains(char::is_control) {
        return Ok(name);
    }
    Err(setting.error("use 1 to 100 printable characters"))
}

fn rule(name: &str, setting: &Setting, fields: &Fields<'_>) -> Result<Rule, SettingError> {
    let mut rule = Rule {
        algorithm: fields.read("algorithm", |s| s.parse("an algorithm's name"))?,
        selector: selector(fields)?,
        meter: fields.read("meter", self::name)?.map(Box::from),
        strikes: fields.value("strikes", Setting::flag)?,
        challenges_excess: fields.choice("on_exceed", [false, true])?.unwrap_or(false),
        shared: fields.value("shared", Setting::flag)?,
        cost: fields.get("cost").map(|_| fields.number("cost")).transpose()?,
        mode: fields.choice("mode", MODES)?,
        on_store_error: fields.choice("on_store_error", ON_STORE_ERROR)?,
        prefetch: fields
            .get("prefetch")
            .map(|_| fields.value("prefetch", Setting::flag))
            .transpose()?,
        refund_on: fields.read("refund_on", statuses)?.unwrap_or_default(),
        challenges: fields.choice("challenge", [()])?.is_some(),
        denies: fields.value("deny", Setting::flag)?,
        ..Rule::without_limits(name)
    };
    let limits =
        ["limit", "concurrent", "messages", "challenge"].iter().any(|k| fields.get(k).is_some());
    if rule.denies && (limits || rule.meter.is_some()) {
        return Err(
            setting.error(r#"a rule with "deny" lets nothing pass, so it can have no limit"#)
        );
    } else if !rule.denies && !limits {
        return Err(setting.error(
            r#"give it a "limit", such as "10/minute", or "concurrent", "messages" or "challenge""#,
        ));
    }
    if rule.meter.is_some() && (rule.challenges() || fields.get("messages").is_some()) {
        return Err(
            setting.error(r#"a rule with a "meter" can neither challenge nor have "messages""#)
        );
    } else if rule.challenges_excess && fields.get("limit").is_none() {
        return Err(setting.error(r#""on_exceed" needs a "limit" to exceed"#));
    }
    rule.limits =
        fields.get("limit").map(|s| rates(&rule, s, LIMITS)).transpose()?.unwrap_or_default();
    let fits =
        |counters: &Vec<Arc<Counter>>| counters.iter().all(|c| rule.cost <= Some(c.limit.capacity));
    if let Some(cost) = fields.get("cost")
        && rule.cost > Some(1)
        && !rule.limits.0.is_empty()
        && !rule.limits.0.iter().any(|(_, counters)| fits(counters))
    {
        return Err(cost.error("this cost is more than the limit can hold, so nothing would pass"));
    }
    rule.cost_header = fields.read("cost_header", |s| cost_header(&rule, s))?;
    rule.reserves = rule.cost_header.is_some();
    let status = fields.read("status", status)?.unwrap_or(429);
    let has_headers = fields.value("headers", Setting::flag)?;
    rule.shown = Shown::new(rule.meter(), has_headers, status, rule.cost.is_some());
    rule.messages = fields.read("messages", |s| rates(&rule, s, MESSAGES))?.unwrap_or_default();
    rule.concurrent =
        fields.read("concurrent", |s| tiers(&rule, s, SLOTS, slots))?.unwrap_or_default();
    rule.notify = fields.read("notify_at", |s| notify(&rule, s))?.flatten();
    let patient =
        |s: &Setting| rule.clone().with_max_wait(s.duration()?).map_err(|m| s.error(m.message));
    rule = fields.read("max_wait", patient)?.unwrap_or(rule);
    rule.pricing.overage = fields.read("overage", |s| overage(&rule, s))?.unwrap_or_default();
    rule.timezone = fields.read("timezone", |s| match rule.limits().any(|l| l.is_quota()) {
        true => s.read("a time zone", parse_zone),
        false => Err(s.error(r#"it affects only fixed windows of whole days, like "100/day""#)),
    })?;
    Ok(rule)
}

fn cost_header(rule: &Rule, setting: &Setting) -> Result<Arc<str>, SettingError> {
    if rule.meter.is_some() {
        return Err(
            setting.error(r#"a "meter" is settled by the app's code: leave one of them out"#)
        );
    } else if rule.limits.0.is_empty() {
        return Err(setting.error(r#"the rule needs a "limit" to charge the cost to"#));
    }
    setting.header_name().map(Arc::from)
}

fn notify(rule: &Rule, setting: &Setting) -> Result<Option<Arc<Notify>>, SettingError> {
    let percents = setting.items().iter().map(|item| Ok(item.integer(1, MAX_PERCENT)? as u16));
    let percents = Vec::from_iter(percents.collect::<Result<BTreeSet<_>, SettingError>>()?);
    if rule.limits.0.is_empty() {
        return Err(setting.error(r#"the rule needs a "limit" to take percentages of"#));
    }
    Ok((!percents.is_empty()).then(|| Notify { percents }.into()))
}

fn status(setting: &Setting) -> Result<u16, SettingError> {
    match setting.integer(402, 503) {
        Ok(status @ (402 | 403 | 429 | 503)) => Ok(status as u16),
        _ => Err(setting.error("use 402, 403, 429 or 503")),
    }
}

/// Statuses and classes of them: `[422, "5xx"]`.
pub(super) fn statuses(setting: &Setting) -> Result<Statuses, SettingError> {
    let range = |item: &Setting| {
        let text = match &item.value {
            Value::Integer(status) => status.to_string(),
            _ => item.text().unwrap_or_default().to_ascii_lowercase(),
        };
        match (text.strip_suffix("xx").map(str::parse::<u16>), text.parse()) {
            (Some(Ok(class @ 1..=5)), _) => Ok(class * 100..=class * 100 + 99),
            (_, Ok(status @ 100..=599)) => Ok(status..=status),
            _ => Err(item.error(r#"give a status like 422, or a class like "5xx""#)),
        }
    };
    setting.items().iter().map(range).collect::<Result<_, _>>().map(Statuses::new)
}

/// Reads `concurrent` as a limit, of which only the amount is used.
fn slots(setting: &Setting) -> Result<Vec<Limit>, SettingError> {
    if setting.text().is_ok_and(|text| text.eq_ignore_ascii_case("unlimited")) {
        return Ok(Vec::new());
    }
    let rate = format!("{}/second", setting.integer(0, MAX_CONCURRENT)?).parse::<Limits>();
    Ok(rate.and_then(|rate| rate.resolve(None)).expect("the limit is valid"))
}

fn rates(rule: &Rule, setting: &Setting, counting: Counting) -> Result<Tiers, SettingError> {
    tiers(rule, setting, counting, |limit| limit.limits(rule.algorithm))
}

/// One value for everyone, or a table of them by tier.
fn tiers(
    rule: &Rule,
    setting: &Setting,
    counting: Counting,
    limits: impl Fn(&Setting) -> Result<Vec<Limit>, SettingError>,
) -> Result<Tiers, SettingError> {
    let tier = |name: &str, value| Ok((name.into(), counting(&rule.name, name, &limits(value)?)));
    let Value::Table(entries) = &setting.value else {
        return Ok(Tiers(vec![tier(DEFAULT, setting)?]));
    };
    if entries.len() > MAX_TIERS {
        return Err(setting.error(format!("a rule has {MAX_TIERS} tiers at most")));
    }
    let mut tiers = Tiers::default();
    for (key, value) in entries {
        let name = name(key)?.to_ascii_lowercase();
        if tiers.0.iter().any(|(known, _)| **known == name) {
            return Err(key.error(format!("the tier {} is set twice", quoted(&name))));
        }
        let context = |error: SettingError| error.under(&format!("tier {}", quoted(&name)));
        tiers.0.push(tier(&name, value).map_err(context)?);
    }
    if tiers.0.iter().any(|(name, _)| [DEFAULT, ANONYMOUS].contains(&&**name)) {
        return Ok(tiers);
    }
    // A meter is mostly charged for known plans. Anyone else gets the smallest of them.
    let smallest = tiers.0.iter().map(|(_, counters)| counters).min_by_key(|c| in_a_year(c));
    let Some(smallest) = smallest.filter(|_| rule.meter.is_some()) else {
        return Err(
            setting.error(r#"add a "default" or an "anonymous" tier, for all other clients"#)
        );
    };
    let limits: Vec<_> = smallest.iter().map(|counter| counter.limit).collect();
    tiers.0.push((ANONYMOUS.into(), counting(&rule.name, ANONYMOUS, &limits)));
    Ok(tiers)
}

/// The most that these `counters` let through in a year.
fn in_a_year(counters: &[Arc<Counter>]) -> u128 {
    let of_limit = |limit: Limit| {
        u128::from(limit.amount) * u128::from(YEAR) / u128::from(limit.period.millis)
    };
    counters.iter().map(|counter| of_limit(counter.limit)).min().unwrap_or(u128::MAX)
}

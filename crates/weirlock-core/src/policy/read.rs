//! Reading the policy's top-level keys, and `[ban]`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::SettingError;
use super::fields::Fields;
use super::read_rule::{ON_STORE_ERROR, Rules};
use super::setting::{Setting, Value};
use super::{
    Load, Policy, Storage, keys, read_addresses, read_billing, read_bots, read_callers,
    read_challenge, read_overload, read_pages, read_rule,
};
use crate::abuse::ban::BanPolicy;
use crate::decision::headers::{Dialects, IetfDraft};
use crate::limit::calendar::parse_zone;
use crate::limit::{ANONYMOUS, DEFAULT};
use crate::request::route::Routes;
use crate::rule::attribute::Attribute;
use crate::rule::key::Key;
use crate::text::Mistake;
use crate::time::{MINUTE, SECOND};
use crate::{Limits, Mode, Rule};

/// A browser sends one preflight for each request at most, and usually far fewer.
const PREFLIGHT_LIMIT: &str = "100/second burst 1000";
/// The limit on failed answers to challenges. Each may cost a call to the CAPTCHA provider.
const SUBMISSION_LIMIT: &str = "60/minute";
/// A policy without a `version` is read as this version, in every release.
const VERSION: i64 = 1;
const MEGABYTE: usize = 1 << 20;

pub(super) fn policy<'a>(
    layers: impl Iterator<Item = &'a Setting>,
    load: Load<'_>,
) -> Result<Policy, SettingError> {
    let mut fields = Fields::empty(keys::POLICY);
    for layer in layers {
        check_version(layer)?;
        fields.overlay(Fields::of(layer, keys::POLICY)?);
    }
    let Rules { all: rules, routes, metered_routes, mut warnings } =
        read_rule::all(fields.get("limit"), fields.get("rule"))?;
    let has_meters = rules.iter().any(|rule| rule.meter.is_some());
    let mut exempt = Routes::default();
    fields.each_listed("exempt", |item| item.read("a path", |path| exempt.insert(path, 0)))?;
    let preflight = Rule::built_in("preflight", PREFLIGHT_LIMIT).expect("the limit is valid");
    let mut submissions =
        Rule::built_in("submissions", SUBMISSION_LIMIT).expect("the limit is valid");
    submissions.selector.by = Key::of(vec![Attribute::Ip]);
    let modes = [(Mode::Enforce, false), (Mode::Shadow, false), (Mode::Shadow, true)];
    let (mode, is_off) = fields.choice("mode", modes)?.unwrap_or_default();
    if is_off {
        warnings.push(r#"mode is "off": every request passes, and nothing is counted"#.into());
    }
    let bots = fields.read("bots", |s| read_bots::bots(s, mode, load))?.flatten();
    let challenges = read_challenge::challenges(fields.get("challenge"), load);
    let challenges = challenges.map_err(|error| error.under("challenge"))?;
    if challenges.captcha.as_ref().is_some_and(|captcha| captcha.is_for_tests()) {
        warnings
            .push("the CAPTCHA has its provider's keys for tests, so any client passes it".into());
    }
    let proxies = read_addresses::proxies(&fields, load)?;
    let has_proxies = fields.get("trusted_proxies").is_some();
    let listed_proxies = has_proxies.then_some(&proxies);
    let origins =
        fields.read("networks", |s| super::read_networks::origins(s, listed_proxies, load))?;
    let origins = origins.unwrap_or_default();
    let flaw = rules.iter().find_map(|rule| super::flaw_of(rule, &origins));
    if let Some((flaw, setting)) = flaw.zip(fields.get("rule")) {
        return Err(setting.error(flaw));
    }
    let tiers = tiers(&rules);
    let callers =
        fields.read("callers", |s| read_callers::callers(s, has_proxies, &tiers, load))?;
    let api_keys = callers.as_ref().and_then(|callers| callers.api_keys.as_ref()?.1.as_ref());
    warnings.extend(api_keys.and_then(|keys| keys.unknown_tiers(&tiers)));
    Ok(Policy {
        has_challenges: bots.is_some() || rules.iter().any(|rule| rule.challenges()),
        has_cost_headers: rules.iter().any(|rule| rule.cost_header.is_some()),
        bots,
        challenges,
        overload: fields.read("overload", |s| read_overload::overload(s, mode))?.flatten(),
        pages: fields.read("pages", |s| read_pages::pages(s, load))?.unwrap_or_default(),
        secrets: fields.read("secret", read_challenge::secrets)?.unwrap_or_default(),
        storage: storage(&fields)?,
        on_store_error: fields.choice("on_store_error", ON_STORE_ERROR)?.unwrap_or_default(),
        prefetch: fields.value("prefetch", Setting::flag)?,
        mode,
        is_off,
        timezone: fields.read("timezone", |s| s.read("a time zone", parse_zone))?,
        headers: dialects(&fields)?,
        ipv6_prefix: fields.number("ipv6_prefix")? as u8,
        ban: fields.read("ban", ban_policy)?.flatten(),
        rules,
        routes,
        metered_routes,
        has_meters,
        preflight: Rule { shared: true, ..preflight },
        submissions: Rule { shared: true, ..submissions },
        exempt,
        allow: read_addresses::allow(&fields, load)?,
        deny: read_addresses::deny(&fields, &proxies, load, &mut warnings)?,
        proxies,
        origins,
        callers,
        warnings,
    })
}

/// The tiers that the rules name, except `anonymous` and `default`.
fn tiers(rules: &[Arc<Rule>]) -> Vec<String> {
    let all = rules.iter().flat_map(|rule| [&rule.limits, &rule.concurrent, &rule.messages]);
    let names: BTreeSet<_> = all.flat_map(|tiers| &tiers.0).map(|(name, _)| &**name).collect();
    names
        .into_iter()
        .filter(|name| ![ANONYMOUS, DEFAULT].contains(name))
        .map(String::from)
        .collect()
}

/// Runs before any other key is read, as a later version may have keys that this one doesn't know.
fn check_version(layer: &Setting) -> Result<(), SettingError> {
    let Value::Table(entries) = &layer.value else { return Ok(()) };
    let is_version = |key: &Setting| key.text().is_ok_and(|k| k.eq_ignore_ascii_case("version"));
    let Some((_, version)) = entries.iter().find(|(key, _)| is_version(key)) else { return Ok(()) };
    match version.value {
        Value::Integer(VERSION) => Ok(()),
        Value::Integer(later) if later > VERSION => Err(version.error(format!(
            "this policy is of version {later}, and this release reads {VERSION}: upgrade Weirlock"
        ))),
        _ => Err(version.expected("the version of the format, which is 1").under("version")),
    }
}

fn storage(fields: &Fields<'_>) -> Result<Storage, SettingError> {
    let timeout = |setting: &Setting| match setting.duration()? {
        timeout if timeout <= MINUTE => Ok(timeout),
        _ => Err(setting.error("a request can't be held for more than a minute: give 1m or less")),
    };
    let url = fields.value("store", |s| s.parse("a URL"))?;
    Ok(Storage {
        ledger: fields.read("ledger", |s| read_billing::ledger(s, &url))?.flatten(),
        url,
        name: fields.read("name", |s| s.read("text", name))?.filter(|name| name != "default"),
        timeout: fields.value("store_timeout", timeout)?,
        table_size: fields.value("table_size", |s| s.read(r#"a size like "64MB""#, size))?,
    })
}

/// The name goes into Redis keys and file names.
fn name(text: &str) -> Result<String, Mistake> {
    let name = text.trim();
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(plain) {
        return Ok(name.into());
    }
    Err(Mistake::new(r#"use 1 to 64 ASCII letters, digits, "-", "_" or ".""#))
}

fn size(text: &str) -> Result<usize, Mistake> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let megabytes = match (number.parse::<usize>(), unit.trim()) {
        (Ok(number), "m" | "mb" | "mib") => number,
        (Ok(number), "g" | "gb" | "gib") => number.saturating_mul(1024),
        _ => 0,
    };
    let bytes =
        if (4..=64 * 1024).contains(&megabytes) { megabytes.checked_mul(MEGABYTE) } else { None };
    bytes.ok_or_else(|| Mistake::new(r#"give a size from "4MB" to "64GB""#))
}

fn dialects(fields: &Fields<'_>) -> Result<Dialects, SettingError> {
    let x_ratelimit = fields.get("headers").is_none();
    let mut dialects = Dialects { x_ratelimit, ietf: None };
    let choices = [
        ("x-ratelimit", None),
        ("ietf-draft-10", Some(IetfDraft::Ten)),
        ("ietf-draft-12", Some(IetfDraft::Twelve)),
    ];
    fields.each_listed("headers", |item| {
        match item.choice(&choices)? {
            None => dialects.x_ratelimit = true,
            Some(draft) if *dialects.ietf.get_or_insert(draft) == draft => {}
            Some(_) => return Err(item.error("both drafts use the same headers: choose one")),
        }
        Ok(())
    })?;
    Ok(dialects)
}

fn ban_policy(setting: &Setting) -> Result<Option<BanPolicy>, SettingError> {
    let Some(fields) = Fields::of_section(setting, keys::BAN)? else { return Ok(None) };
    let (strikes, within) =
        fields.value("after", |s| s.read(r#"a rate like "10/minute""#, strikes))?;
    let duration = |key| fields.value(key, Setting::duration);
    let base = duration("base")?;
    let max = duration("max")?;
    let forget = duration("forget")?;
    match fields.get("max") {
        Some(place) if max < base => {
            Err(place.error(r#""max" is shorter than "base": raise "max", or lower "base""#))
        }
        _ => Ok(Some(BanPolicy { strikes, within, base, max: max.max(base), forget })),
    }
}

impl Default for BanPolicy {
    fn default() -> Self {
        ban_policy(&Value::Flag(true).into()).ok().flatten().expect("the defaults are valid")
    }
}

fn strikes(text: &str) -> Result<(u64, u64), Mistake> {
    match text.parse::<Limits>()?.resolve(None)?[..] {
        [rate] if rate.amount > rate.period.millis.div_ceil(SECOND) => Err(Mistake::new(
            "a client earns one strike a second at most, so this would never ban anyone",
        )),
        [rate] if (1..=10_000).contains(&rate.amount) && rate.capacity == rate.amount => {
            Ok((rate.amount, rate.period.millis))
        }
        _ => Err(Mistake::new(r#"give 1 to 10000 strikes and a time, like "10/minute""#)),
    }
}

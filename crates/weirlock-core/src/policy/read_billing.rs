//! The keys of `[ledger]`, and a rule's `overage`.

use super::error::SettingError;
use super::fields::Fields;
use super::keys;
use super::ledger_url::LedgerUrl;
use super::setting::{Setting, Value};
use super::store_url::StoreUrl;
use crate::limit::DEFAULT;
use crate::text::{quoted, unknown};
use crate::{Counter, MAX_AMOUNT, Rule, UNLIMITED};

pub(super) fn ledger(
    setting: &Setting,
    store: &StoreUrl,
) -> Result<Option<LedgerUrl>, SettingError> {
    let Some(fields) = Fields::of_section(setting, keys::LEDGER)? else { return Ok(None) };
    let url = fields.read("url", |url| url.parse("a URL"))?.unwrap_or(LedgerUrl::Sqlite(None));
    if url == LedgerUrl::Sqlite(None) && matches!(store, StoreUrl::Redis(_)) {
        return Err(setting.error(
            r#"with Redis, all hosts must share one ledger: give its "url", such as "postgres://USER:PASSWORD@HOST/DATABASE""#,
        ));
    }
    Ok(Some(url))
}

/// One amount for every tier, or a table of them by tier.
pub(super) fn overage(rule: &Rule, setting: &Setting) -> Result<Vec<(String, u64)>, SettingError> {
    if Counter::longest_quota(rule.limits.counters()).is_none() {
        return Err(setting.error(r#"the rule needs a quota to go past, like "1000/month""#));
    } else if !rule.counts_customers() {
        return Err(
            setting.error(r#"only a caller or a group can pay for it: count "by" one of those"#)
        );
    }
    let Value::Table(entries) = &setting.value else {
        return Ok(vec![(DEFAULT.into(), amount(setting)?)]);
    };
    let known: Vec<_> = rule.limits.0.iter().map(|(name, _)| &**name).collect();
    let mut tiers: Vec<(String, u64)> = Vec::new();
    for (key, value) in entries {
        let name = key.text()?.to_ascii_lowercase();
        // A rule with one limit for all may still let only some tiers go past it.
        if known.len() > 1 && name != DEFAULT && !known.contains(&&*name) {
            return Err(key.error(unknown("tier", &name, &known)));
        } else if tiers.iter().any(|(other, _)| *other == name) {
            return Err(key.error(format!("the tier {} is set twice", quoted(&name))));
        }
        tiers.push((name, amount(value)?));
    }
    Ok(tiers)
}

fn amount(setting: &Setting) -> Result<u64, SettingError> {
    if setting.text().is_ok_and(|text| text.eq_ignore_ascii_case("unlimited")) {
        return Ok(UNLIMITED);
    }
    setting.integer(0, MAX_AMOUNT)
}

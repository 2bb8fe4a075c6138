//! Reading the catalog of version 1 of the stored formats, which lists single limits as they are used.
//!
//! Its lines have tabs between their fields:
//!
//! - `<counter id> <limit> <tier> <rule>`
//! - `traits <shadow> <challenges> <max_wait> <counter id>`, with the same expiry as that limit
//! - `settings <enforces> <has bans> <tighten_at> <challenge_at> <has lists>`

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use weirlock_core::text::split_record;
use weirlock_core::time::Millis;
use weirlock_core::{Algorithm, Counter, Tiers};

use super::rules::{Options, PublishedRule, RuleKind, Settings, lifetime, parse_limit};

pub(crate) struct FormerCatalog {
    /// Each has only the tiers that were used.
    pub(super) rules: Vec<PublishedRule>,
    pub(super) settings: Option<Settings>,
    /// Every limit that was listed, callers' own limits too.
    pub(super) counters: Vec<Arc<Counter>>,
}

impl FormerCatalog {
    pub(super) fn read(lines: &[(String, Millis)]) -> Option<Self> {
        let mut listed = Vec::new();
        let mut options = HashMap::new();
        let mut settings = BTreeMap::new();
        for (line, expires) in lines {
            listed.extend(parse_counter(line).map(|(counter, kind)| (counter, kind, *expires)));
            options.extend(parse_traits(line).map(|(id, traits)| ((id, *expires), traits)));
            settings.extend(parse_settings(line).map(|read| (*expires, read)));
        }
        if listed.is_empty() && settings.is_empty() {
            return None;
        }
        listed.sort_by_key(|(counter, _, expires)| {
            Reverse(expires.saturating_sub(lifetime([counter].into_iter())))
        });

        let mut rules = Vec::<PublishedRule>::new();
        let mut seen = HashSet::new();
        for (counter, kind, expires) in &listed {
            let is_known = |rule: &PublishedRule| rule.name == counter.rule && rule.kind == *kind;
            let index = rules.iter().position(is_known).unwrap_or_else(|| {
                let options =
                    options.get(&(counter.former_id, *expires)).copied().unwrap_or_default();
                let name = Arc::clone(&counter.rule);
                rules.push(PublishedRule {
                    pricing: Default::default(),
                    name,
                    kind: *kind,
                    tiers: Tiers::default(),
                    options,
                });
                rules.len() - 1
            });
            // Only the latest amount of a tier's limit is in force.
            if !counter.is_personal() && seen.insert((counter.id, counter.tier.clone())) {
                add_to_tier(&mut rules[index].tiers, counter);
            }
        }
        let counters = listed.into_iter().map(|(counter, ..)| counter).collect();
        Some(Self { rules, settings: settings.into_values().next_back(), counters })
    }
}

fn add_to_tier(tiers: &mut Tiers, counter: &Arc<Counter>) {
    match tiers.0.iter_mut().find(|(name, _)| *name == counter.tier) {
        Some((_, counters)) => counters.push(Arc::clone(counter)),
        None => tiers.0.push((counter.tier.clone(), vec![Arc::clone(counter)])),
    }
}

fn parse_counter(line: &str) -> Option<(Arc<Counter>, RuleKind)> {
    let [id, limit, tier, rule] = split_record(line);
    let former_id = u64::from_str_radix(id, 16).ok()?;
    let limit = parse_limit(limit, Some(Algorithm::TokenBucket))?;
    let same =
        |counters: Vec<Arc<Counter>>| counters.into_iter().find(|c| c.former_id == former_id);
    let built_in = same(Counter::built_in(rule, tier, &[limit]));
    let kind = match (&built_in, rule) {
        _ if tier == Counter::CONCURRENT => RuleKind::Concurrent,
        // The lines don't say whether they are all of a rule's limits.
        (None, _) => RuleKind::Check,
        (_, "bad credentials") => RuleKind::BadCredentials,
        _ if rule.ends_with(" per account") || rule.ends_with(" per address") => {
            RuleKind::LoginGuard
        }
        _ => RuleKind::BuiltIn,
    };
    // A sliding window has another id now.
    let current = built_in.or_else(|| same(Counter::list(&rule.into(), tier, &[limit])));
    let id = current.map_or(former_id, |counter| counter.id);
    let counter = Counter {
        id,
        former_id,
        limit,
        tier: tier.into(),
        rule: rule.into(),
        rule_id: 0,
        shown: None,
        parts_of: None,
    };
    Some((Arc::new(counter), kind))
}

/// The id of the counter that the line is about, and its options.
fn parse_traits(line: &str) -> Option<(u64, Options)> {
    let [shadow, challenges, max_wait, id, _] = split_record(line.strip_prefix("traits\t")?);
    let options = Options {
        shadow: shadow.parse().ok()?,
        challenges: challenges.parse().ok()?,
        max_wait: max_wait.parse().ok()?,
        ..Options::default()
    };
    Some((u64::from_str_radix(id, 16).ok()?, options))
}

fn parse_settings(line: &str) -> Option<Settings> {
    let [enforces, bans, tighten_at, challenge_at, has_lists, _] =
        split_record(line.strip_prefix("settings\t")?);
    Some(Settings {
        enforces: enforces.parse().ok()?,
        has_automatic_bans: bans.parse().ok()?,
        tighten_at: tighten_at.parse().ok()?,
        challenge_at: challenge_at.parse().ok()?,
        has_lists: has_lists.parse().ok()?,
        lists_id: 0,
        ipv6_prefix: None,
    })
}

//! Counters: limits under the ids by which stores keep their usage.

use std::hash::Hasher;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::{DEFAULT, MAX_AMOUNT};
use crate::time::{Millis, Period, SECOND};
use crate::{Algorithm, Limit};

/// A concurrent request's slot is freed if it isn't renewed for this long.
pub const LEASE: Millis = 10 * SECOND;

/// How many times larger than a limit the bound on its pages' parts is.
const PARTS_FACTOR: u64 = 10;

/// Stands for `sliding-window` in an id. Its own number belongs to its former state.
const SLICED_WINDOW: u8 = 5;

/// One limit of one rule, under the id by which stores keep its usage.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Counter {
    /// A 48-bit hash of the rule's name, the algorithm and the period. Amount and tier are left
    /// out, so that usage survives a change of either.
    pub id: u64,
    /// The id that version 1 of the stored formats gave it. See [`Former`](crate::Former).
    pub former_id: u64,
    /// The limit in force.
    pub limit: Limit,
    /// The rule's name.
    pub rule: Arc<str>,
    /// A hash of the rule's name.
    pub rule_id: u64,
    /// The tier that this limit is for.
    pub tier: Box<str>,
    /// How clients see it, if not in the usual way. It is set for each request.
    pub shown: Option<Arc<Shown>>,
    /// If it counts a page's images, styles, scripts and fonts: the counter that those are spared.
    pub parts_of: Option<Arc<Counter>>,
}

/// How a rule's limits are shown to clients.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shown {
    /// For a meter, the end of its headers' names, such as `Tokens`.
    pub suffix: Option<Box<str>>,
    /// Whether responses get its figures.
    pub has_headers: bool,
    /// The status of its refusals.
    pub status: u16,
    /// Whether it has a cost of its own, and so counts a meter's charges rather than its units.
    pub counts_charges: bool,
}

impl Shown {
    /// For usage that is counted but never refused.
    pub(crate) const NOT_AT_ALL: Self =
        Self { suffix: None, has_headers: false, status: 429, counts_charges: false };

    /// `None` for the usual way.
    pub(crate) fn new(
        meter: Option<&str>,
        has_headers: bool,
        status: u16,
        has_own_cost: bool,
    ) -> Option<Arc<Self>> {
        if meter.is_none() && has_headers && status == 429 {
            return None;
        }
        let counts_charges = meter.is_some() && has_own_cost;
        Some(Self { suffix: meter.map(suffix_for), has_headers, status, counts_charges }.into())
    }
}

/// `input_tokens` becomes `Input-Tokens`. Other characters than ASCII's are given by their numbers.
fn suffix_for(meter: &str) -> Box<str> {
    let word = |word: &str| {
        let spell = |c: char| if c.is_ascii() { c.into() } else { format!("u{:x}", u32::from(c)) };
        let mut word: String = word.chars().map(spell).collect();
        word[..1].make_ascii_uppercase();
        word
    };
    let words = meter.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(word).collect();
    if words.is_empty() { "Meter".into() } else { words.join("-").into() }
}

/// Extra state that a store may keep for a subject's count. Stored ids depend on these numbers.
#[derive(Debug, Clone, Copy)]
pub enum Companion {
    /// In version 1, a count of the use that is settled.
    Settled = 1,
    /// A count of the `quota` events that have been raised.
    Notified = 2,
    /// In version 1, a note of the [terms](Counter::former_terms) that the subject last had.
    FormerTerms = 3,
    /// A host's note of the usage that Redis last reported.
    LastSeen = 4,
    /// The count's [holds](crate::Holds).
    Holds = 5,
    /// A quota's [balance](crate::Balance).
    Balance = 6,
    /// The count of [a page's parts](Counter::for_parts).
    Parts = 7,
}

impl Companion {
    /// Its id, for the counter with this id.
    pub fn id_beside(self, counter_id: u64) -> u64 {
        stable_hash(&[&counter_id.to_le_bytes(), &[self as u8]]) >> 16
    }
}

impl Counter {
    /// The `tier` of a counter of concurrent requests.
    pub const CONCURRENT: &str = "at once";
    /// The `tier` of a caller's own limit.
    pub const OWN: &str = "own";
    /// The `tier` of an operator's override.
    pub const OVERRIDE: &str = "override";

    /// The counters of a rule's `limits` for one tier.
    pub fn list(rule: &Arc<str>, tier: &str, limits: &[Limit]) -> Vec<Arc<Self>> {
        Self::identified(Self::id_of_rule(rule), rule, tier, limits)
    }

    /// The counters of one of Weirlock's own limits. Their ids are hashed with a NUL, which no
    /// rule's name can hold, so they share nothing with a user's rule of the same name.
    pub fn built_in(name: &str, tier: &str, limits: &[Limit]) -> Vec<Arc<Self>> {
        Self::identified(stable_hash(&[b"\0", name.as_bytes()]), &name.into(), tier, limits)
    }

    fn identified(rule_id: u64, rule: &Arc<str>, tier: &str, limits: &[Limit]) -> Vec<Arc<Self>> {
        let hash = |limit: &Limit, algorithm: u8, twins: usize| {
            let period = limit.period;
            let kind = [algorithm, period.months as u8, twins as u8];
            stable_hash(&[&rule_id.to_le_bytes(), &period.millis.to_le_bytes(), &kind]) >> 16
        };
        let counter = |(index, limit): (usize, &Limit)| {
            // Twins are limits that would have the same id, such as two buckets of one period.
            let of_period = limits.iter().enumerate().filter(|(_, l)| l.period == limit.period);
            let former_algorithm = limit.former_algorithm();
            let former_twins = of_period
                .clone()
                .filter(|&(place, l)| place < index && l.former_algorithm() == former_algorithm);
            let former_id = hash(limit, former_algorithm as u8, former_twins.count());
            let alike = of_period.filter(|(_, l)| l.algorithm == limit.algorithm);
            let id = match limit.algorithm {
                Algorithm::SlidingWindow => {
                    hash(limit, SLICED_WINDOW, alike.filter(|&(place, _)| place < index).count())
                }
                _ if limit.is_by_period => {
                    let twins = alike.filter(|&(place, l)| place < index || !l.is_by_period);
                    hash(limit, limit.algorithm as u8, twins.count())
                }
                _ => former_id,
            };
            let rule = Arc::clone(rule);
            Arc::new(Self {
                id,
                former_id,
                limit: *limit,
                rule,
                rule_id,
                tier: tier.into(),
                shown: None,
                parts_of: None,
            })
        };
        limits.iter().enumerate().map(counter).collect()
    }

    /// Puts personal `limits` of this `kind` in place of a rule's `counters`. If they share a period
    /// with any of those, the limits of other periods stay.
    pub fn replace(counters: &mut Vec<Arc<Self>>, rule: &Arc<str>, kind: &str, limits: &[Limit]) {
        Self::replace_with(counters, Self::list(rule, kind, limits));
    }

    /// Like [`Self::replace`], for `personal` limits that are counters already.
    pub fn replace_with(counters: &mut Vec<Arc<Self>>, personal: Vec<Arc<Self>>) {
        let is_replaced = |counter: &Arc<Self>| {
            personal.iter().any(|own| own.limit.period == counter.limit.period)
        };
        if counters.iter().any(is_replaced) {
            counters.retain(|counter| !is_replaced(counter));
        } else {
            counters.clear();
        }
        counters.extend(personal);
    }

    /// The quota with the longest period among these `counters`.
    pub fn longest_quota<'a>(
        counters: impl Iterator<Item = &'a Arc<Self>>,
    ) -> Option<&'a Arc<Self>> {
        let quotas = counters.filter(|counter| counter.limit.is_quota());
        quotas.max_by_key(|counter| counter.limit.period.millis)
    }

    /// The counter of one built-in limit.
    pub fn one(rule: &str, limit: Limit) -> Arc<Self> {
        Self::built_in(rule, DEFAULT, &[limit]).remove(0)
    }

    /// The counter of a built-in token bucket, which refills by `amount` in each `period`.
    pub fn bucket(rule: &str, amount: u64, period: Millis, capacity: u64) -> Arc<Self> {
        let period = Period { millis: period, months: 0 };
        Self::one(rule, Limit { capacity, ..Limit::new(amount, period, Algorithm::TokenBucket) })
    }

    /// The id under which a store keeps this counter's `companion`.
    pub fn id_of(&self, companion: Companion) -> u64 {
        companion.id_beside(self.id)
    }

    /// The counter of a `companion` that is a count under this `limit`.
    #[must_use]
    pub fn companion(&self, companion: Companion, limit: Limit) -> Self {
        let former_id = companion.id_beside(self.former_id);
        Self { id: self.id_of(companion), former_id, limit, ..self.clone() }
    }

    /// The counter that bounds a page's images, styles, scripts and fonts in place of this one.
    pub fn for_parts(self: &Arc<Self>) -> Arc<Self> {
        let mut limit = self.limit;
        limit.amount = (limit.amount * PARTS_FACTOR).min(MAX_AMOUNT);
        limit.capacity = (limit.capacity * PARTS_FACTOR).min(MAX_AMOUNT);
        // A log would keep an entry for each part.
        if limit.algorithm == Algorithm::SlidingLog {
            limit.algorithm = Algorithm::SlidingWindow;
        }
        let id = self.id_of(Companion::Parts);
        let parts_of = Some(Arc::clone(self));
        Arc::new(Self { id, former_id: id, limit, parts_of, ..Self::clone(self) })
    }

    /// Every id under which a store may keep usage of this counter.
    pub fn stored_ids(&self) -> impl Iterator<Item = u64> + use<> {
        let counts = [self.id, self.former_id].into_iter().flat_map(|id| {
            [id, Companion::Settled.id_beside(id), Companion::Notified.id_beside(id)]
        });
        counts.chain([self.id_of(Companion::Holds), self.id_of(Companion::Parts)])
    }

    /// Whether the limit is a caller's own or an override, and not a tier's.
    pub fn is_personal(&self) -> bool {
        [Self::OWN, Self::OVERRIDE].contains(&&*self.tier)
    }

    /// The id of the note in which version 1 kept which limit a subject has, and the number by which
    /// it named this one: a hash of the tier or, for a personal limit, the amount and the top bit.
    pub fn former_terms(&self) -> (u64, u64) {
        let number = match self.is_personal() {
            true => 1 << 63 | self.limit.amount,
            false => stable_hash(&[self.tier.as_bytes()]) >> 1,
        };
        (Companion::FormerTerms.id_beside(self.former_id), number)
    }

    /// The `rule_id` of the rule with this `name`.
    pub fn id_of_rule(name: &str) -> u64 {
        stable_hash(&[name.as_bytes()])
    }

    /// The counter of a rule's concurrent requests: a sliding log, with an entry for each slot.
    pub(crate) fn of_slots(rule: &Arc<str>, slots: u64) -> Arc<Self> {
        let period = Period { millis: LEASE, months: 0 };
        let limit = Limit::new(slots, period, Algorithm::SlidingLog);
        let rule_id = Self::id_of_rule(rule);
        let id = stable_hash(&[&rule_id.to_le_bytes(), Self::CONCURRENT.as_bytes()]) >> 16;
        let tier = Self::CONCURRENT.into();
        Arc::new(Self {
            id,
            former_id: id,
            limit,
            rule: Arc::clone(rule),
            rule_id,
            tier,
            shown: None,
            parts_of: None,
        })
    }
}

/// Stored ids depend on this staying the same on every machine and in every release.
pub(crate) fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = SipHasher13::new();
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}

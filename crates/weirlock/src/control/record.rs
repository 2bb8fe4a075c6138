//! A subject's *record*: what its counts don't show.
//!
//! A store keeps it in parts, each a text under the subject and an id. So hosts that know different
//! things about one subject never overwrite each other, and a part can expire by itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use weirlock_core::internal::CallerInternals;
use weirlock_core::time::Millis;
use weirlock_core::{Caller, Counter, Subject};

use super::Control;
use super::catalog::Catalog;
use super::former_catalog::FormerCatalog;
use super::refusal::{PLACES, RefusalNote};
use super::rules::StoredCounter;
use crate::fault::Fault;

/// The id of a caller's profile, which has its tier and groups.
pub(crate) const PROFILE: u64 = 8;
/// The id of the address from which a caller has last come.
pub(crate) const LAST_ADDRESS: u64 = 13;
/// On `global`: the id of a text that is there for a while after the store has lost its entries.
pub(crate) const LOSS: u64 = 14;
/// The id of a text about a hold that another program has taken.
pub(crate) const REMOTE_HOLD: u64 = 15;

#[derive(Default)]
pub(crate) struct SubjectRecord {
    /// The caller or group as it last was, if it had a tier, groups or the like.
    pub(crate) profile: Option<Caller>,
    pub(crate) last_address: Option<Subject>,
    /// By the rule's name.
    pub(crate) terms: HashMap<Arc<str>, Terms>,
    /// Why it was lately refused, each with how much longer that may hold.
    pub(crate) refusals: Vec<(RefusalNote, Duration)>,
}

/// What a rule last gave a caller or their group.
#[derive(Debug, Default)]
pub(crate) struct Terms {
    pub(crate) tier: Option<String>,
    pub(crate) own_limits: Vec<Arc<Counter>>,
}

impl Terms {
    /// The id of the part for the rule with this `name`.
    pub(crate) fn id(name: &str) -> u64 {
        Counter::id_of_rule(name) >> 16
    }

    /// The tier, a tab, and the own limits as JSON. Without own limits, the text is just the tier.
    pub(crate) fn encode<'a>(
        tier: &str,
        own_limits: impl Iterator<Item = &'a Arc<Counter>>,
    ) -> String {
        let stored: Vec<_> = own_limits.map(|counter| StoredCounter::of(counter)).collect();
        format!("{tier}\t{}", serde_json::to_string(&stored).expect("texts can be serialised"))
    }

    fn decode(rule: &Arc<str>, text: &str) -> Self {
        let (tier, own_limits) = text.split_once('\t').unwrap_or((text, "[]"));
        let stored: Vec<StoredCounter> = serde_json::from_str(own_limits).unwrap_or_default();
        Self {
            tier: (!tier.is_empty()).then(|| tier.into()),
            own_limits: stored.iter().filter_map(|own| own.read(rule, Counter::OWN)).collect(),
        }
    }
}

impl SubjectRecord {
    /// Reads the record, with terms for each rule in the `catalog`. `unsent` gives a part as this
    /// host has it, which may not have reached the store yet.
    pub(crate) fn read(
        control: &mut dyn Control,
        subject: Subject,
        catalog: &Catalog,
        now: Millis,
        unsent: impl Fn(u64) -> Option<String>,
    ) -> Result<Self, Fault> {
        let mut record = Self::default();
        for (text, id) in control.texts(subject, &PLACES)?.into_iter().zip(PLACES) {
            if let Some((note, until)) =
                unsent(id).or(text).as_deref().and_then(RefusalNote::decode)
                && now < until
            {
                record.refusals.push((note, Duration::from_millis(until - now)));
            }
        }
        let ids = [PROFILE, LAST_ADDRESS];
        let mut texts = control.texts(subject, &ids)?.into_iter();
        let [profile, address] = ids.map(|id| texts.next().flatten().or_else(|| unsent(id)));
        record.profile = profile.map(|profile| Caller::with_profile(subject, &profile));
        record.last_address = address.as_deref().and_then(Subject::stored);
        if let Some(former) = &catalog.former {
            record.read_former_terms(control, subject, former)?;
        }
        let rules = catalog.rules.iter().filter(|rule| rule.can_be_overridden());
        let names: Vec<_> = rules.map(|rule| &rule.name).collect();
        let ids: Vec<_> = names.iter().map(|name| Terms::id(name)).collect();
        for ((name, &id), text) in names.into_iter().zip(&ids).zip(control.texts(subject, &ids)?) {
            // Another host may have seen the subject later than this one.
            if let Some(text) = text.or_else(|| unsent(id)) {
                record.terms.insert(Arc::clone(name), Terms::decode(name, &text));
            }
        }
        Ok(record)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.profile.is_none()
            && self.last_address.is_none()
            && self.terms.is_empty()
            && self.refusals.is_empty()
    }

    fn read_former_terms(
        &mut self,
        control: &mut dyn Control,
        subject: Subject,
        former: &FormerCatalog,
    ) -> Result<(), Fault> {
        let ids: Vec<_> = former.counters.iter().map(|counter| counter.former_terms().0).collect();
        for (counter, noted) in former.counters.iter().zip(control.notes(subject, &ids)?) {
            if noted != Some(counter.former_terms().1) {
                continue;
            }
            let terms = self.terms.entry(Arc::clone(&counter.rule)).or_default();
            match &*counter.tier {
                Counter::OWN => terms.own_limits.push(Arc::clone(counter)),
                // The entries say whether the override still applies.
                Counter::OVERRIDE => {}
                tier => terms.tier = Some(tier.into()),
            }
        }
        Ok(())
    }
}

//! A rule's limits, by tier.

use std::sync::Arc;

use crate::limit::{ANONYMOUS, DEFAULT};
use crate::{Counter, Limit, Subject};

/// Counters by the name of their tier. Unless it is empty, it has `default` or `anonymous`.
#[derive(Debug, Clone, Default)]
pub struct Tiers(pub Vec<(Box<str>, Vec<Arc<Counter>>)>);

/// Makes the counters of a rule, for a tier and its limits.
pub(crate) type Counting = fn(&Arc<str>, &str, &[Limit]) -> Vec<Arc<Counter>>;

pub(crate) const LIMITS: Counting = Counter::list;
pub(crate) const SLOTS: Counting =
    |rule, _, limits| limits.iter().map(|limit| Counter::of_slots(rule, limit.amount)).collect();
pub(crate) const MESSAGES: Counting =
    |rule, tier, limits| Counter::built_in(&format!("{rule} messages"), tier, limits);

impl Tiers {
    /// The counters of the `wanted` tier, or else of `default`, or else of `anonymous`. The flag is
    /// set in the last case, which deserves a warning.
    pub(crate) fn of(&self, wanted: &str) -> (&[Arc<Counter>], bool) {
        match self.named(wanted).or_else(|| self.named(DEFAULT)) {
            Some((_, counters)) => (counters, false),
            None => self.named(ANONYMOUS).map_or((&[], false), |(_, counters)| (counters, true)),
        }
    }

    /// The counters that apply in the tier `wanted`, unless no tier stands in for that.
    pub fn find(&self, wanted: &str) -> Option<&[Arc<Counter>]> {
        [wanted, DEFAULT, ANONYMOUS].into_iter().find_map(|name| Some(&*self.named(name)?.1))
    }

    /// The subjects whose overrides apply in the tier `wanted`, the weakest first: everyone, the tier
    /// that stands in for that tier, and the tier itself.
    pub fn general_subjects(&self, wanted: &str) -> [Subject; 3] {
        let stand_in =
            [wanted, DEFAULT, ANONYMOUS].into_iter().find(|name| self.named(name).is_some());
        // A rule with one limit for all has only `default`, which is no name for anonymous clients.
        let stand_in = if wanted == ANONYMOUS { None } else { stand_in };
        [Subject::everyone(), Subject::tier(stand_in.unwrap_or(wanted)), Subject::tier(wanted)]
    }

    pub(super) fn named(&self, wanted: &str) -> Option<&(Box<str>, Vec<Arc<Counter>>)> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
    }

    /// The counters of all tiers.
    pub fn counters(&self) -> impl Iterator<Item = &Arc<Counter>> {
        self.0.iter().flat_map(|(_, counters)| counters)
    }

    /// New counters for `rule`, with each tier's limits as `change` leaves them.
    pub(super) fn recounted(
        &self,
        rule: &Arc<str>,
        counting: Counting,
        change: fn(&mut [Limit]),
    ) -> Self {
        let recount = |(tier, counters): &(Box<str>, Vec<Arc<Counter>>)| {
            let mut limits: Vec<_> = counters.iter().map(|counter| counter.limit).collect();
            change(&mut limits);
            (tier.clone(), counting(rule, tier, &limits))
        };
        Self(self.0.iter().map(recount).collect())
    }

    pub(super) fn describe(&self, limit: impl Fn(&Limit) -> String) -> Option<String> {
        let tier = |(name, counters): &(Box<str>, Vec<Arc<Counter>>)| {
            let limits: Vec<_> = counters.iter().map(|counter| limit(&counter.limit)).collect();
            let limits = if limits.is_empty() { "unlimited".into() } else { limits.join("; ") };
            if self.0.len() == 1 { limits } else { format!("{name}: {limits}") }
        };
        (!self.0.is_empty()).then(|| self.0.iter().map(tier).collect::<Vec<_>>().join(", "))
    }
}

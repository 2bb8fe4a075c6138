//! Keeping a page whole: its parts have a bound of their own, and neither they nor its calls are
//! challenged, because a browser can solve a challenge only for the page itself.

use std::sync::Arc;

use super::Planner;
use crate::abuse::bots::Site;
use crate::{Charge, Counter, Rule, Terms};

/// How far the parts and calls of open pages may take a limit that challenges past its capacity.
pub const OVERDRAFT: u64 = 200;

impl Planner {
    /// Records that the request belongs to a page that was let in.
    pub fn note_open_page(&mut self) {
        self.is_of_open_page = true;
    }

    /// Challenges the request whatever its limits say, and even if it has a pass.
    pub fn require_new_pass(&mut self) {
        self.needs_new_pass = true;
    }

    /// Whether the request says that it is for an image, a style, a script or a font.
    pub fn claims_a_part(&self) -> bool {
        self.part.is_some()
    }

    /// Takes in the app's response to a request that [claims a part](Self::claims_a_part). Returns
    /// what puts its `paid` charges right, if they were made `at` that time on a wrong belief.
    pub fn review_part<'a>(
        &self,
        (status, content_type): (u16, &[u8]),
        paid: impl Iterator<Item = (&'a Charge, u64)>,
        site: &Site,
    ) -> Vec<Charge> {
        let Some(part) = self.part else { return Vec::new() };
        let is_part = site.parts.learn(part, &self.address, status, content_type);
        if is_part.is_none_or(|is_part| is_part == part.is_believed) {
            return Vec::new();
        }
        let mut corrections = Vec::new();
        for (charge, at) in paid {
            if let Some(usual) = &charge.counter.parts_of {
                let usual = Charge::new(charge.subject, usual, charge.cost);
                corrections.push(Charge { terms: Terms::Regardless, ..usual });
            } else if !part.is_believed && self.could_be_spared(charge) {
                corrections.push(charge.refund(at));
            }
        }
        corrections
    }

    fn could_be_spared(&self, charge: &Charge) -> bool {
        let is_its_rule = |rule: &&Arc<Rule>| rule.name == charge.counter.rule;
        let rule = self.policy.rules.iter().find(is_its_rule);
        rule.is_some_and(|rule| rule.counts_parts_apart())
            && charge.hold.is_none()
            && charge.billing().is_none()
    }

    /// The counter that this request is charged to, in place of `counter` under `rule`.
    #[inline]
    pub(super) fn counter_for_part(
        &self,
        rule: &Rule,
        counter: &Arc<Counter>,
    ) -> Option<Arc<Counter>> {
        let is_part = self.part.is_some_and(|part| part.is_believed);
        (is_part && rule.counts_parts_apart()).then(|| counter.for_parts())
    }

    #[inline]
    pub(super) fn allow_overdraft(&self, charge: &mut Charge) {
        let limit = &charge.counter.limit;
        if self.is_of_open_page && charge.challenges && limit.amount > 0 {
            charge.capacity = (limit.capacity + OVERDRAFT).min(limit.deepest_debt());
            charge.tightens = false;
            charge.prefetch = false;
        }
    }
}

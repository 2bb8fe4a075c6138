//! Writing a subject's [record](crate::control::record), so that an operator can explain decisions.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use weirlock_core::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use weirlock_core::{CallerTerms, Counter, Subject, SubjectKind};

use super::Host;
use super::outbox::SharedText;
use crate::control::record::{LAST_ADDRESS, LOSS, Terms};
use crate::control::refusal::RefusalNote;
use crate::control::rules::lifetime;

/// How many refusals a host notes. Notes that any stranger can cause have a budget of their own, so
/// that a flood can't crowd out the customers.
static BUDGETS: LazyLock<[Arc<Counter>; 2]> = LazyLock::new(|| {
    ["notes", "notes on strangers"].map(|name| Counter::bucket(name, 20, SECOND, 200))
});

static ADDRESS_BUDGET: LazyLock<Arc<Counter>> =
    LazyLock::new(|| Counter::bucket("callers' addresses", 20, SECOND, 200));

/// How often an active caller's terms are written again, in case the store has lost them, or another
/// host has written others.
const TERMS_RENEWAL: Millis = 5 * MINUTE;

impl Host {
    /// Records a caller's tier and own limits under a rule, when they change.
    pub(crate) fn record_terms(&self, terms: CallerTerms<'_>, now: Millis) {
        let CallerTerms { subject, rule, tier, counters } = terms;
        let id = Terms::id(rule.name());
        let mut own_limits = counters.iter().filter(|c| &*c.tier == Counter::OWN).peekable();
        let text = match (tier, own_limits.peek()) {
            (_, Some(_)) => Cow::Owned(Terms::encode(tier.unwrap_or_default(), own_limits)),
            (Some(tier), None) => Cow::Borrowed(tier),
            // The usual terms need no record, except to replace an earlier one.
            (None, None) if self.record_part(subject, id, now).is_none() => return,
            (None, None) => Cow::Borrowed(""),
        };
        let lasts = 2 * lifetime(rule.limit_tiers().counters().chain(counters));
        let kept = self.table.keep_text((subject, id), &text, lasts, TERMS_RENEWAL, now);
        if kept.is_ok_and(|is_new| is_new) {
            self.outbox.share(SharedText { subject, id, text: text.into(), lasts });
        }
    }

    /// Records where a caller comes from, because an address is refused before its caller is known.
    pub(crate) fn record_address(&self, caller: Subject, address: Subject, now: Millis) {
        if self.lately_written.is_due((caller, address), now, TERMS_RENEWAL)
            && self.spend(Subject::global(), &ADDRESS_BUDGET, 1).is_none()
        {
            self.share_text(caller, LAST_ADDRESS, address.to_string(), DAY);
        }
    }

    /// Tells the dashboard that the store has lost its entries.
    pub(crate) fn record_loss(&self) {
        self.share_text(Subject::global(), LOSS, "lost".into(), HOUR);
    }

    /// Leaves a note on `subject` for the time `lasts`, unless the same note was just left.
    pub(crate) fn record_refusal(&self, subject: Subject, note: &RefusalNote, lasts: Millis) {
        let is_on_a_stranger =
            subject.kind() == SubjectKind::Address && !matches!(note, RefusalNote::Shared(_));
        let budget = &BUDGETS[usize::from(is_on_a_stranger)];
        let interval = (lasts / 4).min(10 * SECOND);
        if self.lately_written.is_due((subject, note), self.clock.now(), interval)
            && self.spend(Subject::global(), budget, 1).is_none()
        {
            self.write_note(subject, note, lasts);
        }
    }

    /// Records how much longer a surge on `route` lasts, if it goes on.
    pub(crate) fn record_surge(&self, route: &str, lasts: Option<Millis>) {
        if self.lately_written.is_due((route, lasts.is_some()), self.clock.now(), SECOND) {
            let note = RefusalNote::Surge(route.into());
            self.write_note(Subject::global(), &note, lasts.unwrap_or(0));
        }
    }

    /// A part of `subject`'s record, as this host has written it.
    pub(crate) fn record_part(&self, subject: Subject, id: u64, now: Millis) -> Option<String> {
        self.table.text(subject, id, now).ok().flatten()
    }

    fn write_note(&self, subject: Subject, note: &RefusalNote, lasts: Millis) {
        let text = note.encode(self.clock.now() + lasts);
        self.share_text(subject, note.place(), text, lasts);
    }

    /// Writes a text for the operator, on this host and in the store.
    pub(crate) fn share_text(&self, subject: Subject, id: u64, text: String, lasts: Millis) {
        let now = self.clock.now();
        let _ = self.table.edit_text((subject, id), |_| text.clone(), now + lasts, now);
        self.outbox.share(SharedText { subject, id, text, lasts: lasts.max(1) });
    }
}

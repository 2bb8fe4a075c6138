//! Each caller's *profile*: the tier, groups, own limits and billing anchor that it last had. A
//! subject that is given as text gets them from there.

use weirlock_core::internal::CallerInternals;
use weirlock_core::time::{DAY, MINUTE, Millis, SECOND};
use weirlock_core::{Caller, Policy, Recall, Subject};

use super::Host;
use super::outbox::SharedText;
use crate::control::record::PROFILE;
use crate::control::rules::lifetime;

/// The id of a note that this host's copy has just been written or fetched.
const IS_FRESH: u64 = 9;
const FRESH_FOR: Millis = 2 * SECOND;
/// An active caller's profile is written again after half of this, in case the store has lost it.
const NOTED_FOR: Millis = 10 * MINUTE;
/// A job may charge a meter long after its customer's last request.
const KEPT_FOR_METERS: Millis = 62 * DAY;

impl Host {
    /// Records the caller's profile, and that of each of its groups, if it has changed.
    pub(crate) fn record_profile(&self, caller: &Caller, policy: &Policy, now: Millis) {
        let subject = caller.as_subject();
        let hash = caller.profile_hash();
        // An empty profile matters only to a meter, or if it replaces another.
        if hash.is_none()
            && !policy.has_meters()
            && self.record_part(subject, PROFILE, now).is_none()
        {
            return;
        }
        let noted = self.table.keep_minor_note(subject, PROFILE, hash.unwrap_or(0), NOTED_FOR, now);
        if noted.is_ok_and(|is_new| is_new) {
            let lasts = self.profile_lifetime(policy);
            for payer in caller.groups_as_callers().iter().chain([caller]) {
                let subject = payer.as_subject();
                let text = payer.profile();
                self.keep_profile(subject, &text, lasts);
                self.outbox.share(SharedText { subject, id: PROFILE, text, lasts });
            }
        }
    }

    /// The subject's profile, as this host knows it.
    pub(crate) fn profile(&self, subject: Subject) -> Option<String> {
        self.record_part(subject, PROFILE, self.clock.now())
    }

    /// What to ask the store, if another host may know a later profile.
    pub(crate) fn profile_to_recall(&self, subject: Subject) -> Option<Recall> {
        if !self.has_remote_store() || self.note(subject, IS_FRESH).is_some() {
            return None;
        }
        Some(Recall { subject, id: PROFILE, text: None })
    }

    /// Takes in the store's answer.
    pub(crate) fn keep_recalled(&self, Recall { subject, id, text }: Recall) {
        let Some(text) = text else { return };
        if id != PROFILE {
            let now = self.clock.now();
            let _ = self.table.edit_text((subject, id), |_| text.clone(), now + FRESH_FOR, now);
            return;
        } else if self.note(subject, IS_FRESH).is_some() {
            return;
        } else if self.profile(subject).as_ref() != Some(&text) {
            // The caller's next request here must replace it.
            self.remove_note(subject, PROFILE);
        }
        self.keep_profile(subject, &text, KEPT_FOR_METERS);
    }

    fn keep_profile(&self, subject: Subject, text: &str, lasts: Millis) {
        let now = self.clock.now();
        let _ = self.table.set_lasting_text((subject, PROFILE), text, now + lasts, now);
        if self.has_remote_store() {
            self.set_note(subject, IS_FRESH, 0, FRESH_FOR);
        }
    }

    fn profile_lifetime(&self, policy: &Policy) -> Millis {
        let in_code = self.rules.in_code();
        let rules = policy.rules.iter().chain(in_code.iter());
        let of_counts = lifetime(rules.flat_map(|rule| rule.limit_tiers().counters()));
        if policy.has_meters() { of_counts.max(KEPT_FOR_METERS) } else { of_counts }
    }
}

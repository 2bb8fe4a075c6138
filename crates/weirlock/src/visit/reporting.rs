//! What a visit tells the operator of each decision: in metrics, in the dashboard's lists, and in
//! notes for `why`.

use weirlock_core::internal::DecisionInternals;
use weirlock_core::internal::RiskInternals;
use weirlock_core::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use weirlock_core::{Charge, Decision, Request, Subject, SubjectKind, Verdict};

use super::Visit;
use crate::control::refusal::RefusalNote;

/// How long the note on a shed request lasts: as long as a process stays ready to shed.
const SHED_LASTS: Millis = 5 * SECOND;

impl Visit {
    /// Counts the `latest` decision, and makes it a part of the visit's.
    pub(super) fn record(&mut self, latest: Decision, misfits: &[Charge], request: &impl Request) {
        let host = &self.engine.host;
        host.metrics().verdict(latest.verdict, false);
        if !latest.is_allowed()
            && latest.quota.is_none()
            && let Some(rule) = self.planner.rule_demanding(latest.verdict)
        {
            host.metrics().refusal_by(rule, latest.verdict);
        }
        let held_back = if latest.is_allowed() { latest.shadow_verdict } else { None };
        if let Some(verdict) = held_back {
            host.metrics().verdict(verdict, true);
        }
        // A second decision adds the client to the dashboard's lists only if it refuses.
        let is_listed = !latest.is_allowed() || self.paid.is_empty() && latest.risk.is_notable();
        self.decision.merge(latest);
        if self.planner.is_http() || !request.method().is_empty() {
            if is_listed {
                host.clients.add(self.counted(), &self.decision, request);
            }
            if let Some(verdict) = held_back {
                host.clients.add_held_back(self.client(), verdict, misfits, request);
            }
        }
        if !self.decision.is_allowed() {
            self.note_refusal(misfits);
        }
    }

    /// Notes what `why` could not find from the client's own counts and bans.
    fn note_refusal(&self, misfits: &[Charge]) {
        let host = &self.engine.host;
        let client = self.client();
        let address = self.address();
        let Decision { verdict, retry_after, ref quota, .. } = self.decision;
        // `why` checks each note against the store, so a note may safely outlast the refusal.
        let lasts = HOUR + retry_after.map_or(DAY, |wait| DAY.min(wait.as_millis() as Millis));
        let link = |from: Subject, to: Subject| {
            if from != to && self.planner.is_http() {
                host.record_refusal(from, &RefusalNote::Shared(to), lasts);
            }
        };
        link(address, client);
        if verdict == Verdict::Ban {
            link(client, address);
            if let Some(pass) = self.planner.pass() {
                link(client, pass);
            }
        }
        for Charge { subject, counter, cost, .. } in misfits.iter().filter(|c| !c.shadow) {
            // `why` always looks at a client's own counts, its network's and everyone's.
            let is_network = client == address && subject.kind() == SubjectKind::Address;
            if *cost > 1
                || !(*subject == client || is_network || subject.kind() == SubjectKind::Global)
            {
                let note =
                    RefusalNote::Limit { subject: *subject, counter: counter.id, cost: *cost };
                host.record_refusal(client, &note, lasts);
            }
        }
        let is_surging = || self.planner.surge().is_some_and(|s| self.engine.login.is_surging(s));
        match (verdict, retry_after, quota) {
            (Verdict::Deny, ..) => host.record_refusal(address, &RefusalNote::Denied, MINUTE),
            (Verdict::Shed, ..) => host.record_refusal(client, &RefusalNote::Shed, SHED_LASTS),
            (Verdict::Challenge, None, None) if !is_surging() => {
                host.record_refusal(client, &RefusalNote::Challenged, MINUTE);
            }
            (Verdict::Throttle, None, None) => {
                host.record_refusal(client, &RefusalNote::TooManyKeys, MINUTE);
            }
            _ => {}
        }
    }
}

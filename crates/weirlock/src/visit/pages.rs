//! Keeping a browser's page whole, once it was let in: its parts and its calls can't show a challenge.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use weirlock_core::abuse::challenge::is_never_challenged;
use weirlock_core::time::DAY;
use weirlock_core::{Counter, Initiator, Request, Subject, is_from_own_page};

use super::Visit;
use crate::charging::Pending;
use crate::store::Purpose;

/// How many more requests a page gets on each host, once its pass has ended.
static AFTER_THE_PASS: LazyLock<Arc<Counter>> =
    LazyLock::new(|| Counter::bucket("after the pass", 1, DAY, 1000));

impl Visit {
    /// What to ask the store before the first plan, if another host may have let the page in.
    #[inline]
    pub(super) fn ask_for_open_page(&self, request: &impl Request) -> Option<Pending> {
        if !self.follows_pages() || !self.paid.is_empty() || !belongs_to_a_page(request) {
            return None;
        }
        self.engine.decider.ask_for_open_page(self.address())
    }

    /// Call this before the first plan.
    #[inline]
    pub(super) fn find_pass_and_page(&mut self, request: &impl Request) {
        let host = &self.engine.host;
        if let Some(pass) = self.engine.gate.pass_in(self.policy(), request) {
            let is_extended = || {
                belongs_to_a_page(request) && host.spend(pass.holder, &AFTER_THE_PASS, 1).is_none()
            };
            if !pass.has_ended || is_extended() {
                self.planner.show_pass(pass.holder);
            }
        }
        if !self.follows_pages() {
            return;
        }
        if belongs_to_a_page(request) && host.open_page(self.address()).is_some() {
            self.planner.note_open_page();
        } else if is_a_browsers_page(request) && self.would_break() && !is_never_challenged(request)
        {
            self.planner.require_new_pass();
        }
    }

    /// Call this when the request is let in.
    #[inline]
    pub(super) fn note_if_page(&self, request: &impl Request) {
        if self.follows_pages() && Initiator::of(request) == Initiator::Navigation {
            self.engine.decider.open_page(self.address());
        }
    }

    /// Whether the door should report the response's [content type](Self::served).
    pub fn wants_content_type(&self) -> bool {
        self.planner.claims_a_part() && self.decision.is_allowed()
    }

    /// Takes in the `Content-Type` of the app's response. It never waits for the store.
    pub fn served(&self, status: u16, content_type: &[u8]) {
        let Some((receipt, _)) = self.paid.first() else { return };
        let was_made = |shadow: bool| !shadow || self.decision.shadow_verdict.is_none();
        let made = receipt.charges.iter().filter(|charge| was_made(charge.shadow));
        let paid = made.map(|charge| (charge, charge.moment_after(receipt.at, receipt.delay)));
        let corrections = self.planner.review_part((status, content_type), paid, &self.engine.site);
        if !corrections.is_empty() {
            let plan = corrections.into_iter().collect();
            self.engine.decider.send(plan, Purpose::Only(receipt.charged_in), |_, _| {});
        }
    }

    /// Only an anonymous client is challenged for a limit.
    #[inline]
    fn follows_pages(&self) -> bool {
        self.engine.host.challenges_excess.load(Relaxed)
            && self.caller.is_none()
            && self.planner.is_ordinary()
    }

    /// Whether a limit that a page's calls may count against has little overdraft left.
    fn would_break(&self) -> bool {
        let host = &self.engine.host;
        if let Some(pass) = self.planner.pass() {
            return host.is_overdrawn(pass);
        }
        let address = self.address();
        let network = Subject::network_of(address.addresses().map(|range| range.addr()));
        [address, network, Subject::global()].into_iter().any(|each| host.is_overdrawn(each))
    }
}

fn belongs_to_a_page(request: &impl Request) -> bool {
    is_from_own_page(request) && Initiator::of(request) != Initiator::Navigation
}

/// A crawler asks for HTML too, but sends neither header, and makes no calls.
fn is_a_browsers_page(request: &impl Request) -> bool {
    let has = |name| request.header(name).is_some();
    request.method() == "GET"
        && (has("sec-fetch-mode") || has("upgrade-insecure-requests"))
        && Initiator::of(request) == Initiator::Navigation
}

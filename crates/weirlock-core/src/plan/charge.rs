//! One limit, charged to one subject.

use std::sync::Arc;

use crate::limit::MAX_WAIT;
use crate::time::{Millis, SECOND};
use crate::{
    Account, Algorithm, Balance, Bill, Billing, Counter, HOLD_EPOCH, Limit, Notify, OnStoreError,
    Shown, Source, Step, Subject, Tracking, Usage, WindowEnds,
};

/// One limit to be charged to one subject.
#[derive(Debug, Clone)]
pub struct Charge {
    /// Who pays.
    pub subject: Subject,
    /// If `subject` is a digest, its plain text. See [`Former`].
    pub former_subject: Option<Arc<Subject>>,
    /// For which limit.
    pub counter: Arc<Counter>,
    /// How much.
    pub cost: u64,
    /// The capacity in force: the limit's, unless risk has lowered it or a follow-up has raised it.
    pub capacity: u64,
    /// Whether this is an ordinary charge, a forced one, a refund or a renewal.
    pub terms: Terms,
    /// Set if the charge stays open until the request ends.
    pub hold: Option<Hold>,
    /// Set for a hold, a payment or a pause.
    pub tracking: Option<Box<Tracking>>,
    /// If set, this charge refuses nothing.
    pub shadow: bool,
    /// Whether ignoring this limit's `Retry-After` earns strikes.
    pub strikes: bool,
    /// Whether the client is challenged, rather than throttled, if this doesn't fit.
    pub challenges: bool,
    /// Which of the request's plans has this charge, counted from 0.
    pub plan_number: u16,
    /// Whether the plan's scoring may tighten it.
    pub tightens: bool,
    /// What to do if the store can't be asked.
    pub on_store_error: OnStoreError,
    /// Whether a host may take it from a block of quota that it has fetched ahead.
    pub prefetch: bool,
    /// The percentages of the limit at which `quota` events are raised.
    pub notify: Option<Arc<Notify>>,
}

/// Where version 1 of the stored formats kept a count. `limit/former.rs` says how it carries over.
#[derive(Debug, Clone, Copy)]
pub struct Former<'a> {
    /// Whose count it was.
    pub subject: &'a Subject,
    /// Its counter's id.
    pub id: u64,
}

/// How a charge is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Terms {
    /// Charge if the cost fits now, or will within this time (`max_wait`). The count may then go
    /// over its limit. How far over tells each later request how long to wait.
    Within(Millis),
    /// Charge even if the cost doesn't fit, because the work has already been done.
    Regardless,
    /// Refund what is still in use of a charge that was made at this time.
    Refund(Millis),
    /// Renew a lease that was taken at this time: refund it, then charge it again regardless.
    Renewal(Millis),
}

/// Why a charge stays open until its request ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// It is a slot among a subject's concurrent requests.
    Slot,
    /// It is charged at once, and may be refunded, as an attempt to log in is.
    Refundable,
    /// Its cost is known. It is held, and paid unless its status is refunded.
    Cost,
    /// Its cost is a worst case. It is held, and the app says what to pay.
    Reservation,
}

impl Charge {
    /// A plain charge, which earns no strikes and counts on the host while the store is down.
    pub fn new(subject: Subject, counter: &Arc<Counter>, cost: u64) -> Self {
        Self {
            subject,
            former_subject: None,
            counter: Arc::clone(counter),
            cost,
            capacity: counter.limit.capacity,
            terms: Terms::Within(0),
            hold: None,
            tracking: None,
            shadow: false,
            strikes: false,
            challenges: false,
            plan_number: 0,
            tightens: false,
            on_store_error: OnStoreError::Local,
            prefetch: false,
            notify: None,
        }
    }

    /// Makes this a hold of the `kind` `Cost` or `Reservation`. Beside other holds it books no turn,
    /// because those may end at any moment.
    pub fn make_hold(&mut self, kind: Hold) -> &mut Tracking {
        self.hold = Some(kind);
        let tracking = self.tracking.get_or_insert_with(|| Tracking::new(Step::Hold));
        if let Terms::Within(max_wait) = self.terms {
            tracking.max_wait = tracking.max_wait.max(max_wait);
        }
        tracking
    }

    /// What it does, if it is tracked.
    #[inline]
    pub fn step(&self) -> Option<Step> {
        self.tracking.as_ref().map(|tracking| tracking.step)
    }

    /// Gives it a balance. It books no turn, because only a count that is full would wait.
    pub fn bill(&mut self, bill: Bill) {
        self.tightens = false;
        self.terms = Terms::Within(0);
        if bill.is_unlimited {
            self.terms = Terms::Regardless;
            self.capacity = self.counter.limit.deepest_debt();
            self.on_store_error = OnStoreError::Local;
        }
        self.tracking.get_or_insert_with(|| Tracking::new(Step::Hold)).billing = Some(bill.into());
    }

    /// Makes it count whether or not it fits. Unless it `goes_past_the_limit`, the count stops there.
    pub(crate) fn never_refuse(&mut self, goes_past_the_limit: bool) {
        if goes_past_the_limit {
            self.capacity = self.counter.limit.deepest_debt();
        }
        self.terms = Terms::Regardless;
        self.on_store_error = OnStoreError::Local;
    }

    /// Keeps its figures out of the response's headers.
    pub(crate) fn hide(&mut self) {
        Arc::make_mut(&mut self.counter).shown = Some(Shown::NOT_AT_ALL.into());
    }

    /// Its bill and its balance, if it has those.
    #[inline]
    pub fn billing(&self) -> Option<&Billing> {
        self.tracking.as_ref()?.billing.as_ref()
    }

    /// Whether it is made only for the ledger.
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.billing().is_some_and(|billing| billing.bill.is_unlimited)
    }

    /// Takes in the balance that is `stored` beside its count, and gets the capacity that this allows.
    pub fn take_balance(&mut self, stored: Balance, usage: Usage, now: Millis) {
        let limit = &self.counter.limit;
        let Some(billing) = self.tracking.as_mut().and_then(|each| each.billing.as_mut()) else {
            return;
        };
        billing.take_in(stored, usage, limit, now);
        if self.terms != Terms::Regardless {
            self.capacity = (billing.count + billing.room(limit)).min(limit.deepest_debt());
        }
    }

    /// Its balance, once it has added this much to its count.
    pub fn balance_after(&self, taken: u64) -> Option<Balance> {
        let is_debt = self.tracking.as_ref()?.hold_id == 0;
        Some(self.billing()?.after_paying(taken, is_debt, &self.counter.limit))
    }

    /// What has run out, if its balance has no room for its cost.
    pub fn run_out(&self) -> Option<Source> {
        let limit = &self.counter.limit;
        let billing = self.billing().filter(|billing| self.cost > billing.room(limit))?;
        Some(billing.last_source(limit))
    }

    /// A charge that only reads the same count, and any balance.
    pub fn look(&self) -> Self {
        let mut look = Self::new(self.subject, &self.counter, 0);
        if let Some(billing) = self.billing() {
            look.bill(Bill::clone(&billing.bill));
        }
        look
    }

    /// Its account, if it is a charge with an id.
    #[inline]
    pub fn once(&self) -> Option<Account> {
        self.tracking.as_ref()?.account.filter(|account| account.is_once)
    }

    /// Whether the store reads the count's holds. Only holds are charged to a count that has any,
    /// so a plain charge needn't, unless it only looks.
    #[inline]
    pub fn sees_holds(&self) -> bool {
        self.tracking.is_some() || self.cost == 0 && matches!(self.terms, Terms::Within(_))
    }

    /// `usage` as it would be if all of its holds were paid in full now.
    #[inline]
    pub fn with_holds_paid(&self, usage: Usage, now: Millis) -> Usage {
        Usage { held: 0, ..self.counter.limit.charge(usage, now, usage.held) }
    }

    /// Whether it may take its limit into an [overdraft](crate::OVERDRAFT).
    #[inline]
    pub fn is_overdraft(&self) -> bool {
        self.challenges && self.capacity > self.counter.limit.capacity
    }

    /// The limit in force.
    pub fn limit(&self) -> Limit {
        Limit { capacity: self.capacity, ..self.counter.limit }
    }

    /// Where version 1 of the stored formats kept this count, if that is elsewhere.
    #[inline]
    pub fn former(&self) -> Option<Former<'_>> {
        let id = self.counter.former_id;
        match self.former_subject.as_deref() {
            None if id == self.counter.id => None,
            plain => Some(Former { subject: plain.unwrap_or(&self.subject), id }),
        }
    }

    /// How far ahead of the clock a count's latest charge may lie, unless others wait in line.
    /// `None` if this charge leaves the count's times alone, as they identify leases and refunds.
    pub fn tolerated_lead(&self) -> Option<Millis> {
        match self.terms {
            _ if self.hold == Some(Hold::Slot) => None,
            // One who only looks doesn't know the rule's `max_wait`.
            Terms::Within(_) if self.cost == 0 && self.tracking.is_none() => {
                Some(SECOND + MAX_WAIT)
            }
            Terms::Within(patience) => Some(SECOND + patience),
            Terms::Regardless | Terms::Refund(_) | Terms::Renewal(_) => None,
        }
    }

    /// Whether `usage` shows that the store's clock has stepped back. The store must then redate
    /// the count, or it would stand still until the clock had caught up.
    #[inline]
    pub fn finds_clock_behind(&self, usage: Usage, now: Millis) -> bool {
        let limit = &self.counter.limit;
        let lead = limit.lead(usage, now);
        if lead == 0 {
            return false;
        }
        let for_the_line = if limit.load(usage, now) > limit.capacity { MAX_WAIT } else { 0 };
        self.tolerated_lead().is_some_and(|tolerated| lead > tolerated + for_the_line)
    }

    /// Whether this charge can be made on top of `usage`.
    pub fn fits(&self, usage: Usage, now: Millis) -> bool {
        self.wait(usage, now).is_none()
    }

    /// How long until this charge can be made, if it can't now. `Millis::MAX` stands for never.
    pub fn wait(&self, usage: Usage, now: Millis) -> Option<Millis> {
        let Terms::Within(patience) = self.terms else { return None };
        let delay = self.delay(usage, now)?;
        if delay == Millis::MAX || patience == 0 || usage.has_holds() {
            return Some(delay);
        }
        let limit = &self.counter.limit;
        if limit.load(usage, now) + self.cost > limit.deepest_debt() {
            return Some(delay);
        }
        (delay > patience).then(|| delay - patience)
    }

    /// Whether it may wait for its turn.
    pub(crate) fn is_patient(&self) -> bool {
        matches!(self.terms, Terms::Within(1..))
    }

    /// When its turn comes, given that it fits.
    pub(crate) fn turn(&self, usage: Usage, now: Millis) -> Millis {
        if !self.is_patient() {
            return now;
        }
        now.saturating_add(self.delay(usage, now).unwrap_or(0))
    }

    /// How long until the cost is within the capacity, if it isn't now.
    pub(crate) fn delay(&self, usage: Usage, now: Millis) -> Option<Millis> {
        if usage.has_holds() {
            return self.delay_beside_holds(usage, now);
        }
        let limit = self.limit();
        let delay = || limit.wait(usage, now, self.cost).unwrap_or(Millis::MAX);
        if limit.fits(usage, now, self.cost) {
            return None;
        }
        let needs_money = |billing: &Billing| self.cost > billing.fresh_room(&limit);
        Some(if self.billing().is_some_and(needs_money) { Millis::MAX } else { delay() })
    }

    /// Holds mostly end soon and below their amounts, so a wait that is due to them is kept short.
    #[cold]
    fn delay_beside_holds(&self, usage: Usage, now: Millis) -> Option<Millis> {
        let if_all_paid = Usage { paused_until: 0, ..self.with_holds_paid(usage, now) };
        let guess = self.delay(if_all_paid, now).map(|delay| delay.min(HOLD_EPOCH));
        guess.max(self.certain_delay(usage, now))
    }

    /// How long until the cost fits even if all other holds end at zero, if it doesn't now.
    pub fn certain_delay(&self, usage: Usage, now: Millis) -> Option<Millis> {
        let is_paused = self.cost > 0 && now < usage.paused_until;
        let pause = is_paused.then(|| usage.paused_until - now);
        self.delay(Usage { held: 0, paused_until: 0, ..usage }, now).max(pause)
    }

    /// How much this charge adds to `usage`.
    pub fn taken(&self, usage: Usage, now: Millis) -> u64 {
        match self.terms {
            _ if self.step().is_some_and(|step| step != Step::Pay) => 0,
            Terms::Within(_) => self.cost,
            Terms::Refund(_) => 0,
            Terms::Regardless | Terms::Renewal(_) => {
                self.cost.min(self.capacity.saturating_sub(self.counter.limit.load(usage, now)))
            }
        }
    }

    /// For a refund or a renewal, the time of the original charge.
    pub fn refunds(&self) -> Option<Millis> {
        match self.terms {
            Terms::Refund(at) | Terms::Renewal(at) => Some(at),
            Terms::Within(_) | Terms::Regardless => None,
        }
    }

    /// Like [`Plan::moment`](crate::Plan::moment), for a request that was decided at the time `at`
    /// and told to wait for `delay`.
    pub fn moment_after(&self, at: Millis, delay: Millis) -> Millis {
        let is_dated_ahead =
            self.is_patient() && self.counter.limit.algorithm != Algorithm::TokenBucket;
        if is_dated_ahead { at + delay } else { at }
    }

    /// The refund of this charge, which was made at the time `at`.
    pub fn refund(&self, at: Millis) -> Self {
        self.follow_up(Terms::Refund(at), self.cost)
    }

    /// The `step` that follows this hold, with this `cost`.
    pub fn next_step(&self, step: Step, cost: u64) -> Self {
        let mut next = self.follow_up(Terms::Regardless, cost);
        let mut tracking = self.tracking.clone().unwrap_or_else(|| Tracking::new(step));
        tracking.step = step;
        tracking.account = match tracking.account {
            Some(account) if step == Step::Pay && cost > 0 => {
                Some(Account { total: cost, ..account })
            }
            _ => None,
        };
        if step != Step::Pay || cost == 0 {
            tracking.billing = None;
        }
        if self.terms == Terms::Regardless {
            next.capacity = self.capacity;
        }
        next.former_subject.clone_from(&self.former_subject);
        next.notify.clone_from(&self.notify);
        Self { tracking: Some(tracking), ..next }
    }

    /// Lowers the cost to what is due, given that the store has `recorded` this much of its account
    /// as paid.
    pub fn deduct_paid(&mut self, recorded: u64) {
        if let Some(account) = self.tracking.as_ref().and_then(|tracking| tracking.account) {
            self.cost = account.due(recorded);
        }
    }

    /// Makes the charge use the stored window's end. That window may have begun under another time
    /// zone or anchor, and a refund must still find it.
    pub fn meet(&mut self, usage: Usage, now: Millis) {
        let limit = self.counter.limit;
        if limit.window_end(now).is_some_and(|end| end != usage.expires && now < usage.expires) {
            let next = limit.ends.after(usage.expires).unwrap_or(0);
            Arc::make_mut(&mut self.counter).limit.ends = WindowEnds([usage.expires, next, 0]);
        }
    }

    /// The charge that renews this lease, which was taken or last renewed at the time `at`.
    pub fn renewal(&self, at: Millis) -> Self {
        self.follow_up(Terms::Renewal(at), self.cost)
    }

    /// Whether both are for the same count.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.counter.id, self.subject) == (other.counter.id, other.subject)
    }

    /// A further charge or refund on the same count, which may exceed the limit.
    pub fn follow_up(&self, terms: Terms, cost: u64) -> Self {
        let capacity = self.counter.limit.deepest_debt();
        Self { terms, capacity, ..Self::new(self.subject, &self.counter, cost) }
    }
}

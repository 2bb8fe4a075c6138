//! A block: quota that a host has taken from the store ahead of a busy subject's requests.
//!
//! The store is charged first and the requests are admitted afterwards, so hosts together never
//! admit more than the store has granted. A block can be used for one second, and is topped up
//! before then. Each top-up also asks the store about bans.

use crate::time::{Millis, SECOND};
use crate::{Algorithm, Charge, Limit, Terms, Usage};

/// How long a block may be used without news from the store.
const LIFE: Millis = SECOND;
/// Blocks are renewed whenever the clock passes a multiple of this, so one call serves them all.
const RENEWAL: Millis = 900;
/// A block is at most 1/100 of its limit, and no block is taken from the last 1/100.
const PARTS: u64 = 100;
/// A subject becomes busy at this many requests a second, and stays busy down to half as many.
const BUSY: u64 = 10;
/// When a subject slows down, it keeps its block unless that holds this many times what it needs.
const MAX_SURPLUS: u64 = 5;
/// A rate is never judged from less time than this.
const SHORTEST_SAMPLE: Millis = 100;

/// One host's block for one count. `at` and `usage` use the store's clock, other times the host's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    /// What is charged in the store, and not yet spent.
    left: u64,
    /// The cost of all requests since `since`, whether the block has paid for them or not.
    demand: u64,
    since: Millis,
    /// When the host asked for a top-up that has not been granted yet.
    asked_at: Millis,
    /// When the store granted the top-up that was asked for at `since`. `usage` is the usage after
    /// it.
    at: Millis,
    usage: Usage,
}

/// What a host should do for a block now.
#[derive(Debug)]
pub enum Upkeep {
    /// Nothing yet.
    Wait,
    /// Make this charge, and report it to [`Block::receive`].
    TopUp(Charge),
    /// Make this refund, if any, and forget the block.
    End(Option<Charge>),
}

impl Block {
    /// Whether this kind of charge can come from a block. A sliding log's can't, as the log records
    /// the time of each request.
    pub fn suits(charge: &Charge) -> bool {
        let limit = &charge.counter.limit;
        charge.prefetch
            && (1..=largest(limit) / 2).contains(&charge.cost)
            && limit.algorithm != Algorithm::SlidingLog
            && charge.terms == Terms::Within(0)
            && !charge.shadow
            && charge.hold.is_none()
            && charge.notify.is_none()
    }

    /// Takes the charge from the block, if it can. Returns the usage before the charge, and the
    /// store's time.
    pub fn take(&mut self, charge: &Charge, now: Millis) -> Option<(Usage, Millis)> {
        let limit = &charge.counter.limit;
        let time = self.at + self.age(now).filter(|&age| age < LIFE)?;
        let is_in_its_window =
            limit.algorithm != Algorithm::FixedWindow || time < self.usage.expires;
        if !is_in_its_window {
            return None;
        }
        let left = self.left.checked_sub(charge.cost)?;
        let usage = limit.age(limit.refund(self.usage, self.left, self.at), time);
        (self.left, self.demand) = (left, self.demand + charge.cost);
        Some((usage, time))
    }

    /// Undoes the [`Self::take`] that returned this `usage` and `time`, because something else has
    /// refused the request. If that block has ended, returns a refund to send to the store.
    pub fn put_back(&mut self, charge: &Charge, (usage, time): (Usage, Millis)) -> Option<Charge> {
        if !self.continues(&charge.counter.limit, usage) {
            return Some(refund(charge, charge.cost, usage, time));
        }
        self.left += charge.cost;
        self.demand = self.demand.saturating_sub(charge.cost);
        None
    }

    /// Records a request that the store has admitted directly, without the block.
    pub fn note_miss(&mut self, charge: &Charge, now: Millis) {
        if self.left == 0 && self.age(now).is_none_or(|age| age >= LIFE) {
            *self = Self { since: now, asked_at: self.asked_at, ..Self::default() };
        }
        self.demand += charge.cost;
    }

    /// Whether `charge` was the first request since the block was last granted or reset.
    pub fn has_just_begun(&self, charge: &Charge) -> bool {
        self.demand == charge.cost
    }

    /// After a request: the top-up to ask for, if the subject is busy and the block is running out.
    pub fn ask_if_low(&mut self, charge: &Charge, now: Millis) -> Option<Charge> {
        let size = self.wanted_size(charge, now);
        let is_busy = self.at != 0 || self.demand >= BUSY * charge.cost;
        (is_busy && 4 * self.left <= size && !self.is_asking(now))
            .then(|| self.ask(charge, size, now))
    }

    /// Decides whether to top up the block, end it or wait. Call it every tenth of a second.
    pub fn upkeep(&mut self, charge: &Charge, now: Millis) -> Upkeep {
        let age = self.age(now).unwrap_or(LIFE);
        let size = self.wanted_size(charge, now);
        let is_due = age >= LIFE || age >= SHORTEST_SAMPLE && now / RENEWAL != self.since / RENEWAL;
        let is_busy =
            2 * self.demand * SECOND >= BUSY * charge.cost * age && self.left <= MAX_SURPLUS * size;
        // A block's first period may be too short to show a rate.
        let is_wanted = is_busy || age < RENEWAL / 2;
        // A top-up of nothing would be granted even from the last part of the limit.
        let size = size.max(self.left + 1);
        let is_live = self.at != 0 && age < LIFE;
        match () {
            () if self.is_asking(now) || !is_due => Upkeep::Wait,
            () if is_wanted && is_live && size <= largest(&charge.counter.limit) => {
                Upkeep::TopUp(self.ask(charge, size, now))
            }
            () => Upkeep::End(self.give_back(charge)),
        }
    }

    /// Adds a top-up that the host asked for at `asked_at`, and that the store has charged on top
    /// of `usage`. If the reply is too late to use, returns a refund for the top-up.
    pub fn receive(
        &mut self,
        top_up: &Charge,
        asked_at: Millis,
        (usage, at): (Usage, Millis),
        now: Millis,
    ) -> Option<Charge> {
        let limit = &top_up.counter.limit;
        let usage = limit.charge(usage, at, top_up.cost);
        if now.abs_diff(asked_at) >= LIFE {
            return Some(refund(top_up, top_up.cost, usage, at));
        }
        let left = top_up.cost + if self.continues(limit, usage) { self.left } else { 0 };
        *self = Self { left, demand: 0, since: asked_at, asked_at: 0, at, usage };
        None
    }

    /// Empties the block, and returns the refund of what was left.
    pub fn give_back(&mut self, charge: &Charge) -> Option<Charge> {
        let Self { left, at, usage, .. } = *self;
        let limit = &charge.counter.limit;
        *self = Self { asked_at: self.asked_at, ..Self::default() };
        // A bucket refills the spent tokens first, so the refund is dated after that time.
        let draining = match limit.algorithm {
            Algorithm::TokenBucket => limit.time_for(usage.used.saturating_sub(left)),
            _ => 0,
        };
        (left > 0).then(|| refund(charge, left, usage, at + draining))
    }

    /// Whether `usage` is in this block's window. Quota from one window can't be used in another.
    fn continues(&self, limit: &Limit, usage: Usage) -> bool {
        self.at != 0
            && (limit.algorithm != Algorithm::FixedWindow || usage.expires == self.usage.expires)
    }

    fn age(&self, now: Millis) -> Option<Millis> {
        now.checked_sub(self.since)
    }

    /// Whether a top-up is pending. A failed one stays so for a second, which delays the next try.
    fn is_asking(&self, now: Millis) -> bool {
        now.abs_diff(self.asked_at) < LIFE
    }

    /// Enough quota for two seconds at the recent rate, up to the largest block.
    fn wanted_size(&self, charge: &Charge, now: Millis) -> u64 {
        let sample = self.age(now).unwrap_or(LIFE).max(SHORTEST_SAMPLE);
        (self.demand.saturating_mul(2 * SECOND) / sample).min(largest(&charge.counter.limit))
    }

    fn ask(&mut self, charge: &Charge, size: u64, now: Millis) -> Charge {
        self.asked_at = now;
        let top_up = Charge::new(charge.subject, &charge.counter, size - self.left);
        Charge { capacity: top_up.capacity - largest(&charge.counter.limit), ..top_up }
    }

    /// The block as a table stores it. A request changes only the first three words, and for a
    /// subject that isn't busy the others are zero.
    pub fn to_words(self) -> [u64; 9] {
        let Self {
            left,
            demand,
            since,
            asked_at,
            at,
            usage: Usage { used, extra, stamp, expires, .. },
        } = self;
        [left, demand, since, asked_at, at, expires, used, extra, stamp]
    }

    /// The reverse of [`Self::to_words`].
    pub fn from_words(
        [left, demand, since, asked_at, at, expires, used, extra, stamp]: [u64; 9],
    ) -> Self {
        // If the table has evicted the slot with `at`, the quota has no known time and is dropped.
        let left = if at == 0 { 0 } else { left };
        Self { left, demand, since, asked_at, at, usage: Usage::new(used, extra, stamp, expires) }
    }
}

fn refund(charge: &Charge, cost: u64, usage: Usage, at: Millis) -> Charge {
    let mut refund = charge.follow_up(Terms::Refund(at), cost);
    refund.meet(usage, at);
    refund
}

fn largest(limit: &Limit) -> u64 {
    limit.amount.min(limit.capacity) / PARTS
}

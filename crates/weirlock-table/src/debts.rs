//! Debts: what a host owes a remote store. Any of the host's processes can pay them.
//!
//! A debt is an [`Account`] on one count. Its own slot has the account's numbers, and a mark by which
//! a scan finds it. A second slot has its time, and further ones a text that describes the count.
//! A debt that is paid stays, with a low rank, so that the store needs no new account for the next.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use weirlock_core::time::{MINUTE, Millis, SECOND};
use weirlock_core::{Account, Algorithm, Charge, MAX_DEBT_AGE};

use crate::area::{LOW_48, fingerprint, high_16, with_high_16};
use crate::counter_slots::Counters;
use crate::layout::part::DEBT;
use crate::layout::{DEBTS_ADDED, DEBTS_PAID, STRIPES};
use crate::stripe::Stripe;
use crate::system::process_id;
use crate::{Error, Table, rank, texts};

/// Above the total, these mark a debt, and one for a charge with an id.
const MARK: u64 = 0xfeb0;
const MARK_OF_ONCE: u64 = 0xfeb1;
/// Under the debt's key: its time, and its description.
const TIME: u64 = u64::MAX;
const DESCRIPTION: u64 = u64::MAX - 1;
/// A request waits for a stripe's lock while this many buckets are scanned.
const BUCKETS_AT_ONCE: usize = 256;
/// A paid account is replaced before its total outgrows its 48 bits.
const MAX_TOTAL: u64 = 1 << 47;

/// A debt that is not paid yet.
#[derive(Debug)]
pub struct Debt {
    /// How much.
    pub account: Account,
    /// On which count, as it was described when the debt was last added to.
    pub description: String,
}

/// Where accounts get their ids, which rise with time.
#[allow(missing_debug_implementations, reason = "it holds a function")]
pub struct AccountIds<'a> {
    /// Makes one.
    pub new: &'a dyn Fn() -> u64,
    /// A paid account with a lower id is not used again. The table may be a copy, or a saved one, and
    /// the store may then have seen a higher total.
    pub oldest_usable: u64,
}

/// One debt's place, in its locked stripe.
struct Place<'a> {
    slots: Counters<'a>,
    key: u64,
    now: Millis,
}

impl Table {
    /// Adds each charge's cost to the debt on its count, all or none. Each charge must be tracked,
    /// and gets its account.
    pub fn owe(
        &self,
        charges: &mut [Charge],
        describe: impl Fn(&Charge) -> String,
        ids: &AccountIds<'_>,
        now: Millis,
    ) -> Result<(), Error> {
        let mut indexes: Vec<_> = charges.iter().map(|c| self.stripe_of_account(c)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        let stripes = indexes.iter().map(|&index| self.lock(index));
        let stripes = stripes.collect::<Result<Vec<_>, _>>()?;
        let place = |charge: &Charge| {
            let index = self.stripe_of_account(charge);
            self.place_of(charge, stripes.iter().find(|s| s.index == index).expect("locked"), now)
        };
        self.memory.words()[DEBTS_ADDED].fetch_add(1, AcqRel);
        for charge in charges.iter().filter(|charge| charge.cost > 0) {
            place(charge).describe(charge, &describe(charge));
        }
        stripes.iter().for_each(Stripe::begin);
        for charge in charges.iter_mut().filter(|charge| charge.cost > 0) {
            let account = place(charge).add(charge, ids);
            charge.tracking.as_mut().expect("it is tracked").account = Some(account);
        }
        Stripe::commit(&stripes);
        Ok(())
    }

    /// Records that the store has the whole total of the charge's `account`.
    pub fn mark_paid(&self, charge: &Charge, account: Account, now: Millis) -> Result<(), Error> {
        let stripe = self.lock(self.stripe_of_account(charge))?;
        let place = self.place_of(charge, &stripe, now);
        if place.account().is_some_and(|stored| stored.id == account.id) {
            place.raise_paid(|paid| paid.max(account.total));
        }
        Ok(())
    }

    /// Takes the cost of a refund off the debt on its count.
    pub fn forgive(&self, refund: &Charge, now: Millis) -> Result<(), Error> {
        let stripe = self.lock(self.home(&refund.subject).stripe)?;
        self.place_of(refund, &stripe, now).raise_paid(|paid| paid + refund.cost);
        Ok(())
    }

    /// Whether any debt may be unpaid. This takes no lock.
    #[inline]
    pub fn has_debts(&self) -> bool {
        let words = self.memory.words();
        words[DEBTS_ADDED].load(Acquire) != words[DEBTS_PAID].load(Acquire)
    }

    /// What is unpaid on the charge's count, without any charges that have ids.
    pub fn debt_on(&self, charge: &Charge, now: Millis) -> Result<Option<Debt>, Error> {
        let home = self.home(&charge.subject);
        let stripe = self.lock(home.stripe)?;
        let key = self.key_of_debt(charge, None);
        Ok(Place { slots: self.counters(&stripe), key, now }.unpaid())
    }

    /// Up to about `most` of the unpaid debts. This reads the whole table.
    pub fn debts(&self, most: usize, now: Millis) -> Result<Vec<Debt>, Error> {
        let words = self.memory.words();
        let added = words[DEBTS_ADDED].load(Acquire);
        let mut debts = Vec::new();
        for index in 0..STRIPES {
            let mut has_more = true;
            let mut first = 0;
            while has_more && debts.len() < most {
                let stripe = self.lock(index)?;
                let mut keys = Vec::new();
                let buckets = first..first + BUCKETS_AT_ONCE;
                has_more = self.counters(&stripe).each_live(buckets, now, |key, payload| {
                    if account_in(payload).is_some_and(|account| account.paid < account.total) {
                        keys.push(key);
                    }
                });
                let unpaid = |key| Place { slots: self.counters(&stripe), key, now }.unpaid();
                debts.extend(keys.into_iter().filter_map(unpaid));
                first += BUCKETS_AT_ONCE;
            }
        }
        if debts.is_empty() {
            words[DEBTS_PAID].store(added, Release);
        }
        Ok(debts)
    }

    fn place_of<'a>(&self, charge: &Charge, stripe: &'a Stripe<'a>, now: Millis) -> Place<'a> {
        let key = self.key_of_debt(charge, charge.once());
        Place { slots: self.counters(stripe), key, now }
    }

    fn key_of_debt(&self, charge: &Charge, once: Option<Account>) -> u64 {
        // A forked child has a copy of a table in memory, and must not add to its parent's accounts.
        let owner = if self.path().is_none() { process_id().into() } else { 0 };
        let key = fingerprint(self.home(&charge.subject).hash, DEBT + charge.counter.id);
        fingerprint(key, once.map_or(owner, |account| account.id))
    }
}

fn account_in([_, total, paid, id]: [u64; 4]) -> Option<Account> {
    let is_once = match high_16(total) {
        MARK => false,
        MARK_OF_ONCE => true,
        _ => return None,
    };
    let total = total & LOW_48;
    Some(Account { id, total, paid: paid.min(total), is_once })
}

impl Place<'_> {
    fn account(&self) -> Option<Account> {
        self.slots.get(self.key).filter(|slot| self.now < slot[0] & LOW_48).and_then(account_in)
    }

    fn unpaid(&self) -> Option<Debt> {
        self.forgive_what_has_drained();
        let account = self.account().filter(|account| account.paid < account.total)?;
        let description = texts::read(&self.slots, fingerprint(self.key, DESCRIPTION), self.now)?;
        Some(Debt { account, description })
    }

    /// The first word of each of the debt's slots, once this charge is added.
    fn first_word(&self, charge: &Charge) -> u64 {
        let limit = &charge.counter.limit;
        let counts_until = limit.window_end(self.now).unwrap_or(self.now + limit.period.millis);
        let owed = self.account().map_or(0, |account| account.total - account.paid) + charge.cost;
        let rank = rank::of_debt(&charge.subject, limit, owed);
        with_high_16(counts_until.min(self.now + MAX_DEBT_AGE), rank)
    }

    fn describe(&self, charge: &Charge, description: &str) {
        let first = self.first_word(charge);
        texts::write(&self.slots, fingerprint(self.key, DESCRIPTION), description, first, self.now);
        self.forgive_what_has_drained();
        if self.account().is_none_or(|account| account.paid == account.total) {
            let limit = &charge.counter.limit;
            let drains = limit.algorithm != Algorithm::FixedWindow;
            let period = if drains { limit.period.millis } else { 0 };
            self.slots.put(fingerprint(self.key, TIME), [first, self.now, period, 0], self.now);
        } else if let Some([_, time, period, _]) = self.slots.get(fingerprint(self.key, TIME)) {
            self.slots.put(fingerprint(self.key, TIME), [first, time, period, 0], self.now);
        }
    }

    fn add(&self, charge: &Charge, ids: &AccountIds<'_>) -> Account {
        let is_usable = |stored: &Account| {
            stored.paid < stored.total || stored.total < MAX_TOTAL && stored.id >= ids.oldest_usable
        };
        let account = match (charge.once(), self.account()) {
            (Some(once), stored) => stored.unwrap_or(once),
            (None, Some(stored)) if is_usable(&stored) => {
                Account { total: (stored.total + charge.cost).min(LOW_48), ..stored }
            }
            (None, _) => Account { id: (ids.new)(), total: charge.cost, paid: 0, is_once: false },
        };
        self.store(self.first_word(charge), account);
        account
    }

    fn store(&self, first: u64, Account { id, total, paid, is_once }: Account) {
        let mark = if is_once { MARK_OF_ONCE } else { MARK };
        self.slots.put(self.key, [first, with_high_16(total, mark), paid, id], self.now);
    }

    fn raise_paid(&self, raise: impl FnOnce(u64) -> u64) {
        let (Some([first, ..]), Some(account)) = (self.slots.get(self.key), self.account()) else {
            return;
        };
        let paid = raise(account.paid).min(account.total);
        if paid < account.total {
            return self.store(first, Account { paid, ..account });
        }
        texts::remove(&self.slots, fingerprint(self.key, DESCRIPTION));
        self.slots.remove(fingerprint(self.key, TIME));
        if account.is_once {
            self.slots.remove(self.key);
        } else {
            let until = (first & LOW_48).max(self.now + MINUTE);
            self.store(with_high_16(until, rank::of(1.0, SECOND)), Account { paid, ..account });
        }
    }

    /// What was used of a rate or a cap counts for less as its period passes, so less is owed.
    fn forgive_what_has_drained(&self) {
        let time_key = fingerprint(self.key, TIME);
        let [first, since, period, _] = self.slots.get(time_key).unwrap_or_default();
        if period == 0 {
            return;
        }
        let Some(account) = self.account() else { return };
        let age = self.now.saturating_sub(since).min(period);
        let owed = account.total.saturating_sub(account.paid);
        let drained = (u128::from(owed) * u128::from(age) / u128::from(period)) as u64;
        if age >= SECOND && drained > 0 {
            self.slots.put(time_key, [first, self.now, period, 0], self.now);
            self.raise_paid(|paid| paid + drained);
        }
    }
}

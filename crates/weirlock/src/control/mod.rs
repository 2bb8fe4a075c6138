//! What the operator reads and changes, and the form in which a store keeps it. Decisions use none
//! of this: they go through [`Store`](crate::store::Store).

pub(crate) mod audit;
pub(crate) mod catalog;
pub(crate) mod change;
pub(crate) mod document;
mod finding;
mod former_catalog;
pub(crate) mod record;
pub(crate) mod refusal;
pub(crate) mod rules;
pub(crate) mod stats;
mod subject_text;

use std::sync::Arc;

use weirlock_core::abuse::ban::{Ban, Record};
use weirlock_core::abuse::entry::{Entry, Key};
use weirlock_core::time::Millis;
use weirlock_core::{Balance, Outcome, Plan, Subject};

use self::catalog::Line;
use self::change::{Change, Update};
pub use self::finding::{Finding, Severity};
use self::stats::StatsStore;
use crate::fault::Fault;

/// Makes a new [`Control`] for each of the operator's calls.
pub(crate) type ControlSource = Arc<dyn Fn() -> Box<dyn Control> + Send + Sync>;

/// Whose a balance is, and its id.
pub(crate) type BalanceKey = (Subject, u64);

/// A store, as the operator and the background threads use it. Every call blocks.
pub(crate) trait Control: StatsStore + Send {
    /// The store's time.
    fn now(&mut self) -> Result<Millis, Fault>;

    /// Those of the entries with these `keys` that exist. Some may have ended.
    fn entries(&mut self, keys: &[Key]) -> Result<Vec<Entry>, Fault>;

    fn all_entries(&mut self) -> Result<Vec<Entry>, Fault>;

    /// No fewer than the number of entries. It is cheaper than reading them.
    fn max_entry_count(&mut self) -> Result<usize, Fault>;

    /// Applies, numbers and journals the `change`, and sweeps entries that have ended by `now`.
    fn apply(&mut self, change: &Change, now: Millis) -> Result<(), Fault>;

    /// The latest `count` lines of the [audit trail](audit), the newest first.
    fn audit(&mut self, count: usize) -> Result<Vec<String>, Fault>;

    /// A text that changes when the store loses its data.
    fn identity(&mut self) -> Result<String, Fault>;

    /// The policy's lists of addresses with this `id`, if the app has published them.
    fn lists(&mut self, id: u64) -> Result<Option<String>, Fault>;

    /// Carries out a plan for one subject.
    fn charge(&mut self, plan: &mut Plan) -> Result<(), Fault>;

    /// What a host's copy with this `stamp` lacks. `None` if it lacks nothing.
    fn update_since(&mut self, stamp: &str) -> Result<Option<Update>, Fault>;

    fn catalog(&mut self) -> Result<Vec<Line>, Fault>;

    /// The outcome of a plan for one subject, all of whose costs are zero.
    fn look(&mut self, plan: &mut Plan) -> Result<Outcome, Fault>;

    /// Stores each of the `balances`, unless a later one is there. Returns those that were there.
    fn restore(&mut self, balances: &[(BalanceKey, Balance)]) -> Result<Vec<Balance>, Fault>;

    /// The subject's strikes and automatic ban.
    fn strikes(&mut self, subject: Subject) -> Result<Record, Fault>;

    /// The numbers with these ids that version 1 kept in the subject's record.
    fn notes(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<u64>>, Fault>;

    /// The parts of the subject's [record](record) with these ids.
    fn texts(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<String>>, Fault>;

    /// Forgets strikes, automatic bans and risk.
    fn forgive(&mut self, subject: Subject) -> Result<(), Fault>;

    fn forget(&mut self, subject: Subject, counters: &[u64]) -> Result<(), Fault>;

    fn automatic_bans(&mut self, now: Millis) -> Result<Vec<(Subject, Ban)>, Fault>;

    /// Forgets everything that the host's table doesn't hold.
    fn clear(&mut self) -> Result<(), Fault>;

    /// Checks that the store can be reached and is set up well.
    fn examine(&mut self) -> Vec<Finding>;

    /// Whether it looks as if no app of this name used the store.
    fn seems_unused(&mut self) -> Result<bool, Fault>;
}

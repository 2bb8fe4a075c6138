//! The list of bans, kept in memory.
//!
//! Finding automatic bans on Redis means scanning every key. So the list is read in the background,
//! only while someone is looking, and for a tenth of the time at most.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weirlock::door::{Console, Details, Effect};
use weirlock::{Ban, Cause, Error};
use weirlock_core::Subject;

use super::search::Search;

/// A list that takes less than this to read is read for every request.
const QUICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Bans {
    known: Mutex<Option<Known>>,
    /// Held while reading the list from the store or changing a ban, so that neither undoes the
    /// other.
    turn: Mutex<()>,
}

struct Known {
    bans: Vec<Row>,
    read_at: Instant,
    took: Duration,
    is_being_read: bool,
}

struct Row {
    ban: Ban,
    as_of: Instant,
    /// What is searched, in lower case.
    text: String,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Row {
    fn new(ban: Ban) -> Self {
        let text = format!("{} {} {}", ban.subject, ban.kind, ban.reason).to_lowercase();
        Self { ban, as_of: Instant::now(), text }
    }

    /// The ban as it is at `now`, unless it has ended.
    fn at(&self, now: Instant) -> Option<(&Ban, Option<Duration>)> {
        let left = self.ban.time_left.map(|left| left.saturating_sub(now - self.as_of));
        (left != Some(Duration::ZERO)).then_some((&self.ban, left))
    }
}

impl Bans {
    /// One page of the bans that contain `search`. It blocks until the list has been read once.
    pub(super) fn page(
        self: &Arc<Self>,
        operator: &Arc<Console>,
        search: &Search,
        (offset, limit): (usize, usize),
    ) -> Result<Value, Error> {
        let known = self.fresh(operator)?;
        let known = known.as_ref().expect("it has been read");
        let now = Instant::now();
        let matches = known
            .bans
            .iter()
            .filter(|row| search.finds(&row.ban.subject, &row.text))
            .filter_map(|row| row.at(now));
        let row = |(ban, left): (&Ban, Option<Duration>)| {
            let mut ban = ban.clone();
            ban.time_left = left;
            ban
        };
        let page: Vec<_> = matches.clone().skip(offset).take(limit).map(row).collect();
        Ok(json!({ "total": matches.count(), "bans": page }))
    }

    /// For each of the `subjects`, whether a ban is on it or on a range that holds it.
    pub(super) fn cover(
        self: &Arc<Self>,
        operator: &Arc<Console>,
        subjects: &[Option<Subject>],
    ) -> Result<Vec<bool>, Error> {
        let names =
            |subject: &Option<Subject>| subject.iter().flat_map(|s| s.and_wider()).collect();
        let names: Vec<Vec<_>> = subjects.iter().map(names).collect();
        let wanted: HashSet<_> = names.iter().flatten().map(Subject::as_str).collect();
        let known = self.fresh(operator)?;
        let now = Instant::now();
        let bans = known.iter().flat_map(|known| &known.bans).filter_map(|row| row.at(now));
        let banned: HashSet<_> =
            bans.filter_map(|(ban, _)| wanted.get(&*ban.subject).copied()).collect();
        Ok(names
            .iter()
            .map(|names| names.iter().any(|name| banned.contains(name.as_str())))
            .collect())
    }

    /// The list of bans. If the last read was quick, the list is read again now. Otherwise the
    /// cached list is returned, and a background thread refreshes it when that is due.
    fn fresh(
        self: &Arc<Self>,
        operator: &Arc<Console>,
    ) -> Result<MutexGuard<'_, Option<Known>>, Error> {
        if locked(&self.known).as_ref().is_none_or(|known| known.took < QUICK) {
            self.read(operator)?;
        }
        let mut guard = locked(&self.known);
        let known = guard.as_mut().expect("it has been read");
        if known.took >= QUICK && known.read_at.elapsed() > 9 * known.took && !known.is_being_read {
            known.is_being_read = true;
            let bans = Arc::clone(self);
            let operator = Arc::clone(operator);
            std::thread::spawn(move || bans.read(&operator));
        }
        Ok(guard)
    }

    pub(super) fn read(&self, operator: &Console) -> Result<(), Error> {
        let asked_at = Instant::now();
        let _turn = locked(&self.turn);
        // Another thread has read the list while this one waited for the lock.
        if locked(&self.known).as_ref().is_some_and(|known| known.read_at > asked_at) {
            return Ok(());
        }
        let started = Instant::now();
        let bans = operator.bans().map(|bans| bans.into_iter().map(Row::new).collect());
        let read_at = Instant::now();
        let mut known = locked(&self.known);
        known.iter_mut().for_each(|known| known.is_being_read = false);
        *known =
            Some(Known { bans: bans?, read_at, took: read_at - started, is_being_read: false });
        Ok(())
    }

    /// Makes a `change` to one subject, which shows in the list at once.
    pub(super) fn change(
        &self,
        change: impl FnOnce() -> Result<Effect, Error>,
    ) -> Result<Effect, Error> {
        let _turn = locked(&self.turn);
        let effect = change()?;
        let Some(standing) = &effect.standing else { return Ok(effect) };
        let lifted = match &effect.details {
            Some(Details::Unblock(unblocked)) => &unblocked.lifted[..],
            _ => &[],
        };
        let lifted: Vec<_> = lifted.iter().filter(|block| block.cause == Cause::Ban).collect();
        if let Some(known) = &mut *locked(&self.known) {
            known.bans.retain(|row| row.ban.subject != standing.subject);
            known.bans.retain(|row| lifted.iter().all(|ban| ban.subject != row.ban.subject));
            let own = standing.bans.iter().filter(|ban| ban.subject == standing.subject);
            known.bans.splice(..0, own.cloned().map(Row::new));
        }
        Ok(effect)
    }
}

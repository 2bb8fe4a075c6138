//! The decision script, and its wire format.
//!
//! Numbers are little-endian, of one (`B`), two (`H`) or six (`N`) bytes. Indexes count from 1.
//!
//! | Where | What |
//! |---|---|
//! | `ARGV[1]` | the time, if a test supplies it |
//! | `ARGV[2]` | each limit: `B` algorithm, `B` months, `N` counter id, amount, capacity, period |
//! | `ARGV[3]` | each plan: `B` action, `H` charges, `H` record's key, `H` profile's key (0 if none), then its scoring, charges and watch |
//! | a scoring | `B` tighten at, challenge at, enforced, has a mark, its signal, its points, two of the novelty, steps; for each step `B` when, `B` tally, `H` units |
//! | a charge | `H` key, `H` limit, `N` cost, `B` kind, `B` tightens, `B` terms, `N` the terms' time |
//! | a watch | `H` key of the address's record or 0, five `N` of the ladder, `B` 1 if five `N` of an unreported refusal follow |
//! | the reply | `N` time; for each plan, any risk, four `N` of each usage, then `B` ban's state and four `N` |

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::{Cmd, Script, Value};
use weirlock_core::ban::{Ban, Ladder, Record, Refusal, Strikes, Wait};
use weirlock_core::risk::{Novelty, Risk, Scoring};
use weirlock_core::time::Millis;
use weirlock_core::{Charge, Counter, Limit, Outcome, Plan, Subject, Terms, Usage, Watch};

use super::keys::{Keys, Part, Tag};
use crate::fault::{Cause, Fault};

const SOURCE: &str = concat!(
    include_str!("lua/prelude.lua"),
    include_str!("lua/token_bucket.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/sliding_log.lua"),
    include_str!("lua/sliding_window.lua"),
    include_str!("lua/strikes.lua"),
    include_str!("lua/risk.lua"),
    include_str!("lua/state.lua"),
    include_str!("lua/decide.lua"),
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// What the script does with a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Decide,
    /// Reports usage, and charges nothing.
    Look,
}

/// One call of the script.
#[derive(Default)]
pub(super) struct Batch<'a> {
    keys: Vec<(&'a Subject, Part)>,
    key_indexes: HashMap<(&'a Subject, Part), u16>,
    limits: Vec<(u64, Limit)>,
    plans: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub(super) fn add(&mut self, plan: &'a Plan, action: Action) {
        let record = plan.watch.as_ref().map_or(0, |watch| self.key(&watch.client, Part::Record));
        let profile = plan.scoring.as_ref().map_or(0, |s| self.key(&s.client, Part::Profile));
        let header = [plan.charges.len() as u16, record, profile];
        self.plans.push(action as u8);
        self.plans.extend(header.map(u16::to_le_bytes).as_flattened());
        if let Some(scoring) = &plan.scoring {
            put_scoring(&mut self.plans, scoring);
        }
        for charge in &plan.charges {
            let key = self.key(&charge.subject, Part::Counter(charge.counter.id));
            let indexes = [key, self.limit(charge)];
            let kind = if charge.shadow { 1 } else { 2 * u8::from(charge.strikes) };
            let (terms, time) = match charge.terms {
                Terms::Within(patience) => (0, patience),
                Terms::Regardless => (1, 0),
                Terms::Refund(at) => (2, at),
                Terms::Renewal(at) => (3, at),
            };
            self.plans.extend(indexes.map(u16::to_le_bytes).as_flattened());
            put(&mut self.plans, [charge.cost]);
            self.plans.extend([kind, charge.tightens.into(), terms]);
            put(&mut self.plans, [time]);
        }
        if let Some(Watch { ladder, unreported, address, .. }) = &plan.watch {
            let address = address.as_ref().map_or(0, |address| self.key(address, Part::Record));
            self.plans.extend(address.to_le_bytes());
            let Ladder { strikes, within, base, max, forget } = *ladder;
            put(&mut self.plans, [strikes, within, base, max, forget]);
            self.plans.push(unreported.is_some().into());
            if let Some(Refusal { counter, since, at, until, count }) = *unreported {
                put(&mut self.plans, [counter, since, at, until, count]);
            }
        }
    }

    /// The command. `with_source` is for a server that doesn't know the script yet.
    pub(super) fn command(&self, keys: &Keys, clock: Option<Millis>, with_source: bool) -> Cmd {
        let mut command = Cmd::with_capacity(self.keys.len() + 6, self.keys.len() * 96 + 256);
        if with_source {
            command.arg("EVAL").arg(SOURCE);
        } else {
            command.arg("EVALSHA").arg(SCRIPT.get_hash());
        }
        command.arg(self.keys.len());
        let mut bytes = Vec::new();
        for &(subject, part) in &self.keys {
            keys.write(&mut bytes, subject, part);
            command.arg(&bytes[..]);
            bytes.clear();
        }
        for &(id, limit) in &self.limits {
            bytes.extend([limit.algorithm as u8, limit.period.months as u8]);
            put(&mut bytes, [id, limit.amount, limit.capacity, limit.period.millis]);
        }
        let clock = clock.map(|now| now.to_string()).unwrap_or_default();
        command.arg(clock).arg(&bytes[..]).arg(&self.plans[..]);
        command
    }

    fn key(&mut self, subject: &'a Subject, part: Part) -> u16 {
        *self.key_indexes.entry((subject, part)).or_insert_with(|| {
            self.keys.push((subject, part));
            self.keys.len() as u16
        })
    }

    fn limit(&mut self, charge: &Charge) -> u16 {
        let limit = (charge.counter.id, charge.limit());
        let index = self.limits.iter().position(|known| *known == limit).unwrap_or_else(|| {
            self.limits.push(limit);
            self.limits.len() - 1
        });
        index as u16 + 1
    }
}

fn put_scoring(bytes: &mut Vec<u8>, scoring: &Scoring) {
    let Scoring { mark, novelty, steps, tighten_at, challenge_at, shadow, .. } = scoring;
    let (has_mark, mark) = (mark.is_some(), mark.unwrap_or_default());
    bytes.extend([*tighten_at, *challenge_at, (!shadow).into(), has_mark.into()]);
    bytes.extend([mark.signal, mark.points]);
    bytes.extend(novelty.map_or([0; 2], |Novelty(print)| print));
    bytes.push(steps.len() as u8);
    for step in steps {
        bytes.extend([step.when as u8, step.tally as u8 + 1]);
        bytes.extend(step.units.to_le_bytes());
    }
}

fn put<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.iter().for_each(|number| bytes.extend_from_slice(&number.to_le_bytes()[..6]));
}

/// Takes numbers of these `widths` from the front of `bytes`.
fn take<const N: usize>(bytes: &mut &[u8], widths: [usize; N]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        let digits = bytes.split_off(..width)?;
        *number = digits.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    }
    Some(numbers)
}

/// The script's reply, from which the batch's outcomes are taken in order.
pub(super) struct Reply<'a> {
    now: Millis,
    bytes: &'a [u8],
}

impl<'a> Reply<'a> {
    pub(super) fn new(value: &'a Value) -> Result<Self, Fault> {
        let Value::BulkString(bytes) = value else { return Err(unreadable()) };
        let mut bytes = &bytes[..];
        let [now] = take(&mut bytes, [6]).ok_or_else(unreadable)?;
        Ok(Self { now, bytes })
    }

    /// The outcome of the next plan, which it leaves tightened.
    pub(super) fn outcome(&mut self, plan: &mut Plan) -> Result<Outcome, Fault> {
        let mut outcome = Outcome { now: self.now, ..Outcome::default() };
        let bytes = &mut self.bytes;
        if plan.scoring.is_some() {
            let (risk, rest) = bytes.split_first_chunk().ok_or_else(unreadable)?;
            (outcome.risk, *bytes) = (Risk::decode(risk), rest);
            plan.tighten(&outcome.risk);
        }
        for _ in &plan.charges {
            let [used, extra, stamp, expires] = take(bytes, [6; 4]).ok_or_else(unreadable)?;
            outcome.usages.push(Usage { used, extra, stamp, expires });
        }
        if plan.watch.is_some()
            && let [state @ (1 | 2)] = take(bytes, [1]).ok_or_else(unreadable)?
        {
            let [number, counter, until, forget_at] = take(bytes, [6; 4]).ok_or_else(unreadable)?;
            outcome.ban = Some(Ban { number, counter, until, forget_at });
            outcome.ban_is_new = state == 2;
        }
        Ok(outcome)
    }
}

fn unreadable() -> Fault {
    Fault::new(Cause::Other, "the server's reply is not the script's")
}

/// Reads the value that `strikes.lua` writes.
pub(super) fn decode_record(mut bytes: &[u8]) -> Option<Record> {
    let [counter, since, until, refusals] = take(&mut bytes, [6, 6, 6, 2])?;
    let wait = Wait { counter, since, until, refusals };
    let [count, last, until] = take(&mut bytes, [2, 6, 6])?;
    let strikes = Strikes { count, last, until };
    let [number, counter, until, forget_at] = take(&mut bytes, [2, 6, 6, 6])?;
    Some(Record { wait, strikes, ban: Ban { number, counter, until, forget_at } })
}

/// A call under `tag` that reads and writes as decisions do, and leaves nothing behind. A server
/// that answers `PING` may still be a replica, full, or short of a permission.
pub(super) fn probe(keys: &Keys, tag: Tag) -> Cmd {
    let mut subjects = (0..).map(|number| Subject::of(&format!("probe-{number}"), 128));
    let subject = subjects.find(|subject| Tag::of(subject) == tag).expect("every tag has subjects");
    let limits = "10000/ms; 10000/ms sliding-log".parse::<weirlock_core::Limits>();
    let limits =
        limits.and_then(|limits| limits.resolve(Default::default())).expect("they are valid");
    let counters = Counter::list(&"probe".into(), "", &limits);
    let plan: Plan = counters.iter().map(|counter| Charge::new(subject, counter, 1)).collect();
    let mut batch = Batch::default();
    batch.add(&plan, Action::Decide);
    batch.command(keys, None, true)
}

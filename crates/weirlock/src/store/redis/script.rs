//! The decision script, and a call of it.
//!
//! | Where | What |
//! |---|---|
//! | `KEYS` | for each plan in turn: its profile, its counters (each after any holds and receipts, and with any former one and balance), its record and its address's |
//! | `ARGV[1]` | the time, if a test supplies it |
//! | `ARGV[2]` | the *shapes*, as JSON: each is all of a plan but its keys, so most batches have one |
//! | `ARGV[3]` | for each plan, two bytes each of its shape's number, its repeats and its fingerprint |
//! | the reply | one MessagePack array: the time, then for each plan the values of its profile, holds, accounts, counters and balances as it found them, and any ban |
//!
//! Requests in a batch mostly have the same limits and differ only in their keys, so the script
//! gets each *shape* (a plan without its keys) once.
//!
//! Redis runs every line of a script on each call, so a batch gets only the Lua files that it
//! needs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use redis::{Cmd, Script};
use serde_json::{Value, json};
use weirlock_core::abuse::ban::{BanPolicy, Refusal};
use weirlock_core::abuse::risk::{Fingerprint, Scoring, When};
use weirlock_core::plan::constants::{self, Constants};
use weirlock_core::time::Millis;
use weirlock_core::{
    Algorithm, BanCheck, Charge, Companion, Counter, Limits, Plan, Step, Subject, Terms,
};

use super::connector::Connector;
use super::keys::{KeyWriter, Keys, Part, Tag};

/// The first four are in the order of [`Algorithm`].
const OPTIONAL: [(Constants, &str); 9] = [
    (&[], include_str!("lua/token_bucket.lua")),
    (&[], include_str!("lua/fixed_window.lua")),
    (&[], include_str!("lua/sliding_log.lua")),
    (constants::SLIDING_WINDOW, include_str!("lua/sliding_window.lua")),
    (constants::STRIKES, include_str!("lua/strikes.lua")),
    (constants::RISK, include_str!("lua/risk.lua")),
    (&[], include_str!("lua/former.lua")),
    (constants::HOLDS, include_str!("lua/holds.lua")),
    (constants::BALANCE, concat!(include_str!("lua/balance.lua"), include_str!("lua/billing.lua"))),
];
/// A plan is compared with only this many of the latest shapes.
const SHAPES_COMPARED: usize = 16;

/// A choice among the optional files, with a bit for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Variant(u16);

impl Variant {
    fn of(plan: &Plan) -> Self {
        let bit_of = |algorithm: Algorithm| 1 << (algorithm as u8 - 1);
        let mut bits =
            u16::from(plan.ban_check.is_some()) << 4 | u16::from(plan.scoring.is_some()) << 5;
        for charge in &plan.charges {
            let limit = &charge.counter.limit;
            bits |= bit_of(limit.algorithm) | u16::from(charge.sees_holds()) << 7;
            bits |= u16::from(charge.billing().is_some()) << 8;
            if charge.former().is_some() {
                bits |= 1 << 6 | bit_of(limit.former_algorithm());
            }
        }
        Self(bits)
    }

    /// Its source, and the hash of that.
    fn script(self) -> &'static (String, String) {
        static SCRIPTS: [OnceLock<(String, String)>; 512] = [const { OnceLock::new() }; 512];
        SCRIPTS[usize::from(self.0)].get_or_init(|| {
            let chosen = (0_u32..).zip(OPTIONAL).filter(|(bit, _)| self.0 >> bit & 1 == 1);
            let first = (constants::TIME, include_str!("lua/prelude.lua"));
            let files = [first].into_iter().chain(chosen.map(|(_, file)| file));
            let source = files.map(|(numbers, code)| constants::declare(numbers) + code);
            let source = source.collect::<String>() + include_str!("lua/decide.lua");
            let hash = Script::new(&source).get_hash().into();
            (source, hash)
        })
    }
}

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
    /// Leaves out the keys of [former](weirlock_core::Former) counts.
    skips_formers: bool,
    pub(super) variant: Variant,
    /// For each plan, whether the next is its repeat.
    pub(super) is_repeated: Vec<bool>,
    keys: Vec<(&'a Subject, Part)>,
    /// The first plan of each shape.
    shapes: Vec<(&'a Plan, Action)>,
    plans: Vec<[u16; 3]>,
    last: Option<&'a Plan>,
}

impl<'a> Batch<'a> {
    /// While a cluster moves a slot, it fails a call that names a missing key. So a cluster is asked
    /// for former counts only if it may have some.
    pub(super) fn for_server(connector: &Connector) -> Self {
        let skips_formers = connector.has_slots() && !connector.has_former_counts.load(Relaxed);
        Self { skips_formers, ..Self::default() }
    }

    pub(super) fn add(&mut self, plan: &'a Plan, action: Action) {
        let mut latest = self.shapes.iter().enumerate().rev().take(SHAPES_COMPARED);
        let known = latest.find(|(_, (other, its))| *its == action && have_one_shape(plan, other));
        let shape = known.map(|(index, _)| index).unwrap_or_else(|| {
            self.variant.0 |= Variant::of(plan).0;
            self.shapes.push((plan, action));
            self.shapes.len() - 1
        }) as u16
            + 1;

        let has_its_subjects =
            self.last.replace(plan).is_some_and(|last| last.subjects().eq(plan.subjects()));
        if let (Some([last, times, _]), Some(is_repeated)) =
            (self.plans.last_mut(), self.is_repeated.last_mut())
            && (*last == shape && has_its_subjects && action == Action::Decide && can_repeat(plan))
        {
            (*times, *is_repeated) = (*times + 1, true);
        } else {
            let fingerprint = plan.scoring.as_ref().and_then(|scoring| scoring.fingerprint);
            self.plans.push([
                shape,
                1,
                fingerprint.map_or(0, |Fingerprint(print)| u16::from_le_bytes(print)),
            ]);
            self.keys.extend(plan.scoring.iter().map(|scoring| (&scoring.client, Part::Profile)));
            for charge in &plan.charges {
                if charge.sees_holds() {
                    self.keys.extend(tracking_parts(charge).map(|part| (&charge.subject, part)));
                }
                self.keys.push((&charge.subject, Part::Counter(charge.counter.id)));
                if let (Some(former), false) = (charge.former(), self.skips_formers) {
                    self.keys.push((former.subject, Part::Counter(former.id)));
                }
                if let Some(billing) = charge.billing() {
                    self.keys.push((&charge.subject, Part::Counter(billing.bill.balance_id)));
                }
            }
            let checked = plan
                .ban_check
                .iter()
                .flat_map(|ban_check| [&ban_check.client].into_iter().chain(&ban_check.address));
            self.keys.extend(checked.map(|subject| (subject, Part::Record)));
            self.keys
                .extend(plan.recall.iter().map(|each| (&each.subject, Part::Counter(each.id))));
        }
        self.is_repeated.push(false);
    }

    /// The command. `with_source` is for a server that may not know the script yet.
    pub(super) fn command(&self, keys: &Keys, clock: Option<Millis>, with_source: bool) -> Cmd {
        let mut command = Cmd::with_capacity(self.keys.len() + 6, self.keys.len() * 64 + 512);
        match self.variant.script() {
            (source, _) if with_source => command.arg("EVAL").arg(source),
            (_, hash) => command.arg("EVALSHA").arg(hash),
        };
        command.arg(self.keys.len());
        let mut writer = KeyWriter::new(keys);
        for &(subject, part) in &self.keys {
            command.arg(writer.write(subject, part));
        }
        let bytes: Vec<_> =
            self.plans.as_flattened().iter().flat_map(|n| n.to_le_bytes()).collect();
        let shape = |&(plan, action)| shape(plan, action, self.skips_formers);
        let shapes: Value = self.shapes.iter().map(shape).collect();
        let clock = clock.map(|now| now.to_string()).unwrap_or_default();
        command.arg(clock).arg(shapes.to_string()).arg(&bytes[..]);
        command
    }
}

/// The keys of a charge that sees holds: those, its hold's receipt and its account's.
fn tracking_parts(charge: &Charge) -> impl Iterator<Item = Part> {
    let counter = &charge.counter;
    let account = charge.tracking.as_ref().and_then(|tracking| tracking.account);
    let ids = hold_id(charge).into_iter().chain(account.map(|account| account.id));
    let holds = Part::Counter(counter.id_of(Companion::Holds));
    [holds].into_iter().chain(ids.map(|id| Part::Receipt(counter.id, id)))
}

fn overage(charge: &Charge) -> Option<u64> {
    charge.billing().map(|billing| billing.bill.overage)
}

fn hold_id(charge: &Charge) -> Option<u64> {
    charge.tracking.as_ref().map(|tracking| tracking.hold_id).filter(|&id| id != 0)
}

/// Whether each repeat's outcome follows from the one before by arithmetic alone.
fn can_repeat(plan: &Plan) -> bool {
    let is_plain = |charge: &Charge| {
        charge.terms == Terms::Within(0)
            && !charge.shadow
            && !charge.sees_holds()
            && !charge.counter.limit.algorithm.slides()
    };
    let has_only_charges =
        plan.ban_check.is_none() && plan.scoring.is_none() && plan.recall.is_none();
    has_only_charges && plan.charges.iter().all(is_plain)
}

fn have_one_shape(a: &Plan, b: &Plan) -> bool {
    let tracking = |c: &Charge| {
        let tracking = c.tracking.as_ref()?;
        let account = tracking.account.map(|each| (each.total, each.paid, each.is_once));
        Some((tracking.step, hold_id(c).is_some(), account, overage(c)))
    };
    let flags = |c: &Charge| [c.shadow, c.strikes, c.tightens, c.former().is_some()];
    let are_alike = |(a, b): (&Charge, &Charge)| {
        (a.counter.id, a.cost, a.capacity, a.terms) == (b.counter.id, b.cost, b.capacity, b.terms)
            && (Arc::ptr_eq(&a.counter, &b.counter) || a.counter.limit == b.counter.limit)
            && (a.hold, flags(a)) == (b.hold, flags(b))
            && tracking(a) == tracking(b)
    };
    let ban_check = |w: BanCheck| (w.ban_policy, w.unreported, w.address.is_some());
    let scoring = |s: &Scoring| {
        (s.mark, s.steps.clone(), s.tighten_at, s.challenge_at, s.ignores_logins, s.shadow)
    };
    a.charges.len() == b.charges.len()
        && a.charges.iter().zip(&b.charges).all(are_alike)
        && a.recall.is_some() == b.recall.is_some()
        && a.ban_check.map(ban_check) == b.ban_check.map(ban_check)
        && a.scoring.as_ref().map(scoring) == b.scoring.as_ref().map(scoring)
}

/// A JSON object without the `members` that are null or false. Lua reads a missing member as nil,
/// but would treat a JSON null as true.
fn sparse<const N: usize>(members: [(&str, Value); N]) -> Value {
    members
        .into_iter()
        .filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)))
        .collect()
}

fn shape(plan: &Plan, action: Action, skips_formers: bool) -> Value {
    let charge = |charge: &Charge| {
        let limit = charge.limit();
        // `takes` is for a charge that is made whether it fits or not.
        let (time, takes) = match charge.terms {
            Terms::Within(patience) => (patience, None),
            Terms::Regardless => (0, Some(charge.cost)),
            Terms::Refund(at) => (at, Some(0)),
            Terms::Renewal(at) => (at, Some(charge.cost)),
        };
        let has_former = charge.former().is_some() && !skips_formers;
        let former = has_former.then(|| limit.former_algorithm().to_string());
        let may_go_over =
            has_former || charge.billing().is_some() || matches!(charge.terms, Terms::Within(1..));
        let (step, pause) = match charge.step() {
            None => (None, None),
            Some(Step::Hold) => (Some("hold"), None),
            Some(Step::Pay) => (Some("pay"), None),
            Some(Step::Pause(length)) => (Some("pause"), Some(length)),
        };
        sparse([
            ("sees_holds", charge.sees_holds().into()),
            ("step", step.into()),
            ("pause", pause.into()),
            ("has_hold", hold_id(charge).is_some().into()),
            ("account", account(charge).into()),
            ("overage", overage(charge).into()),
            ("algorithm", limit.algorithm.to_string().into()),
            ("former", former.into()),
            ("deepest_debt", may_go_over.then(|| limit.deepest_debt()).into()),
            ("tolerated_lead", charge.tolerated_lead().into()),
            ("amount", limit.amount.into()),
            ("capacity", limit.capacity.into()),
            ("period", limit.period.millis.into()),
            (
                "months",
                (limit.algorithm == Algorithm::FixedWindow).then_some(limit.period.months).into(),
            ),
            ("ends", (limit.ends != Default::default()).then(|| json!(limit.ends.0)).into()),
            ("counter", plan.ban_check.map(|_| charge.counter.id).into()),
            ("cost", charge.cost.into()),
            ("time", time.into()),
            ("takes", takes.into()),
            ("refunds", charge.refunds().is_some().into()),
            ("is_shadow", charge.shadow.into()),
            ("strikes", (charge.strikes && plan.ban_check.is_some()).into()),
            ("tightens", (charge.tightens && plan.scoring.is_some()).into()),
        ])
    };
    sparse([
        ("charges", plan.charges.iter().map(charge).collect()),
        ("scoring", plan.scoring.as_ref().map(scoring).into()),
        ("ban_check", plan.ban_check.map(ban_check).into()),
        ("recalls", plan.recall.is_some().into()),
        ("only_looks", (action == Action::Look).into()),
    ])
}

fn account(charge: &Charge) -> Option<Value> {
    let account = charge.tracking.as_ref()?.account?;
    Some(sparse([
        ("total", account.total.into()),
        ("paid", account.paid.into()),
        ("is_once", account.is_once.into()),
        ("lifetime", account.lifetime(&charge.counter.limit).into()),
    ]))
}

fn scoring(scoring: &Scoring) -> Value {
    let steps = |when| {
        let steps = scoring.steps.iter().filter(|step| step.when == when);
        let steps: Vec<_> = steps.map(|step| [step.tally as i32 + 1, step.units]).collect();
        (!steps.is_empty()).then(|| json!(steps)).into()
    };
    sparse([
        ("tighten_at", scoring.tighten_at.into()),
        ("challenge_at", scoring.challenge_at.into()),
        ("ignores_logins", scoring.ignores_logins.into()),
        ("is_enforced", (!scoring.shadow).into()),
        ("signal", scoring.mark.map(|mark| mark.signal).into()),
        ("points", scoring.mark.map(|mark| mark.points).into()),
        ("always", steps(When::Always)),
        ("probe_repeats_below", scoring.probe_repeats_below().into()),
        ("if_new", steps(When::New)),
        ("if_challenged", steps(When::Challenged)),
    ])
}

fn ban_check(BanCheck { ban_policy, unreported, address, .. }: BanCheck) -> Value {
    let BanPolicy { strikes, within, base, max, forget } = ban_policy;
    let refusal = |Refusal { counter, since, at, until, count }| json!({ "counter": counter, "since": since, "at": at, "ends": until, "count": count });
    sparse([
        ("strikes", strikes.into()),
        ("within", within.into()),
        ("base", base.into()),
        ("max", max.into()),
        ("forget", forget.into()),
        ("unreported", unreported.map(refusal).into()),
        ("has_address", address.is_some().into()),
    ])
}

/// A call under `tag` that reads and writes as decisions do, and leaves nothing behind. A server
/// that answers `PING` may still be a replica, full, or short of a permission.
pub(super) fn probe(keys: &Keys, tag: Tag) -> Cmd {
    let mut subjects = (0..).map(|number| Subject::of(&format!("probe-{number}"), 128));
    let subject = subjects.find(|subject| Tag::of(subject) == tag).expect("every tag has subjects");
    let limits = "10000/ms; 10000/ms sliding-log".parse::<Limits>();
    let limits = limits.and_then(|limits| limits.resolve(None)).expect("they are valid");
    let counters = Counter::built_in("probe", "", &limits);
    let plan: Plan = counters.iter().map(|counter| Charge::new(subject, counter, 1)).collect();
    let mut batch = Batch::default();
    batch.add(&plan, Action::Decide);
    batch.command(keys, None, true)
}

//! What stores hold, once it is damaged.

use std::io::Read;
use std::sync::{Arc, LazyLock};

use flate2::read::GzDecoder;
use weirlock::door::BuilderSettings;
use weirlock::door::Clock;
use weirlock::{Error, Shield};
use weirlock_core::abuse::ban::{BanPolicy, Refusal};
use weirlock_core::abuse::entry::Entry;
use weirlock_core::abuse::risk::{Fingerprint, MAX_SCORE, Profile, Scoring, Tally, When};
use weirlock_core::internal::DecisionInternals;
use weirlock_core::plan::packed::{decode_record, read_balance, read_holds, read_paid, read_usage};
use weirlock_core::{
    Bill, Charge, Counter, Decision, Limits, MAX_PAUSE, Outcome, Plan, Subject, Usage,
};

use crate::NOW;

/// Any value in Redis gives a decision within its limit, and a score within its range.
pub fn stored_state(input: &[u8]) {
    static COUNTERS: LazyLock<Vec<Arc<Counter>>> = LazyLock::new(|| {
        let limits = "1/10 years burst 1; 1000000000000/ms; 9/month fixed-window; 9/hour sliding-log; \
                      9/10 years sliding-window";
        let limits = limits.parse::<Limits>().unwrap().resolve(None).unwrap();
        Counter::list(&"rule".into(), "default", &limits)
    });
    for counter in COUNTERS.iter() {
        let limit = counter.limit;
        let plan = Plan::from_iter([Charge::new(Subject::global(), counter, 1)]);
        let usage = read_usage(input, &plan.charges[0], 0, NOW);
        let outcome =
            Outcome { now: NOW, usages: [usage].into_iter().collect(), ..Outcome::default() };
        assert!(Decision::new(&plan, &outcome, 0).quota.unwrap().remaining() < limit.capacity);
        assert!(limit.refund(usage, 1, NOW - 1).used <= usage.used);

        let holds = read_holds(input, NOW);
        let usage = read_usage(input, &plan.charges[0], holds.total(), NOW);
        let usage = Usage { held: holds.total(), paused_until: holds.paused_until, ..usage };
        let outcome = Outcome { usages: [usage].into_iter().collect(), ..outcome };
        assert!(Decision::new(&plan, &outcome, 0).quota.unwrap().remaining() <= limit.capacity);
        let mut billed = plan.charges[0].clone();
        billed.bill(Bill::main(0, 1));
        billed.take_balance(read_balance(input), usage, NOW);
        assert!(billed.capacity <= limit.deepest_debt());
        assert!(holds.paused_until <= NOW + MAX_PAUSE && read_paid(input, NOW) < 1 << 48);
    }

    if let Some(mut record) = decode_record(input) {
        let earlier = record.ban;
        let ban_policy = BanPolicy::default();
        record.refused(Refusal::offence(1, NOW), &ban_policy, NOW);
        record.refused(Refusal::new(1, NOW, 1), &ban_policy, NOW);
        assert!(record.ban == earlier || record.ban.until <= NOW + ban_policy.max);
    }

    let mut scoring =
        Scoring { fingerprint: Some(Fingerprint::new(7)), ..Scoring::of(Subject::global()) };
    scoring.add(When::New, Tally::Failure, u16::MAX);
    let mut profile = Profile::read(input, NOW);
    profile.score(&scoring);
    assert!(profile.risk.score() <= MAX_SCORE && profile.encode().len() <= Profile::MAX_BYTES);

    let text = String::from_utf8_lossy(input);
    if let Some(entry) = text.split_once('\t').and_then(|(key, value)| Entry::decode(key, value)) {
        let (key, value) = entry.encode();
        assert_eq!(Entry::decode(&key, &value), Some(entry));
    }
}

/// A damaged table is refused in words, or serves.
///
/// Each ten bytes of the input damage the recorded table: two choose one of its words that are in
/// use or beside one that is, and eight flip that word's bits. One byte left over cuts the file
/// short. Five or more choose the second recording.
pub fn table_file(input: &[u8]) {
    static RECORDED: LazyLock<[(Vec<u8>, Vec<usize>); 2]> = LazyLock::new(|| {
        [
            unzip_table(include_bytes!("../../tests/formats/1/table.gz")),
            unzip_table(include_bytes!("../../tests/formats/1-additions/table.gz")),
        ]
    });
    let (damage, rest) = input.as_chunks::<10>();
    let (recorded, words) = &RECORDED[rest.len() / 5];
    let mut table = recorded.clone();
    for [low, high, flips @ ..] in damage {
        let at = words[usize::from(u16::from_le_bytes([*low, *high])) % words.len()];
        table[at..].iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
    }
    if let [cut] = rest {
        table.truncate(table.len() >> (cut % 24));
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table");
    let clock = Clock::default();
    std::fs::write(&path, table).unwrap();
    clock.set(Some(NOW));
    let builder = Shield::builder().policy("ban = true\ntable_size = '4MB'").clock(clock);
    match builder.store(&format!("local://{}", path.display())).build() {
        Ok(shield) => use_all_of(&shield),
        Err(error) => assert!(matches!(error, Error::Store(_)), "{error}"),
    }
}

/// The table, and where its words are that are worth damaging.
fn unzip_table(zipped: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut table = Vec::new();
    GzDecoder::new(zipped).read_to_end(&mut table).unwrap();
    let is_near_data = |&at: &usize| table[at.saturating_sub(24)..at + 8].iter().any(|&b| b > 0);
    let words = (0..table.len() - 7).step_by(8).filter(is_near_data).collect();
    (table, words)
}

fn use_all_of(shield: &Shield) {
    let operator = weirlock::door::Console::from(shield.operator());
    for subject in ["192.0.2.1", "192.0.2.2", "192.0.2.3", "user:acme"] {
        for algorithm in ["token-bucket", "fixed-window", "sliding-log", "sliding-window"] {
            let limit = format!("10/hour {algorithm}");
            let decision = shield.check(&limit, subject).name(algorithm).blocking().unwrap();
            assert!(decision.quota.is_none_or(|quota| quota.remaining() < 10));
        }
        // These may fail, as long as they return.
        let _ = (operator.why(subject).map(|why| why.to_string()), operator.reset(subject));
    }
    let _ = (operator.unblock("user:eve"), operator.overrides(), operator.allowances());
    let _ = (operator.bans(), operator.unban("192.0.2.2"), operator.ban("user:1", None, ""));
    let _ = (
        operator.doctor(),
        operator.traffic(weirlock::door::Range::Hour),
        operator.clients(None),
        operator.fleet(),
    );
    assert!(shield.metrics().contains("weirlock_evictions_total"));
}

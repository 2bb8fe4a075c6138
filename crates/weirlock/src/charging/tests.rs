use std::sync::{Arc, mpsc};

use weirlock_core::time::Millis;
use weirlock_core::{Charge, Counter, Plan, Subject, Verdict};

use super::*;
use crate::door::BuilderSettings;
use crate::runtime::clock::Clock;
use crate::store::Callback;
use crate::telemetry::events::Events;

/// Loses every query, as a store's thread does if it panics.
struct Losing;

impl Store for Losing {
    fn start(&self) {}

    fn is_ready(&self) -> bool {
        true
    }

    fn decide_now(&self, _: &mut Query, _: Millis) -> Option<Answer> {
        None
    }

    fn submit(&self, _: Vec<(Box<Query>, Callback)>) {}
}

fn losing_decider() -> Arc<Decider> {
    let policy = crate::Shield::builder().store("memory://").checked().unwrap();
    let host =
        Host::open(policy.storage.clone(), true, Clock::default(), Events::new(None)).unwrap();
    Decider::new(host, Arc::new(Losing), None)
}

fn plan() -> Plan {
    Plan::from_iter([Charge::new(Subject::global(), &Counter::bucket("rule", 1, 1000, 1), 1)])
}

#[test]
fn a_question_that_the_store_drops_is_answered_as_unavailable() {
    let question = losing_decider().decide(plan(), None, 0).unwrap_err();
    let (answers, answered) = mpsc::channel();
    Pending::submit([(question, move |decided| answers.send(decided).unwrap())]);
    let decision = answered.try_recv().unwrap().decision;
    assert_eq!(decision.verdict, Verdict::Unavailable);
    assert!(decision.degraded);
}

#[test]
fn a_count_that_the_store_drops_does_not_block() {
    assert!(losing_decider().count_blocking(plan()).is_none());
}

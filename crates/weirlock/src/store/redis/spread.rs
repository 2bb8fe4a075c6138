//! A plan whose subjects live in different slots of a cluster.
//!
//! The plan's parts are charged in turn, the narrowest subject first, and refunded if a later part
//! refuses. So the plan never admits too much, and one client's refusals never use a shared quota.
//! At worst, another request is refused in the moment before a refund.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use weirlock_core::{BanCheck, Charge, Outcome, Plan, Step, Subject, SubjectKind, Terms, Usage};

use super::call::{Call, OnOutcome};
use super::keys::Tag;
use super::script::Action;
use crate::fault::Fault;
use crate::store::Query;

/// The tag of all the plan's subjects, if they have just one.
pub(super) fn only_tag(plan: &Plan) -> Option<Tag> {
    let mut tags = plan.subjects().map(Tag::of);
    let first = tags.next().unwrap_or(Tag::HOME);
    tags.all(|tag| tag == first).then_some(first)
}

/// Splits the plan by tag. The client whose ban is checked comes first, and the client whose risk
/// is scored comes next, so that a banned or challenged client charges no shared count.
fn split(plan: &Plan) -> Vec<(Tag, Plan)> {
    let mut subjects: Vec<_> = plan.subjects().collect();
    let client = plan.ban_check.map(|ban_check| ban_check.client);
    let scored = plan.scoring.as_ref().map(|scoring| scoring.client);
    subjects.sort_by_key(|&subject| {
        (
            Some(*subject) != client,
            Some(*subject) != scored,
            *subject == Subject::global(),
            subject.kind() != SubjectKind::Address,
        )
    });
    let mut parts: Vec<(Tag, Plan)> = Vec::new();
    for tag in subjects.into_iter().map(Tag::of) {
        if parts.iter().all(|&(known, _)| known != tag) {
            let charges = plan.charges.iter().filter(|charge| Tag::of(&charge.subject) == tag);
            let mut part: Plan = charges.cloned().collect();
            let address =
                plan.ban_check.and_then(|w| w.address).filter(|address| Tag::of(address) == tag);
            part.ban_check = match plan.ban_check {
                Some(ban_check) if parts.is_empty() => Some(BanCheck { address, ..ban_check }),
                // Only check the address for a ban. Strikes go to the pass.
                Some(BanCheck { ban_policy, .. }) => address.map(|client| {
                    part.charges.iter_mut().for_each(|charge| charge.strikes = false);
                    BanCheck { client, address: None, ban_policy, unreported: None }
                }),
                None => None,
            };
            let scoring = plan.scoring.clone().filter(|scoring| Tag::of(&scoring.client) == tag);
            parts.push((tag, Plan { scoring, ..part }));
        }
    }
    parts
}

pub(super) async fn decide(
    send: impl Fn(Call),
    mut query: Box<Query>,
    (deadline, timeout): (Instant, Duration),
    answer: OnOutcome,
) {
    let plan = &mut query.plan;
    let mut done = Vec::new();
    let mut result = run(&send, plan, deadline, &mut done).await.map(|()| join(plan, &done));
    if let Ok(whole) = &result {
        plan.tighten(&whole.risk);
        for charge in &mut plan.charges {
            let mut made = done.iter().flat_map(|decided| &decided.part.charges);
            // A tracked charge's part has learnt what was due, and any balance.
            if let Some(made) = made.find(|made| made.tracking.is_some() && made.is_same_as(charge))
            {
                charge.cost = made.cost;
                charge.tracking.clone_from(&made.tracking);
                if made.billing().is_some() {
                    charge.capacity = made.capacity;
                }
            }
        }
    }

    // Tidying up gets a deadline of its own, and nobody waits for it.
    let later = Instant::now() + timeout;
    let tidy = |tag, part| send(call(tag, part, Action::Decide, later, Box::new(|_, _| {})));
    for decided in done.iter().filter(|decided| decided.action == Action::Decide) {
        let stands = |made: &Charge| {
            let is_due = |whole| plan.admitted(whole).any(|(due, _)| due.is_same_as(made));
            result.as_ref().is_ok_and(is_due)
        };
        let undone = decided.part.admitted(&decided.outcome).filter(|(charge, _)| !stands(charge));
        let refunds: Plan =
            undone.filter_map(|(charge, usage)| decided.undo(charge, usage)).collect();
        if !refunds.is_empty() {
            tidy(decided.tag, refunds);
        }
    }
    // The client's own part doesn't know that another part refused, so report the refusal to it for
    // strikes.
    if let (Ok(whole), Some(ban_check), Some(own)) = (&mut result, plan.ban_check, done.first())
        && own.part.obstacle(&own.outcome, false).is_none()
        && let unreported @ Some(_) = plan.refusal(whole)
    {
        let report = Plan {
            ban_check: Some(BanCheck { unreported, address: None, ..ban_check }),
            ..Plan::default()
        };
        if let Ok((_, judged)) = ask(&send, own.tag, report, Action::Decide, deadline).await {
            (whole.ban, whole.ban_is_new) = (judged.ban, judged.ban_is_new);
        }
    }
    answer(query, result);
}

struct DecidedPart {
    tag: Tag,
    part: Plan,
    action: Action,
    outcome: Outcome,
}

impl DecidedPart {
    /// What takes back one of its charges. A payment stays, because it is sent again.
    fn undo(&self, charge: &Charge, usage: Usage) -> Option<Charge> {
        match charge.step() {
            Some(Step::Hold) if charge.terms != Terms::Regardless => {
                Some(charge.next_step(Step::Pay, 0))
            }
            None if charge.taken(usage, self.outcome.now) > 0 => {
                Some(charge.refund(self.part.moment(charge, usage, &self.outcome)))
            }
            _ => None,
        }
    }
}

/// After a refusal the other parts are only looked at: their wait may be the longer one.
async fn run(
    send: &impl Fn(Call),
    plan: &Plan,
    deadline: Instant,
    done: &mut Vec<DecidedPart>,
) -> Result<(), Fault> {
    let mut action = Action::Decide;
    for (tag, part) in split(plan) {
        let (part, outcome) = match ask(send, tag, part, action, deadline).await {
            Ok(answered) => answered,
            Err(_) if action == Action::Look => continue,
            Err(fault) => return Err(fault),
        };
        let refuses = part.is_stopped(&outcome) || part.obstacle(&outcome, false).is_some();
        done.push(DecidedPart { tag, part, action, outcome });
        if refuses {
            action = Action::Look;
        }
    }
    Ok(())
}

async fn ask(
    send: &impl Fn(Call),
    tag: Tag,
    part: Plan,
    action: Action,
    deadline: Instant,
) -> Result<(Plan, Outcome), Fault> {
    let (sender, receiver) = oneshot::channel();
    let answer = move |part: Box<Query>, result: Result<_, _>| {
        drop(sender.send(result.map(|outcome| (part.plan, outcome))));
    };
    send(call(tag, part, action, deadline, Box::new(answer)));
    receiver.await.unwrap_or_else(|_| Err(Fault::stopped()))
}

fn call(tag: Tag, part: Plan, action: Action, deadline: Instant, answer: OnOutcome) -> Call {
    Call::new(Query::new(part, Default::default()), action, Some(tag), deadline, answer)
}

/// The parts' outcomes as one, on the clock of the first.
///
/// Each node has its own clock, so the others' times are moved by the difference. That keeps every
/// load and wait just as its own node saw it.
fn join(plan: &Plan, done: &[DecidedPart]) -> Outcome {
    let first = &done[0].outcome;
    let usage = |charge: &Charge| {
        let found = done.iter().find_map(|decided| {
            let (_, usage) =
                decided.part.with(&decided.outcome).find(|(made, _)| made.is_same_as(charge))?;
            Some(charge.counter.limit.retime(usage, decided.outcome.now, first.now))
        });
        found.unwrap_or_else(|| charge.counter.limit.age(Usage::default(), first.now))
    };
    let ban = done.iter().find_map(|decided| decided.outcome.ban);
    let scored = done.iter().find(|decided| decided.part.scoring.is_some());
    let risk = scored.map(|decided| decided.outcome.risk).unwrap_or_default();
    Outcome { usages: plan.charges.iter().map(usage).collect(), risk, ban, ..first.clone() }
}

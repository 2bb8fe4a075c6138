//! Reading the script's reply.
//!
//! The script returns each value as it found it, and this module repeats the ageing and scoring.
//! That is cheaper than having Lua return its results. One packed string costs both sides less than
//! an array in Redis's own protocol.

use redis::Value;
use weirlock_core::abuse::risk::Profile;
use weirlock_core::plan::packed::{decode_record, read_balance, read_holds, read_paid, read_usage};
use weirlock_core::time::Millis;
use weirlock_core::{Charge, Outcome, Plan, Usage};

use crate::fault::{Cause, Fault};

/// The script's reply, from which the batch's outcomes are taken in order.
pub(super) struct ScriptReply<'a> {
    now: Millis,
    unread: &'a [u8],
    /// The outcome of the next plan, if that repeats the last.
    of_repeat: Option<Outcome>,
}

impl<'a> ScriptReply<'a> {
    pub(super) fn new(value: &'a Value) -> Result<Self, Fault> {
        let Value::BulkString(bytes) = value else { return Err(unreadable()) };
        let mut unread = &bytes[..];
        rmp::decode::read_array_len(&mut unread).map_err(|_| unreadable())?;
        let now = rmp::decode::read_int(&mut unread).map_err(|_| unreadable())?;
        Ok(Self { now, unread, of_repeat: None })
    }

    /// The outcome of the next plan, which it leaves as the script has carried it out.
    pub(super) fn outcome(&mut self, plan: &mut Plan, is_repeated: bool) -> Result<Outcome, Fault> {
        let outcome = self.of_repeat.take().or_else(|| self.read(plan)).ok_or_else(unreadable)?;
        if is_repeated {
            let mut next = outcome.clone();
            if plan.obstacle(&outcome, false).is_none() {
                let usages = plan
                    .with(&outcome)
                    .map(|(c, usage)| c.counter.limit.charge(usage, self.now, c.cost));
                next.usages = usages.collect();
            }
            self.of_repeat = Some(next);
        }
        Ok(outcome)
    }

    fn read(&mut self, plan: &mut Plan) -> Option<Outcome> {
        let now = self.now;
        let mut outcome = Outcome { now, ..Outcome::default() };
        if let Some(scoring) = &plan.scoring {
            let mut profile = Profile::read(self.next_value()?, now);
            profile.score(scoring);
            outcome.risk = profile.risk;
            plan.tighten(&outcome.risk);
        }
        for charge in &mut plan.charges {
            outcome.usages.push(match charge.sees_holds() {
                true => self.read_usage_with_holds(charge)?,
                false => read_usage(self.next_value()?, charge, 0, now),
            });
        }
        if plan.ban_check.is_some()
            && let [record @ .., is_new] = self.next_value()?
        {
            outcome.ban = Some(decode_record(record)?.ban);
            outcome.ban_is_new = *is_new == b'1';
        }
        if let Some(recall) = &mut plan.recall {
            let text = String::from_utf8_lossy(self.next_value()?);
            recall.text = (!text.is_empty()).then(|| text.into());
        }
        Some(outcome)
    }

    fn read_usage_with_holds(&mut self, charge: &mut Charge) -> Option<Usage> {
        let holds = read_holds(self.next_value()?, self.now);
        if charge.tracking.as_ref().is_some_and(|tracking| tracking.account.is_some()) {
            charge.deduct_paid(read_paid(self.next_value()?, self.now));
        }
        let held = holds.total();
        let usage = read_usage(self.next_value()?, charge, held, self.now);
        if charge.billing().is_some() {
            charge.take_balance(read_balance(self.next_value()?), usage, self.now);
        }
        Some(Usage { held, paused_until: holds.paused_until, ..usage })
    }

    fn next_value(&mut self) -> Option<&'a [u8]> {
        let length = rmp::decode::read_str_len(&mut self.unread).ok()?;
        self.unread.split_off(..length as usize)
    }
}

fn unreadable() -> Fault {
    Fault::new(Cause::Other, "the server's reply is not the script's")
}
